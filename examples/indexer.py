#!/usr/bin/env python3
"""A processor that keeps a full-text index of the pages in SQLite.

    python3 indexer.py index.db 8000
    docfold serve --keep-fields title --change-jobs text-and-meta --processor-url http://127.0.0.1:8000
    sqlite3 index.db "SELECT url, title FROM search WHERE search MATCH 'tide'"

Each job is a page's whole state, and the jobs of one page never overlap. So the index needs no versions
of its own: it only does what the latest job says.
"""

import json
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, url TEXT UNIQUE);
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(url UNINDEXED, title, text);
"""


def index(database: sqlite3.Connection, page: dict[str, Any]) -> None:
    """Makes the index agree with `page`, in one transaction."""
    url = page["Url"]
    with database:
        database.execute("DELETE FROM search WHERE rowid = (SELECT id FROM pages WHERE url = ?)", [url])
        database.execute("DELETE FROM pages WHERE url = ?", [url])
        if page.get("Deleted"):
            return
        row = database.execute("INSERT INTO pages (url) VALUES (?)", [url]).lastrowid
        title = page.get("Meta", {}).get("title", "")
        database.execute(
            "INSERT INTO search (rowid, url, title, text) VALUES (?, ?, ?, ?)", [row, url, title, page["Text"]]
        )


def serve(path: str, port: int) -> None:
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                index(database, json.loads(body))
            except (ValueError, KeyError, TypeError):
                # A 4xx fails the job for good. After any other error, docfold tries it again.
                self.send_error(400, "the payload is not a page")
                return
            self.send_response(204)
            self.end_headers()

        def do_OPTIONS(self) -> None:
            """`docfold check` calls this to see that the processor is there."""
            self.send_response(204)
            self.end_headers()

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Only errors are logged."""

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: indexer.py DATABASE PORT")
    serve(sys.argv[1], int(sys.argv[2]))

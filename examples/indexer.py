#!/usr/bin/env python3
"""A worker that keeps a full-text index of the pages in SQLite.

    docfold serve --keep-fields title --change-jobs text-and-meta --worker --batch-size 64 --threads 1 \
        -- python3 indexer.py index.db
    sqlite3 index.db "SELECT url, title FROM search WHERE search MATCH 'tide'"

Each job is a page's whole state, and the jobs of one page never overlap. So the index needs no versions
of its own: it only does what the latest job says.
"""

import json
import sqlite3
import sys
from typing import Any

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, url TEXT UNIQUE, digest TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(url UNINDEXED, title, text);
"""


def index(database: sqlite3.Connection, job: dict[str, Any]) -> dict[str, str]:
    """Makes the index agree with the job's page, and returns the job's answer."""
    page = job.get("document")
    if page is None:
        return {"error": "the job is not a page"}
    url = page["Url"]
    database.execute("DELETE FROM search WHERE rowid = (SELECT id FROM pages WHERE url = ?)", [url])
    database.execute("DELETE FROM pages WHERE url = ?", [url])
    if not page.get("Deleted"):
        row = database.execute("INSERT INTO pages (url, digest) VALUES (?, ?)", [url, page["Digest"]]).lastrowid
        title = page.get("Meta", {}).get("title", "")
        database.execute(
            "INSERT INTO search (rowid, url, title, text) VALUES (?, ?, ?, ?)", [row, url, title, page["Text"]]
        )
    return {}


def main(path: str) -> None:
    database = sqlite3.connect(path, timeout=60)
    database.executescript(SCHEMA)
    for line in sys.stdin.buffer:
        # One transaction for the batch, which is committed before docfold hears of it.
        with database:
            answers = [index(database, job) for job in json.loads(line)]
        print(json.dumps(answers), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: indexer.py DATABASE")
    main(sys.argv[1])

"""Serves a small site on loopback. It changes once the file `tuesday` exists in the current directory."""

import gzip
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PAGE = """<!doctype html><html lang="en"><head><title>{title}</title>
{date}
<link rel="canonical" href="https://example.com{path}">
<script>var tracker = 1;</script></head><body><article><h1>{title}</h1>
<p>{news} The harbour office posts this notice for all who keep a boat in the basin, and it asks that you read
the whole of it before you set out. If the weather turns, the office will put up a new one by the gate.</p>
</article></body></html>"""
DATE = '<meta property="article:published_time" content="2024-03-01T08:00:00Z">'

# Each path has its answer on Monday and on Tuesday: a sentence, or an HTTP status.
SITE: dict[str, tuple[str | int, str | int]] = {
    "/tides": ("High tide is at noon.", "High tide is at 12:40."),
    "/ferry": ("The ferry café is open.", "The ferry café is open."),
    "/market": ("The market opens at six.", 404),
    "/fair": ("The fair is in May.", 410),
    "/lock": ("The lock is working.", 503),
    "/pier": (404, "The pier is new."),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        answer = SITE.get(self.path, (404, 404))[Path("tuesday").exists()]
        charset = "iso-8859-1" if self.path == "/ferry" else "utf-8"
        if isinstance(answer, int):
            self.send_response(answer)
            body = f"<p>Error {answer}</p>".encode()
        else:
            self.send_response(200)
            date = DATE if self.path == "/tides" else ""
            body = PAGE.format(path=self.path, date=date, title=self.path[1:].title(), news=answer).encode(charset)
        if self.path == "/tides" and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, mtime=0)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", f"text/html; charset={charset}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

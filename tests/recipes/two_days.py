"""Crawls a site on loopback with Scrapy, day after day, by the commands of docs/crawls.md. run.sh starts this."""

import os
import re
import sqlite3
import subprocess
import tempfile
import threading
import unittest
import zlib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERVE, EACH_DAY = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/crawls.md").read_text(), re.MULTILINE | re.DOTALL)


class Site(BaseHTTPRequestHandler):
    """Each page of the server has a status, a text, and the names of the pages that it links to."""

    def do_GET(self):
        status, text, links = self.server.pages.get(self.path[1:], (404, "No such page.", []))
        body = (f"<p>{text}</p>" + "".join(f'<a href="/{link}">more</a>' for link in links)).encode()
        tag = f'"{zlib.crc32(body)}"'
        if status == 200 and self.headers["If-None-Match"] == tag:
            status, body = 304, b""
        self.server.statuses.add(status)
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TwoDays(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.directory / "examples").symlink_to(ROOT / "examples")
        self.site = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Site))
        self.site.statuses = set()
        threading.Thread(target=self.site.serve_forever, daemon=True).start()
        self.addCleanup(self.site.shutdown)
        self.prefix = f"http://127.0.0.1:{self.site.server_port}/"

        self.variables = os.environ | {"SITE": self.prefix, "DOCFOLD_LISTEN": "127.0.0.1:0", "no_proxy": "127.0.0.1"}
        self.variables["PYTHONDONTWRITEBYTECODE"] = "1"
        daemon = subprocess.Popen(
            ["sh", "-c", f"exec {SERVE}"], cwd=self.directory, env=self.variables, stderr=subprocess.PIPE, text=True
        )
        self.enterContext(daemon)
        self.addCleanup(daemon.terminate)
        listening = next(line for line in daemon.stderr if "listening on" in line)
        self.variables["DOCFOLD_SERVER"] = listening.split()[-1]

    def crawl(self, pages):
        """Returns how the day's commands have ended, and the texts in the index by the names of their pages."""
        self.site.pages = pages
        command = ["bash", "-euc", EACH_DAY]
        done = subprocess.run(
            command, cwd=self.directory, env=self.variables, capture_output=True, text=True, timeout=120, check=False
        )
        with closing(sqlite3.connect(self.directory / "index.db")) as index:
            rows = index.execute("SELECT url, text FROM search").fetchall()
        return done, {url.removeprefix(self.prefix): text for url, text in rows}

    def test_after_each_sweep_the_index_holds_exactly_the_live_pages(self):
        still = [f"still-{number}" for number in range(20)]
        linked = [*still, "changes", "fails", "challenges", "goes"]
        monday = {name: (200, f"About {name}.", []) for name in [*linked, "unlinked", "behind-still", "behind-fails"]}
        monday[""] = (200, "Welcome.", [*linked, "unlinked"])
        monday["still-0"] = (200, "An old list.", ["behind-still"])
        monday["fails"] = (200, "A shaky list.", ["behind-fails"])
        expected = {name: text for name, (_, text, _) in monday.items()}
        done, indexed = self.crawl(monday)
        self.assertEqual((done.returncode, indexed), (0, expected), done.stderr)

        tuesday = monday | {
            "": (200, "Welcome.", [*linked, "new"]),
            "new": (200, "A new page.", []),
            "changes": (200, "Another text.", []),
            "fails": (503, "Back soon.", []),
            "challenges": (403, "Are you human?", []),
        }
        del tuesday["goes"], expected["goes"], expected["unlinked"]
        expected |= {"new": "A new page.", "changes": "Another text."}
        done, indexed = self.crawl(tuesday)
        self.assertEqual((done.returncode, indexed), (0, expected), done.stderr)
        self.assertEqual(self.site.statuses, {200, 304, 403, 404, 503})

        # A front page that has lost its links looks like a site that has vanished.
        done, indexed = self.crawl(tuesday | {"": (200, "Welcome.", [])})
        self.assertEqual((done.returncode, indexed), (1, expected))
        self.assertIn("26 of the 27 live pages would be deleted", done.stderr)


if __name__ == "__main__":
    unittest.main()

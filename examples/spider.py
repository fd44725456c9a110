"""A Scrapy spider that reports every fetch of a site, whatever its status. docs/crawls.md runs it.

    scrapy runspider spider.py -a site=https://example.com/ -O crawl.jsonl

It asks only for pages that have changed. A 304 or an error page has no links, so it remembers each page's links
in `known.json`. Otherwise a sweep would delete the pages behind it.
"""

import json
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor

KNOWN = Path("known.json")


class Site(Spider):
    name = "site"
    site: str
    custom_settings = {"HTTPERROR_ALLOW_ALL": True, "TELNETCONSOLE_ENABLED": False}  # noqa: RUF012

    async def start(self) -> AsyncIterator[Request]:
        self.known: dict[str, dict[str, Any]] = json.loads(KNOWN.read_text()) if KNOWN.exists() else {}
        self.met: dict[str, dict[str, Any]] = {}
        yield self.request(self.site)

    def request(self, url: str) -> Request:
        tag = self.known.get(url, {}).get("tag")
        return Request(url, headers={"If-None-Match": tag} if tag else {})

    def parse(self, response: Response, **_: Any) -> Iterator[dict[str, object] | Request]:
        url = response.url
        update: dict[str, object] = {"url": url, "fetch_time": time.time_ns() // 1_000_000, "status": response.status}
        if response.status == 200 and isinstance(response, HtmlResponse):
            update["text"] = " ".join(response.css("p ::text").getall())
            links = [link.url for link in LinkExtractor().extract_links(response) if link.url.startswith(self.site)]
            self.met[url] = {"tag": (response.headers.get("ETag") or b"").decode("latin-1"), "links": links}
        elif response.status not in (404, 410) and url in self.known:
            self.met[url] = self.known[url]
        yield update
        yield from map(self.request, self.met.get(url, {}).get("links", []))

    def closed(self, _reason: str) -> None:
        """A page that was not met is forgotten, so that it is fetched in full if it comes back after a sweep."""
        KNOWN.write_text(json.dumps(self.met))

"""A spider whose items have the keys that docs/recipes.md assumes."""

from datetime import UTC, datetime

import scrapy


class Harbour(scrapy.Spider):
    name = "harbour"
    start_urls = ("http://127.0.0.1:8642/tides", "http://127.0.0.1:8642/ferry")

    def parse(self, response):
        yield {
            "url": response.url,
            "fetched": datetime.now(UTC),
            "title": response.css("title::text").get(),
            "body": " ".join(response.css("p::text").getall()),
        }

"""Checks each recipe of docs/recipes.md. A recipe is the `sh` block under a heading. run.sh starts this."""

import gzip
import io
import json
import re
import shutil
import subprocess
import tempfile
import unittest
from datetime import UTC, datetime
from pathlib import Path

import brotlicffi
from warcio import StatusAndHeaders, WARCWriter

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/recipes/fixtures"


def read_recipes():
    recipes = {}
    for section in re.split(r"^#+ ", (ROOT / "docs/recipes.md").read_text(), flags=re.MULTILINE):
        name = re.sub(r"\W+", "_", section.partition("\n")[0].lower())
        blocks = re.findall(r"^```sh\n(.*?)^```", section, flags=re.MULTILINE | re.DOTALL)
        if blocks:
            recipes[name] = recipes.get(name, "") + "".join(blocks)
    return recipes


def ms(date):
    """Converts a date to milliseconds since 1970, taking its zone to be UTC."""
    time = datetime.fromisoformat(date).replace(tzinfo=UTC)
    return int(time.replace(microsecond=0).timestamp()) * 1000 + time.microsecond // 1000


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def fixture(name):
    return lines((FIXTURES / name).read_text())


def page(text, fetched, first=None, published=0, **rest):
    return {"PubDate": published, "FetchTime": fetched, "Text": text, "FirstFetchTime": first or fetched, **rest}


RECIPES = read_recipes()
MARCH_1 = ms("2024-03-01")
MONDAY = ms("2024-03-04 11:00")
TUESDAY = ms("2024-03-05 11:00")
TABLE = {
    "tides": page('High tide is at 12:40,\nsays the "office".', TUESDAY, MONDAY, MARCH_1, Meta={"title": "Tides"}),
    "ferry": page("The ferry café is open.", MONDAY),
}


CRAWL = {
    "tides": page("# Tides\n\nHigh tide is at noon.", MONDAY, Meta={"title": "Tides"}),
    "market": page("", MONDAY, Deleted=True),
}


class Recipes(unittest.TestCase):
    """The test `test_NAME__promise` runs the recipe whose heading is NAME."""

    maxDiff = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(FIXTURES, self.directory, dirs_exist_ok=True)
        (self.directory / "examples").symlink_to(ROOT / "examples")

    def shell(self, script):
        command = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=self.directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def recipe(self):
        return RECIPES[self._testMethodName.removeprefix("test_").partition("__")[0]]

    def fold(self):
        """Runs the recipe, and returns the last output of each page, under the last part of its Url."""
        self.shell(self.recipe())
        documents = lines((self.directory / "folded.jsonl").read_text())
        return {document.pop("Url").rpartition("/")[2]: document for document in documents}

    def fold_crawls(self, *days):
        """Returns the first sentence of each page, or None for a deleted page."""
        self.shell("mkdir crawl")
        for day in days:
            shutil.copy(FIXTURES / f"{day}.warc.gz", self.directory / "crawl")
        return {
            name: None if document.get("Deleted") else re.search(r"<p>(.*?\.)", document["Text"])[1]
            for name, document in self.fold().items()
        }

    def test_every_recipe_has_a_test(self):
        tested = {name.removeprefix("test_").partition("__")[0] for name in dir(self) if re.match("test_.+__", name)}
        self.assertEqual(tested, set(RECIPES))

    def test_warc__gone_pages_are_deleted_and_revisits_and_errors_keep_the_text(self):
        expected = {
            "tides": "High tide is at 12:40.",
            "ferry": "The ferry café is open.",
            "market": None,
            "fair": None,
            "lock": "The lock is working.",
            "pier": "The pier is new.",
        }
        self.assertEqual(self.fold_crawls("monday", "tuesday"), expected)

    def test_warc__a_revisit_brings_an_earlier_state_back(self):
        expected = {
            "tides": "High tide is at noon.",
            "ferry": "The ferry café is open.",
            "market": "The market opens at six.",
            "fair": "The fair is in May.",
            "lock": "The lock is working.",
            "pier": None,
        }
        self.assertEqual(self.fold_crawls("monday", "tuesday", "wednesday"), expected)

    def test_warc__a_revisit_without_its_original_blanks_nothing(self):
        self.assertEqual(self.fold_crawls("wednesday"), {"pier": None})

    def test_warc__brotli_resources_and_conversions_are_read_and_errors_are_sightings(self):
        self.shell("mkdir crawl")
        with open(self.directory / "crawl/a.warc.gz", "wb") as file:
            writer = WARCWriter(file)

            def write(url, kind, body, day, status=None, **headers):
                http = status and StatusAndHeaders(status, [("Content-Type", "text/html"), *headers.items()], "HTTP/1.1")
                record = writer.create_warc_record(
                    url,
                    kind,
                    io.BytesIO(body),
                    len(body),
                    warc_content_type="" if status else "text/plain",
                    warc_headers_dict={"WARC-Date": f"2024-03-0{day}T11:00:00Z"},
                    http_headers=http,
                )
                writer.write_record(record)

            packed = brotlicffi.compress(b"packed")
            write("https://example.com/a", "response", packed, 4, "200 OK", **{"Content-Encoding": "br"})
            write("https://example.com/a", "response", b"Back soon.", 5, "503 Busy")
            write("https://example.com/b", "resource", b"saved", 4)
            write("https://example.com/c", "conversion", b"extracted", 4)
            write("urn:log", "resource", b"the crawler's log", 4)
        expected = {
            "a": page("packed", MONDAY, LastSeen=TUESDAY),
            "b": page("saved", MONDAY),
            "c": page("extracted", MONDAY),
        }
        self.assertEqual(self.fold(), expected)
        self.assertIn("1 records skipped", self.shell("python3 examples/warc.py crawl/a.warc.gz 2>&1 >/dev/null"))

    def test_firecrawl__every_answer_is_opened_and_errors_are_no_pages(self):
        self.assertEqual(self.fold(), CRAWL)

    def test_crawl4ai__a_failed_fetch_is_no_page(self):
        self.assertEqual(self.fold(), CRAWL)

    def test_crawlee__a_dataset_is_read_without_its_metadata(self):
        self.assertEqual(self.fold(), CRAWL)

    def test_browsertrix__both_files_are_read_without_their_headers(self):
        self.assertEqual(self.fold(), CRAWL)

    def test_csv__quotes_and_line_breaks_survive(self):
        self.assertEqual(self.fold(), TABLE)

    def test_parquet__timestamps_and_nulls_are_read(self):
        self.assertEqual(self.fold(), TABLE)

    def test_reshaping_json__one_record_becomes_several_updates(self):
        expected = {
            "tides": page("High tide is at noon.\nLow tide is at six.", MONDAY),
            "market": page("", MONDAY, Deleted=True),
        }
        self.assertEqual(self.fold(), expected)

    def test_scrapy__lines_and_arrays_are_read(self):
        expected = {
            item["title"].lower(): page(item["body"], ms(item["fetched"]), Meta={"title": item["title"]})
            for item in fixture("scrapy.jsonl")
        }
        self.assertEqual(self.fold(), expected)
        self.shell("mv scrapy.json scrapy.jsonl")
        self.assertEqual(self.fold(), expected)

    def test_trafilatura__dated_and_undated_pages_are_read(self):
        ferry, tides = fixture("trafilatura.jsonl")
        expected = {
            "ferry": page(ferry["text"], ms(ferry["filedate"]), Meta={"title": "Ferry"}),
            "tides": page(tides["text"], ms(tides["filedate"]), published=MARCH_1, Meta={"title": "Tides"}),
        }
        self.assertEqual(self.fold(), expected)

    def test_news_please__dated_and_undated_pages_are_read(self):
        tides, ferry = fixture("news-please.jsonl")
        published = ms("2024-03-01 08:00")
        expected = {
            "tides": page(tides["maintext"], ms(tides["date_download"]), published=published, Meta={"title": "Tides"}),
            "ferry": page(ferry["maintext"], ms(ferry["date_download"]), Meta={"title": "Ferry"}),
        }
        self.assertEqual(self.fold(), expected)

    def test_pandas__iso_dates_and_milliseconds_agree(self):
        self.assertEqual(self.fold(), TABLE)
        self.shell("mv pandas.json pandas.jsonl")
        self.assertEqual(self.fold(), TABLE)

    def test_dolma__the_url_comes_from_the_metadata(self):
        (self.directory / "dolma.jsonl.gz").write_bytes(gzip.compress((FIXTURES / "dolma.jsonl").read_bytes()))
        expected = {
            "tides": page("High tide is at noon.", MONDAY, published=MARCH_1, Meta={"source": "harbour"}),
            "ferry": page("The ferry café is open.", MONDAY, Meta={"source": "harbour"}),
        }
        self.assertEqual(self.fold(), expected)

    def test_kafka_connect__the_envelope_is_opened(self):
        expected = {"tides": page("High tide is at 12:40.", TUESDAY + 250, MONDAY, Meta={"title": "Tides"})}
        self.assertEqual(self.fold(), expected)

    def test_debezium__a_deleted_row_deletes_its_page(self):
        deletion = fixture("debezium.jsonl")[-2]["payload"]
        expected = {
            "tides": page("High tide is at 12:40.", TUESDAY + 250, MONDAY, Meta={"title": "Tides"}),
            "ferry": page("The ferry runs. " * 140, TUESDAY, MONDAY),
            "market": page("", deletion["source"]["ts_ms"], MONDAY, Deleted=True),
        }
        self.assertEqual(self.fold(), expected)

    def test_out_to_parquet__times_are_exact_and_meta_is_optional(self):
        updates = [
            {"Url": "a", "FetchTime": 2**64 - 1, "PubDate": 2**63 + 1, "Text": "2024-03-01"},
            {"Url": "b", "FetchTime": 2**53 + 1, "Text": "2024-03-02", "Meta": {"title": "Tides"}},
            {"Url": "c", "FetchTime": 3, "Deleted": True},
        ]
        # The second round has no Meta at all, and must still have that column.
        for chosen in (updates, updates[:1]):
            (self.directory / "updates.jsonl").write_text("\n".join(map(json.dumps, chosen)))
            self.shell("docfold fold --final updates.jsonl -o folded.jsonl")
            self.shell(self.recipe())
            self.shell("""duckdb -c "COPY (FROM 'pages.parquet') TO 'rows.json'" """)
            absent = {"PubDate": 0, "Text": "", "Meta": None, "Deleted": False, "Generation": 0, "Blocked": False}
            expected = [absent | update | {"FirstFetchTime": update["FetchTime"]} for update in chosen]
            self.assertEqual(lines((self.directory / "rows.json").read_text()), expected)


if __name__ == "__main__":
    unittest.main()

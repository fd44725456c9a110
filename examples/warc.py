#!/usr/bin/env python3
"""Turns WARC and WET files into updates. Needs warcio, and brotlicffi for pages that were sent with Brotli.

    python3 warc.py crawl/*.warc.gz | docfold fold --time-unit ms

A revisit record has no body: it only names the digest of an earlier one. So give the files oldest first,
and include the ones that the revisits refer to.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from warcio.archiveiterator import ArchiveIterator  # type: ignore[import-untyped]
from warcio.bufferedreaders import BufferedReader  # type: ignore[import-untyped]

CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
ENCODINGS = {"identity", *BufferedReader.get_supported_decompressors()}
FETCHES = ("response", "revisit", "resource", "conversion")


def header_of_body(record: Any, name: str) -> str:
    """A response describes its body in its HTTP headers, and any other record in its own."""
    return str((record.http_headers or record.rec_headers).get_header(name, "")).lower()


def text_of(record: Any) -> str:
    """Decodes a body by the charset in its header, or else in its first kilobyte, or else as UTF-8."""
    body: bytes = record.content_stream().read()
    declared = CHARSET.search(header_of_body(record, "Content-Type") + " " + body[:1024].decode("latin-1"))
    try:
        return body.decode(declared[1] if declared else "utf-8", errors="replace")
    except LookupError:
        return body.decode("utf-8", errors="replace")


def text_at(path: str, offset: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return text_of(next(ArchiveIterator(file)))


def obstacle(record: Any, status: str) -> str | None:
    """Says why the body of a successful fetch is not the page's text, if it is not."""
    encoding = header_of_body(record, "Content-Encoding") or "identity"
    if encoding not in ENCODINGS:
        return f"the encoding {encoding!r}" + (", which needs brotlicffi" if encoding == "br" else "")
    if status == "206" or record.rec_headers.get_header("WARC-Truncated"):
        return "a truncated body"
    return None


def updates(paths: list[str], notes: Counter[str]) -> Iterator[dict[str, object]]:
    # Each body's digest leads to its file and offset, so that a revisit can read the body again.
    originals: dict[str, tuple[str, int]] = {}
    for path in paths:
        with open(path, "rb") as file:
            records = ArchiveIterator(file)
            for record in records:
                if record.rec_type not in FETCHES:
                    continue
                header = record.rec_headers.get_header
                url, digest = header("WARC-Target-URI", ""), header("WARC-Payload-Digest")
                status = record.http_headers.get_statuscode() if record.http_headers else "200"
                update = {"Url": url, "FetchTime": header("WARC-Date"), "Status": status}

                if not url.lower().startswith(("http://", "https://")):
                    notes["skipped, because they are no web pages"] += 1
                elif not status.startswith("2"):
                    yield update
                elif record.rec_type == "revisit" and digest in originals:
                    yield update | {"Text": text_at(*originals[digest])}
                elif record.rec_type == "revisit":
                    notes["without a text, because the original of the revisit is missing"] += 1
                    yield update
                elif not header_of_body(record, "Content-Type").startswith(("text/", "application/xhtml")):
                    notes["skipped, because they are no text"] += 1
                elif problem := obstacle(record, status):
                    notes[f"without a text, because of {problem}"] += 1
                    yield update
                else:
                    yield update | {"Text": text_of(record)}
                    if digest:
                        originals[digest] = (path, records.get_record_offset())


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    notes: Counter[str] = Counter()
    for update in updates(sys.argv[1:], notes):
        print(json.dumps(update))
    for note, count in notes.items():
        print(f"{count} records {note}", file=sys.stderr)


if __name__ == "__main__":
    main()

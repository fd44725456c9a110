#!/usr/bin/env python3
"""Turns WARC files into updates. Needs warcio.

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


def is_text(record: Any) -> bool:
    """Says whether a response holds text, compressed in a way that warcio can undo."""
    media_type = record.http_headers.get_header("Content-Type", "").lower()
    encoding = record.http_headers.get_header("Content-Encoding", "identity").lower()
    return media_type.startswith(("text/", "application/xhtml")) and encoding in ENCODINGS


def text_of(record: Any) -> str:
    """Decodes a response by the charset in its header, or else in its first kilobyte, or else as UTF-8."""
    body: bytes = record.content_stream().read()
    declared = CHARSET.search(record.http_headers.get_header("Content-Type") + " " + body[:1024].decode("latin-1"))
    try:
        return body.decode(declared[1] if declared else "utf-8", errors="replace")
    except LookupError:
        return body.decode("utf-8", errors="replace")


def text_at(path: str, offset: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return text_of(next(ArchiveIterator(file)))


def updates(paths: list[str], skipped: Counter[str]) -> Iterator[dict[str, object]]:
    # Each body's digest leads to its file and offset, so that a revisit can read the body again.
    originals: dict[str, tuple[str, int]] = {}
    for path in paths:
        with open(path, "rb") as file:
            records = ArchiveIterator(file)
            for record in records:
                if record.rec_type not in ("response", "revisit"):
                    continue
                header = record.rec_headers.get_header
                update = {"Url": header("WARC-Target-URI"), "FetchTime": header("WARC-Date")}
                digest = header("WARC-Payload-Digest")
                status = record.http_headers.get_statuscode() if record.http_headers else None

                if status in ("404", "410"):
                    yield update | {"Deleted": True}
                elif status not in ("200", None):
                    skipped[f"status {status}"] += 1
                elif record.rec_type == "revisit":
                    if digest in originals:
                        yield update | {"Text": text_at(*originals[digest])}
                    else:
                        skipped["revisit without its original"] += 1
                elif status is None or not is_text(record):
                    skipped["not readable as text"] += 1
                elif header("WARC-Truncated"):
                    skipped["truncated"] += 1
                else:
                    yield update | {"Text": text_of(record)}
                    if digest:
                        originals[digest] = (path, records.get_record_offset())


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    skipped: Counter[str] = Counter()
    for update in updates(sys.argv[1:], skipped):
        print(json.dumps(update))
    for reason, count in skipped.items():
        print(f"skipped {count}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()

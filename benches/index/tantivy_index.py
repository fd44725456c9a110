"""One function that puts a batch of pages into tantivy, and two ways to call it.

    tantivy_index.py DIRECTORY              as a worker of docfold
    tantivy_index.py DIRECTORY FILE SIZE    directly, on the pages of FILE in batches of SIZE
"""

import itertools
import json
import sys
from typing import Any

import tantivy


def open_index(directory: str) -> tantivy.Index:
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("Url", stored=True, tokenizer_name="raw")
    schema.add_text_field("Text", stored=True)
    return tantivy.Index(schema.build(), path=directory)


def add(writer: tantivy.IndexWriter, pages: list[dict[str, Any]]) -> None:
    for page in pages:
        writer.delete_documents_by_term("Url", page["Url"])
        if not page.get("Deleted"):
            writer.add_document(tantivy.Document(Url=page["Url"], Text=page["Text"]))
    writer.commit()


def texts(directory: str) -> list[tuple[str, str]]:
    searcher = open_index(directory).searcher()
    hits = searcher.search(tantivy.Query.all_query(), searcher.num_docs + 1).hits
    pages = (searcher.doc(address) for _, address in hits)
    return [(page["Url"][0], page["Text"][0]) for page in pages]


def main(directory: str, file: str = "", size: str = "") -> None:
    writer = open_index(directory).writer()
    if file:
        with open(file, "rb") as lines:
            while pages := [json.loads(line) for line in itertools.islice(lines, int(size))]:
                add(writer, pages)
        return
    for line in sys.stdin.buffer:
        jobs = json.loads(line)
        add(writer, [job["document"] for job in jobs])
        print(json.dumps([{}] * len(jobs)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

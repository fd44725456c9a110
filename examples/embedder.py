#!/usr/bin/env python3
"""A worker that keeps a vector for each paragraph of each page in SQLite, and embeds only those that changed.

    pip install -r embedder-requirements.txt
    docfold serve --change-jobs text --worker --batch-size 16 --threads 1 -- python3 embedder.py vectors.db

Most edits touch few paragraphs. Each is stored under a digest of its text, so one that is unchanged keeps its
vector, even if it has moved. The model is fetched from Hugging Face at the first start.
"""

import hashlib
import json
import re
import sqlite3
import sys
from typing import Any

import numpy
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
# The model reads 256 tokens, so a longer paragraph is cut into several chunks.
CHUNK_CHARACTERS = 800
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS chunks (url TEXT, digest TEXT, text TEXT, vector BLOB, PRIMARY KEY (url, digest));
"""


class Model:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        self.session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def embed(self, text: str) -> bytes:
        """A vector of length 1, as 384 floats of 32 bits."""
        ids = numpy.array([self.tokenizer.encode(text, padding=None, truncation=Truncation(256)).ids])
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        vector = self.session.run(None, inputs)[0][0].mean(axis=0)
        return bytes((vector / numpy.linalg.norm(vector)).tobytes())


def chunks_of(text: str) -> dict[str, str]:
    """The chunks by their digests. They end where paragraphs do, so an edit shifts no later chunk."""
    chunks = {}
    for paragraph in map(str.strip, re.split(r"\n\s*\n", text)):
        for start in range(0, len(paragraph), CHUNK_CHARACTERS):
            chunk = paragraph[start : start + CHUNK_CHARACTERS]
            chunks[hashlib.sha256(chunk.encode()).hexdigest()] = chunk
    return chunks


def update(database: sqlite3.Connection, model: Model, job: dict[str, Any]) -> dict[str, str]:
    """Makes the stored chunks agree with the job's page, and returns the job's answer."""
    page = job.get("document")
    if page is None:
        return {"error": "the job is not a page"}
    url, chunks = page["Url"], {} if page.get("Deleted") else chunks_of(page["Text"])
    stored = {digest for (digest,) in database.execute("SELECT digest FROM chunks WHERE url = ?", [url])}
    for digest in stored - chunks.keys():
        database.execute("DELETE FROM chunks WHERE url = ? AND digest = ?", [url, digest])
    new = chunks.keys() - stored
    for digest in new:
        vector = model.embed(chunks[digest])
        database.execute("INSERT INTO chunks VALUES (?, ?, ?, ?)", [url, digest, chunks[digest], vector])
    return {"result": f"embedded {len(new)} of {len(chunks)} chunks"}


def main(path: str) -> None:
    database, model = sqlite3.connect(path, timeout=60), Model()
    database.executescript(SCHEMA)
    for line in sys.stdin.buffer:
        with database:
            answers = [update(database, model, job) for job in json.loads(line)]
        print(json.dumps(answers), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: embedder.py DATABASE")
    main(sys.argv[1])

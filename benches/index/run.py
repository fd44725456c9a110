"""Takes real pages into tantivy and OpenSearch, with and without docfold. docs/performance.md has the method.

    run.py DOCFOLD CORPUS RUNS

Each line of the output is one sample: the measure, the contender and the pages a second, with tabs between them.
"""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers
import tantivy_index
from blake3 import blake3
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from opensearchpy import OpenSearch, helpers

# The final pages are repeated under other Urls, so that a run outlasts the start of a process.
COPIES = 5
TANTIVY_BATCH = 64
TANTIVY = [sys.executable, tantivy_index.__file__]
SOURCES = ["a backlog", "a file", "HTTP", "Kafka"]
NUMBERS = itertools.count()


@dataclass
class Input:
    """A file of updates, the topic that has the same, and the text that each Url must end with."""

    file: Path
    topic: str
    texts: dict[str, str]


def records(file: Path) -> Iterator[dict[str, Any]]:
    with file.open("rb") as lines:
        yield from map(json.loads, lines)


def prepare(file: Path, topic: str, brokers: str) -> Input:
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    producer = Producer({"bootstrap.servers": brokers, "partitioner": "murmur2", "compression.type": "lz4"})
    newest: dict[str, tuple[int, str]] = {}
    for update in records(file):
        version = (update["FetchTime"], update["Text"])
        if version[0] > newest.get(update["Url"], (-1, ""))[0]:
            newest[update["Url"]] = version
        producer.produce(topic, json.dumps(update, ensure_ascii=False), update["Url"])
    if producer.flush(600):
        sys.exit("the input did not reach Kafka")
    return Input(file, topic, {url: text for url, (_, text) in newest.items()})


def write_final_pages(docfold: str, corpus: Path, file: Path) -> None:
    folded = subprocess.run([docfold, "fold", "--final", corpus], check=True, capture_output=True).stdout
    with file.open("w", encoding="utf-8") as output:
        for copy, page in itertools.product(range(COPIES), map(json.loads, folded.splitlines())):
            update = {name: page[name] for name in ["PubDate", "FetchTime", "Text"]}
            print(json.dumps({"Url": f"{page['Url']}/{copy}"} | update, ensure_ascii=False), file=output)


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def through_docfold(docfold: str, source: str, given: Input, brokers: str, processor: list[str]) -> float:
    """The seconds until every page is in step. From a backlog, they begin once every page has its job."""
    port, options = servers.free_port(), ["--log", "error"]
    if source == "Kafka":
        options += ["--brokers", brokers, "--kafka-format", "json", "--input-topic", given.topic]
        options += ["--output-topic", f"documents-{next(NUMBERS)}"]

    def client(*words: object) -> None:
        command = [docfold, *map(str, words), "--server", f"http://127.0.0.1:{port}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as data:
        started = time.monotonic()
        if source == "a file":
            load = [docfold, "import", "--data", data, str(given.file)]
            subprocess.run(load, check=True, stderr=subprocess.DEVNULL)
        serve = [docfold, "serve", "--data", data, "--listen", f"127.0.0.1:{port}", *options, *processor]
        with servers.listening(serve, port):
            if source == "a backlog":
                client("job", "pause")
            if source in ["a backlog", "HTTP"]:
                client("doc", "put", given.file)
            if source == "a backlog":
                started = time.monotonic()
                client("job", "resume")
            client("wait")
            return time.monotonic() - started


def with_helper(client: OpenSearch, index: str, file: Path, has_versions: bool) -> None:
    def action(page: dict[str, Any]) -> dict[str, Any]:
        record = page | {"FirstFetchTime": page["FetchTime"], "Digest": blake3(page["Text"].encode()).hexdigest()}
        version = {"_version": page["FetchTime"], "_version_type": "external"} if has_versions else {}
        return {"_index": index, "_id": blake3(page["Url"].encode()).hexdigest(), "_source": record} | version

    helpers.bulk(client, map(action, records(file)), ignore_status=409)


def report(measure: str, contender: str, seconds: float, given: Input, found: list[tuple[str, str]]) -> None:
    if sorted(found) != sorted(given.texts.items()):
        sys.exit(f"{measure}, {contender}: the index is wrong")
    print(f"{measure}\t{contender}\t{len(found) / seconds}", flush=True)


def compare_tantivy(docfold: str, pages: Input, brokers: str) -> None:
    with tempfile.TemporaryDirectory() as index:
        seconds = timed(lambda: subprocess.run([*TANTIVY, index, pages.file, str(TANTIVY_BATCH)], check=True))
        report("into tantivy", "peer", seconds, pages, tantivy_index.texts(index))
    for source in SOURCES:
        with tempfile.TemporaryDirectory() as index:
            worker = ["--change-jobs", "text", "--worker", "--threads", "1", "--batch-size", str(TANTIVY_BATCH)]
            seconds = through_docfold(docfold, source, pages, brokers, [*worker, "--", *TANTIVY, index])
            report("into tantivy", source, seconds, pages, tantivy_index.texts(index))


def take_texts(client: OpenSearch, index: str) -> list[tuple[str, str]]:
    """Reads the index, and deletes it, so that its merges slow no later run."""
    client.indices.refresh(index=index)
    found = [(hit["_source"]["Url"], hit["_source"]["Text"]) for hit in helpers.scan(client, index=index, size=200)]
    client.indices.delete(index=index)
    return found


def compare_opensearch(docfold: str, measure: str, given: Input, brokers: str, search: str) -> None:
    client, is_shuffled = OpenSearch(f"http://{search}", timeout=600), given.topic == "updates"
    for source in SOURCES[1:] if is_shuffled else SOURCES:
        seconds = through_docfold(docfold, source, given, brokers, ["--index-url", f"http://{search}/pages"])
        mapping = client.indices.get_mapping(index="pages")["pages"]
        report(measure, source, seconds, given, take_texts(client, "pages"))
    seconds = timed(lambda: client.indices.create(index="pages", body=mapping))
    seconds += timed(lambda: with_helper(client, "pages", given.file, is_shuffled))
    report(measure, "peer", seconds, given, take_texts(client, "pages"))


def main(docfold: str, corpus: str, runs: str) -> None:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        brokers = stack.enter_context(servers.kafka(scratch / "kafka"))
        search = stack.enter_context(servers.opensearch(scratch / "opensearch"))
        write_final_pages(docfold, Path(corpus), scratch / "pages.jsonl")
        pages, updates = prepare(scratch / "pages.jsonl", "pages", brokers), prepare(Path(corpus), "updates", brokers)
        # Both JVMs warm up.
        through_docfold(docfold, "Kafka", pages, brokers, ["--index-url", f"http://{search}/warm"])
        take_texts(OpenSearch(f"http://{search}", timeout=600), "warm")
        for _ in range(int(runs)):
            compare_tantivy(docfold, pages, brokers)
            compare_opensearch(docfold, "into OpenSearch", pages, brokers, search)
            compare_opensearch(docfold, "shuffled, into OpenSearch", updates, brokers, search)


if __name__ == "__main__":
    main(*sys.argv[1:])

#!/usr/bin/env python3
"""A producer that plays a crawler, for docs/tutorial.md. Needs the package confluent-kafka.

    python3 crawler.py localhost:9092 updates tuesday

The site that it crawls is a part of Python's language reference, which comes with Python. On Wednesday,
one page of it has a new paragraph and another is gone.
"""

import json
import sys
from collections.abc import Iterator
from pydoc_data.topics import topics

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PAGES = ["assert", "break", "class", "continue", "del", "for", "import", "pass", "raise", "return", "while", "with"]
DAYS = {"monday": "2024-03-04T09:00:00Z", "tuesday": "2024-03-05T09:00:00Z", "wednesday": "2024-03-06T09:00:00Z"}
TIMEOUT_SECONDS = 30


def crawl(day: str) -> Iterator[dict[str, object]]:
    """Yields an update for each page, as the site was on `day`."""
    for name in PAGES:
        fetch = {"url": f"https://example.com/{name}", "fetch_time": DAYS[day]}
        text = topics[name]
        if day == "wednesday" and name == "continue":
            yield {**fetch, "deleted": True}
            continue
        if day == "wednesday" and name == "assert":
            text += "\nNever rely on an assertion to check a password.\n"
        yield {**fetch, "title": text.splitlines()[0], "text": text}


def create_topic(brokers: str, topic: str) -> None:
    admin = AdminClient({"bootstrap.servers": brokers})
    creations = admin.create_topics([NewTopic(topic, num_partitions=4)], request_timeout=TIMEOUT_SECONDS)
    try:
        creations[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def send(brokers: str, topic: str, updates: list[dict[str, object]]) -> None:
    """Returns once Kafka has every update. They need no key, since docfold finds each Url's owner itself."""
    failures: list[KafkaError] = []

    def note_failure(error: KafkaError | None, _message: Message) -> None:
        if error is not None:
            failures.append(error)

    producer = Producer({"bootstrap.servers": brokers, "message.timeout.ms": TIMEOUT_SECONDS * 1000})
    for update in updates:
        producer.produce(topic, json.dumps(update).encode(), on_delivery=note_failure)
    producer.flush()
    if failures:
        raise KafkaException(failures[0])


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[3] not in DAYS:
        sys.exit(f"usage: crawler.py BROKERS TOPIC {'|'.join(DAYS)}")
    brokers, topic, day = sys.argv[1:]
    updates = list(crawl(day))
    try:
        create_topic(brokers, topic)
        send(brokers, topic, updates)
    except KafkaException as error:
        sys.exit(f"cannot send to {topic} at {brokers}: {error}")
    print(f"sent {len(updates)} updates")


if __name__ == "__main__":
    main()

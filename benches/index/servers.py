"""The processes that the benchmark runs on loopback."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def listening(command: Sequence[object], port: int) -> Iterator[str]:
    """Runs `command` until the block ends, and gives its address once it takes connections."""
    environment = os.environ | {"KAFKA_JIT_LEVEL": "4", "OPENSEARCH_JIT_LEVEL": "4"}
    process = subprocess.Popen([str(word) for word in command], env=environment, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not takes_connections(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.01)
        yield f"127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


def takes_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kafka(directory: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    return listening([ROOT / "tests/kafka/broker.sh", directory, port, free_port(), free_port()], port)


def opensearch(directory: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    return listening([ROOT / "tests/opensearch/node.sh", directory, port], port)

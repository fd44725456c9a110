"""Follows docs/tutorial.md in one shell, on free ports. run.sh starts this.

Each `sh` block runs in turn. If a `text` block follows it, it only reads, and is repeated until it prints that text.
The section "Prepare" is left out: this script starts the broker, and its caller has installed the packages.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BROKER = ROOT / "tests/kafka/broker.sh"
BROKER_SECONDS = 120
PAGE_SECONDS = 120

PRELUDE = """
set -euo pipefail
expect() {
    local deadline=$((SECONDS + 30)) printed
    until printed=$(eval "$1" 2>&1) && [ "$printed" = "$2" ]; do
        if [ $SECONDS -ge $deadline ]; then
            printf '%s\\nshould print:\\n%s\\nbut prints:\\n%s\\n' "$1" "$2" "$printed" >&2
            exit 1
        fi
        sleep 0.2
    done
    printf '%s\\n' "$printed"
}
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(listener.getsockname()[1]) for listener in listeners]


def with_ports(text, ports):
    return re.sub(r"\b\d{4}\b", lambda number: ports.get(number[0], number[0]), text)


def script_of(page):
    steps = re.sub(r"^## Prepare\n.*?(?=^## )", "", page, flags=re.MULTILINE | re.DOTALL)
    blocks = re.findall(r"^```sh\n(.*?)\n```\n(?:\n```text\n(.*?)\n```)?", steps, flags=re.MULTILINE | re.DOTALL)
    if not any("FROM search" in commands and output for commands, output in blocks):
        sys.exit("the tutorial has no search whose result could be checked")
    script = PRELUDE
    for commands, output in blocks:
        script += f"expect {shlex.quote(commands)} {shlex.quote(output)}\n" if output else f"{commands}\n"
    return script


@contextlib.contextmanager
def running(command, **options):
    """Runs a command in a process group of its own, and kills that whole group in the end."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def await_broker(broker, port):
    deadline = time.monotonic() + BROKER_SECONDS
    while broker.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))):
            return
        time.sleep(0.1)
    sys.exit("the broker did not start")


def main(stack):
    for program in ["java", "jq", "sqlite3"]:
        if shutil.which(program) is None:
            sys.exit(f"{program} is not installed")
    kafka, controller, tls, daemon = free_ports(4)
    ports = {"9092": kafka, "7070": daemon}

    # The broker's directory is beside the jars that the other tests have fetched.
    brokers = ROOT / "target/tmp/kafka"
    brokers.mkdir(parents=True, exist_ok=True)
    broker_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=brokers))
    broker = stack.enter_context(running([BROKER, broker_directory, kafka, controller, tls]))

    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (directory / "tutorial").mkdir()
    shutil.copytree(ROOT / "examples", directory / "examples")
    settings = directory / "examples/tutorial.toml"
    settings.write_text(with_ports(settings.read_text(), ports))
    script = script_of(with_ports((ROOT / "docs/tutorial.md").read_text(), ports))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DOCFOLD_")}
    environment["DOCFOLD_SERVER"] = f"http://127.0.0.1:{daemon}"

    await_broker(broker, kafka)
    shell = stack.enter_context(running(["bash", "-c", script], cwd=directory, env=environment))
    if shell.wait(PAGE_SECONDS) != 0:
        log = directory / "tutorial/docfold.log"
        sys.exit(f"the tutorial failed\n{log.read_text() if log.exists() else ''}")
    print("the tutorial works")


if __name__ == "__main__":
    with contextlib.ExitStack() as resources:
        main(resources)

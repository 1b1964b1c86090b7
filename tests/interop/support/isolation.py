"""Reads a topic at either isolation level, and runs librdkafka's transactional producer."""

import time
from collections.abc import Callable, Sequence

from support import programs
from support.process import run

PATIENCE_S = 90


def read(bootstrap: str, topic: str, *, committed: bool) -> list[tuple[str, str]]:
    """Each record's key and value, which are words. A partition's records are in order."""
    level = "read_committed" if committed else "read_uncommitted"
    command = ["kcat", "-C", "-b", bootstrap, "-t", topic, "-e", "-f", r"%k %s\n"]
    command += ["-X", f"isolation.level={level}", "-X", "fetch.wait.max.ms=10"]
    lines = run(command).stdout.decode().splitlines()
    return [(key, value) for key, value in (line.split(" ") for line in lines)]


def values(bootstrap: str, topic: str, *, committed: bool) -> list[str]:
    return [value for _, value in read(bootstrap, topic, committed=committed)]


def transact(bootstrap: str, name: str, steps: Sequence[str]) -> None:
    """`name` is the topic, the transactional id and the group. drivers.py describes the steps."""
    command = [*programs.librdkafka_driver(), "transact", bootstrap, name]
    stdin = "".join(f"{step}\n" for step in steps).encode()
    run(command, stdin, variables={"DRIVER_SETTINGS": "transaction.timeout.ms=600000"})


def becomes(observe: Callable[[], object], expected: object) -> None:
    """A transaction's markers are written after its producer is told that it has ended."""
    deadline = time.monotonic() + PATIENCE_S
    while (seen := observe()) != expected:
        assert time.monotonic() < deadline, f"{seen!r:.1000} is not {expected!r:.1000}"
        time.sleep(0.1)

"""A consumer group made of real clients, and the producer that keeps its topic busy.

A member is a small program in `clients/`, which runs until it is killed:

    MEMBER BOOTSTRAP TOPIC GROUP SESSION_MS [KEY=VALUE]...

It starts from the earliest offset, commits only what it has printed, and prints these lines:

    assigned PARTITION...
    revoked PARTITION...
    record PARTITION OFFSET VALUE

Only the Java and librdkafka members take settings, and leave their group at SIGTERM. With
`group.protocol=consumer` they leave SESSION_MS to the broker, and a TOPIC that starts with `^` is a
regular expression.
"""

import json
import operator
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from support import programs
from support.brokers import Broker
from support.process import Argument, run

PARTITIONS = 6
PATIENCE_S = 120
TOPIC = "events"
GROUP = "readers"

MEMBERS: dict[str, Callable[[], list[Argument]]] = {
    "java": programs.java_member,
    "librdkafka": programs.librdkafka_member,
    "kafka-python": programs.kafka_python_member,
    "sarama": programs.sarama_member,
    "kafkajs": programs.kafkajs_member,
}
CONSUMER_PROTOCOL = "group.protocol=consumer"
# Those that can speak it.
CURRENT_MEMBERS: dict[str, Callable[[], list[Argument]]] = {
    "java": programs.java_member,
    "current-librdkafka": programs.current_librdkafka_member,
}
PROGRAMS = MEMBERS | CURRENT_MEMBERS


def consumer_protocol_settings(session_ms: int) -> list[str]:
    """For a broker, so that such members act promptly.

    librdkafka also takes the interval as the timeout of a heartbeat, so it must not be too short.
    """
    bounds = ("", "min.", "max.")
    return [
        *(f"group.consumer.{bound}session.timeout.ms={session_ms}" for bound in bounds),
        *(f"group.consumer.{bound}heartbeat.interval.ms=1000" for bound in bounds),
    ]


class Member:
    """One process, and what it had printed at the last `refresh`."""

    def __init__(self, command: Sequence[Argument], stem: Path) -> None:
        self.owned: set[int] = set()
        self.revoked: list[int] = []
        self.read: dict[int, list[int]] = {partition: [] for partition in range(PARTITIONS)}
        self._output, self._log = stem.with_suffix(".out"), stem.with_suffix(".log")
        self._lines_seen = 0
        with self._output.open("wb") as output, self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=log
            )

    def __str__(self) -> str:
        return f"{self._log} owns {sorted(self.owned)}:\n{self._log.read_text()[-1000:]}"

    def refresh(self) -> None:
        *lines, _unfinished = self._output.read_text().split("\n")
        for line in lines[self._lines_seen :]:
            event, *words = line.split()
            numbers = [int(word) for word in words]
            if event == "assigned":
                self.owned.update(numbers)
            elif event == "revoked":
                self.owned.difference_update(numbers)
                self.revoked += numbers
            else:
                partition, offset, value = numbers
                assert value == offset, f"offset {offset} of {partition} holds record {value}"
                self.read[partition].append(offset)
        self._lines_seen = len(lines)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE_S)
        self.refresh()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.refresh()


@dataclass
class Description:
    """The broker's view of the group."""

    type: str
    state: str
    protocol: str
    members: int
    offsets: list[int]


class Group:
    """Leaving the `with` block kills every process that the group started."""

    def __init__(self, broker: Broker, client: str, directory: Path) -> None:
        self.broker = broker
        self.alive: list[Member] = []
        self.end_offset = 0
        self._everyone: list[Member] = []
        self._client = client
        self._directory = directory
        self._cleanup = ExitStack()
        broker.create_topic(TOPIC, PARTITIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start_feeding(self) -> None:
        """Each record's value is the offset that it must get."""
        arguments = ["feed", self.broker.bootstrap, TOPIC, str(PARTITIONS), str(self.end_offset)]
        with (self._directory / "feed.log").open("ab") as log:
            self._feeder = subprocess.Popen(
                [*programs.franz_go_driver(), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._cleanup.enter_context(self._feeder)
        self._cleanup.callback(self._feeder.kill)

    def stop_feeding(self) -> None:
        output, _ = self._feeder.communicate(timeout=PATIENCE_S)
        assert self._feeder.returncode == 0, (self._directory / "feed.log").read_text()
        self.end_offset = int(output)

    def add(self, session_ms: int, settings: Sequence[str] = (), topic: str = TOPIC) -> Member:
        arguments = [self.broker.bootstrap, topic, GROUP, str(session_ms), *settings]
        stem = self._directory / f"member-{len(self._everyone)}"
        member = Member([*PROGRAMS[self._client](), *arguments], stem)
        self._cleanup.callback(member.kill)
        self._everyone.append(member)
        self.alive.append(member)
        return member

    def kill(self, member: Member) -> None:
        self.alive.remove(member)
        member.kill()

    def stop(self, member: Member) -> None:
        self.alive.remove(member)
        member.stop()

    def describe(self) -> Description:
        done = run([*programs.franz_go_driver(), "group", self.broker.bootstrap, TOPIC, GROUP])
        return Description(**json.loads(done.stdout))

    def wait_for_shares(self, *shares: int) -> None:
        """Until the members own this many partitions each, and read new records from them all."""
        seen = [max(self._read(partition), default=-1) for partition in range(PARTITIONS)]

        def settled() -> bool:
            owners = [(partition, member) for member in self.alive for partition in member.owned]
            if (
                sorted(len(member.owned) for member in self.alive) != sorted(shares)
                or sorted(partition for partition, _ in owners) != list(range(PARTITIONS))
                or any(max(owner.read[p], default=-1) <= seen[p] for p, owner in owners)
            ):
                return False
            group = self.describe()
            return (group.state, group.members) == ("Stable", len(shares))

        self._wait(f"the members read shares of {shares}", settled)

    def wait_for_commits(self) -> None:
        """Until the coordinator has stored a new offset for every partition."""
        before = self.describe().offsets

        def have_risen() -> bool:
            now = self.describe().offsets
            return len(now) == PARTITIONS and all(map(operator.gt, now, before))

        self._wait(f"offsets after {before} are committed", have_risen)

    def finish(self) -> None:
        """Stops the producer, and checks that every record is read and committed."""
        self.stop_feeding()
        ends = [self.end_offset] * PARTITIONS
        self._wait(f"{ends} is committed", lambda: self.describe().offsets == ends)
        for partition in range(PARTITIONS):
            skipped = set(range(self.end_offset)) - self._read(partition)
            assert not skipped, f"partition {partition} skipped {sorted(skipped)}"

    def _read(self, partition: int) -> set[int]:
        for member in self.alive:
            member.refresh()
        return {offset for member in self._everyone for offset in member.read[partition]}

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            for member in self.alive:
                assert member.process.poll() is None, f"a member exited: {member}"
                member.refresh()
            if condition():
                return
            if time.monotonic() > deadline:
                state = "\n".join(map(str, [self.describe(), *self.alive]))
                raise AssertionError(f"gave up waiting until {what}:\n{state}")
            time.sleep(0.2)

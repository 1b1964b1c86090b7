"""Real clients that write and read one topic without a pause, each leaving a history in a file.

A client is a small program in `clients/`. It runs until stdin ends, and then finishes its work:

    write BOOTSTRAP TOPIC PARTITIONS NAME COUNT  sends COUNT records every 20 ms, to each partition
                                                 in turn, with acks=all and idempotence
    tail BOOTSTRAP TOPIC PARTITIONS              reads from offset 0
    commit BOOTSTRAP TOPIC PARTITIONS GROUP      reads as a group's only member, and commits
    audit BOOTSTRAP TOPIC PARTITIONS             reads all that there is, and ends by itself

A record's value starts with its label, which is the writer's NAME, a colon and a number that counts
up from 0. With the setting `max.padding.bytes`, franz-go adds random bytes to it, most often few.
A history has these lines, in the order of the events:

    acked PARTITION OFFSET LABEL    OFFSET is negative if the client was not told it
    read PARTITION OFFSET LABEL
    committed PARTITION OFFSET      the coordinator has acknowledged it
    fetched PARTITION OFFSET        the coordinator gave it as the group's offset
    failed TEXT                     an error that the client did not retry
"""

import json
import os
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from support import checker, programs, replicas
from support.cluster import PATIENCE_S, Cluster
from support.process import Argument, run

TOPIC = "ledger"
PARTITIONS = 6
TICKS_PER_SECOND = 50

PROGRAMS: dict[str, Callable[[], list[Argument]]] = {
    "franz-go": programs.franz_go_driver,
    "librdkafka": programs.librdkafka_workload,
    "java": programs.java_workload,
}

# For clients that must be back at work before the next fault.
PROMPT = {
    "franz-go": ["retry.backoff.ms=100"],
    "librdkafka": [
        "reconnect.backoff.max.ms=500",
        "topic.metadata.refresh.interval.ms=1000",
        "metadata.recovery.strategy=none",
    ],
}


class Client:
    """One process, and how far its history had come at the last `refresh`."""

    def __init__(self, command: Sequence[Argument], stem: Path, settings: Sequence[str]) -> None:
        self.name = stem.name
        self.events: Counter[str] = Counter()
        # By event and partition.
        self.counts: Counter[tuple[str, int]] = Counter()
        self.last_read: dict[int, int] = {}
        self._history, self._log = stem.with_suffix(".history"), stem.with_suffix(".log")
        self._position = 0
        variables = {**os.environ, "DRIVER_SETTINGS": "".join(f"{it}\n" for it in settings)}
        with self._history.open("wb") as history, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=history, stderr=log, env=variables
            )

    def refresh(self) -> None:
        assert self._process.poll() in (None, 0), f"{self.name} died: {self._last_words()}"
        with self._history.open("rb") as history:
            history.seek(self._position)
            for line in history:
                if not line.endswith(b"\n"):
                    break
                self._position += len(line)
                event, *words = line.decode().split()
                self.events[event] += 1
                if event in ("acked", "read", "committed") and words:
                    self.counts[event, int(words[0])] += 1
                if event == "read":
                    self.last_read[int(words[0])] = int(words[1])

    def total(self, event: str) -> int:
        return self.events[event]

    def lines(self) -> Iterator[str]:
        with self._history.open() as history:
            yield from history

    def finish(self) -> None:
        try:
            self._process.communicate(timeout=PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.name} cannot finish: {self._last_words()}") from None
        self.refresh()

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def kill(self) -> None:
        with self._process:
            self._process.kill()

    def _last_words(self) -> str:
        return f"{self._log}\n{self._log.read_text()[-2000:]}"


class Workload:
    """Leaving the `with` block kills every client that it started."""

    def __init__(self, cluster: Cluster, directory: Path, settings: Sequence[str] = ()) -> None:
        self.writers: list[Client] = []
        self.tailers: list[Client] = []
        self.members: list[Client] = []
        self._cluster = cluster
        self._directory = directory
        self._cleanup = ExitStack()
        cluster.create_topic(
            TOPIC, PARTITIONS, [f"min.insync.replicas={cluster.min_isr}", *settings]
        )
        cluster.wait_until_whole()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add_writer(self, library: str, per_second: int, settings: Sequence[str] = ()) -> None:
        name = f"{library}-writer-{len(self.writers)}"
        arguments = [name, str(per_second // TICKS_PER_SECOND)]
        self.writers.append(self.start(library, name, "write", arguments, settings))

    def add_tailer(self, library: str, settings: Sequence[str] = ()) -> None:
        name = f"{library}-tailer-{len(self.tailers)}"
        self.tailers.append(self.start(library, name, "tail", [], settings))

    def add_group(self, library: str, settings: Sequence[str] = ()) -> None:
        name = f"{library}-group-{len(self.members)}"
        self.members.append(self.start(library, name, "commit", [name], settings))

    def group_types(self) -> list[str]:
        """A client may fall back on the classic protocol without a word."""
        describe = [*programs.franz_go_driver(), "group", self._cluster.addresses, TOPIC]
        return [json.loads(run([*describe, it.name]).stdout)["type"] for it in self.members]

    def has_advanced(self, client: Client, event: str) -> Callable[[], bool]:
        """A condition: the client has seen the event in every partition since this call."""
        client.refresh()
        before = client.counts.copy()

        def condition() -> bool:
            client.refresh()
            return all(client.counts[event, it] > before[event, it] for it in range(PARTITIONS))

        return condition

    def wait_for_writes(self) -> None:
        self._wait_for([(writer, "acked") for writer in self.writers])

    def wait_for_everyone(self) -> None:
        self._wait_for(
            [(writer, "acked") for writer in self.writers]
            + [(tailer, "read") for tailer in self.tailers]
            + [(member, "committed") for member in self.members]
        )

    def finish(
        self,
        least: checker.Least,
        finish_others: Callable[[Client], list[checker.Violation]] = lambda _: [],
    ) -> list[checker.Violation]:
        """Lets the clients finish, stops the cluster, and judges the histories and the files.

        `finish_others` is given the audit while the cluster runs, for other readers of the topic.
        """
        self._cluster.wait_until_whole()
        self.wait_for_everyone()
        for writer in self.writers:
            writer.finish()
        audit = self.audit()
        for reader in self.tailers + self.members:
            self.let_catch_up(reader, audit)
        violations = finish_others(audit)

        directories = [node.data_dir for node in self._cluster.nodes]
        self._cluster.wait_until_whole()
        self._cluster.stop(*self._cluster.nodes)
        clients = self.writers + self.tailers + self.members
        histories = {client.name: client.lines() for client in clients}
        violations += checker.check(audit.lines(), histories, least)
        return violations + replicas.differences(directories) + replicas.damage(directories)

    def audit(self) -> Client:
        """A reader that has read all that there is."""
        audit = self.start("franz-go", "audit", "audit", [], PROMPT["franz-go"])
        audit.finish()
        return audit

    def let_catch_up(self, reader: Client, audit: Client) -> None:
        def is_at_the_end() -> bool:
            reader.refresh()
            return all(reader.last_read.get(it, -1) >= end for it, end in audit.last_read.items())

        self._cluster.wait(f"{reader.name} has read up to {audit.last_read}", is_at_the_end)
        reader.finish()

    def start(
        self,
        library: str,
        name: str,
        role: str,
        arguments: list[str],
        settings: Sequence[str],
        topic: str = TOPIC,
    ) -> Client:
        place = [self._cluster.addresses, topic, str(PARTITIONS)]
        command = [*PROGRAMS[library](), role, *place, *arguments]
        client = Client(command, self._directory / name, settings)
        self._cleanup.callback(client.kill)
        return client

    def _wait_for(self, events: list[tuple[Client, str]]) -> None:
        conditions = [self.has_advanced(client, event) for client, event in events]
        for (client, event), condition in zip(events, conditions, strict=True):
            self._cluster.wait(f"{client.name} has {event} more in every partition", condition)

"""The clients of a cluster that is moved. They run on one side, stop, and go on at the other."""

import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from support import checker, programs, transaction_checker
from support.cluster import Cluster
from support.contents import Contents, Place
from support.members import Member
from support.process import Argument
from support.workload import PARTITIONS, PROGRAMS, PROMPT, TICKS_PER_SECOND, Client

# Groups read it. Each record's value is its offset.
ORDERS = "orders"
# Those of workload.py and transactions.py.
LEDGER, TRANSFERS = "ledger", "transfers"
COMPACTED, TRIMMED = "profiles", "visits"
# The word count's input and output.
LINES, COUNTS = "lines", "counts"
TOPICS = {
    ORDERS: PARTITIONS,
    LEDGER: PARTITIONS,
    TRANSFERS: PARTITIONS + 1,
    COMPACTED: 3,
    TRIMMED: 3,
    LINES: 2,
    COUNTS: 2,
}
GROUPS = ("java", "librdkafka", "franz-go")
RECORDS_PER_SECOND = 500
KEYS = 200
SESSION_MS = 30_000

WORD_COUNT = "word-count"
WORD_COUNT_SETTINGS = (
    f"application.id={WORD_COUNT}",
    "processing.guarantee=exactly_once_v2",
    "commit.interval.ms=1000",
    # Without a cache every count is sent, so a word's counts must be 1, 2, 3 and so on.
    "statestore.cache.max.bytes=0",
    # It is killed, and a promotion waits for its session to end.
    "session.timeout.ms=8000",
    "heartbeat.interval.ms=1000",
    # Its last transaction is then still open at the promotion.
    "transaction.timeout.ms=120000",
    "repartition.purge.interval.ms=5000",
)


class Applications:
    """Those of one side. Leaving the `with` block kills them.

    Each of `libraries` writes with idempotence, and in transactions. `rebalancing` is the
    `group.protocol` of librdkafka's group. `before` is the side that they come from.
    """

    def __init__(
        self,
        cluster: Cluster,
        directory: Path,
        libraries: Sequence[str],
        rebalancing: str,
        before: "Applications | None" = None,
    ) -> None:
        self.cluster, self.contents = cluster, Contents(cluster)
        self.next_order: int = before.next_order if before else 0
        self._state_dir: Path = before._state_dir if before else directory / "state"
        self._directory = directory
        with ExitStack() as self._cleanup:
            self._start_producers(libraries)
            self._start_consumers(rebalancing)
            self._cleanup = self._cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self, what: str, condition: Callable[[], bool]) -> None:
        """No client may fail meanwhile."""

        def holds() -> bool:
            for client in self._clients:
                client.refresh()
            for name, process in self._running.items():
                assert process.poll() is None, f"{name} has exited: see {self._directory}"
            return condition()

        self.cluster.wait(what, holds, every_s=0.5)

    def wait_for_everyone(self) -> None:
        """Until every writer and every group has got further."""

        def progress() -> Counter[object]:
            offsets = self.contents.offsets()
            done = Counter[object]({it: offsets.get(it, 0) for it in self._places()})
            done.update({it.name: it.total("acked") for it in self.writers})
            done.update({it.name: it.total("committed") for it in self.transactors})
            return done

        before = progress()
        self.wait("every client gets further", lambda: set(progress() - before) == set(before))

    def stop_consumers(self) -> None:
        """The word count is killed. The groups' members commit and leave."""
        self._running.clear()
        self._word_count.kill()
        self._word_count.wait()
        for member in self._members.values():
            member.stop()
        self._committer.finish()

    def stop_producers(self) -> None:
        for client in (self._feeder, *self._churners, *self.writers, *self.transactors):
            client.finish()
        self.next_order = int(next(self._feeder.lines()))

    def read(self, group: str) -> dict[int, list[int]]:
        """The offsets that the group's member has read, in each partition of `ORDERS`."""
        if member := self._members.get(group):
            member.refresh()
            return member.read
        read: dict[int, list[int]] = {it: [] for it in range(PARTITIONS)}
        for line in self._committer.lines():
            if line.startswith("read") and line.endswith("\n"):
                partition, offset, value = map(int, line.split()[1:])
                assert value == offset, f"offset {offset} of {partition} holds record {value}"
                read[partition].append(offset)
        return read

    def _places(self) -> list[Place]:
        orders = [Place(group, ORDERS, it) for group in GROUPS for it in range(PARTITIONS)]
        return orders + [Place(WORD_COUNT, LINES, it) for it in range(TOPICS[LINES])]

    def _start_producers(self, libraries: Sequence[str]) -> None:
        self._clients: list[Client] = []
        self._feeder = self._start("franz-go", "feed", ORDERS, [PARTITIONS, self.next_order])
        self._churners = [
            self._start("franz-go", "churn", it, [KEYS], ["tombstones=true"] * (it == COMPACTED))
            for it in (COMPACTED, TRIMMED, LINES)
        ]
        self.writers, self.transactors = [], []
        for library in libraries:
            name, count = self._name(library, LEDGER), RECORDS_PER_SECOND // TICKS_PER_SECOND
            self.writers.append(self._start(library, "write", LEDGER, [PARTITIONS, name, count]))
            name = self._name(library, TRANSFERS)
            self.transactors.append(self._start(library, "transact", TRANSFERS, [PARTITIONS, name]))

    def _start_consumers(self, rebalancing: str) -> None:
        self._committer = self._start("franz-go", "commit", ORDERS, [PARTITIONS, "franz-go"])
        self._members: dict[str, Member] = {}
        for group, program, settings in [
            ("java", programs.java_member(), []),
            ("librdkafka", programs.current_librdkafka_member(), [f"group.protocol={rebalancing}"]),
        ]:
            command = [*program, self.cluster.addresses, ORDERS, group, str(SESSION_MS), *settings]
            self._members[group] = Member(command, self._directory / f"{group}-member")
            self._cleanup.callback(self._members[group].kill)

        command = [*programs.java_word_count(), LINES, COUNTS, self._directory / "no-holds"]
        command += [f"bootstrap.servers={self.cluster.addresses}", f"state.dir={self._state_dir}"]
        command += WORD_COUNT_SETTINGS
        # RocksDB unpacks its library there, and a killed process leaves it behind.
        variables = {**os.environ, "ROCKSDB_SHAREDLIB_DIR": str(self._directory)}
        with (self._directory / f"{WORD_COUNT}.log").open("wb") as log:
            self._word_count = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables
            )
        self._cleanup.enter_context(self._word_count)
        self._cleanup.callback(self._word_count.kill)
        self._running = {name: it.process for name, it in self._members.items()}
        self._running[WORD_COUNT] = self._word_count

    def _name(self, library: str, topic: str) -> str:
        """Labels count from 0 on each side, so the name holds the side's."""
        return f"{library}-{topic}-at-{self._directory.name}"

    def _start(
        self,
        library: str,
        role: str,
        topic: str,
        arguments: Sequence[object],
        settings: Sequence[str] = (),
    ) -> Client:
        command: list[Argument] = [*PROGRAMS[library](), role, self.cluster.addresses, topic]
        name = self._name(library, f"{topic}-group" if role == "commit" else topic)
        settings = [*PROMPT.get(library, []), *settings]
        client = Client([*command, *map(str, arguments)], self._directory / name, settings)
        self._cleanup.callback(client.kill)
        self._clients.append(client)
        return client


def check_groups(before: Applications, after: Applications) -> int:
    """Each went on exactly at its committed offsets. Returns how many records lay beyond those."""
    committed, last = before.contents.offsets(), [after.next_order - 1]

    def has_read_all() -> bool:
        return all(it[-1:] == last for group in GROUPS for it in after.read(group).values())

    after.wait("every group has read all", has_read_all)
    unread = 0
    for group in GROUPS:
        earlier, later = before.read(group), after.read(group)
        for partition in range(PARTITIONS):
            offset = committed[Place(group, ORDERS, partition)]
            name = f"{group}, which committed {offset} in partition {partition},"
            assert 0 < offset < before.next_order, f"{name} shows nothing by going on there"
            assert set(earlier[partition]) >= set(range(offset)), f"{name} skipped some before it"
            due = list(range(offset, after.next_order))
            assert later[partition] == due, f"{name} then read {later[partition]}"
            unread += before.next_order - offset
    return unread


def check_word_count(after: Applications) -> int:
    """Returns the number of words, once each has been counted exactly once."""
    lines = (it.text for log in after.contents.logs(LINES) for it in log)
    words = Counter(word for line in lines for word in line.split())

    def is_complete() -> bool:
        counts = defaultdict(list)
        for log in after.contents.logs(COUNTS, committed=True):
            for entry in (it for it in log if not it.is_marker):
                counts[bytes.fromhex(entry.key[1:]).decode()].append(int(entry.text))
        for word, seen in counts.items():
            assert seen == list(range(1, len(seen) + 1)), f"{word} was counted as {seen}"
            assert len(seen) <= words[word], f"{word} was counted too often"
        return {word: len(seen) for word, seen in counts.items()} == words

    after.wait("every word is counted", is_complete)
    return words.total()


def check_writers(before: Applications, after: Applications) -> None:
    """What either side acknowledged is at the second one once, and what was aborted is hidden."""

    def audit(topic: str) -> list[str]:
        logs = enumerate(after.contents.logs(topic, committed=True))
        records = ((index, it) for index, log in logs for it in log if not it.is_marker)
        return [f"read {index} {it.offset} {it.text.split()[0]}" for index, it in records]

    def without_errors(client: Client) -> Iterable[str]:
        """Those that Kafka gave say nothing about the link."""
        return (it for it in client.lines() if not it.startswith("failed"))

    acked = {it.name: without_errors(it) for it in before.writers}
    acked |= {it.name: it.lines() for it in after.writers}
    violations = checker.check(audit(LEDGER), acked, checker.Least(RECORDS_PER_SECOND, commits=0))
    transactors: dict[str, transaction_checker.History] = {
        **{it.name: partial(without_errors, it) for it in before.transactors},
        **{it.name: it.lines for it in after.transactors},
    }

    def has_settled() -> bool:
        logs = (after.contents.logs(TRANSFERS, committed=it) for it in (False, True))
        return all(every[-1:] == stable[-1:] for every, stable in zip(*logs, strict=True))

    after.wait("every transaction has ended", has_settled)
    violations += transaction_checker.check(audit(TRANSFERS).copy, transactors, {})
    assert not violations, checker.describe(violations)

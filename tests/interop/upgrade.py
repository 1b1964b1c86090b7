#!/usr/bin/env python3
"""Upgrades brokers of the last release to this checkout's, under load, and takes them back.

CI does not run it. It needs what `tests/interop/run` does, and builds both binaries unless it is
given them. A failure names the directory that keeps the logs, the data and the clients' histories.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import brokers, checker, programs
from support.cluster import PATIENCE_S, Cluster, Node
from support.process import Argument, run
from support.transactions import Transactions
from support.workload import PROMPT, TOPIC, Workload

LAST_RELEASE = "446489a"
SETTINGS = (
    *brokers.QUICK_GROUPS,
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=6",
    "transaction.state.log.num.partitions=6",
)
RECORDS_PER_SECOND = 300
# More than lie between two snapshots, with those that are kept behind one.
ENTRIES_TO_OUTDATE_A_LOG = 300
NEW_SETTING = ("config", "set", "--topic", TOPIC, "tailrace.durability=synced", "--yes")
RAISE = ("cluster", "raise-level", "--yes")

STARTED_AT = time.monotonic()


def say(line: str) -> None:
    print(f"{time.monotonic() - STARTED_AT:6.1f} s  {line}", flush=True)


@dataclass(frozen=True)
class Release:
    name: str
    binary: Path

    @contextmanager
    def chosen(self) -> Iterator[None]:
        """Brokers that start within this run it."""
        before = programs.tailrace()
        _choose(self.binary)
        try:
            yield
        finally:
            _choose(before)

    def ask(self, address: str, *arguments: str, stdin: bytes = b"") -> bytes:
        return run([self.binary, *arguments, "-b", address], stdin).stdout

    def json(self, address: str, *arguments: str) -> Any:
        return json.loads(self.ask(address, *arguments, "--json"))

    def refusal(self, address: str, *arguments: str) -> str:
        command: list[Argument] = [self.binary, *arguments, "-b", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == 1, f"{arguments} was not refused: {done}"
        return done.stderr.strip()


def _choose(binary: Path) -> None:
    os.environ["TAILRACE_BINARY"] = str(binary)
    programs.tailrace.cache_clear()


def build_last_release() -> Path:
    sources = programs.ROOT / f"target/upgrade/{LAST_RELEASE}"
    sources.mkdir(parents=True, exist_ok=True)
    archive = run(["git", "-C", programs.ROOT, "archive", LAST_RELEASE]).stdout
    run(["tar", "-x", "-C", sources], archive)
    places = [f"--manifest-path={sources}/Cargo.toml", f"--target-dir={sources}/target"]
    say(f"building {LAST_RELEASE} in {sources}")
    build = ["cargo", "build", "--locked", "--package=tailrace-tools", *places]
    run(build, timeout_s=programs.BUILD_TIMEOUT_S)
    return sources / "target/debug/tailrace"


class LoadedCluster:
    """Idempotent and transactional writers, readers and groups, on a cluster that changes."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self.cluster = cluster
        self._workload = workload
        self._transactions = Transactions(cluster, workload)
        self._transactions.add_writer("franz-go")
        self._transactions.add_tailer("franz-go")
        for library in ("franz-go", "java"):
            workload.add_writer(library, RECORDS_PER_SECOND, PROMPT.get(library, []))
            workload.add_group(library, PROMPT.get(library, []))
        workload.add_tailer("librdkafka", PROMPT["librdkafka"])
        self.settle()

    def settle(self) -> None:
        """Until every replica is in sync, and every client has got further."""
        self.cluster.wait_until_whole()
        wait_for_commits = self._transactions.next_commits()
        self._workload.wait_for_everyone()
        wait_for_commits()

    def stop(self, node: Node) -> None:
        self.cluster.stop(node)
        self._workload.wait_for_writes()

    def start(self, release: Release, *nodes: Node) -> None:
        with release.chosen():
            self.cluster.start(*nodes)
        self.settle()
        names = ", ".join(map(str, nodes))
        say(f"{names}: {release.name}, in sync; {self.cluster.raft_leader()} is the controller")

    def restart(self, release: Release, node: Node) -> None:
        self.stop(node)
        self.start(release, node)

    def finish(self) -> None:
        violations = self._transactions.finish()
        violations += self._workload.finish(checker.Least(acked=1000, commits=10))
        assert not violations, checker.describe(violations)
        acked = sum(writer.total("acked") for writer in self._workload.writers)
        offsets = sum(member.total("committed") for member in self._workload.members)
        committed = sum(writer.total("committed") for writer in self._transactions.writers)
        say(f"no error or loss in {acked} records, {offsets} commits, {committed} transactions")


@contextmanager
def loaded_cluster(release: Release, directory: Path) -> Iterator[LoadedCluster]:
    with release.chosen():
        cluster = Cluster(directory, SETTINGS)
    with cluster, Workload(cluster, directory) as workload:
        loaded = LoadedCluster(cluster, workload)
        say(f"three nodes of {release.name} are under load")
        yield loaded
        loaded.finish()


def expect(what: str, said: str, reason: str) -> None:
    assert reason in said, f"{what}, but not with {reason!r}: {said}"
    say(f"{what}: {said}")


def expect_refused_start(what: str, release: Release, node: Node, reason: str) -> None:
    with release.chosen():
        node.start()
    node.reap(1)
    expect(what, node.log.read_text().splitlines()[-1], reason)


def outdate_the_metadata_log(new: Release, node: Node) -> None:
    """Has every running node write a snapshot, which one that is down then has to be sent."""
    for number in range(1, ENTRIES_TO_OUTDATE_A_LOG + 1):
        new.ask(node.address, "config", "set", "--cluster", f"log.roll.jitter.ms={number}", "--yes")


def rolling_upgrade(old: Release, new: Release, directory: Path) -> None:
    with loaded_cluster(old, directory) as loaded:
        cluster = loaded.cluster
        first, second, third = cluster.nodes

        def levels() -> list[tuple[int | None, int | None]]:
            rows = new.json(first.address, "cluster", "level")
            return [(row["level"], row["supports"]) for row in rows]

        for node in (first, second):
            loaded.restart(new, node)
            expect("no rise", new.refusal(node.address, *RAISE), "supports only level 1")
        assert levels() == [(1, 2), (1, 2), (None, None)], levels()
        loaded.restart(new, third)
        assert levels() == [(1, 2)] * 3, levels()
        expect("no new setting", new.refusal(first.address, *NEW_SETTING), "needs feature level 2")

        # The old release reads a snapshot that the new one has stored, and one that it sends.
        outdate_the_metadata_log(new, first)
        loaded.stop(second)
        outdate_the_metadata_log(new, first)
        expect("no rise", new.refusal(first.address, *RAISE), "node 2 is not running")
        loaded.start(old, second)
        loaded.restart(new, second)

        cluster.kill(third)
        expect_refused_start("no way back after a crash", old, third, "format version 3")
        run([new.binary, "log", "replay", third.data_dir])
        loaded.start(old, third)
        loaded.restart(new, third)

        say(new.ask(first.address, *RAISE).decode().strip())
        cluster.wait("every broker is at level 2", lambda: levels() == [(2, 2)] * 3)
        new.ask(first.address, *NEW_SETTING)

        loaded.stop(third)
        expect_refused_start("old release on its directory", old, third, "format version 3")
        run([new.binary, "log", "replay", third.data_dir])
        expect_refused_start("old release on its metadata", old, third, "from a newer release")
        kept = third.data_dir.rename(directory / "kept")
        expect_refused_start("old release on an empty disk", old, third, "at feature level 2")
        shutil.rmtree(third.data_dir)
        kept.rename(third.data_dir)
        loaded.start(new, third)


def upgrade_after_a_crash(old: Release, new: Release, directory: Path) -> None:
    with loaded_cluster(old, directory) as loaded:
        loaded.cluster.kill(*loaded.cluster.nodes)
        say("all three were killed")
        loaded.start(new, *loaded.cluster.nodes)


def lone_broker(old: Release, new: Release, directory: Path) -> None:
    """No replica can make up for what its directory lacks."""
    port = brokers.free_port()
    listeners = [f"listeners=PLAINTEXT://127.0.0.1:{port}", "tailrace.http.listener="]
    node = Node(1, directory, port, [*listeners, *brokers.QUICK_GROUPS])
    address = node.address
    lives = [(old, True), (new, False), (old, False), (new, True), (old, True), (new, False)]
    written, read_by_group = b"", b""
    try:
        for life, (release, is_killed) in enumerate(lives):
            with release.chosen():
                node.start()
            deadline = time.monotonic() + PATIENCE_S
            while not node.is_listening():
                node.check()
                assert time.monotonic() < deadline, f"{node.log} did not start"
                time.sleep(0.05)
            new.ask(address, "topic", "create", TOPIC, "--if-not-exists")
            assert new.ask(address, "consume", TOPIC, "-e") == written
            lines = "".join(f"{life} {number}\n" for number in range(1000)).encode()
            new.ask(address, "produce", TOPIC, stdin=lines)
            written += lines
            read_by_group += new.ask(address, "consume", TOPIC, "-e", "-g", "readers")
            assert read_by_group == written, "the group's offset was not kept"
            node.send(signal.SIGKILL if is_killed else signal.SIGTERM)
            node.reap(-signal.SIGKILL if is_killed else 0)
            ending = "killed" if is_killed else "stopped"
            say(f"{release.name} had all {life * 1000} records and the offset, and was {ending}")
            if release is new and is_killed:
                expect_refused_start("no way back after a crash", old, node, "format version 3")
                run([new.binary, "log", "replay", node.data_dir])
    finally:
        node.end()


SCENARIOS = {it.__name__: it for it in (rolling_upgrade, upgrade_after_a_crash, lone_broker)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=Path, help=f"a `tailrace` of {LAST_RELEASE}")
    parser.add_argument("--new", type=Path, help="a `tailrace` of this checkout")
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="a scenario to run")
    arguments = parser.parse_args()
    old = Release(LAST_RELEASE, (arguments.old or build_last_release()).resolve())
    new = Release("the new release", (arguments.new or programs.tailrace()).resolve())
    _choose(new.binary)
    for name in arguments.only or SCENARIOS:
        directory = Path(tempfile.mkdtemp(prefix=f"tailrace-{name}-"))
        say(f"== {name}, in {directory}")
        SCENARIOS[name](old, new, directory)
        shutil.rmtree(directory)
    say("passed")


if __name__ == "__main__":
    main()

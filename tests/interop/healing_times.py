"""How long each kind of sick replica stops real clients. It needs root, and runs only by name:

TAILRACE_BINARY=$PWD/target/release/tailrace tests/interop/run -n0 healing_times.py
"""

import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from kafka import KafkaProducer

from support import checker
from support.cluster import NODE_IDS, Cluster, Node
from support.disks import Disk, Filesystem
from support.pauses import longest_pauses, spread_leaders
from support.workload import PARTITIONS, TOPIC, Workload

SAMPLES = int(os.environ.get("TAILRACE_FAILOVER_SAMPLES", "5"))
LIBRARIES = ("java", "librdkafka")
# A disk's fault takes a moment to be felt.
WATCH_S = 3.0
IDLE_PARTITIONS = 5000
WRITES = 1000

Show = Callable[[str], None]

pytestmark = pytest.mark.own_cluster


def summary(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f}-{max(samples):.2f})"


class Pauses:
    """Each sample's longest pause, by the row that its partitions belong in and by client."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster = cluster
        self._workload = workload
        self._samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for library in LIBRARIES:
            workload.add_writer(library, 300)

    def victims(self) -> Iterator[tuple[Node, str]]:
        for leads_quorum in [False, True] * SAMPLES:
            spread_leaders(self._cluster)
            self._workload.wait_for_writes()
            # The clients have connected to every leader again, and forgotten their backoffs.
            time.sleep(1)
            leader = self._cluster.raft_leader()
            victim = next(it for it in self._cluster.nodes if (it is leader) == leads_quorum)
            yield victim, "the quorum's leader" if leads_quorum else "another node"

    def roles(self, victim: Node, who: str) -> list[str]:
        leaders = self._cluster.leaders(TOPIC)
        return [f"{who}, {'leading' if it is victim else 'following'}" for it in leaders]

    def measure(self, rows: list[str], fault: Callable[[], object], watch_s: float) -> None:
        found = longest_pauses(self._cluster, self._workload, fault, watch_s)
        for library, seconds in zip(LIBRARIES, found.values(), strict=True):
            for row in set(rows):
                own = (it for it, its_row in zip(seconds, rows, strict=True) if its_row == row)
                self._samples[row, library].append(max(own))

    def finish(self, fault: str, show: Show) -> None:
        for (row, library), samples in sorted(self._samples.items()):
            show(f"{fault}, {row}, {library}: {summary(samples)} s")
        violations = self._workload.finish(checker.Least(acked=1000, commits=0))
        assert not violations, checker.describe(violations)


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    with ExitStack() as entered:
        yield entered


def mount(stack: ExitStack, directory: Path, name: str) -> dict[int, Disk]:
    assert os.geteuid() == 0, "only root can mount the filesystems"
    paths = {it: directory / f"{name}-{it}" for it in NODE_IDS}
    return {it: stack.enter_context(closing(Disk(paths[it], Filesystem.EXT4))) for it in paths}


def test_kill(tmp_path: Path, show: Show) -> None:
    with Cluster(tmp_path) as cluster, Workload(cluster, tmp_path) as workload:
        pauses = Pauses(cluster, workload)
        for victim, who in pauses.victims():
            pauses.measure([who] * PARTITIONS, partial(cluster.kill, victim), 1.0)
            cluster.start(victim)
        pauses.finish("kill -9", show)


@pytest.mark.parametrize("fault", [Disk.frozen, Disk.filled], ids=["hung", "full"])
def test_only_disk(
    fault: Callable[[Disk], AbstractContextManager[None]],
    tmp_path: Path,
    stack: ExitStack,
    show: Show,
) -> None:
    disks = mount(stack, tmp_path, "data")
    with Cluster(tmp_path) as cluster, Workload(cluster, tmp_path) as workload:
        pauses = Pauses(cluster, workload)
        for victim, who in pauses.victims():
            with ExitStack() as lasting:
                begin = partial(lasting.enter_context, fault(disks[victim.id]))
                pauses.measure(pauses.roles(victim, who), begin, WATCH_S)
        pauses.finish(f"{fault.__name__} disk", show)


def test_one_of_two_disks(tmp_path: Path, stack: ExitStack, show: Show) -> None:
    """A connection is answered in order, so the disk that hangs has writers of its own."""
    disks = mount(stack, tmp_path, "second")
    dirs = f"log.dirs={tmp_path}/data-{{node}},{tmp_path}/second-{{node}}"
    with Cluster(tmp_path, [dirs]) as cluster, Workload(cluster, tmp_path) as workload:
        cluster.create_topic("hanging", PARTITIONS)
        cluster.wait_until_whole()
        cluster.stop(*cluster.nodes)
        for node in cluster.nodes:
            second = tmp_path / f"second-{node.id}"
            for partition in list(second.glob(f"{TOPIC}-*")):
                shutil.move(partition, node.data_dir)
            for partition in list(node.data_dir.glob("hanging-*")):
                shutil.move(partition, second)
        cluster.start(*cluster.nodes)
        for library in LIBRARIES:
            name = f"{library}-hanging"
            workload.start(library, name, "write", [name, "6"], [], "hanging")
        pauses = Pauses(cluster, workload)
        for victim, _ in pauses.victims():
            with ExitStack() as lasting:
                begin = partial(lasting.enter_context, disks[victim.id].frozen())
                pauses.measure(["on the other"] * PARTITIONS, begin, WATCH_S)
                assert victim not in cluster.leaders("hanging")
        pauses.finish("one of two disks hangs", show)


@pytest.mark.parametrize("sync_s", [0.6, 5.0])
def test_election(sync_s: float, tmp_path: Path, show: Show) -> None:
    with Cluster(tmp_path, quirky=True) as cluster:
        samples = [cluster.seconds_to_elect(sync_s) for _ in range(min(SAMPLES, 3))]
    show(f"an election with syncs of {sync_s} s: {summary(samples)} s")


def cpu_s(cluster: Cluster) -> float:
    """Of every thread that the brokers have now."""
    tasks = (Path(f"/proc/{it.process.pid}/task") for it in cluster.nodes if it.process)
    stats = (stat for it in tasks for stat in it.glob("*/schedstat"))
    return sum(int(it.read_text().split()[0]) for it in stats) / 1e9


def write_in_turn(cluster: Cluster, producer: KafkaProducer) -> tuple[float, float]:
    """The brokers' CPU for one write and its median time, in milliseconds."""
    before, times = cpu_s(cluster), []
    for _ in range(WRITES):
        started = time.monotonic()
        producer.send("active", b"x" * 100).get(timeout=30)
        times.append(time.monotonic() - started)
    return (cpu_s(cluster) - before) / WRITES * 1e3, statistics.median(times) * 1e3


def test_idle_partitions(tmp_path: Path, stack: ExitStack, show: Show) -> None:
    """Two clusters take turns, so that the machine's drift falls on both."""
    runs = {}
    for idle in (0, IDLE_PARTITIONS):
        (tmp_path / str(idle)).mkdir()
        cluster = stack.enter_context(Cluster(tmp_path / str(idle)))
        cluster.create_topic("active")
        for number in range(idle // 500):
            cluster.create_topic(f"idle-{number}", 500)
        cluster.wait_until_whole()
        producer = KafkaProducer(bootstrap_servers=cluster.bootstrap, acks="all", linger_ms=0)
        stack.callback(producer.close)
        runs[idle] = partial(write_in_turn, cluster, producer)
    time.sleep(10)
    _, *rounds = [{idle: run() for idle, run in runs.items()} for _ in range(SAMPLES + 1)]
    for idle in runs:
        cpu, median = (summary([it[idle][at] for it in rounds]) for at in (0, 1))
        show(f"{idle} idle partitions: a write takes {cpu} ms of CPU, and {median} ms")

"""Real power cuts under load lose nothing. It needs root and minutes, so it runs only by its name:

tests/interop/run power_cuts.py
"""

import mmap
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

import pytest

from support import checker
from support.brokers import QUICK_GROUPS
from support.cluster import NODE_IDS, Cluster
from support.disks import Cache, Disk, Filesystem, tmpfs
from support.process import run
from support.transactions import OLD_PROTOCOL, Transactions
from support.workload import PROMPT, Workload

CUTS = int(os.environ.get("TAILRACE_POWER_CUTS", "3"))
FRANZ_GO = PROMPT["franz-go"]
# A journal that goes round its file between two cuts, and segments that roll.
SETTINGS = (
    *QUICK_GROUPS,
    "tailrace.journal.bytes=2097152",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
)
TOPIC_SETTINGS = ("segment.bytes=1048576",)
MAX_PAUSE_S = 2.0

pytestmark = pytest.mark.own_cluster
each_size = pytest.mark.parametrize("brokers", [1, 3], ids=["one", "three"])
each_backend = pytest.mark.parametrize("backend", ["io_uring", "epoll"])


@pytest.fixture
def rng(tmp_path: Path) -> random.Random:
    assert os.geteuid() == 0, "only root can mount the filesystems"
    seed = int(os.environ.get("TAILRACE_FAULT_SEED", random.getrandbits(32)))
    print(f"TAILRACE_FAULT_SEED={seed}; the logs, the histories and the images are in {tmp_path}")
    return random.Random(seed)


@pytest.fixture
def mounts() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


class Power:
    """Of every node of a cluster, and of their disks. With no disks, a cut is a `kill -9`."""

    def __init__(self, cluster: Cluster, disks: Sequence[Disk], rng: random.Random) -> None:
        self.cuts = 0
        self._cluster = cluster
        self._disks = disks
        self._rng = rng
        self._caches = cycle(Cache)

    def cut(self) -> None:
        """Leaves the nodes down, with the disks as the cut left them."""
        self._cluster.freeze(*self._cluster.nodes)
        cache = next(self._caches)
        print(f"{time.strftime('%T')} cut {self.cuts}, with the drives' caches {cache}")
        for disk in self._disks:
            disk.cut(cache, self._rng)
        self._cluster.kill(*self._cluster.nodes)
        for disk in self._disks:
            disk.boot()
        self.cuts += 1

    def cut_during_recovery(self, within_s: float) -> None:
        for node in self._cluster.nodes:
            node.start()
        time.sleep(self._rng.uniform(0, within_s))
        self.cut()

    def restore(self) -> float:
        """Gives the seconds until every node listened."""
        started = time.monotonic()
        self._cluster.start(*self._cluster.nodes)
        return time.monotonic() - started


def data_dirs(directory: Path, brokers: int) -> list[Path]:
    return [directory / f"data-{node}" for node in NODE_IDS[:brokers]]


def start_cluster(directory: Path, brokers: int, setting: str) -> Cluster:
    # The coordinators' topics take the broker's value.
    min_isr = f"min.insync.replicas={brokers // 2 + 1}"
    return Cluster(directory, [*SETTINGS, min_isr, setting], size=brokers)


def add_load(workload: Workload) -> None:
    workload.add_writer("franz-go", 1000, FRANZ_GO)
    # Most of these go through the journal, and the largest straight to their segments.
    workload.add_writer("franz-go", 50, [*FRANZ_GO, "max.padding.bytes=200000"])
    workload.add_tailer("franz-go", FRANZ_GO)
    workload.add_group("franz-go", FRANZ_GO)


def survive(cluster: Cluster, power: Power, directory: Path, rng: random.Random) -> str:
    """Fails unless the cuts lose nothing. Gives the counts."""
    with Workload(cluster, directory, TOPIC_SETTINGS) as workload:
        add_load(workload)
        transactions = Transactions(cluster, workload, TOPIC_SETTINGS)
        transactions.add_writer("franz-go")
        transactions.add_writer("franz-go", [OLD_PROTOCOL])
        transactions.add_tailer("franz-go")
        recovery_s = 0.0
        for number in range(CUTS):
            wait_for_commits = transactions.next_commits()
            workload.wait_for_everyone()
            wait_for_commits()
            time.sleep(rng.uniform(0, MAX_PAUSE_S))
            power.cut()
            if number % 2:
                power.cut_during_recovery(recovery_s)
            recovery_s = power.restore()
        violations = transactions.finish()
        violations += workload.finish(checker.Least(acked=100 * CUTS, commits=CUTS))
    assert not violations, f"see {directory}\n{checker.describe(violations)}"

    acked = sum(writer.total("acked") for writer in workload.writers)
    commits = sum(member.total("committed") for member in workload.members)
    events = sum((writer.events for writer in transactions.writers), Counter[str]())
    return (
        f"{power.cuts} cuts kept {acked} records, {commits} offset commits,"
        f" {events['committed']} committed and {events['aborted']} aborted transactions"
    )


@each_size
@each_backend
@pytest.mark.parametrize("filesystem", Filesystem)
def test_power_cuts_lose_nothing(
    filesystem: Filesystem,
    backend: str,
    brokers: int,
    tmp_path: Path,
    rng: random.Random,
    mounts: ExitStack,
    show: Callable[[str], None],
) -> None:
    disks = [
        mounts.enter_context(closing(Disk(it, filesystem))) for it in data_dirs(tmp_path, brokers)
    ]
    with start_cluster(tmp_path, brokers, f"tailrace.io.backend={backend}") as cluster:
        counts = survive(cluster, Power(cluster, disks, rng), tmp_path, rng)
    show(f"{filesystem}, {backend}, {brokers}: {counts}")


@each_size
@each_backend
def test_kills_on_tmpfs_lose_nothing(
    backend: str,
    brokers: int,
    tmp_path: Path,
    rng: random.Random,
    mounts: ExitStack,
    show: Callable[[str], None],
) -> None:
    for data_dir in data_dirs(tmp_path, brokers):
        mounts.enter_context(tmpfs(data_dir))
    with start_cluster(tmp_path, brokers, f"tailrace.io.backend={backend}") as cluster:
        counts = survive(cluster, Power(cluster, [], rng), tmp_path, rng)
    show(f"tmpfs, {backend}, {brokers}: {counts}")


@each_size
def test_these_checks_see_buffered_records_lost(
    brokers: int, tmp_path: Path, rng: random.Random, mounts: ExitStack, show: Callable[[str], None]
) -> None:
    disks = [
        mounts.enter_context(closing(Disk(it, Filesystem.EXT4)))
        for it in data_dirs(tmp_path, brokers)
    ]
    with (
        start_cluster(tmp_path, brokers, "tailrace.durability=buffered") as cluster,
        Workload(cluster, tmp_path, TOPIC_SETTINGS) as workload,
    ):
        add_load(workload)
        workload.wait_for_everyone()
        power = Power(cluster, disks, rng)
        power.cut()
        # They would stop on finding their records gone.
        clients = workload.writers + workload.tailers + workload.members
        for client in clients:
            client.kill()
        power.restore()
        cluster.wait_until_whole()
        audit = workload.audit()
    histories = {client.name: client.lines() for client in clients}
    violations = checker.check(audit.lines(), histories, checker.Least(acked=1, commits=1))
    assert checker.Kind.LOST in {violation.kind for violation in violations}
    acked = sum(line.startswith("acked") for it in workload.writers for line in it.lines())
    show(f"buffered, {brokers}: one cut left {audit.total('read')} of {acked} records")


@pytest.mark.parametrize("cache", [Cache.LOST, Cache.KEPT])
@pytest.mark.parametrize("filesystem", Filesystem)
def test_cut_loses_the_page_cache_and_may_lose_the_drives(
    filesystem: Filesystem, cache: Cache, tmp_path: Path, rng: random.Random
) -> None:
    ways = {"synced": os.O_DIRECT | os.O_DSYNC, "direct": os.O_DIRECT, "buffered": 0}
    mount_point = tmp_path / "data"
    with closing(Disk(mount_point, filesystem)) as disk, mmap.mmap(-1, mmap.PAGESIZE) as page:

        def write(name: str, flags: int, byte: bytes) -> None:
            page[:] = byte * len(page)
            descriptor = os.open(mount_point / name, os.O_WRONLY | os.O_CREAT | flags)
            os.write(descriptor, page)
            os.close(descriptor)

        for name in ways:
            write(name, 0, b"0")
        run(["sync", "--file-system", mount_point])
        for name, flags in ways.items():
            write(name, flags, b"1")
        disk.cut(cache, rng)
        disk.boot()
        kept = [name for name in ways if (mount_point / name).read_bytes().startswith(b"1")]
    assert kept == (["synced", "direct"] if cache == Cache.KEPT else ["synced"])

"""A cluster of three loses nothing that it has acknowledged, whatever fails around it."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support import checker, shares, sickness
from support.brokers import QUICK_GROUPS
from support.cluster import NODE_IDS, Cluster
from support.disks import Disk, Filesystem
from support.members import CONSUMER_PROTOCOL, consumer_protocol_settings
from support.nemesis import MAX_LAG, Nemesis
from support.transactions import OLD_PROTOCOL, OUTCOMES, Transactions
from support.workload import PROMPT, Workload

SECONDS = float(os.environ.get("TAILRACE_FAULT_SECONDS", "45"))
WRITERS = os.environ.get("TAILRACE_FAULT_WRITERS", "franz-go,java").split(",")
# It needs root.
WITH_SICKNESS = "TAILRACE_FAULT_SICKNESS" in os.environ
RECORDS_PER_SECOND = 500
# The groups' offsets take the broker's value, and are promised nothing with less.
MIN_ISR = "min.insync.replicas=2"
# Enough for every node to be a coordinator. A follower's fetch costs more with each partition.
COORDINATORS = ("offsets.topic.num.partitions=6", "transaction.state.log.num.partitions=6")
# A spell lasts from one fault's start to the next. Each writer must commit and abort in so many.
SPELLS = 3
# Short segments move the recovery point, and make truncations cross from one to another.
TOPIC_SETTINGS = ("segment.ms=15000",)
SETTINGS = (
    *QUICK_GROUPS,
    MAX_LAG,
    MIN_ISR,
    *COORDINATORS,
    *consumer_protocol_settings(session_ms=45_000),
    *shares.SETTINGS,
    *(sickness.SETTINGS if WITH_SICKNESS else ()),
)

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def disks(tmp_path: Path) -> Iterator[dict[int, Disk]]:
    with ExitStack() as mounts:
        yield {
            it: mounts.enter_context(closing(Disk(tmp_path / f"data-{it}", Filesystem.EXT4)))
            for it in (NODE_IDS if WITH_SICKNESS else ())
        }


def test_faults_lose_nothing(
    tmp_path: Path, disks: dict[int, Disk], show: Callable[[str], None]
) -> None:
    seed = int(os.environ.get("TAILRACE_FAULT_SEED", random.getrandbits(32)))
    print(f"TAILRACE_FAULT_SEED={seed}; nemesis.log, the logs and the histories are in {tmp_path}")
    with (
        Cluster(tmp_path, SETTINGS, proxied=True, quirky=WITH_SICKNESS) as cluster,
        Workload(cluster, tmp_path, TOPIC_SETTINGS) as workload,
    ):
        transactions = Transactions(cluster, workload, TOPIC_SETTINGS)
        transactions.add_writer("java")
        transactions.add_writer("franz-go")
        transactions.add_writer("franz-go", [OLD_PROTOCOL])
        for library in WRITERS:
            workload.add_writer(library, RECORDS_PER_SECOND, PROMPT.get(library, []))
        for library, settings in PROMPT.items():
            workload.add_tailer(library, settings)
            transactions.add_tailer(library)
        workload.add_group("franz-go", PROMPT["franz-go"])
        workload.add_group("franz-go", [*PROMPT["franz-go"], CONSUMER_PROTOCOL])
        sharers = shares.Shares(cluster, workload)
        workload.wait_for_everyone()
        sharers.wait_for_everyone()
        assert workload.group_types() == ["classic", "consumer"]

        def wait_for_writes() -> None:
            wait_for_commits = transactions.next_commits()
            workload.wait_for_writes()
            wait_for_commits()
            sharers.replace_hoarder()

        def is_enough() -> bool:
            transactions.mark()
            return transactions.fewest_spells() >= SPELLS

        wait_for_writes()
        arguments = (cluster, wait_for_writes, seed, tmp_path / "nemesis.log")
        nemesis = sickness.SickNemesis(*arguments, disks) if disks else Nemesis(*arguments)
        start = time.monotonic()
        nemesis.run(SECONDS, is_enough)
        seconds = time.monotonic() - start
        offered = seconds * RECORDS_PER_SECOND * len(WRITERS)
        violations = transactions.finish()
        least = checker.Least(int(offered / 4), commits=int(seconds / 4))
        violations += workload.finish(least, sharers.finish)

    assert not violations, f"see {tmp_path}\n{checker.describe(violations)}"
    assert nemesis.lost_bytes > 0
    assert transactions.fewest_spells() >= SPELLS
    acked = sum(writer.total("acked") for writer in workload.writers)
    commits = sum(member.total("committed") for member in workload.members)
    show(f"seed {seed}: {acked} records and {commits} commits acknowledged in {seconds:.0f} s")
    accepted = {it.name: it.total("accepted") for it in sharers.workers}
    show(f"share group: {accepted} confirmed, and {len(sharers.hoarders)} members killed")
    assert sum(accepted.values()) > acked / 2
    events = sum((writer.events for writer in transactions.writers), Counter[str]())
    ends = {it: events[it] for it in (*OUTCOMES, "fenced", "abandoned")}
    show(f"transactions: {ends}, and {events['committing'] - events['committed']} in doubt")
    show(f"each writer committed and aborted after {transactions.fewest_spells()} faults or more")
    show(f"{nemesis.lost_bytes} bytes of tails lost; faults: {dict(nemesis.applied)}")

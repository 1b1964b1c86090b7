"""What clients notice when a cluster with default settings loses a broker."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import checker, programs
from support.cluster import Cluster, Node
from support.process import run
from support.workload import PARTITIONS, PROGRAMS, PROMPT, TOPIC, Workload

SAMPLES = int(os.environ.get("TAILRACE_FAILOVER_SAMPLES", "1"))
# Far above the targets, which a busy machine may miss, and below `replica.lag.time.max.ms`.
GENEROUS_S = 25
# An acknowledgement that was on its way at the kill has been printed by then.
IN_FLIGHT_S = 0.3

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    print(f"the logs and the histories are in {tmp_path}")
    with Cluster(tmp_path) as running:
        yield running


@pytest.fixture
def workload(cluster: Cluster, tmp_path: Path) -> Iterator[Workload]:
    with Workload(cluster, tmp_path) as load:
        for library in PROGRAMS:
            load.add_writer(library, 300)
        yield load


def spread_leaders(cluster: Cluster) -> None:
    cluster.wait_until_whole()
    run([*programs.franz_go_driver(), "elect", cluster.bootstrap])
    cluster.wait("every node leads", lambda: set(cluster.leaders(TOPIC)) == set(cluster.nodes))


def seconds_to_resume(cluster: Cluster, workload: Workload, victim: Node) -> dict[str, float]:
    """For each writer, the longest that a partition goes unacknowledged from the kill on."""
    for writer in workload.writers:
        writer.refresh()
    start = time.monotonic()
    cluster.kill(victim)
    acked_at = {(writer, it): start for writer in workload.writers for it in range(PARTITIONS)}
    seconds = {writer.name: 0.0 for writer in workload.writers}

    def all_have_resumed() -> bool:
        for writer in workload.writers:
            before = writer.counts.copy()
            writer.refresh()
            now = time.monotonic()
            for it in range(PARTITIONS):
                if writer.counts["acked", it] > before["acked", it] or writer.has_given_up():
                    pause = round(now - acked_at[writer, it], 2)
                    seconds[writer.name] = max(seconds[writer.name], pause)
                    acked_at[writer, it] = now
        return min(acked_at.values()) > start + IN_FLIGHT_S

    cluster.wait("writes resume", all_have_resumed, every_s=0.01)
    return dict(sorted(seconds.items()))


def test_rolling_restart_gives_clients_no_error(cluster: Cluster, workload: Workload) -> None:
    workload.add_tailer("franz-go")
    workload.add_tailer("librdkafka")
    workload.add_group("franz-go")
    workload.add_group("java")
    for node in cluster.nodes:
        cluster.wait_until_whole()
        workload.wait_for_everyone()
        cluster.stop(node)
        workload.wait_for_writes()
        cluster.start(node)
    violations = workload.finish(checker.Least(acked=1000, commits=40))
    assert not violations, checker.describe(violations)


def test_writes_resume_after_a_leader_is_killed(
    cluster: Cluster, workload: Workload, show: Callable[[str], None]
) -> None:
    # The others wait as long as their defaults say. This one shows the cluster's own share.
    workload.add_writer("franz-go", 300, PROMPT["franz-go"])
    for led_raft in [False, True] * SAMPLES:
        spread_leaders(cluster)
        workload.wait_for_writes()
        raft_leader = cluster.raft_leader()
        victim = next(node for node in cluster.nodes if (node is raft_leader) == led_raft)
        seconds = seconds_to_resume(cluster, workload, victim)
        show(f"seconds to resume, {'Raft leader' if led_raft else 'Raft follower'}: {seconds}")
        assert max(seconds.values()) < GENEROUS_S
        cluster.start(victim)
    violations = workload.finish(checker.Least(acked=1000, commits=0))
    assert not violations, checker.describe(violations)

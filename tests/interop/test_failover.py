"""What clients notice when a cluster with default settings loses a broker."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from support import checker
from support.cluster import Cluster
from support.pauses import longest_pauses, spread_leaders
from support.workload import PROGRAMS, PROMPT, Workload

# Far above the targets, which a busy machine may miss, and below `replica.lag.time.max.ms`.
GENEROUS_S = 25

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
    for led_raft in [False, True]:
        spread_leaders(cluster)
        workload.wait_for_writes()
        raft_leader = cluster.raft_leader()
        victim = next(node for node in cluster.nodes if (node is raft_leader) == led_raft)
        pauses = longest_pauses(cluster, workload, partial(cluster.kill, victim))
        seconds = {writer: max(it) for writer, it in sorted(pauses.items())}
        show(f"seconds to resume, {'Raft leader' if led_raft else 'Raft follower'}: {seconds}")
        assert max(seconds.values()) < GENEROUS_S
        cluster.start(victim)
    violations = workload.finish(checker.Least(acked=1000, commits=0))
    assert not violations, checker.describe(violations)

"""Consumers that set `client.rack` read from the replica there."""

import re
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import checker
from support.cluster import REPLICATION, Cluster, Node
from support.network import Cut, Link
from support.workload import PROMPT, TOPIC, Workload

SETTINGS = (
    "broker.rack=rack-{node}",
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "tailrace.http.listener=127.0.0.1:0",
    "replica.lag.time.max.ms=2000",
    "offsets.topic.num.partitions=3",
    "group.initial.rebalance.delay.ms=0",
)
IN_RACK = "client.rack=rack-2"
HISTORY_RECORDS = 30_000

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    with Cluster(tmp_path, SETTINGS, proxied=True) as running:
        yield running


@pytest.fixture
def workload(cluster: Cluster, tmp_path: Path) -> Iterator[Workload]:
    with Workload(cluster, tmp_path) as load:
        yield load


def sent_bytes(node: Node) -> float:
    url = re.findall(r"metrics are at (\S+)", node.log.read_text())[0]
    with urllib.request.urlopen(url) as page:
        text = page.read().decode()
    return sum(map(float, re.findall(r"^tailrace_fetch_path_bytes_total\S* (\S+)", text, re.M)))


def test_consumers_get_their_bytes_from_their_rack(
    cluster: Cluster, workload: Workload, show: Callable[[str], None]
) -> None:
    workload.add_writer("franz-go", HISTORY_RECORDS // 2)
    writer = workload.writers[0]

    def is_written() -> bool:
        writer.refresh()
        return writer.total("acked") > HISTORY_RECORDS

    # With no writer, nearly all that a broker sends goes to the consumer.
    cluster.wait("there is a history", is_written)
    writer.finish()
    audit = workload.audit()
    for library, role in [("franz-go", "tail"), ("librdkafka", "tail"), ("java", "commit")]:
        before = {node.id: sent_bytes(node) for node in cluster.nodes}
        reader = workload.start(library, library, role, ["g"] * (role == "commit"), [IN_RACK])
        workload.let_catch_up(reader, audit)
        sent = {node.id: sent_bytes(node) - before[node.id] for node in cluster.nodes}
        share = sent[2] / sum(sent.values())
        show(f"{library} read {share:.1%} of its bytes from its rack")
        assert share >= 0.95, sent


def test_consumers_miss_nothing_when_their_replica_is_cut_off_or_dies(
    cluster: Cluster, workload: Workload
) -> None:
    workload.add_writer("franz-go", 300, PROMPT["franz-go"])
    for library in ("franz-go", "librdkafka"):
        workload.add_tailer(library, [IN_RACK])
    workload.add_group("java", [IN_RACK])
    workload.wait_for_everyone()
    # It stays up, and no leader changes, so only its answer can send its consumers back.
    cluster.network.cut([Link(2, leader, REPLICATION) for leader in (1, 3)], Cut.BLACK_HOLE)

    def is_out() -> bool:
        partitions = cluster.node(1).partitions() or []
        return any(it.topic == TOPIC and 2 not in it.isr for it in partitions)

    cluster.wait("it has left an ISR", is_out)
    workload.wait_for_everyone()
    cluster.network.heal()
    cluster.wait_until_whole()
    cluster.kill(cluster.node(2))
    workload.wait_for_everyone()
    cluster.start(cluster.node(2))
    violations = workload.finish(checker.Least(acked=100, commits=1))
    assert not violations, checker.describe(violations)

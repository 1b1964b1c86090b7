"""A node whose clock is wrong deletes nothing, and a quorum elects through slow syncs."""

import time
from collections.abc import Callable
from pathlib import Path

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.structs import OffsetAndMetadata

from support.cluster import Cluster
from support.quirks import MONTH_S

EAGER = (
    "log.retention.check.interval.ms=100",
    "offsets.retention.check.interval.ms=100",
    "offsets.topic.num.partitions=3",
)
RECORDS = 100
PARTITIONS = [TopicPartition("kept", it) for it in range(3)]
# Their ids hash to the three partitions of the offsets' topic.
GROUPS = "abc"

pytestmark = pytest.mark.own_cluster


def member(cluster: Cluster, group: str) -> KafkaConsumer:
    addresses = [node.address for node in cluster.nodes if node.process]
    return KafkaConsumer(bootstrap_servers=addresses, group_id=group, enable_auto_commit=False)


def assert_all_is_kept(cluster: Cluster) -> None:
    for group in GROUPS:
        with member(cluster, group) as consumer:
            assert consumer.committed(PARTITIONS[0]) == 7
            assert set(consumer.beginning_offsets(PARTITIONS).values()) == {0}
            assert set(consumer.end_offsets(PARTITIONS).values()) == {RECORDS}


def test_clock_that_is_a_month_ahead_deletes_no_record_and_no_offset(tmp_path: Path) -> None:
    with Cluster(tmp_path, EAGER, quirky=True) as cluster:
        cluster.create_topic("kept", len(PARTITIONS), ["segment.ms=100"])
        producer = KafkaProducer(bootstrap_servers=cluster.addresses.split(","), acks="all")
        sent = [producer.send("kept", b"x", partition=it % 3) for it in range(3 * RECORDS)]
        producer.close()
        assert all(it.succeeded() for it in sent)
        for group in GROUPS:
            with member(cluster, group) as consumer:
                consumer.commit({PARTITIONS[0]: OffsetAndMetadata(7, "", -1)})

        # It leads some partitions and a group, and follows the others.
        wrong = cluster.nodes[0]
        wrong.quirks.set_clock_ahead(MONTH_S)
        cluster.wait("it has noticed", lambda: "is off by" in wrong.log.read_text())
        time.sleep(1)
        assert_all_is_kept(cluster)

        # It has never seen the right time, and takes over from each of the others.
        for node in cluster.nodes:
            cluster.stop(node)
            cluster.start(node)
            cluster.wait_until_whole()
        assert wrong in cluster.leaders("kept")
        time.sleep(1)
        assert_all_is_kept(cluster)


def test_quorum_elects_though_syncs_are_slow(tmp_path: Path, show: Callable[[str], None]) -> None:
    with Cluster(tmp_path, quirky=True) as cluster:
        show(f"seconds to elect with syncs of 0.6 s: {cluster.seconds_to_elect(0.6):.1f}")
        cluster.create_topic("after")

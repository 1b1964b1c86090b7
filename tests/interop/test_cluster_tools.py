"""Kafka's tools for moving replicas and leaders, and for the quorum, work on three brokers."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import programs, segments
from support.cluster import NODE_IDS, Cluster, Partition
from support.drivers import CLIENTS
from support.process import run
from support.records import bulk, in_order

THROTTLE_BYTES_PER_S = 1_000_000
MOVED_BYTES = 10_000_000

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.wait_until_whole()
        yield running


def tool(cluster: Cluster, name: str, arguments: str) -> str:
    """It is pointed at a node that is not the controller."""
    controller = cluster.raft_leader()
    address = next(node.address for node in cluster.nodes if node is not controller)
    command = [*programs.kafka_tool(name), "--bootstrap-server", address, *arguments.split()]
    return run(command).stdout.decode()


def partition(cluster: Cluster, topic: str) -> Partition:
    def find() -> Partition | None:
        return next((it for it in cluster.nodes[0].partitions() or [] if it.topic == topic), None)

    return cluster.wait(f"{topic} is known", find)


def test_throttled_reassignment_is_slow_finishes_and_frees_the_old_replica(
    cluster: Cluster, tmp_path: Path
) -> None:
    def reassign(arguments: str) -> str:
        arguments += f" --reassignment-json-file {plan}"
        return tool(cluster, "reassign.ReassignPartitionsCommand", arguments)

    tool(cluster, "TopicCommand", "--create --topic moved --replica-assignment 1:2")
    records = bulk("moved", MOVED_BYTES // 10_000, 10_000)
    CLIENTS["franz-go"].produce(cluster.bootstrap, "moved", records, "none")
    old, new = (cluster.node(node).data_dir / "moved-0" for node in (1, 3))
    assert list(old.glob("*.log"))

    plan = tmp_path / "plan.json"
    moves = [{"topic": "moved", "partition": 0, "replicas": [3, 2]}]
    plan.write_text(json.dumps({"version": 1, "partitions": moves}))
    output = reassign(f"--execute --throttle {THROTTLE_BYTES_PER_S}")
    assert "Successfully started partition reassignment for moved-0" in output

    cluster.wait("the move ends", lambda: partition(cluster, "moved").replicas == [3, 2])
    segments.wait_until_written(new, len(records))
    # Without the throttle it takes a second or so. A busy machine only adds to the time.
    last_write = max(file.stat().st_mtime for file in new.glob("*.log"))
    seconds = last_write - (new / "partition.metadata").stat().st_mtime
    assert seconds > MOVED_BYTES / THROTTLE_BYTES_PER_S / 2
    verified = reassign("--verify")
    assert "Reassignment of partition moved-0 is completed" in verified
    assert "Clearing broker-level throttles" in verified

    def is_freed() -> bool:
        return not old.exists() and not list(old.parent.glob("*.tailrace-delete"))

    cluster.wait("the old replica's files are gone", is_freed)
    assert sum(file.stat().st_size for file in new.glob("*.log")) > MOVED_BYTES
    moved = partition(cluster, "moved")
    assert (moved.leader, sorted(moved.isr)) == (3, [2, 3])
    read = CLIENTS["franz-go"].consume(cluster.bootstrap, "moved", 1, len(records))
    assert read == in_order(records)


def test_leader_election_command_brings_back_the_preferred_leader(cluster: Cluster) -> None:
    cluster.create_topic("elected")
    cluster.wait_until_whole()
    preferred = cluster.node(partition(cluster, "elected").replicas[0])
    cluster.stop(preferred)
    cluster.start(preferred)
    cluster.wait_until_whole()
    assert cluster.leaders("elected") != [preferred]

    arguments = "--election-type preferred --topic elected --partition 0"
    output = tool(cluster, "LeaderElectionCommand", arguments)
    assert "Successfully completed leader election (PREFERRED) for partitions elected-0" in output
    cluster.wait("the preferred replica leads", lambda: cluster.leaders("elected") == [preferred])
    assert "Valid replica already elected" in tool(cluster, "LeaderElectionCommand", arguments)


def test_metadata_quorum_command_shows_the_leader_and_the_voters(cluster: Cluster) -> None:
    output = tool(cluster, "MetadataQuorumCommand", "describe --status")
    status = dict(re.findall(r"^(\w+):\s+(.*)$", output, re.MULTILINE))
    directories = {node.id: node.directory_id() for node in cluster.nodes}
    voters = json.loads(status["CurrentVoters"])
    assert {voter["id"]: voter["directoryId"] for voter in voters} == directories
    assert int(status["LeaderId"]) in NODE_IDS
    assert int(status["HighWatermark"]) > 0

    output = tool(cluster, "MetadataQuorumCommand", "describe --replication")
    rows = [line.split() for line in output.splitlines()[1:]]
    assert {int(row[0]): row[1] for row in rows} == directories
    assert sorted(row[-1] for row in rows) == ["Follower", "Follower", "Leader"]

"""Three brokers, whose replicas roll at different offsets, lose a leader in mid-upload."""

import signal
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import pytest

from support import wire
from support.cluster import NODE_IDS, Cluster, Node
from support.minio import minio
from support.records import Record, bulk, in_order
from support.store_proxy import Call, Hold, Request
from support.tiering import (
    EAGER,
    MIB,
    RECORD_BYTES,
    Store,
    first_offset,
    local_segments,
    new_store,
    replay,
    until,
    wait_until_tiered,
    write,
)

QUICK_FAILOVER = [
    "broker.heartbeat.interval.ms=200",
    "broker.session.timeout.ms=1500",
    "controller.quorum.fetch.timeout.ms=1000",
    "auto.leader.rebalance.enable=false",
]

pytestmark = pytest.mark.own_cluster

_numbers = count()


class Step(NamedTuple):
    """A point in an upload: before the store acts on a request, or after. Commits lie between."""

    call: Call
    after: bool
    segment_bytes: int = MIB


STEPS = {
    "before-create": Step(Call.CREATE, after=False),
    "after-create": Step(Call.CREATE, after=True),
    "before-part": Step(Call.PART, after=False),
    # A part has 5 MiB, so this one has another behind it.
    "after-part": Step(Call.PART, after=True, segment_bytes=5 * MIB + MIB // 4),
    "before-complete": Step(Call.COMPLETE, after=False),
    "after-complete": Step(Call.COMPLETE, after=True),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with minio(tmp_path_factory.mktemp("minio")) as port, new_store(port) as new:
        yield new


@pytest.fixture(scope="module")
def cluster(store: Store, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster"), [*store.settings, *QUICK_FAILOVER]) as running:
        running.wait_until_whole()
        yield running


class Topic:
    """One partition, and what is written to it."""

    def __init__(
        self, cluster: Cluster, store: Store, name: str, replicas: list[int], segment_bytes: int
    ) -> None:
        self.cluster, self.store, self.name, self.replicas = cluster, store, name, replicas
        for node in cluster.nodes:
            size = segment_bytes + (node.id - 1) * MIB // 5
            wire.configure_broker(node.address, node.id, {"log.segment.bytes": size})
        wire.create_topic(cluster.bootstrap, name, replicas, EAGER)
        self.records: list[Record] = []
        self.wait_until_in_sync()

    def write(self, size_bytes: int) -> None:
        more = bulk(f"{self.name}-{len(self.records)}", size_bytes // RECORD_BYTES, RECORD_BYTES)
        write(self.cluster.addresses, self.name, more)
        self.records += more

    def wait_until_in_sync(self) -> Node:
        """Gives the leader, on which all nodes agree."""

        def leader() -> Node | None:
            first, *rest = (wire.leader_and_isr(it.address, self.name) for it in self.cluster.nodes)
            is_whole = rest == [first, first] and first[1] == sorted(self.replicas)
            return self.cluster.node(first[0]) if is_whole else None

        return until(f"the replicas of {self.name} are in sync", leader)

    def move_leader(self, to: Node) -> None:
        self.replicas.sort(key=lambda node: node != to.id)
        wire.reassign(to.address, self.name, self.replicas)

        def leads() -> bool:
            if wire.leader_and_isr(to.address, self.name)[0] == to.id:
                return True
            wire.elect_preferred(to.address, self.name)
            return False

        until(f"{to} leads", leads)

    def wait_until_tiered(self) -> int:
        leader = self.wait_until_in_sync()
        return wait_until_tiered(leader.address, leader.data_dir, self.name)

    def check(self) -> None:
        """The objects and a replay both give each offset once, with the value that was written."""
        boundary, written = self.wait_until_tiered(), in_order(self.records)
        until("no upload is incomplete", lambda: not self.store.incomplete_uploads())
        remote = self.store.records(self.name)
        assert [it.offset for it in remote] == list(range(max(boundary, len(remote))))
        assert remote == written[: len(remote)]
        leader = self.wait_until_in_sync()
        assert wire.offset(leader.address, self.name, wire.LATEST_TIERED) == len(remote) - 1
        assert replay(self.cluster.addresses, self.name, len(written)) == written

    def delete(self) -> None:
        wire.delete_topic(self.cluster.bootstrap, self.name)
        until("the bucket is empty", self.store.is_empty)


def wait_until_collected(store: Store, key: str) -> None:
    def is_deleted() -> bool:
        deletes = (it for it in store.proxy.requests[:] if it.call is Call.DELETE and it.status)
        return any(key in it.keys for it in deletes)

    until(f"{key} is collected", is_deleted)


def kill(topic: Topic, leader: Node, hold: Hold, key: str) -> None:
    topic.cluster.kill(leader)
    hold.drop()
    try:
        wait_until_collected(topic.store, key)
    finally:
        topic.cluster.start(leader)


def move(topic: Topic, leader: Node, hold: Hold, key: str) -> None:
    topic.move_leader(topic.cluster.node(leader.id % len(NODE_IDS) + 1))
    wait_until_collected(topic.store, key)
    hold.release()


def pause(topic: Topic, leader: Node, hold: Hold, key: str) -> None:
    """It wakes up with the store's answer at hand, and still believes that it leads."""
    leader.send(signal.SIGSTOP)
    try:
        wait_until_collected(topic.store, key)
        hold.release()
        until("the store has answered", lambda: hold.request and hold.request.status)
    finally:
        leader.send(signal.SIGCONT)


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("depose", [kill, move, pause])
def test_losing_the_leader_leaves_one_value_for_each_offset_and_no_orphan(
    cluster: Cluster, store: Store, step: Step, depose: Callable[[Topic, Node, Hold, str], None]
) -> None:
    number = next(_numbers)
    name = f"events{number}"

    # The second upload, so that the next leader must start inside one of its own segments.
    def is_the_step(request: Request) -> bool:
        keys = [key for key in request.keys if f"/{name}-" in key]
        return request.call is step.call and any(map(first_offset, keys))

    hold = store.proxy.hold(is_the_step, after=step.after)
    # Each node takes its turn as the victim, and so does the one that collects.
    replicas = [NODE_IDS[(number + place) % len(NODE_IDS)] for place in range(len(NODE_IDS))]
    topic = Topic(cluster, store, name, replicas, step.segment_bytes)
    topic.write(2 * step.segment_bytes + 3 * MIB // 2)
    until("the upload reaches the step", hold.reached.is_set)
    assert hold.request
    [key] = hold.request.keys

    leader = topic.wait_until_in_sync()
    segments = [local_segments(node.data_dir, name) for node in cluster.nodes]
    assert len({it[-1] for it in segments}) > 1, f"the replicas roll alike: {segments}"
    # What collection must remove is there, and the checks can see it.
    is_complete = step.call is Call.COMPLETE and step.after
    is_begun = step.call is not Call.CREATE or step.after
    assert (key in store.keys(name)) == is_complete
    assert (key in store.incomplete_uploads()) == (is_begun and not is_complete)

    depose(topic, leader, hold, key)
    topic.wait_until_in_sync()
    topic.write(3 * MIB // 2)

    topic.check()
    assert key not in store.keys(name)
    topic.delete()


def test_new_replica_copies_only_the_local_part_and_serves_it_all(
    cluster: Cluster, store: Store
) -> None:
    topic = Topic(cluster, store, "grown", [1, 2], MIB)
    topic.write(6 * MIB)
    boundary = topic.wait_until_tiered()
    assert boundary > len(topic.records) // 2
    # Whatever the new replica copies now stays on its disk.
    wire.configure_topic(cluster.bootstrap, "grown", {"local.retention.bytes": 100 * MIB})
    store.proxy.requests.clear()

    newcomer = cluster.node(3)
    topic.replicas.append(newcomer.id)
    wire.reassign(cluster.bootstrap, "grown", topic.replicas)
    topic.wait_until_in_sync()
    assert local_segments(newcomer.data_dir, "grown")[0] >= boundary
    assert sum(it.down_bytes for it in store.proxy.requests[:]) < MIB // 4

    topic.move_leader(newcomer)
    wire.configure_topic(cluster.bootstrap, "grown", EAGER)
    topic.write(2 * MIB)
    topic.check()
    topic.delete()

"""Java's share consumer and Kafka's tools on share groups, and the judge of the fault test's."""

import json
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from support import brokers, programs, shares
from support.brokers import Broker, StartBroker
from support.checker import Kind
from support.process import run
from support.segments import kafka_dump
from support.workload import Client

TOPIC, GROUP = "jobs", "workers"
ONE_PARTITION = ("offsets.topic.num.partitions=1", "share.coordinator.state.topic.num.partitions=1")
PATIENCE_S = 120


def wait(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"it never came about that {what}"
        time.sleep(0.1)


def ask(broker: Broker, line: str, stdin: bytes = b"") -> Any:
    arguments = [*line.split(), "--json", "-b", broker.bootstrap]
    return json.loads(run([programs.tailrace(), *arguments], stdin).stdout or "null")


def produce(broker: Broker, partition: int, count: int) -> None:
    arguments = ["produce", TOPIC, "-p", str(partition), "-b", broker.bootstrap]
    run([programs.tailrace(), *arguments], b"job\n" * count)


def is_done(broker: Broker) -> bool:
    return bool(ask(broker, f"group describe {GROUP}")["lag"] == 0)


def member(cleanup: ExitStack, broker: Broker, role: str, stem: Path) -> Client:
    program = programs.java_workload() if role == "share" else programs.franz_go_driver()
    client = Client([*program, role, broker.bootstrap, TOPIC, "0", GROUP], stem, [])
    cleanup.callback(client.kill)
    return client


def await_events(client: Client, event: str, count: int) -> None:
    def has_them() -> bool:
        client.refresh()
        return client.total(event) >= count

    wait(f"{client.name} has {event} {count} records", has_them)


def test_java_shares_a_topic_through_a_crash_and_kafkas_tool_moves_its_group(
    start_broker: StartBroker, tmp_path: Path
) -> None:
    with start_broker(tmp_path, shares.SETTINGS) as broker, ExitStack() as cleanup:
        broker.create_topic(TOPIC, 2)
        shares.start_at_earliest(broker.bootstrap, GROUP)
        produce(broker, 0, 3000)
        java = member(cleanup, broker, "share", tmp_path / "java")
        await_events(java, "accepted", 3000)
        broker.restart(crash=True)
        produce(broker, 0, 1000)
        produce(broker, 1, 1000)
        await_events(java, "took", 5000)
        wait("the group has no lag", lambda: is_done(broker))
        java.finish()
        records = [(0, it) for it in range(4000)] + [(1, it) for it in range(1000)]
        assert shares.check(records, java.lines()) == []
        assert java.total("held") > 0

        def tool(*arguments: str) -> str:
            command = programs.kafka_tool("consumer.group.ShareGroupCommand")
            return run(
                [*command, "--bootstrap-server", broker.bootstrap, *arguments]
            ).stdout.decode()

        assert tool("--list").split() == [GROUP]
        tool("--reset-offsets", "--group", GROUP, "--topic", TOPIC, "--to-earliest", "--execute")
        assert re.search(rf"{TOPIC} +0 +0 .* 4000", tool("--describe", "--group", GROUP))
        assert "successful" in tool("--delete", "--group", GROUP)


def leave_work_half_done(broker: Broker, directory: Path) -> list[int]:
    """Accepts 100 records or more, after some that stay unaccepted."""
    broker.create_topic(TOPIC)
    shares.start_at_earliest(broker.bootstrap, GROUP)
    with ExitStack() as cleanup:
        produce(broker, 0, 10)
        hoarder = member(cleanup, broker, "hoard", directory / "hoarder")
        await_events(hoarder, "held", 10)
        # Or it would fetch ahead.
        hoarder.pause()
        java = member(cleanup, broker, "share", directory / "java")
        while java.total("accepted") < 100:
            produce(broker, 0, 50)
            time.sleep(1)
            java.refresh()
        java.finish()
    return position(broker)


def position(broker: Broker) -> list[int]:
    """The start offset, the lag, and the end of the log."""
    [row] = ask(broker, f"group lag {GROUP}")
    return [row["committed"], row["lag"], row["end"]]


def test_kafka_reads_our_records(tmp_path: Path) -> None:
    with brokers.tailrace(tmp_path, ONE_PARTITION) as broker:
        start, lag, end = leave_work_half_done(broker, tmp_path)

    def newest(topic: str, decoder: str) -> dict[str, Any]:
        dump = kafka_dump(sorted((broker.data_dir / f"{topic}-0").glob("*.log")), decoder)
        found = re.findall(r" key: (\{.*\}) payload: (\{.*\})", dump)
        return {json.loads(key)["type"]: json.loads(value)["data"] for key, value in found}

    [snapshot] = newest("__share_group_state", "--share-group-state-decoder").values()
    assert (snapshot["startOffset"], snapshot["deliveryCompleteCount"]) == (
        start,
        end - start - lag,
    )
    assert {it["deliveryState"] for it in snapshot["stateBatches"]} == {0, 2}
    group = newest("__consumer_offsets", "--offsets-decoder")
    assert group["10"]["subscribedTopicNames"] == [TOPIC]
    assert group["11"]["epoch"] >= group["14"]["memberEpoch"] > 0
    assert group["15"]["initializedTopics"][0]["partitions"] == [0]


def test_import_keeps_what_kafkas_share_group_has_done(tmp_path: Path) -> None:
    (tmp_path / "kafka").mkdir()
    with brokers.kafka(tmp_path / "kafka", ONE_PARTITION) as kafka:
        start, lag, end = leave_work_half_done(kafka, tmp_path)
    assert 0 < lag < end - start
    sources = [f"--from={tmp_path}/kafka/{it}" for it in ("data", "metadata")]
    run([programs.tailrace(), "import", *sources, "--data-dir", tmp_path / "data"])
    with brokers.tailrace(tmp_path, shares.SETTINGS) as broker, ExitStack() as cleanup:
        assert position(broker) == [start, lag, end]
        java = member(cleanup, broker, "share", tmp_path / "java-again")
        wait("the group has no lag", lambda: is_done(broker))
        java.finish()
        assert java.total("took") == lag


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        (["held 0 0 1 1", "took 0 0 2 2", "accepted 0 0 2 3"], []),
        (["took 0 0 2 2", "accepted 0 0 2 3", "held 0 0 1 4"], []),
        (["held 0 0 1 1"], [Kind.LOST]),
        (["took 0 0 1 1", "accepted 0 0 1 2", "took 0 0 2 3"], [Kind.REDELIVERED]),
        (["took 0 0 1 1", "took 0 0 1 3"], [Kind.REDELIVERED]),
    ],
)
def test_the_judge_finds_lost_and_repeated_records(lines: list[str], kinds: list[Kind]) -> None:
    assert [it.kind for it in shares.check([(0, 0)], lines)] == kinds

"""Transactions of a client from before KIP-890, Kafka's copier, and `kafka-transactions`."""

import json
import time
from collections.abc import Iterator

import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder

from support import programs, segments
from support.brokers import QUICK_GROUPS, Broker, StartBroker
from support.drivers import CLIENTS
from support.isolation import becomes, read, transact, values
from support.process import run
from support.records import Record


@pytest.fixture(scope="module")
def broker(start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with start_broker(tmp_path_factory.mktemp("broker"), QUICK_GROUPS) as running:
        yield running


def group_offsets(broker: Broker, topic: str, group: str) -> list[int]:
    done = run([*programs.franz_go_driver(), "group", broker.bootstrap, topic, group])
    return list(json.loads(done.stdout)["offsets"])


def tool(broker: Broker, arguments: str) -> list[dict[str, str]]:
    """The rows of the table that it prints."""
    command = [*programs.kafka_tool("TransactionsCommand"), "--bootstrap-server", broker.bootstrap]
    lines = run([*command, *arguments.split()]).stdout.decode().splitlines()
    table = [[cell.strip() for cell in line.split("\t")] for line in lines]
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def test_librdkafka_commits_and_aborts_records_and_offsets(broker: Broker) -> None:
    def visible() -> tuple[list[str], list[int]]:
        return values(broker.bootstrap, "old", committed=True), group_offsets(broker, "old", "old")

    broker.create_topic("old")
    steps = ["send a", "send b", "offset 1", "commit", "send aborted", "offset 2", "abort"]
    steps += ["send c", "commit", "send abandoned", "offset 3"]
    transact(broker.bootstrap, "old", steps)
    written = values(broker.bootstrap, "old", committed=False)
    assert written == ["a", "b", "aborted", "c", "abandoned"]
    becomes(visible, (["a", "b", "c"], [1]))

    # The id's next producer aborts what the last one left open.
    transact(broker.bootstrap, "old", ["send d", "offset 4", "commit"])
    becomes(visible, (["a", "b", "c", "d"], [4]))


@pytest.mark.parametrize("mode", ["assigned", "subscribed"])
def test_copier_with_random_aborts_copies_each_record_once(broker: Broker, mode: str) -> None:
    source, copy = f"{mode}-source", f"{mode}-copy"
    broker.create_topic(source)
    broker.create_topic(copy)
    pairs = [(f"key-{i}", f"value-{i}") for i in range(2000)]
    records = [Record(key.encode(), value.encode()) for key, value in pairs]
    CLIENTS["franz-go"].produce(broker.bootstrap, source, records, "none")

    # It aborts one transaction in three, so 50 without an abort come once in 600 million runs.
    arguments = f"--broker-list {broker.bootstrap} --transaction-size 40 --enable-random-aborts"
    arguments += f" --input-topic {source} --input-partition 0 --output-topic {copy}"
    arguments += f" --transactional-id {mode} --consumer-group {mode}"
    arguments += " --group-mode --use-group-metadata" if mode == "subscribed" else ""
    run([*programs.kafka_tool("TransactionalMessageCopier"), *arguments.split()], timeout_s=180)

    becomes(lambda: read(broker.bootstrap, copy, committed=True), pairs)
    becomes(lambda: group_offsets(broker, source, mode), [len(pairs)])
    assert len(read(broker.bootstrap, copy, committed=False)) > len(pairs), "nothing was aborted"


def test_transactions_command_shows_and_terminates_an_open_transaction(broker: Broker) -> None:
    broker.create_topic("open")
    transact(broker.bootstrap, "open", ["send before", "commit", "send first", "send second"])
    CLIENTS["franz-go"].produce(broker.bootstrap, "open", [Record(None, b"after")], "none")

    [listed] = [row for row in tool(broker, "list") if row["TransactionalId"] == "open"]
    [described] = tool(broker, "describe --transactional-id open")
    assert listed["TransactionState"] == described["TransactionState"] == "Ongoing"
    assert listed["ProducerId"] == described["ProducerId"]
    assert listed["Coordinator"] == described["CoordinatorId"]
    assert described["TopicPartitions"] == "open-0"
    assert described["TransactionTimeoutMs"] == "600000"

    producers = tool(broker, "describe-producers --topic open --partition 0")
    [producer] = [row for row in producers if row["CurrentTransactionStartOffset"] != "None"]
    assert producer["ProducerId"] == described["ProducerId"]
    assert producer["ProducerEpoch"] == described["ProducerEpoch"]
    assert (producer["CurrentTransactionStartOffset"], producer["LastSequence"]) == ("2", "2")
    # Its coordinator knows of it, so it does not hang, whatever its age.
    assert tool(broker, "find-hanging --topic open --max-transaction-timeout 0") == []

    assert values(broker.bootstrap, "open", committed=True) == ["before"]
    tool(broker, "forceTerminateTransaction --transactionalId open")
    becomes(lambda: values(broker.bootstrap, "open", committed=True), ["before", "after"])


def test_transactions_command_finds_and_aborts_a_hanging_transaction(broker: Broker) -> None:
    broker.create_topic("hanging")
    CLIENTS["franz-go"].produce(broker.bootstrap, "hanging", [Record(None, b"before")], "none")

    # A leader refuses a write that no coordinator knows of, so this one goes in through the files.
    batch = DefaultRecordBatchBuilder(2, 0, True, 987654, 3, 0, 1 << 20)
    batch.append(0, int(time.time() - 3600) * 1000, None, b"stray", [])
    at_offset_1 = (1).to_bytes(8) + batch.build()[8:]
    for segment in broker.data_dir.parent.glob("data*/hanging-0/*.log"):
        segments.wait_until_written(segment.parent, 1)
        with segment.open("ab") as file:
            file.write(at_offset_1)
    broker.restart(crash=True)

    CLIENTS["franz-go"].produce(broker.bootstrap, "hanging", [Record(None, b"after")], "none")
    assert values(broker.bootstrap, "hanging", committed=False) == ["before", "stray", "after"]
    assert values(broker.bootstrap, "hanging", committed=True) == ["before"]

    [found] = tool(broker, "find-hanging --topic hanging")
    assert (found["Topic"], found["Partition"], found["StartOffset"]) == ("hanging", "0", "1")
    assert (found["ProducerId"], found["ProducerEpoch"]) == ("987654", "3")

    tool(broker, "abort --topic hanging --partition 0 --start-offset 1")
    becomes(lambda: values(broker.bootstrap, "hanging", committed=True), ["before", "after"])

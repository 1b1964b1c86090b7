"""Kafka's own command-line tools work, judged by what they print."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import programs, segments
from support.brokers import QUICK_GROUPS, Broker, StartBroker
from support.drivers import CLIENTS
from support.members import GROUP, Group
from support.process import Argument, run
from support.records import Record, Stored

TEN = [Record(b"key-%d" % i, b"value-%d" % i) for i in range(10)]


@pytest.fixture(scope="module")
def broker(start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    settings = [*QUICK_GROUPS, "log.retention.ms=86400000"]
    with start_broker(tmp_path_factory.mktemp("tools"), settings) as running:
        yield running


def command(broker: Broker, name: str, arguments: str) -> list[Argument]:
    return [*programs.kafka_tool(name), "--bootstrap-server", broker.bootstrap, *arguments.split()]


def tool(broker: Broker, name: str, arguments: str, stdin: bytes = b"") -> str:
    return run(command(broker, name, arguments), stdin).stdout.decode()


def refusal(broker: Broker, name: str, arguments: str) -> str:
    done = subprocess.run(command(broker, name, arguments), capture_output=True, timeout=90)
    assert done.returncode != 0, done.stdout
    return (done.stdout + done.stderr).decode()


def table(output: str, *columns: str) -> list[tuple[str, ...]]:
    """Some columns of a table whose cells up to those hold no spaces."""
    header, *rows = (line.split() for line in output.splitlines() if line.strip())
    return sorted(tuple(row[header.index(column)] for column in columns) for row in rows)


def settings(output: str) -> dict[str, tuple[str, str]]:
    """Each key's value and synonyms, from `ConfigCommand --describe`."""
    rows = re.findall(r"^  (\S+?)=(.*) sensitive=\w+ synonyms=\{(.*)\}$", output, re.MULTILINE)
    return {key: (value, synonyms) for key, value, synonyms in rows}


def fill(broker: Broker, topic: str) -> None:
    broker.create_topic(topic)
    CLIENTS["franz-go"].produce(broker.bootstrap, topic, TEN, "none")


def test_topic_command_creates_grows_describes_and_deletes(broker: Broker, replicas: int) -> None:
    def topics(arguments: str) -> str:
        return tool(broker, "TopicCommand", arguments)

    create = "--create --topic managed --partitions 2 --config retention.ms=3600000"
    assert "Created topic managed." in topics(create)
    assert "already exists" in refusal(broker, "TopicCommand", create)
    assert "managed" in topics("--list").split()

    topics("--alter --topic managed --partitions 3")
    described = topics("--describe --topic managed")
    assert re.search(
        rf"TopicId: \S{{22}}\s+PartitionCount: 3\s+ReplicationFactor: {replicas}", described
    )
    assert "retention.ms=3600000" in described
    rows = re.findall(r"Partition: (\d)\s+Leader: (\d)\s+Replicas: (\S+)\s+Isr: (\S+)", described)
    assert [row[0] for row in rows] == ["0", "1", "2"]
    nodes = [str(node + 1) for node in range(replicas)]
    for _, leader, holders, isr in rows:
        assert leader == holders.split(",")[0]
        assert sorted(holders.split(",")) == sorted(isr.split(",")) == nodes
    shrink = "--alter --topic managed --partitions 1"
    assert "InvalidPartitionsException" in refusal(broker, "TopicCommand", shrink)

    topics("--delete --topic managed")
    assert "managed" not in topics("--list").split()


def test_config_command_changes_a_topic(broker: Broker) -> None:
    def configs(arguments: str) -> str:
        return tool(broker, "ConfigCommand", f"--topic tuned {arguments}")

    broker.create_topic("tuned")
    altered = configs("--alter --add-config retention.ms=5000,cleanup.policy=[compact,delete]")
    assert "Completed updating config for topic tuned." in altered
    own = settings(configs("--describe"))
    assert own.keys() == {"retention.ms", "cleanup.policy"}
    assert own["cleanup.policy"][0] == "compact,delete"
    inherited = "STATIC_BROKER_CONFIG:log.retention.ms=86400000"
    assert own["retention.ms"][1].startswith(f"DYNAMIC_TOPIC_CONFIG:retention.ms=5000, {inherited}")

    configs("--alter --delete-config retention.ms")
    every = settings(configs("--describe --all"))
    assert len(every) > 30
    assert every["retention.ms"][0] == "86400000"
    assert every["retention.ms"][1].startswith(inherited)
    assert every["max.message.bytes"] == ("1048588", "DEFAULT_CONFIG:message.max.bytes=1048588")

    unknown = "--topic tuned --alter --add-config log.segment.ms=1000"
    assert "InvalidConfigurationException" in refusal(broker, "ConfigCommand", unknown)


def test_config_command_changes_one_broker_and_the_default(broker: Broker) -> None:
    def configs(arguments: str) -> str:
        return tool(broker, "ConfigCommand", f"--entity-type brokers {arguments}")

    key = "log.cleaner.delete.retention.ms"
    assert "Completed" in configs(f"--entity-default --alter --add-config {key}=2000")
    assert "Completed" in configs(f"--entity-name 1 --alter --add-config {key}=1000")
    default = f"DYNAMIC_DEFAULT_BROKER_CONFIG:{key}=2000"
    assert settings(configs("--entity-default --describe"))[key] == ("2000", default)
    synonyms = f"DYNAMIC_BROKER_CONFIG:{key}=1000, {default}, DEFAULT_CONFIG:{key}=86400000"
    assert settings(configs("--entity-name 1 --describe")) == {key: ("1000", synonyms)}

    configs(f"--entity-name 1 --alter --delete-config {key}")
    every = settings(configs("--entity-name 1 --describe --all"))
    assert len(every) > 200
    assert every[key][0] == "2000"
    assert every["log.retention.ms"][1].startswith("STATIC_BROKER_CONFIG:log.retention.ms=86400000")
    assert every["node.id"][0] == "1"


def test_console_producer_and_consumer_carry_keys_and_values(broker: Broker) -> None:
    broker.create_topic("console")
    lines = "a\tone\nb\ttwo\nc\tthree\n"
    produce = "--topic console --reader-property parse.key=true"
    tool(broker, "ConsoleProducer", produce, lines.encode())
    consume = (
        "--topic console --from-beginning --max-messages 3 --formatter-property print.key=true"
    )
    assert tool(broker, "consumer.ConsoleConsumer", consume) == lines


def test_consumer_group_command_shows_lag_resets_and_deletes(broker: Broker) -> None:
    def groups(arguments: str) -> str:
        return tool(broker, "consumer.group.ConsumerGroupCommand", arguments)

    def consume(count: int) -> list[str]:
        arguments = f"--topic lagging --group slow --from-beginning --max-messages {count}"
        return tool(broker, "consumer.ConsoleConsumer", arguments).split()

    def lag() -> list[tuple[str, ...]]:
        described = groups("--describe --group slow").partition("GROUP")
        return table("".join(described[1:]), "TOPIC", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")

    fill(broker, "lagging")
    assert consume(4) == ["value-0", "value-1", "value-2", "value-3"]
    assert lag() == [("lagging", "4", "10", "6")]
    assert ("slow", "Empty") in table(groups("--list --state"), "GROUP", "STATE")

    reset = groups("--reset-offsets --group slow --topic lagging --shift-by 3 --execute")
    assert table(reset, "TOPIC", "PARTITION", "NEW-OFFSET") == [("lagging", "0", "7")]
    assert consume(1) == ["value-7"]
    groups("--reset-offsets --group slow --all-topics --to-earliest --execute")
    assert lag() == [("lagging", "0", "10", "10")]

    assert "Successful" in groups("--delete-offsets --group slow --topic lagging")
    assert "was successful" in groups("--delete --group slow")
    assert "slow" not in groups("--list").split()


def test_consumer_group_command_shows_a_live_member(broker: Broker, tmp_path: Path) -> None:
    with Group(broker, "librdkafka", tmp_path) as group:
        group.start_feeding()
        group.add(60_000)
        group.wait_for_shares(6)
        group.finish()
        name = "consumer.group.ConsumerGroupCommand"
        described = tool(broker, name, f"--describe --group {GROUP}")
        reset = tool(
            broker, name, f"--reset-offsets --group {GROUP} --all-topics --to-earliest --execute"
        )
    rows = table(described, "PARTITION", "LAG", "HOST", "CLIENT-ID")
    assert rows == [(str(partition), "0", "/127.0.0.1", "rdkafka") for partition in range(6)]
    assert "the current state is Stable" in reset


def test_get_offset_shell_finds_both_ends_and_a_time(broker: Broker) -> None:
    fill(broker, "offsets")
    between_ms = time.time_ns() // 1_000_000 + 1
    time.sleep(0.002)
    CLIENTS["franz-go"].produce(broker.bootstrap, "offsets", TEN[:5], "none")
    for when, offset in [("earliest", 0), ("latest", 15), (between_ms, 10)]:
        found = tool(broker, "GetOffsetShell", f"--topic offsets --time {when}")
        assert found == f"offsets:0:{offset}\n"


def test_delete_records_command_moves_the_start(broker: Broker, tmp_path: Path) -> None:
    fill(broker, "trimmed")
    plan = tmp_path / "plan.json"
    partitions = [{"topic": "trimmed", "partition": 0, "offset": 8}]
    plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
    output = tool(broker, "DeleteRecordsCommand", f"--offset-json-file {plan}")
    assert re.search(r"partition: trimmed-0\s+low_watermark: 8", output)
    left = CLIENTS["kcat"].consume(broker.bootstrap, "trimmed", 1, 2)
    assert left == [Stored(0, 8, TEN[8]), Stored(0, 9, TEN[9])]


def test_log_dirs_command_gives_the_size_on_disk(broker: Broker, replicas: int) -> None:
    fill(broker, "sized")
    output = tool(broker, "LogDirsCommand", "--describe --topic-list sized")
    nodes = {node["broker"]: node for node in json.loads(output.splitlines()[-1])["brokers"]}
    assert len(nodes) == replicas
    [directory] = nodes[1]["logDirs"]
    assert (directory["logDir"], directory["error"]) == (str(broker.data_dir), None)
    segments.wait_until_written(broker.data_dir / "sized-0", len(TEN))
    size = sum(file.stat().st_size for file in (broker.data_dir / "sized-0").glob("*.log"))
    assert size > 0
    assert directory["partitions"] == [
        {"partition": "sized-0", "size": size, "offsetLag": 0, "isFuture": False}
    ]


def test_both_performance_tools_move_every_record(broker: Broker) -> None:
    broker.create_topic("perf", 3)
    produce = "--topic perf --num-records 20000 --record-size 1024 --throughput -1"
    summary = tool(broker, "ProducerPerformance", produce).splitlines()[-1]
    assert summary.startswith("20000 records sent")

    output = tool(broker, "ConsumerPerformance", "--topic perf --num-records 20000 --timeout 60000")
    header, row = (line.split(", ") for line in output.splitlines()[-2:])
    consumed = dict(zip(header, row, strict=True))
    assert consumed["data.consumed.in.nMsg"] == "20000"
    assert consumed["data.consumed.in.MB"] in ("19.5312", "19.5313")

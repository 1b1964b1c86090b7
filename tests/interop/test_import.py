"""`tailrace import` takes over from Apache Kafka, and its clients carry on."""

import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shutil import copytree
from typing import Any

import pytest
from kafka import KafkaProducer

from support import brokers, programs
from support.brokers import QUICK_GROUPS, Broker, LoneBroker
from support.drivers import CLIENTS
from support.isolation import becomes, read, transact, values
from support.members import CONSUMER_PROTOCOL, Member
from support.process import Argument, run
from support.records import Record, bulk

YEAR_AGO_MS = int(time.time() * 1000) - 365 * 86_400_000
OLD = [f"old-{number}" for number in range(10)]
EVENTS = [f"event-{number}" for number in range(100)]
READ_BY_GROUP = 40
ROLLED = bulk("rolled", 3500, 1000)

KAFKA_SETTINGS = [
    *QUICK_GROUPS,
    "group.consumer.heartbeat.interval.ms=500",
    "group.consumer.min.heartbeat.interval.ms=500",
    "log.retention.hours=87600",
    "log.retention.check.interval.ms=100",
    "log.cleaner.backoff.ms=100",
    "metadata.log.max.record.bytes.between.snapshots=2800",
]


@dataclass
class Kafka:
    """A Kafka that has stopped."""

    directory: Path
    # Its files while it ran, which is what `kill -9` would have left.
    crashed: Path
    # What an import said then.
    refusal: str
    compacted: list[tuple[str, str]]
    mixed_group: dict[str, Any]


def importing(source: Path, target: Path) -> list[Argument]:
    sources: list[Argument] = ["--from", source / "data", "--from", source / "metadata"]
    return [programs.tailrace(), "import", *sources, "--data-dir", target / "data", "--json"]


def produce_idempotently(bootstrap: str, topic: str, words: list[str]) -> None:
    records = [Record(b"key", word.encode()) for word in words]
    CLIENTS["java"].produce(bootstrap, topic, records, "lz4")


def produce_at(bootstrap: str, topic: str, records: list[tuple[str, str, int]]) -> None:
    producer = KafkaProducer(bootstrap_servers=bootstrap)
    for key, value, time_ms in records:
        producer.send(topic, value.encode(), key.encode(), timestamp_ms=time_ms).get(60)
    producer.close()


def read_as_group(bootstrap: str, *limit: str) -> list[str]:
    command = ["kcat", "-b", bootstrap, "-X", "auto.offset.reset=earliest", *limit]
    return run([*command, "-G", "readers", "events"]).stdout.decode().split()


def group_offsets(broker: Broker, topic: str, group: str) -> list[int]:
    done = run([*programs.franz_go_driver(), "group", broker.bootstrap, topic, group])
    return list(json.loads(done.stdout)["offsets"])


def ask(broker: Broker, line: str) -> Any:
    done = run([programs.tailrace(), *line.split(), "--json", "-b", broker.bootstrap])
    return json.loads(done.stdout)


def mixed_group(broker: Broker) -> dict[str, Any]:
    group = ask(broker, "group describe mixed")
    members = sorted(group["members"], key=lambda member: member["member"])
    own = ask(broker, "config get --group mixed consumer.session.timeout.ms")
    return {"state": group["state"], "members": members, "session": own[0]["value"]}


def leave_mixed_group(broker: Broker, directory: Path) -> dict[str, Any]:
    """Its members are killed, and their sessions outlast the rest of Kafka's run."""
    broker.create_topic("shared", 2)
    ask(broker, "config set --group mixed consumer.session.timeout.ms=60000")
    start = [*programs.current_librdkafka_member(), broker.bootstrap]
    static = [CONSUMER_PROTOCOL, "group.instance.id=host"]
    members = [
        Member([*start, "^share.", "mixed", "0", *static], directory / "static"),
        Member([*start, "shared", "mixed", "300000"], directory / "classic"),
    ]

    def shares() -> list[int]:
        for member in members:
            member.refresh()
        return [len(member.owned) for member in members]

    try:
        becomes(shares, [1, 1])
        becomes(lambda: mixed_group(broker)["state"], "Stable")
    finally:
        for member in members:
            member.kill()
    return mixed_group(broker)


def contents(directory: Path) -> dict[Path, tuple[int, bytes]]:
    paths = (it for name in ("data", "metadata") for it in (directory / name).rglob("*"))
    return {it: (it.stat().st_mtime_ns, it.read_bytes() if it.is_file() else b"") for it in paths}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Kafka:
    directory, crashed = tmp_path_factory.mktemp("kafka"), tmp_path_factory.mktemp("crashed")
    with brokers.kafka(directory, KAFKA_SETTINGS) as running:
        at = running.bootstrap
        running.create_topic("events")
        running.create_topic("orders")
        running.create_topic("inherited")
        running.create_topic("forever", settings=["retention.ms=-1"])
        running.create_topic("rolled", settings=["segment.bytes=1048576"])
        eager = ["segment.ms=1000", "min.cleanable.dirty.ratio=0", "file.delete.delay.ms=600000"]
        running.create_topic("compacted", settings=["cleanup.policy=compact", *eager])

        # The first producer gets the id that a new cluster would give out first.
        produce_idempotently(at, "events", EVENTS)
        assert read_as_group(at, "-c", str(READ_BY_GROUP)) == EVENTS[:READ_BY_GROUP]
        assert group_offsets(running, "events", "readers") == [READ_BY_GROUP]
        CLIENTS["java"].produce(at, "rolled", ROLLED, "none")
        for topic in ("inherited", "forever"):
            produce_at(at, topic, [("key", word, YEAR_AGO_MS) for word in OLD])
        versions = [(f"key-{number % 2}", f"v{number}", YEAR_AGO_MS) for number in range(8)]
        produce_at(at, "compacted", [*versions, ("roll", "last", YEAR_AGO_MS + 5000)])
        compacted = [("key-0", "v6"), ("key-1", "v7"), ("roll", "last")]
        becomes(lambda: read(at, "compacted", committed=False), compacted)
        steps = ["send a", "offset 1", "commit", "send aborted", "offset 2", "abort"]
        transact(at, "orders", [*steps, "send b", "commit", "send open", "offset 3"])
        mixed = leave_mixed_group(running, tmp_path_factory.mktemp("members"))

        early = subprocess.run(importing(directory, crashed), capture_output=True, timeout=90)
        assert early.returncode == 1
        for name in ("data", "metadata"):
            copytree(directory / name, crashed / name)
    return Kafka(directory, crashed, early.stderr.decode(), compacted, mixed)


@pytest.fixture(scope="module", params=["with its file", "with no file", "after a crash"])
def broker(
    request: pytest.FixtureRequest, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    source = kafka.crashed if request.param == "after a crash" else kafka.directory
    target, before = tmp_path_factory.mktemp("imported"), contents(source)
    config: list[Argument] = []
    if request.param == "with its file":
        config = ["--config", source / "server.properties"]
    report = json.loads(run([*importing(source, target), *config]).stdout)
    assert contents(source) == before
    assert report["groups"] == 2
    assert ("did not stop cleanly" in str(report["warnings"])) == (source == kafka.crashed)

    if config:
        # On Kafka's own ports, as a move would be.
        serve = [programs.tailrace(), "serve", *config, "--data-dir", target / "data"]
        no_http = ["--override", "tailrace.http.listener=127.0.0.1:0"]
        started: Broker = LoneBroker([*serve, *no_http], target, clean_exit=0)
    else:
        started = brokers.tailrace(target, [*QUICK_GROUPS, "log.retention.check.interval.ms=100"])
    with started:
        yield started


def test_running_kafka_is_refused(kafka: Kafka) -> None:
    assert "Kafka is still running" in kafka.refusal


def test_consumer_group_keeps_its_members_and_settings(broker: Broker, kafka: Kafka) -> None:
    assert {it["protocol"] for it in kafka.mixed_group["members"]} == {"classic", "consumer"}
    assert mixed_group(broker) == kafka.mixed_group


def test_group_resumes_and_a_new_producer_is_no_duplicate(broker: Broker) -> None:
    # The same sequence numbers as Kafka's first producer used.
    more = [f"new-{number}" for number in range(len(EVENTS))]
    produce_idempotently(broker.bootstrap, "events", more)
    assert read_as_group(broker.bootstrap, "-e") == EVENTS[READ_BY_GROUP:] + more


def test_every_segment_is_served_from_its_start_and_its_middle(broker: Broker) -> None:
    assert len(list((broker.data_dir / "rolled-0").glob("*.log"))) >= 4
    run([programs.tailrace(), "log", "verify", broker.data_dir / "rolled-0"])
    stored = CLIENTS["franz-go"].consume(broker.bootstrap, "rolled", 1, len(ROLLED))
    assert [it.record for it in stored] == ROLLED
    for offset in ("500", "1700", "3400"):
        seek = ["kcat", "-C", "-b", broker.bootstrap, "-t", "rolled", "-o", offset, "-c", "1"]
        assert run([*seek, "-f", "%o"]).stdout.decode() == offset


def test_compacted_topic_is_as_kafka_left_it(broker: Broker, kafka: Kafka) -> None:
    assert read(broker.bootstrap, "compacted", committed=False) == kafka.compacted


def test_transactions_keep_their_outcomes_and_the_open_one_ends(broker: Broker) -> None:
    def visible() -> tuple[list[str], list[int]]:
        committed = values(broker.bootstrap, "orders", committed=True)
        return committed, group_offsets(broker, "orders", "orders")

    assert values(broker.bootstrap, "orders", committed=False) == ["a", "aborted", "b", "open"]
    assert visible() == (["a", "b"], [1])
    transact(broker.bootstrap, "orders", ["send c", "offset 4", "commit"])
    becomes(visible, (["a", "b", "c"], [4]))


def test_year_old_records_outlive_retention_checks(broker: Broker) -> None:
    broker.create_topic("short", settings=["retention.ms=604800000"])
    produce_at(broker.bootstrap, "short", [("key", "doomed", YEAR_AGO_MS)])
    becomes(lambda: values(broker.bootstrap, "short", committed=False), [])
    for topic in ("inherited", "forever"):
        assert values(broker.bootstrap, topic, committed=False) == OLD

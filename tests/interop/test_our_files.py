"""Kafka's DumpLogSegments accepts the files that the broker writes."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import pytest

from support.brokers import QUICK_GROUPS, StartBroker
from support.drivers import CLIENTS
from support.members import CONSUMER_PROTOCOL, PARTITIONS, Group, consumer_protocol_settings
from support.records import CODECS, bulk
from support.segments import kafka_dump, kafka_offsets_and_times

RECORDS_PER_RUN = 1000
RUNS = [("franz-go", codec) for codec in CODECS] + [("java", "default")]
RECORDS = RECORDS_PER_RUN * len(RUNS)


@pytest.fixture(scope="module")
def partition(start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Several segments, from idempotent producers, of a broker that has stopped."""
    with start_broker(tmp_path_factory.mktemp("ours")) as broker:
        broker.create_topic("rolled", settings=["segment.bytes=1048576"])
        for client, codec in RUNS:
            records = bulk(codec, RECORDS_PER_RUN, 1000)
            CLIENTS[client].produce(broker.bootstrap, "rolled", records, codec)
    return broker.data_dir / "rolled-0"


def files(partition: Path, suffix: str) -> list[Path]:
    found = sorted(partition.glob(f"*{suffix}"))
    assert len(found) >= 4, f"too few {suffix} files in {partition}"
    return found


def test_segments_hold_every_record_in_valid_batches(partition: Path) -> None:
    assert [offset for offset, _ in kafka_offsets_and_times(partition)] == list(range(RECORDS))
    listing = kafka_dump(files(partition, ".log"))
    assert set(re.findall(r"compresscodec: (\w+)", listing)) == set(CODECS)


@pytest.mark.parametrize(("suffix", "entry"), [(".index", "offset"), (".timeindex", "timestamp")])
def test_index_entries_match_the_segments(partition: Path, suffix: str, entry: str) -> None:
    indexes = files(partition, suffix)
    entries = re.findall(rf"^{entry}: [1-9]", kafka_dump(indexes), re.MULTILINE)
    assert len(entries) >= len(indexes)
    kafka_dump(indexes, "--verify-index-only")


def test_indexes_pass_the_sanity_check(partition: Path) -> None:
    indexes = files(partition, ".index") + files(partition, ".timeindex")
    # The clients decide the batches. A segment of only one has no offset to index, and Kafka's
    # tool passes over an empty file.
    empty = [index for index in indexes if index.stat().st_size == 0]
    for index in empty:
        assert index.suffix == ".index"
        assert kafka_dump([index.with_suffix(".log")]).count("baseOffset:") == 1
    output = kafka_dump(indexes, "--index-sanity-check")
    assert output.count("passed sanity check") == len(indexes) - len(empty)


def test_last_snapshot_holds_each_producers_last_batch(partition: Path) -> None:
    snapshots = sorted(partition.glob("*.snapshot"))
    assert int(snapshots[-1].stem) == RECORDS
    last = kafka_dump(snapshots).rpartition("Dumping")[2]
    entries = re.findall(r"producerId: (\d+) .* lastSequence: (\d+) lastOffset: (\d+)", last)
    # Tailrace lists several batches for each producer. Kafka, loading them, keeps the last listed.
    loaded = {producer: (int(sequence), int(offset)) for producer, sequence, offset in entries}
    assert sorted(loaded.values()) == [
        (RECORDS_PER_RUN - 1, (run + 1) * RECORDS_PER_RUN - 1) for run in range(len(RUNS))
    ]


def test_records_of_a_consumer_group_are_decoded(start_broker: StartBroker, tmp_path: Path) -> None:
    settings = [
        *QUICK_GROUPS,
        "offsets.topic.num.partitions=1",
        *consumer_protocol_settings(60_000),
    ]
    with (
        start_broker(tmp_path, settings) as broker,
        Group(broker, "current-librdkafka", tmp_path) as group,
    ):
        group.start_feeding()
        group.add(60_000)
        group.add(60_000, [CONSUMER_PROTOCOL], topic="^even.s")
        group.wait_for_shares(3, 3)
    segments = sorted((broker.data_dir / "__consumer_offsets-0").glob("*.log"))
    newest = {
        key: json.loads(value)["data"] if value.startswith("{") else None
        for key, value in re.findall(
            r" key: (\{.*\}) payload: (.*)", kafka_dump(segments, "--offsets-decoder")
        )
    }

    def of_type(number: int) -> list[Any]:
        return [it for key, it in newest.items() if json.loads(key)["type"] == str(number) and it]

    [epoch], [assignment], [expression] = of_type(3), of_type(6), of_type(16)
    assert epoch["epoch"] == assignment["assignmentEpoch"]
    assert expression["topics"] == ["events"]
    assert sorted(it["classicMemberMetadata"] is None for it in of_type(5)) == [False, True]
    targets = [it["topicPartitions"][0]["partitions"] for it in of_type(7)]
    assert sorted(targets[0] + targets[1]) == list(range(PARTITIONS))
    held = [it["assignedPartitions"][0] for it in of_type(8)]
    assert sorted(it["partitions"] for it in held) == sorted(targets)
    assert all(len(it["assignmentEpochs"]) == 3 for it in held)


@pytest.mark.parametrize("suffix", [".log", ".index", ".timeindex", ".snapshot"])
def test_these_checks_notice_a_flipped_byte(partition: Path, suffix: str, tmp_path: Path) -> None:
    copy = shutil.copytree(partition, tmp_path / partition.name)
    file = max(sorted(copy.glob(f"*{suffix}")), key=lambda file: file.stat().st_size)
    data = bytearray(file.read_bytes())
    data[{".log": 100, ".index": 3, ".timeindex": 7, ".snapshot": 20}[suffix]] ^= 1
    file.write_bytes(data)
    with pytest.raises(AssertionError, match="DumpLogSegments"):
        kafka_dump([file])

"""The `log` commands and the engine read the files that Apache Kafka writes."""

import os
import shutil
from pathlib import Path

import pytest

from support import brokers, programs, segments
from support.drivers import CLIENTS, abort_then_commit
from support.process import run
from support.records import CODECS, bulk, varied

# Partitions from other people's brokers, under $TAILRACE_SHARED_DATA/segments.
COLLECTED = ["idempotent-0", "large_batches-0", "stray_files-0"]

# Java frames snappy as xerial does, and franz-go sends it raw.
RUNS = [(client, codec) for client in ("java", "franz-go") for codec in CODECS]
ROLLED = [varied(f"{client} {codec}") + bulk(codec, 300, 1000) for client, codec in RUNS]
TRANSACTION = bulk("transaction", 50, 100)


@pytest.fixture(scope="module")
def kafka_data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    with brokers.kafka(tmp_path_factory.mktemp("kafka")) as kafka:
        kafka.create_topic("transactions")
        abort_then_commit(kafka.bootstrap, "transactions", TRANSACTION)
        kafka.create_topic("rolled", settings=["segment.bytes=1048576"])
        for (client, codec), records in zip(RUNS, ROLLED, strict=True):
            CLIENTS[client].produce(kafka.bootstrap, "rolled", records, codec)
    return kafka.data_dir


@pytest.fixture(scope="module", params=["rolled-0", "transactions-0", *COLLECTED])
def partition(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of a partition, alone in its data directory."""
    name: str = request.param
    if name not in COLLECTED:
        source = request.getfixturevalue("kafka_data")
    elif shared := os.environ.get("TAILRACE_SHARED_DATA"):
        source = Path(shared) / "segments"
    else:
        pytest.skip("TAILRACE_SHARED_DATA is not set")
    copy = tmp_path_factory.mktemp("copy") / name
    shutil.copytree(source / name, copy, copy_function=shutil.copyfile)
    copy.chmod(0o755)
    return copy


@pytest.fixture(scope="module")
def kafkas_reading(partition: Path) -> list[tuple[int, int]]:
    return segments.kafka_offsets_and_times(partition)


def test_log_verify_accepts_a_partition(partition: Path) -> None:
    run([programs.tailrace(), "log", "verify", partition])


def test_log_verify_accepts_a_whole_data_directory(kafka_data: Path) -> None:
    run([programs.tailrace(), "log", "verify", kafka_data])


def test_log_dump_agrees_with_kafkas_own_tool(
    partition: Path, kafkas_reading: list[tuple[int, int]]
) -> None:
    dumped = segments.tailrace_dump(partition)
    assert dumped
    assert [(offset, timestamp) for offset, timestamp, _ in dumped] == kafkas_reading


def test_log_dump_shows_the_bytes_that_were_sent(kafka_data: Path) -> None:
    partition = kafka_data / "rolled-0"
    assert len(list(partition.glob("*.log"))) >= 4
    assert {codec for _, codec in segments.codecs(partition)} == set(CODECS)
    dumped = [record for _, _, record in segments.tailrace_dump(partition)]
    assert dumped == [record for records in ROLLED for record in records]


def test_log_dump_shows_transactions_and_their_markers(kafka_data: Path) -> None:
    dumped = [record for _, _, record in segments.tailrace_dump(kafka_data / "transactions-0")]
    abort, commit = dumped.pop(len(TRANSACTION)), dumped.pop()
    assert (abort.key, commit.key) == (b"\0\0\0\0", b"\0\0\0\1")
    assert dumped == TRANSACTION * 2


def test_engine_reads_every_record(
    partition: Path, kafkas_reading: list[tuple[int, int]], tmp_path: Path
) -> None:
    # Opening a log may rewrite its indexes, and the other tests need Kafka's.
    copy = shutil.copytree(partition, tmp_path / partition.name)
    (first, _), (last, _) = kafkas_reading[0], kafkas_reading[-1]
    output = run([programs.read_log_example(), copy]).stdout.decode()
    assert f"{len(kafkas_reading)} records, offsets {first}-{last}" in output.splitlines()

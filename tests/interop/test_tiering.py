"""One broker keeps its history in MinIO: retention, the cost of a read, and the throttles."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from support import programs, segments, wire
from support.brokers import Broker, tailrace
from support.drivers import CLIENTS
from support.minio import minio
from support.process import run
from support.records import bulk, in_order
from support.store_proxy import Call, Request
from support.tiering import (
    EAGER,
    MIB,
    RECORD_BYTES,
    Store,
    create_topic,
    first_offset,
    new_store,
    replay,
    until,
    wait_until_tiered,
    write,
)

DAY_MS = 86_400_000
RECORDS_PER_DAY = 8
THROTTLED_S = 4
COPY_RATE = "remote.log.manager.copy.max.bytes.per.second"
FETCH_RATE = "remote.log.manager.fetch.max.bytes.per.second"

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def minio_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    with minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def store(minio_port: int) -> Iterator[Store]:
    with new_store(minio_port) as new:
        yield new


@pytest.fixture
def broker(store: Store, tmp_path: Path) -> Iterator[Broker]:
    with tailrace(tmp_path, store.settings) as running:
        yield running


def local_bytes(broker: Broker, topic: str) -> int:
    total = 0
    for segment in (broker.data_dir / f"{topic}-0").glob("*.log"):
        with suppress(FileNotFoundError):
            total += segment.stat().st_size
    return total


def tool_offset(broker: Broker, topic: str, which: str) -> int:
    arguments = ["--bootstrap-server", broker.bootstrap, "--topic", topic, "--time", which]
    output = run([*programs.kafka_tool("GetOffsetShell"), *arguments]).stdout.decode()
    return int(output.removeprefix(f"{topic}:0:"))


def test_a_month_is_kept_with_a_week_on_the_disk(
    broker: Broker, store: Store, show: Callable[[str], None]
) -> None:
    address = broker.bootstrap
    month: dict[str, object] = {"remote.storage.enable": "true", "retention.ms": 30 * DAY_MS}
    # The timestamps are the clock. No record is within an hour of any limit, and the broker
    # derives the roll time.
    create_topic(address, "month", month | {"local.retention.ms": 7 * DAY_MS})
    records = bulk("month", 30 * RECORDS_PER_DAY, 4000)
    step_ms = DAY_MS // RECORDS_PER_DAY
    start_ms = int(time.time() * 1000) - 30 * DAY_MS + step_ms // 2
    for number, record in enumerate(records):
        wire.produce(address, "month", record, start_ms + number * step_ms)

    def is_cut_at(which: int, days: int) -> bool:
        """A segment of half a day stays for as long as its newest record must."""
        needed = len(records) - days * RECORDS_PER_DAY
        first = wire.offset(address, "month", which)
        assert first <= needed
        return first >= needed - RECORDS_PER_DAY // 2

    until("a week is local", lambda: is_cut_at(wire.EARLIEST_LOCAL, 7))
    segments.wait_until_written(broker.data_dir / "month-0", len(records))
    total_bytes = sum(len(record.value or b"") for record in records)
    until("the files are gone", lambda: local_bytes(broker, "month") < 0.27 * total_bytes)
    share = local_bytes(broker, "month") / total_bytes
    show(f"tiered storage: {share:.1%} of 30 days is local")
    assert share > 7 / 30

    first_local = tool_offset(broker, "month", "earliest-local")
    assert first_local == wire.offset(address, "month", wire.EARLIEST_LOCAL)
    assert first_local - 1 <= tool_offset(broker, "month", "latest-tiered") < len(records)
    assert wire.offset(address, "month", wire.EARLIEST) == 0
    assert wire.offset(address, "month", start_ms + 42 * step_ms - 1) == 42
    for client in ("java", "franz-go", "kcat"):
        assert CLIENTS[client].consume(address, "month", 1, len(records)) == in_order(records)

    # For total retention, this is as if ten days had passed.
    assert first_offset(store.keys("month")[0]) == 0
    wire.configure_topic(address, "month", {"retention.ms": 20 * DAY_MS})
    until("ten days expire", lambda: is_cut_at(wire.EARLIEST, 20))

    def has_only_what_is_kept() -> bool:
        return first_offset(store.keys("month")[0]) == wire.offset(address, "month", wire.EARLIEST)

    until("their objects are gone", has_only_what_is_kept)
    kept = in_order(records)[wire.offset(address, "month", wire.EARLIEST) :]
    assert replay(address, "month", len(kept)) == kept


def test_first_remote_fetch_takes_few_requests_and_not_the_whole_object(
    broker: Broker, store: Store, show: Callable[[str], None]
) -> None:
    create_topic(broker.bootstrap, "cold", EAGER | {"segment.bytes": 16 * MIB})
    records = bulk("cold", 17 * MIB // RECORD_BYTES, RECORD_BYTES)
    write(broker.bootstrap, "cold", records)
    middle = wait_until_tiered(broker.bootstrap, broker.data_dir, "cold") // 2
    assert len(store.keys("cold")) == 1
    broker.restart(crash=False)

    store.proxy.requests.clear()
    read = until("a fetch has records", lambda: wire.fetch(broker.bootstrap, "cold", middle))
    requests = store.proxy.requests[:]
    down_bytes = sum(it.down_bytes for it in requests)
    show(f"tiered storage: the first fetch took {len(requests)} requests and {down_bytes} bytes")
    assert read == in_order(records)[middle : middle + len(read)]
    assert 1 <= len(requests) <= 5
    assert down_bytes < 6 * MIB


@pytest.mark.parametrize("topic", ["InternalError.SlowDown", "n" * 249], ids=["echoed", "longest"])
def test_any_topic_is_tiered_and_leaves_no_version_behind(
    broker: Broker, store: Store, topic: str
) -> None:
    store.bucket.keep_versions()
    create_topic(broker.bootstrap, topic, EAGER | {"segment.bytes": MIB})
    records = bulk("versioned", 3 * MIB // RECORD_BYTES, RECORD_BYTES)
    write(broker.bootstrap, topic, records)
    assert wait_until_tiered(broker.bootstrap, broker.data_dir, topic) > 0
    assert replay(broker.bootstrap, topic, len(records)) == in_order(records)
    assert store.bucket.version_count() > 0

    wire.delete_topic(broker.bootstrap, topic)
    until("no version is left", lambda: store.bucket.version_count() == 0)


def bytes_per_second(store: Store, call: Call, start_s: float) -> float:
    """From a moment before the first such request could be sent, so load can only lower it."""
    requests: list[Request] = [it for it in store.proxy.requests[:] if it.call is call]
    sizes = [it.up_bytes + it.down_bytes for it in requests]
    # A throttle may let one request through before it is paid for.
    return (sum(sizes) - max(sizes)) / (max(it.arrived_s for it in requests) - start_s)


def test_throttles_are_live_separate_and_never_a_tenth_too_fast(
    broker: Broker, store: Store, show: Callable[[str], None]
) -> None:
    address = broker.bootstrap
    # The second is lower, so a change that had no effect would show.
    for rate in (6 * MIB, 3 * MIB):
        topic, records = (
            f"at{rate}",
            bulk("paced", THROTTLED_S * rate // RECORD_BYTES, RECORD_BYTES),
        )
        create_topic(address, topic, {"segment.bytes": MIB})
        write(address, topic, records)

        # In each direction, the other's throttle is so low that it would stop the test.
        wire.configure_broker(address, None, {COPY_RATE: rate, FETCH_RATE: 1000})
        store.proxy.requests.clear()
        start_s = time.monotonic()
        wire.configure_topic(address, topic, EAGER)
        wait_until_tiered(address, broker.data_dir, topic)
        copied = bytes_per_second(store, Call.PART, start_s) / rate

        wire.configure_broker(address, None, {COPY_RATE: 1000, FETCH_RATE: rate})
        start_s = time.monotonic()
        assert replay(address, topic, len(records)) == in_order(records)
        fetched = bytes_per_second(store, Call.READ, start_s) / rate

        show(f"throttles of {rate // MIB} MiB/s: {copied:.1%} copied, {fetched:.1%} fetched")
        assert copied < 1.1
        assert fetched < 1.1

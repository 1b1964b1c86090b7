"""A store that is silent, overloaded, locked or damaged costs only remote reads, for a while."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import wire
from support.brokers import Broker, tailrace
from support.minio import SECRET_KEY, minio
from support.records import bulk, in_order
from support.store_proxy import Outage
from support.tiering import (
    EAGER,
    MIB,
    RECORD_BYTES,
    Store,
    create_topic,
    new_store,
    replay,
    until,
    wait_until_tiered,
    write,
)

SMALL_SEGMENTS: dict[str, object] = {"segment.bytes": MIB}
# Each half fills two segments and starts a third.
RECORDS = bulk("outage", 5 * MIB // RECORD_BYTES, RECORD_BYTES)
HALF = len(RECORDS) // 2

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
    """The first half of `RECORDS` is in `events`, and all but its open segment is only remote."""
    with tailrace(tmp_path, [*store.settings, "tailrace.remote.timeout.ms=1000"]) as running:
        create_topic(running.bootstrap, "events", EAGER | SMALL_SEGMENTS)
        write(running.bootstrap, "events", RECORDS[:HALF])
        wait_until_tiered(running.bootstrap, running.data_dir, "events")
        yield running


def wait_for_warning(broker: Broker, pattern: str) -> None:
    def is_logged() -> bool:
        log = max(broker.data_dir.parent.glob("stderr-*.log")).read_text()
        return re.search(f"WARN.*{pattern}", log) is not None

    until(f"the log in {broker.data_dir.parent} says `{pattern}`", is_logged)


def wait_for_storage_error(broker: Broker) -> None:
    """A fetch of offset 0 may come back empty while the store is being asked."""

    def refusal() -> wire.Refused | None:
        try:
            assert not wire.fetch(broker.bootstrap, "events", 0)
        except wire.Refused as refused:
            return refused
        return None

    assert until("a remote fetch fails", refusal).code == wire.KAFKA_STORAGE_ERROR


def assert_serves_local_records(broker: Broker, first: int) -> None:
    read = until("a local fetch has records", lambda: wire.fetch(broker.bootstrap, "events", first))
    assert read == in_order(RECORDS)[first : first + len(read)]


@pytest.mark.parametrize(
    ("outage", "why"),
    [
        pytest.param(Outage.SILENT, "timed out", id="timeouts"),
        pytest.param(Outage.UNAVAILABLE, "503.*SlowDown", id="503"),
        pytest.param(None, "403.*SignatureDoesNotMatch", id="wrong-credentials"),
    ],
)
def test_broker_works_locally_and_deletes_nothing_until_the_store_is_back(
    broker: Broker, store: Store, monkeypatch: pytest.MonkeyPatch, outage: Outage | None, why: str
) -> None:
    address = broker.bootstrap
    create_topic(address, "doomed", EAGER | SMALL_SEGMENTS)
    write(address, "doomed", RECORDS[:HALF])
    wait_until_tiered(address, broker.data_dir, "doomed")
    first_local = wire.offset(address, "events", wire.EARLIEST_LOCAL)

    store.proxy.outage = outage
    with monkeypatch.context() as patch:
        if outage is None:
            patch.setenv("AWS_SECRET_ACCESS_KEY", f"not-{SECRET_KEY}")
        broker.restart(crash=False)
    write(address, "events", RECORDS[HALF:])
    wire.delete_topic(address, "doomed")

    with ThreadPoolExecutor(1) as pool:
        patient_reader = pool.submit(replay, address, "events", len(RECORDS))
        wait_for_storage_error(broker)
        wait_for_warning(broker, rf"cannot read \S+\.segment from the remote store: .*{why}")
        wait_for_warning(broker, f"cannot upload events-0: .*{why}")
        wait_for_warning(broker, f"cannot delete from the remote store: .*{why}")

        # Retention has had its turn once it has cut a topic that was written later.
        create_topic(address, "untiered", SMALL_SEGMENTS | {"retention.bytes": 0})
        write(address, "untiered", RECORDS[:HALF])
        until("retention runs", lambda: wire.offset(address, "untiered", wire.EARLIEST))
        assert wire.offset(address, "events", wire.EARLIEST_LOCAL) == first_local
        assert wire.offset(address, "events", wire.LATEST_TIERED) == first_local - 1
        assert_serves_local_records(broker, first_local)
        assert not patient_reader.done()

        store.proxy.outage = None
        if outage is None:
            broker.restart(crash=False)
        assert patient_reader.result() == in_order(RECORDS)

    boundary = wait_until_tiered(address, broker.data_dir, "events")
    assert boundary > HALF
    until("the deleted topic's objects are gone", lambda: not store.keys("doomed"))
    until("no upload is incomplete", lambda: not store.incomplete_uploads())
    assert store.records("events") == in_order(RECORDS)[:boundary]


def flip(data: bytes, position: int) -> bytes:
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        ("cut-in-half", "the object is truncated"),
        ("record-altered", "the object has been altered"),
        # A batch's own checksum does not cover its offset.
        ("offset-altered", "the object has been altered"),
        ("index-altered", "the object has been altered"),
    ],
)
def test_damaged_object_is_never_served_and_is_read_once_restored(
    broker: Broker, store: Store, damage: str, why: str
) -> None:
    key = store.keys("events")[0]
    whole = store.bucket.get(key)
    damaged = {
        "cut-in-half": whole[: len(whole) // 2],
        "record-altered": flip(whole, 1000),
        "offset-altered": flip(whole, 7),
        "index-altered": flip(whole, int.from_bytes(whole[-8:]) + 10),
    }
    store.bucket.put(key, damaged[damage])
    broker.restart(crash=False)

    wait_for_storage_error(broker)
    name = re.escape(key.rpartition("/")[2])
    wait_for_warning(broker, rf"cannot read \S*{name} from the remote store: .*{why}")
    write(broker.bootstrap, "events", RECORDS[HALF:])
    assert_serves_local_records(broker, len(RECORDS) - 1)

    store.bucket.put(key, whole)
    assert replay(broker.bootstrap, "events", len(RECORDS)) == in_order(RECORDS)

"""A bucket that brokers reach through a proxy, and what the tests of tiered storage share."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

import pytest

from support import programs, wire
from support.cluster import PATIENCE_S
from support.drivers import CLIENTS, Driver
from support.minio import ACCESS_KEY, REGION, SECRET_KEY, Bucket
from support.records import Record, Stored
from support.store_proxy import StoreProxy

MIB = 1 << 20
RECORD_BYTES = 1 << 15
# A topic that keeps only its open segment on the disk. With 0, retention would roll that too.
EAGER: dict[str, object] = {"remote.storage.enable": "true", "local.retention.bytes": 1}

T = TypeVar("T")

_bucket_names = (f"bucket-{number}" for number in count())
# Small batches, so that segments of different sizes end at different offsets.
_WRITER = Driver(programs.librdkafka_driver, {"batch.size": "70000", "enable.idempotence": "true"})


class Store:
    def __init__(self, bucket: Bucket, proxy: StoreProxy) -> None:
        self.bucket = bucket
        self.proxy = proxy
        self.settings = [
            "remote.log.storage.system.enable=true",
            f"tailrace.remote.url=s3://{bucket.name}/tiered",
            f"tailrace.remote.endpoint=http://127.0.0.1:{proxy.server_port}",
            "remote.log.manager.task.interval.ms=100",
            "remote.log.manager.task.retry.backoff.ms=100",
            "remote.log.manager.task.retry.backoff.max.ms=500",
            "log.retention.check.interval.ms=100",
        ]

    def keys(self, topic: str) -> list[str]:
        """In the order of their offsets."""
        keys = self.bucket.keys()
        return [key for key in keys if key.split("/")[2].startswith(f"{topic}-")]

    def records(self, topic: str) -> list[Stored]:
        """What the topic's objects hold, one after another, read without a broker."""
        found: list[Stored] = []
        for key in self.keys(topic):
            data = self.bucket.get(key)
            held = list(wire.decode(data[: int.from_bytes(data[-8:])]))
            assert held[0].offset == first_offset(key)
            found += held
        return found

    def incomplete_uploads(self) -> list[str]:
        named = {key for request in self.proxy.requests[:] for key in request.keys}
        return sorted(filter(self.bucket.has_incomplete_upload, named))

    def is_empty(self) -> bool:
        return not self.bucket.keys() and not self.incomplete_uploads()


@contextmanager
def new_store(minio_port: int) -> Iterator[Store]:
    """Brokers that start meanwhile inherit its static keys, and so ask nobody else for any."""
    with pytest.MonkeyPatch.context() as patch, closing(StoreProxy(minio_port)) as proxy:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        patch.setenv("AWS_REGION", REGION)
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield Store(Bucket(minio_port, next(_bucket_names)), proxy)


def first_offset(key: str) -> int:
    return int(key.rpartition("/")[2][:20])


def local_segments(data_dir: Path, topic: str) -> list[int]:
    """Their base offsets."""
    return sorted(int(it.stem) for it in (data_dir / f"{topic}-0").glob("*.log"))


def write(bootstrap: str, topic: str, records: list[Record]) -> None:
    _WRITER.produce(bootstrap, topic, records, "none")


def replay(bootstrap: str, topic: str, count: int) -> list[Stored]:
    return CLIENTS["franz-go"].consume(bootstrap, topic, 1, count)


def until(what: str, condition: Callable[[], T | None]) -> T:
    """Until the condition gives something true. A broker's refusal counts as false."""
    deadline, refusal = time.monotonic() + PATIENCE_S, ""
    while True:
        try:
            if result := condition():
                return result
        except wire.Refused as error:
            refusal = f"; the last refusal was {error}"
        assert time.monotonic() < deadline, f"gave up waiting until {what}{refusal}"
        time.sleep(0.05)


def create_topic(address: str, topic: str, settings: dict[str, object]) -> None:
    """On a lone broker."""
    wire.create_topic(address, topic, [], settings)
    until(f"{topic} is served", lambda: wire.offset(address, topic, wire.LATEST) == 0)


def wait_until_tiered(address: str, data_dir: Path, topic: str) -> int:
    """Until only the leader's open segment is local. Gives that segment's base offset."""

    def boundary() -> int | None:
        segments = local_segments(data_dir, topic)
        tiered = wire.offset(address, topic, wire.LATEST_TIERED)
        local = wire.offset(address, topic, wire.EARLIEST_LOCAL)
        return local if segments == [local] and tiered >= local - 1 else None

    return until(f"all the sealed segments of {topic} are only remote", boundary)

"""Real clients, with their default settings, write and read back the same bytes."""

from collections import Counter
from dataclasses import dataclass

import pytest

from support import segments
from support.brokers import Broker
from support.drivers import CLIENTS
from support.records import CODECS, Record, bulk, in_order, varied


@dataclass
class Written:
    """A topic that one client filled with each codec in turn."""

    topic: str
    records: list[Record]
    offsets: dict[str, range]


@pytest.fixture(scope="module", params=CLIENTS)
def written(request: pytest.FixtureRequest, broker: Broker) -> Written:
    written = Written(f"from-{request.param}", [], {})
    broker.create_topic(written.topic)
    for codec in CODECS:
        records = varied(f"{request.param} {codec}")
        CLIENTS[request.param].produce(broker.bootstrap, written.topic, records, codec)
        written.offsets[codec] = range(len(written.records), len(written.records) + len(records))
        written.records += records
    return written


@pytest.mark.parametrize("reader", CLIENTS)
def test_each_client_reads_what_each_wrote(broker: Broker, written: Written, reader: str) -> None:
    read = CLIENTS[reader].consume(broker.bootstrap, written.topic, 1, len(written.records))
    assert read == in_order(written.records)


@pytest.mark.parametrize("codec", CODECS)
def test_client_uses_the_codec_it_is_given(broker: Broker, written: Written, codec: str) -> None:
    """librdkafka silently stops compressing if it dislikes the versions that a broker lists."""
    partition = broker.data_dir / f"{written.topic}-0"
    segments.wait_until_written(partition, len(written.records))
    batches = segments.codecs(partition)
    used = {name for offset, name in batches if offset in written.offsets[codec]}
    # Clients may send a batch as it is when compression does not shrink it.
    assert used | {"none"} == {codec, "none"}


@pytest.mark.parametrize("name", CLIENTS)
def test_keyed_records_spread_over_partitions_and_keep_order(broker: Broker, name: str) -> None:
    topic, partitions, records = f"spread-{name}", 6, bulk(name, 10_000, 1000)
    broker.create_topic(topic, partitions)
    CLIENTS[name].produce(broker.bootstrap, topic, records, "default")
    read = CLIENTS[name].consume(broker.bootstrap, topic, partitions, len(records))

    assert Counter(stored.record for stored in read) == Counter(records)
    sent_as = {record: position for position, record in enumerate(records)}
    for partition in range(partitions):
        share = [stored for stored in read if stored.partition == partition]
        assert share, f"partition {partition} got nothing"
        assert [stored.offset for stored in share] == list(range(len(share)))
        positions = [sent_as[stored.record] for stored in share]
        assert positions == sorted(positions)


# franz-go does not ask for this by default.
@pytest.mark.parametrize("name", ["kcat", "librdkafka", "java"])
def test_producing_creates_a_missing_topic(broker: Broker, name: str) -> None:
    topic, records = f"new-{name}", [Record(b"key", b"value")]
    CLIENTS[name].produce(broker.bootstrap, topic, records, "default")
    assert CLIENTS[name].consume(broker.bootstrap, topic, 1, 1) == in_order(records)

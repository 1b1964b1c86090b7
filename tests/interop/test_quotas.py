"""Quotas that Kafka's ConfigCommand sets hold across shards, and real clients live with them."""

import os
import re
import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder

from support import programs
from support.brokers import QUICK_GROUPS, Broker, StartBroker
from support.process import run

RATE = 200_000
WINDOW_S = 20
CORES = sorted(os.sched_getaffinity(0))[:4]
PRODUCE, FETCH = 0, 1


@pytest.fixture(scope="module")
def broker(
    start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config
) -> Iterator[Broker]:
    if pytestconfig.getoption("broker") == "kafka":
        pytest.skip("Kafka lets a new client use ten seconds of its quota at once")
    settings = [*QUICK_GROUPS, "tailrace.cores=" + ",".join(map(str, CORES))]
    with start_broker(tmp_path_factory.mktemp("quotas"), settings) as running:
        yield running


def tool(broker: Broker, name: str, arguments: str) -> str:
    server = ["--bootstrap-server", broker.bootstrap]
    return run([*programs.kafka_tool(name), *server, *arguments.split()]).stdout.decode()


def set_rates(broker: Broker, client_id: str) -> None:
    rates = f"producer_byte_rate={RATE},consumer_byte_rate={RATE}"
    tool(broker, "ConfigCommand", f"--alter --client {client_id} --add-config {rates}")


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def batch(size: int) -> bytes:
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2 * size)
    builder.append(0, None, None, bytes(size), [])
    return bytes(builder.build())


class Greedy:
    """A client on one connection, which never waits as it is told. It uses one partition."""

    def __init__(self, broker: Broker, client_id: str) -> None:
        host, port = broker.bootstrap.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.longest_throttle_ms = 0
        self._client_id = client_id

    def produce(self, topic: str, records: bytes) -> int:
        """Returns the bytes that were stored."""
        body = struct.pack(">hhii", -1, -1, 30_000, 1) + string(topic)
        answer = self._call(PRODUCE, 3, body + struct.pack(">iii", 1, 0, len(records)) + records)
        error, _, _, throttle_ms = struct.unpack(">hqqi", answer[-22:])
        assert error == 0
        self.longest_throttle_ms = max(self.longest_throttle_ms, throttle_ms)
        return len(records)

    def fetch(self, topic: str) -> int:
        """Reads from the start, with limits of 50 MB, and returns the bytes of records."""
        body = struct.pack(">iiiibi", -1, 500, 1, 50_000_000, 0, 1) + string(topic)
        answer = self._call(FETCH, 4, body + struct.pack(">iiqi", 1, 0, 0, 50_000_000))
        throttle_ms, topics = struct.unpack_from(">ii", answer)
        self.longest_throttle_ms = max(self.longest_throttle_ms, throttle_ms)
        if topics == 0:
            return 0
        *_, error, _, _, _, size = struct.unpack_from(">iihqqii", answer, 8 + len(string(topic)))
        assert error == 0
        return int(size)

    def _call(self, key: int, version: int, body: bytes) -> bytes:
        frame = struct.pack(">hhi", key, version, 0) + string(self._client_id) + body
        self.socket.sendall(struct.pack(">i", len(frame)) + frame)
        with self.socket.makefile("rb") as answers:
            [size] = struct.unpack(">i", answers.read(4))
            return answers.read(size)[4:]


def test_quota_holds_over_all_shards_and_leaves_others_alone(broker: Broker) -> None:
    small, large = batch(4_000), batch(RATE // 2)
    for topic in ("history", "written"):
        broker.create_topic(topic)
    set_rates(broker, "limited")

    with ExitStack() as stack, ThreadPoolExecutor(4 * len(CORES) + 2) as pool:

        def connect(client_id: str, count: int) -> list[Greedy]:
            clients = [Greedy(broker, client_id) for _ in range(count)]
            for client in clients:
                stack.enter_context(client.socket)
            return clients

        free_writer, free_reader = connect("free", 2)
        for _ in range(250):
            free_writer.produce("history", small)
        # Each connection goes to the shard that has fewest, so both groups are on every shard.
        writers, readers = connect("limited", 2 * len(CORES)), connect("limited", 2 * len(CORES))
        end = time.monotonic() + WINDOW_S

        def repeat(request: Callable[[Greedy], int], client: Greedy, pause_s: float = 0) -> int:
            """The bytes that the client moves before the end."""
            total = size = 0
            while time.monotonic() < end:
                total += size
                time.sleep(pause_s)
                size = request(client)
            return total

        def read(client: Greedy) -> int:
            return client.fetch("history")

        tasks = [
            [pool.submit(repeat, lambda it: it.produce("written", small), it) for it in writers],
            [pool.submit(repeat, read, it) for it in readers],
            [pool.submit(repeat, lambda it: it.produce("written", large), free_writer, 0.05)],
            [pool.submit(repeat, read, free_reader, 0.05)],
        ]
        rates = [sum(task.result() for task in group) / WINDOW_S for group in tasks]

    print("bytes a second, limited and free, produced and fetched:", rates)
    assert rates[:2] == pytest.approx([RATE, RATE], rel=0.1)
    assert all(client.longest_throttle_ms > 0 for client in writers + readers)
    assert min(rates[2:]) > 2 * RATE
    assert free_writer.longest_throttle_ms == free_reader.longest_throttle_ms == 0


def test_java_clients_move_every_record_while_throttled(broker: Broker) -> None:
    broker.create_topic("paced", 3)
    set_rates(broker, "java")
    described = tool(broker, "ConfigCommand", "--describe --client java")
    assert f"producer_byte_rate={RATE}.0" in described

    both = "--topic paced --num-records 800 --print-metrics --command-property client.id=java"
    produced = tool(broker, "ProducerPerformance", f"{both} --record-size 1000 --throughput -1")
    consumed = tool(broker, "ConsumerPerformance", f"{both} --timeout 60000")
    assert "800 records sent" in produced
    assert re.search(r"records-consumed-total:\{client-id=java\} *: 800\.", consumed), consumed
    for output in (produced, consumed):
        assert re.search(r"throttle-time-max:\S+ *: [1-9]", output), output

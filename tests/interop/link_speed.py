"""What a link's copy costs beside MirrorMaker 2's, and its lag at the tail. It runs only by name:

TAILRACE_BINARY=$PWD/target/release/tailrace tests/interop/run -n0 link_speed.py

docs/benchmarks/links.md has the method. The commands of its client, clients/franz-go/speed, each
begin with BOOTSTRAP TOPIC PARTITIONS:

    fill ... COUNT      writes COUNT records, and prints a checksum of each partition
    digest ... COUNT    reads COUNT records from the start, and prints the same
    await ... COUNT     waits until the topic has at least COUNT records, and prints how many
    expire ...          has retention delete all of its records
    stream ... COPY RATE SECONDS
                        writes RATE records a second, and reads them from the broker COPY. For each
                        it prints when it was due, acknowledged and read, in microseconds.
"""

import mmap
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import programs
from support.brokers import LoneBroker, free_port
from support.isolation import becomes
from support.process import Argument, run

RECORDS = int(os.environ.get("TAILRACE_LINK_RECORDS", "1000000"))
WARM_UPS = int(os.environ.get("TAILRACE_LINK_WARM_UPS", "5"))
RUNS = int(os.environ.get("TAILRACE_LINK_RUNS", "3"))
STREAM_S = int(os.environ.get("TAILRACE_LINK_STREAM_SECONDS", "20"))
STREAM_RATE = 5000
PARTITIONS = 8
# The client's values have 1,000 bytes.
HISTORY_BYTES = RECORDS * 1000
KERNEL_THREAD_FLAG = 0x0020_0000

# Those of Kafka's start scripts. The first two undo tests/kafka/start, which favours a quick start.
JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=4",
    "-XX:-UseSerialGC",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-XX:+AlwaysPreTouch",
)
SOCKETS = ("socket.send.buffer.bytes=-1", "socket.receive.buffer.bytes=-1")
KAFKA_SETTINGS = (
    *SOCKETS,
    "num.network.threads=2",
    "num.io.threads=4",
    # A history must leave the disk between two runs, and not during one.
    "log.initial.task.delay.ms=200",
    "log.retention.check.interval.ms=1000",
    "log.segment.delete.delay.ms=200",
)
MIRROR_PRODUCER = {
    "batch.size": 256 << 10,
    "linger.ms": 100,
    "buffer.memory": 128 << 20,
    "max.request.size": 4 << 20,
    "send.buffer.bytes": -1,
}
MIRROR_CONSUMER = {
    "max.poll.records": 5000,
    "fetch.min.bytes": 1 << 20,
    "receive.buffer.bytes": -1,
}
MIRROR_SETTINGS = (
    "clusters=old,new",
    "old->new.enabled=true",
    "old->new.topics=history-.*",
    "replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
    "tasks.max=2",
    *(f"old->new.producer.override.{key}={value}" for key, value in MIRROR_PRODUCER.items()),
    *(f"old->new.consumer.{key}={value}" for key, value in MIRROR_CONSUMER.items()),
    # It copies records, and does nothing else.
    *(f"emit.{it}.enabled=false" for it in ("heartbeats", "checkpoints", "offset-syncs")),
    *(f"sync.topic.{it}.enabled=false" for it in ("acls", "configs")),
    "replication.factor=1",
    *(f"{it}.storage.replication.factor=1" for it in ("config", "offset", "status")),
    *(f"{it}.storage.partitions=1" for it in ("offset", "status")),
    # It is stopped between its turns, and must not lose its tasks for that.
    *(f"new.{it}.timeout.ms=600000" for it in ("session", "rebalance")),
)

Show = Callable[[str], None]

pytestmark = pytest.mark.own_cluster


class MeteredBroker(LoneBroker):
    @property
    def pid(self) -> int:
        return self._process.pid

    def await_no_records(self, topic: str) -> None:
        def size_bytes() -> int | None:
            with suppress(FileNotFoundError):
                return sum(it.stat().st_size for it in self.data_dir.glob(f"{topic}-*/*.log*"))
            return None

        becomes(size_bytes, 0)


def start_kafka(directory: Path) -> MeteredBroker:
    options = " ".join([*JVM_OPTIONS, "-Xms1g"])
    start: list[Argument] = ["env", f"_JAVA_OPTIONS={options}", programs.ROOT / "tests/kafka/start"]
    start += ["--port", str(free_port()), directory, *KAFKA_SETTINGS]
    return MeteredBroker(start, directory, clean_exit=128 + signal.SIGTERM)


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Iterator[MeteredBroker]:
    with start_kafka(tmp_path_factory.mktemp("source")) as broker:
        yield broker


@pytest.fixture
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[MeteredBroker]:
    with start_kafka(tmp_path_factory.mktemp("destination")) as broker:
        yield broker


@pytest.fixture
def tailrace(tmp_path: Path) -> Iterator[MeteredBroker]:
    serve: list[Argument] = [programs.tailrace(), "serve", "--data-dir", tmp_path / "data"]
    serve += ["--listen", f"127.0.0.1:{free_port()}"]
    for setting in ("tailrace.http.listener=127.0.0.1:0", *SOCKETS):
        serve += ["--override", setting]
    with MeteredBroker(serve, tmp_path, clean_exit=0) as broker:
        yield broker


class Client:
    def __init__(self, directory: Path) -> None:
        self._binary = directory / "speed"
        build: list[Argument] = ["go", "build", "-C", programs.CLIENTS / "franz-go"]
        build += ["-buildvcs=false", "-o", self._binary, "./speed"]
        run(build, timeout_s=programs.BUILD_TIMEOUT_S)

    def run(self, command: str, broker: LoneBroker, topic: str, *rest: str | int) -> str:
        arguments = [command, broker.bootstrap, topic, str(PARTITIONS), *map(str, rest)]
        return run([self._binary, *arguments]).stdout.decode()


@pytest.fixture(scope="module")
def client(tmp_path_factory: pytest.TempPathFactory) -> Client:
    return Client(tmp_path_factory.mktemp("client"))


def link(broker: LoneBroker, *arguments: str) -> None:
    run([programs.tailrace(), "link", *arguments, "--bootstrap-server", broker.bootstrap])


@contextmanager
def mirror_maker(
    directory: Path, source: LoneBroker, destination: LoneBroker
) -> Iterator[subprocess.Popen[bytes]]:
    """In dedicated mode. It is given once both of its tasks are running, with their settings."""
    fetch = [programs.ROOT / "tests/kafka/fetch", programs.ROOT / "tests/kafka/mirror/pom.xml"]
    fetched = run(fetch, timeout_s=programs.BUILD_TIMEOUT_S)
    properties, log = directory / "mirror-maker.properties", directory / "mirror-maker.log"
    lines = [f"old.bootstrap.servers={source.bootstrap}", *MIRROR_SETTINGS]
    properties.write_text("\n".join([*lines, f"new.bootstrap.servers={destination.bootstrap}"]))
    java = ["java", *JVM_OPTIONS, "-Xms2g", "-Xmx2g", "-cp", f"{fetched.stdout.decode().strip()}/*"]
    java += ["org.apache.kafka.connect.mirror.MirrorMaker", str(properties), "--clusters", "new"]
    with log.open("wb") as output:
        process = subprocess.Popen(java, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def started_tasks() -> int:
        assert process.poll() is None, log.read_text()[-4000:]
        return log.read_text().count("Source task finished initialization and start")

    try:
        becomes(lambda: started_tasks() >= 2, True)
        for key, value in (MIRROR_PRODUCER | MIRROR_CONSUMER).items():
            assert f"\t{key} = {value}\n" in log.read_text(), f"MirrorMaker ignores {key}"
        yield process
    finally:
        process.kill()
        process.wait()


def stat_fields(task: Path) -> list[str]:
    """Those after its name, which may hold spaces."""
    return (task / "stat").read_text().rpartition(")")[2].split()


def process_cpu_s(pid: int) -> float:
    """User and system time, with that of io_uring's workers and of threads that have ended."""
    user, system = stat_fields(Path(f"/proc/{pid}"))[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class ThreadTimes:
    """The CPU time of those threads in a directory of /proc that `counts` picks, from now on."""

    def __init__(self, directory: Path, counts: Callable[[Path], bool]) -> None:
        self._directory = directory
        self._counts = counts
        self._before = self._read()

    def _read(self) -> dict[Path, int]:
        times = {}
        for task in self._directory.glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if self._counts(task):
                    times[task] = int((task / "schedstat").read_text().split()[0])
        return times

    def seconds(self) -> float:
        return sum(ns - self._before.get(task, 0) for task, ns in self._read().items()) / 1e9


def is_kernel_thread(task: Path) -> bool:
    return bool(int(stat_fields(task)[6]) & KERNEL_THREAD_FLAG)


def is_compiler(task: Path) -> bool:
    return "CompilerThre" in (task / "comm").read_text()


@dataclass(frozen=True)
class Cost:
    """Of one copy, in seconds."""

    elapsed: float
    processes: dict[str, float]
    kernel_threads: float
    # A part of `processes`.
    compilers: float

    def figures(self) -> dict[str, float]:
        megabytes, cpu_s = HISTORY_BYTES / 1e6, sum(self.processes.values())
        return {
            "MB per CPU-s": megabytes / cpu_s,
            "MB per CPU-s, with kernel threads": megabytes / (cpu_s + self.kernel_threads),
            "MB/s": megabytes / self.elapsed,
            **{f"CPU-s of {name}": seconds for name, seconds in self.processes.items()},
            "CPU-s of kernel threads": self.kernel_threads,
            "CPU-s of the JIT": self.compilers,
        }


def measure(pids: dict[str, int], begin: Callable[[], None], finish: Callable[[], None]) -> Cost:
    os.sync()
    # A virtual machine's host may have taken the free pages, and faulting them in would be counted.
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    mmap.mmap(-1, 2 * HISTORY_BYTES, flags=flags).close()
    compilers = [ThreadTimes(Path(f"/proc/{pid}/task"), is_compiler) for pid in pids.values()]
    kernel_threads = ThreadTimes(Path("/proc"), is_kernel_thread)
    before = {name: process_cpu_s(pid) for name, pid in pids.items()}
    started = time.monotonic()
    begin()
    finish()
    elapsed = time.monotonic() - started
    # Kafka leaves its writeback for later.
    os.sync()
    processes = {name: process_cpu_s(pid) - before[name] for name, pid in pids.items()}
    return Cost(elapsed, processes, kernel_threads.seconds(), sum(it.seconds() for it in compilers))


def summary(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f}-{max(samples):.2f})"


def test_history(
    source: MeteredBroker,
    tailrace: MeteredBroker,
    kafka: MeteredBroker,
    client: Client,
    tmp_path: Path,
    show: Show,
) -> None:
    def await_copy(broker: LoneBroker, topic: str) -> None:
        assert int(client.run("await", broker, topic, RECORDS)) == RECORDS

    def by_link(topic: str, written: str) -> Cost:
        create = ["create", topic, "--from", source.bootstrap, "--topics", topic, "--rate", "100GB"]
        pids = {"Tailrace": tailrace.pid}
        cost = measure(pids, lambda: link(tailrace, *create), lambda: await_copy(tailrace, topic))
        assert client.run("digest", tailrace, topic, RECORDS) == written
        link(tailrace, "delete", topic, "--with-topics", "--yes")
        tailrace.await_no_records(topic)
        return cost

    def by_mirror_maker(topic: str, written: str) -> Cost:
        pids = {"MirrorMaker": mirror.pid, "Kafka": kafka.pid}
        cost = measure(
            pids, lambda: mirror.send_signal(signal.SIGCONT), lambda: await_copy(kafka, topic)
        )
        mirror.send_signal(signal.SIGSTOP)
        assert client.run("digest", kafka, topic, RECORDS) == written
        client.run("expire", kafka, topic)
        kafka.await_no_records(topic)
        return cost

    # MirrorMaker restarts its tasks for a new topic, so it is shown them all before the first run.
    topics = [f"history-{number}" for number in range(WARM_UPS + RUNS)]
    for topic in topics:
        source.create_topic(topic, PARTITIONS)
    turns = [("link", by_link), ("MirrorMaker", by_mirror_maker)]
    runs: dict[str, list[dict[str, float]]] = {name: [] for name, _ in turns}
    with mirror_maker(tmp_path, source, kafka) as mirror:
        mirror.send_signal(signal.SIGSTOP)
        for topic in topics:
            written = client.run("fill", source, topic, RECORDS)
            for name, copy in turns:
                runs[name].append(copy(topic, written).figures())
                print(topic, name, runs[name][-1])
            turns.reverse()
            client.run("expire", source, topic)
            source.await_no_records(topic)

    samples = {
        name: {figure: [it[figure] for it in its_runs[WARM_UPS:]] for figure in its_runs[0]}
        for name, its_runs in runs.items()
    }
    for name, figures in samples.items():
        for figure, values in figures.items():
            show(f"{name}, {figure}: {summary(values)}")
    for figure in (it for it in samples["link"] if it.startswith("MB")):
        ours, theirs = (statistics.median(it[figure]) for it in samples.values())
        show(f"ratio of {figure}: {ours / theirs:.2f}")


def test_tail(source: MeteredBroker, tailrace: MeteredBroker, client: Client, show: Show) -> None:
    def stream() -> list[list[int]]:
        lines = client.run("stream", source, "live", tailrace.bootstrap, STREAM_RATE, STREAM_S)
        return [list(map(int, line.split())) for line in lines.splitlines()]

    source.create_topic("live", PARTITIONS)
    link(tailrace, "create", "live", "--from", source.bootstrap, "--topics", "live")
    os.sync()
    _warm_up, *runs = [stream() for _ in range(1 + RUNS)]
    for since, column in (("its acknowledgement", 1), ("when it was due", 0)):
        lags_ms = [sorted((times[2] - times[column]) / 1e3 for times in it) for it in runs]
        for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1)):
            samples = [lags[round(share * (len(lags) - 1))] for lags in lags_ms]
            show(f"lag from {since}, {name}: {summary(samples)} ms")

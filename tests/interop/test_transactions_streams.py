"""A Kafka Streams word count is exact although it and the brokers are killed in transactions."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import programs
from support.brokers import QUICK_GROUPS
from support.cluster import Cluster
from support.drivers import CLIENTS
from support.isolation import read
from support.records import Record

LINES, COUNTS = "lines", "counts"
PARTITIONS = 3
VOCABULARY = [f"word{i}" for i in range(40)]
BROKER_SETTINGS = (
    *QUICK_GROUPS,
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
)
SETTINGS = (
    "application.id=word-count",
    "processing.guarantee=exactly_once_v2",
    "replication.factor=3",
    # Once a commit takes longer than this, as on a busy machine, each holds only one record.
    "commit.interval.ms=1000",
    # Without a cache every count is sent, so a word's counts must be 1, 2, 3 and so on.
    "statestore.cache.max.bytes=0",
    # A new process takes the place of a killed one without waiting for its session to end.
    "group.instance.id=only",
)

pytestmark = pytest.mark.own_cluster


class Application:
    """The word count through all its lives, and the words that it has been given."""

    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.words: Counter[str] = Counter()
        self.state_dir = directory / "state"
        self._cluster = cluster
        self._holds = directory / "holds"
        self._holds.mkdir()
        self._log = directory / "word-count.log"
        self.start()

    def start(self) -> None:
        command = [*programs.java_word_count(), LINES, COUNTS, self._holds, *SETTINGS]
        command += [f"bootstrap.servers={self._cluster.addresses}", f"state.dir={self.state_dir}"]
        # RocksDB unpacks its library there, and a killed process leaves it behind.
        variables = {**os.environ, "ROCKSDB_SHAREDLIB_DIR": str(self._holds.parent)}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables
            )

    def kill(self) -> None:
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, self._last_words()

    def hold_at(self, word: str) -> None:
        """Feeds it text with the new word amid it, until that word's count is in the log."""
        rng = random.Random(word)
        lines = [rng.choices(VOCABULARY, k=5) for _ in range(300)]
        lines[len(lines) // 2].append(word)
        self.words.update(each for line in lines for each in line)
        records = [Record(b"%d" % i, " ".join(line).encode()) for i, line in enumerate(lines)]
        (self._holds / word).touch()
        CLIENTS["franz-go"].produce(self._cluster.addresses, LINES, records, "none")
        self._wait(f"{word} is counted", lambda: word in self.counts(committed=False))
        assert word not in self.counts(committed=True)

    def release(self, word: str) -> None:
        (self._holds / word).unlink()

    def counts(self, *, committed: bool) -> dict[str, list[int]]:
        running = ",".join(node.address for node in self._cluster.nodes if node.process)
        counts = defaultdict(list)
        for word, count in read(running, COUNTS, committed=committed):
            counts[word].append(int(count))
        return dict(counts)

    def wait_for_exact_counts(self) -> None:
        def is_complete() -> bool:
            counts = self.counts(committed=True)
            for word, seen in counts.items():
                assert seen == list(range(1, len(seen) + 1)), f"{word} was counted as {seen}"
                assert len(seen) <= self.words[word], f"{word} was counted too often"
            return {word: len(seen) for word, seen in counts.items()} == self.words

        self._wait("every word is counted", is_complete)

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            assert self.process.poll() is None, self._last_words()
            return condition()

        self._cluster.wait(what, holds, every_s=0.2)

    def _last_words(self) -> str:
        return f"the word count exited by itself: {self._log}\n{self._log.read_text()[-3000:]}"


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    print(f"the logs are in {tmp_path}")
    with Cluster(tmp_path, BROKER_SETTINGS) as running:
        running.wait_until_whole()
        running.create_topic(LINES, PARTITIONS)
        running.create_topic(COUNTS, PARTITIONS)
        yield running


@pytest.fixture
def application(cluster: Cluster, tmp_path: Path) -> Iterator[Application]:
    running = Application(cluster, tmp_path)
    yield running
    running.process.kill()
    running.process.wait()


def test_word_count_is_exact_while_it_and_the_brokers_are_killed(
    cluster: Cluster, application: Application, show: Callable[[str], None]
) -> None:
    # One after another, so that the kills reach both coordinators and every partition's leader.
    for node in cluster.nodes:
        word = f"node{node.id}"
        application.hold_at(word)
        application.release(word)
        # The kill falls before, in or after the commit.
        time.sleep(random.uniform(0, 0.5))
        cluster.kill(node)
        application.wait_for_exact_counts()
        cluster.start(node)
        cluster.wait_until_whole()

    # With its directory it keeps its transactional id, and so fences its last life.
    application.hold_at("fenced")
    application.kill()
    application.release("fenced")
    application.start()
    application.wait_for_exact_counts()

    # Without it, the coordinator must find the open transaction in its log and time it out.
    application.hold_at("expired")
    application.kill()
    application.release("expired")
    shutil.rmtree(application.state_dir)
    cluster.restart(crash=True)
    application.start()
    application.wait_for_exact_counts()

    written = application.counts(committed=False)
    for word in ("fenced", "expired"):
        assert len(written[word]) > 1, f"the first count of {word} was not aborted"
    words = application.words.total()
    aborted = sum(map(len, written.values())) - words
    show(f"Kafka Streams counted {words} words exactly, and {aborted} counts were aborted")

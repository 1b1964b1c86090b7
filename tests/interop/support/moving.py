"""Moves a Kafka under load to three Tailrace brokers by the manual's runbook, and checks it."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import applications, contents, isolation, programs, records, replicas
from support.applications import COMPACTED, LEDGER, ORDERS, TOPICS, TRIMMED, Applications
from support.brokers import QUICK_GROUPS
from support.checker import describe
from support.cluster import PATIENCE_S, Cluster, Node
from support.contents import Contents
from support.drivers import CLIENTS
from support.kafka_cluster import KafkaCluster
from support.process import run
from support.runbook import Runbook

PAGE = "docs/guide/moving-from-kafka.md"
# The page's.
LINK = "kafka"
# History that takes some seconds at this rate, so that the first kills fall within it.
ARCHIVE, ARCHIVE_BYTES, SLOW_RATE = "archive", 12_000_000, "300KB"
# Its last transaction is open at the promotion.
UNFINISHED = "unfinished"
# It lies inside a batch.
FIRST_TRIM = 7

SETTINGS = (
    *QUICK_GROUPS,
    "auto.create.topics.enable=false",
    "log.cleaner.backoff.ms=1000",
    "offsets.topic.num.partitions=3",
    "super.users=User:ANONYMOUS",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
    "transaction.state.log.num.partitions=3",
)
OWN_SETTINGS = (
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "min.insync.replicas=2",
)
COMPACTION = ("cleanup.policy=compact", "segment.ms=2000", "min.cleanable.dirty.ratio=0.01")


@dataclass
class Plan:
    source: type[KafkaCluster]
    size: int
    # As `Applications` takes them.
    libraries: Sequence[str]
    rebalancing: str


def move(plan: Plan, directory: Path, show: Callable[[str], None]) -> None:
    print(f"the logs, the histories and runbook.log are in {directory}")
    old, new = directory / "kafka", directory / "tailrace"
    old.mkdir()
    new.mkdir()
    with (
        plan.source(old, SETTINGS, size=plan.size) as kafka,
        Cluster(new, (*SETTINGS, *OWN_SETTINGS)) as cluster,
    ):
        steps = _Move(kafka, cluster, directory)
        steps.fill_kafka()
        with Applications(kafka, old, plan.libraries, plan.rebalancing) as before:
            before.wait_for_everyone()
            steps.try_and_go_back()
            steps.copy_through_kills(before)
            steps.promote(before)
        copied = steps.compare()
        with Applications(cluster, new, plan.libraries, plan.rebalancing, before) as after:
            after.wait_for_everyone()
            steps.runbook.follow("Start the clients on Tailrace")
            after.stop_producers()
            unread = applications.check_groups(before, after)
            words = applications.check_word_count(after)
            applications.check_writers(before, after)
        steps.finish()
    directories = [node.data_dir for node in cluster.nodes]
    violations = replicas.damage(directories)
    assert not violations, describe(violations)
    show(f"{plan.size} of {plan.source.__name__} moved, with the same {dict(copied)}")
    show(f"groups went on with {unread} unread records, and Streams counted {words} words exactly")
    show(f"faults and steps: {dict(steps.figures)}")


class _Move:
    def __init__(self, kafka: KafkaCluster, cluster: Cluster, directory: Path) -> None:
        self.figures: Counter[str] = Counter()
        self._kafka, self._cluster = kafka, cluster
        self._source, self._copy = Contents(kafka), Contents(cluster)
        (directory / "kafka.properties").write_text("security.protocol=PLAINTEXT\n")
        addresses = {
            "kafka-1:9092,kafka-2:9092": kafka.addresses,
            "tailrace-1:9092,tailrace-2:9092": cluster.addresses,
        }
        self.runbook = Runbook(PAGE, directory, addresses)

    def fill_kafka(self) -> None:
        kafka, client = self._kafka, CLIENTS["franz-go"]
        for topic, partitions in {**TOPICS, ARCHIVE: 3, UNFINISHED: 1}.items():
            kafka.create_topic(topic, partitions, COMPACTION if topic == COMPACTED else ())
        kafka.wait("Kafka has its topics", lambda: len(self._source.topics()) == len(TOPICS) + 2)
        kafka.wait_until_whole()
        for codec in records.CODECS:
            client.produce(kafka.addresses, ARCHIVE, records.varied(codec), codec)
        history = records.bulk(ARCHIVE, ARCHIVE_BYTES // 4000, 4000)
        client.produce(kafka.addresses, ARCHIVE, history, "none")
        client.produce(kafka.addresses, TRIMMED, records.bulk(TRIMMED, 300, 100), "lz4")
        self._source.trim(TRIMMED, FIRST_TRIM)
        steps = ["send kept", "commit", "send aborted", "abort", "send open"]
        isolation.transact(kafka.addresses, UNFINISHED, steps)
        _tailrace(kafka, "acl create --principal alice --operation read --topic orders")
        _tailrace(kafka, "quota set --user alice consumer_byte_rate=1MiB")

    def try_and_go_back(self) -> None:
        self._kafka.wait("Kafka has compacted", self._has_gaps, every_s=0.5)
        assert ORDERS in self.runbook.follow("Rehearse")
        assert not self._own_topics()
        self.runbook.follow("Copy")
        self._wait_for_topics()
        self.runbook.follow("Before the promotion")
        self._cluster.wait("the copies are gone", lambda: not self._own_topics())

    def copy_through_kills(self, load: Applications) -> None:
        kafka, cluster = self._kafka, self._cluster
        _tailrace(cluster, f"link create {LINK} --from {kafka.addresses} --rate {SLOW_RATE}")
        self._wait_for_topics()
        load.wait("the archive begins to arrive", lambda: any(self._copy.ends(ARCHIVE)))
        assert self._copy.ends(ARCHIVE) != self._source.ends(ARCHIVE)
        for theirs, ours in zip(kafka.nodes, cluster.nodes, strict=False):
            self._kill(theirs, ours, load)
        self._trim_what_has_arrived()
        self._fall_behind_streams(load)
        load.wait_for_everyone()

        command = [str(programs.tailrace()), "link", "promote", LINK, "--timeout=1s", "--json"]
        early = subprocess.run(
            [*command, "-b", cluster.addresses], capture_output=True, timeout=PATIENCE_S
        )
        assert early.returncode == 1, early
        assert json.loads(early.stdout)["obstacles"], early

    def promote(self, load: Applications) -> None:
        # The consumers stop first, so that they leave records unread.
        load.stop_consumers()
        ends = self._source.ends(ORDERS)
        load.wait("more is written", lambda: min(self._source.ends(ORDERS)) > max(ends))
        load.stop_producers()
        self.runbook.follow("Stop the clients")

        def settled() -> Any:
            status = self._status()
            has_arrived = all(it["state"] in ("caught up", "stopped") for it in status["topics"])
            return has_arrived and all("has stopped" in it for it in status["problems"]) and status

        status = self._cluster.wait("all has arrived", settled, every_s=0.5)
        stopped = [it["topic"] for it in status["topics"] if it["state"] == "stopped"]
        assert stopped == [self._repartition_topic()], status["problems"]
        self.runbook.follow("Kafka Streams")
        started = time.monotonic()
        self.runbook.follow("Promote")
        self.figures["seconds to promote"] = round(time.monotonic() - started)
        # What it has promised must be on the disks.
        self._cluster.restart(crash=True)
        self._cluster.wait_until_whole()

    def compare(self) -> Counter[str]:
        copied = contents.compare(self._source, self._copy, [COMPACTED])
        for listing in ("acl list", "quota list"):
            theirs, ours = (_tailrace(it, listing) for it in (self._kafka, self._cluster))
            assert "alice" in theirs
            assert ours == theirs
        # The open transaction is aborted, and holds back no later one.
        isolation.transact(self._cluster.addresses, UNFINISHED, ["send later", "commit"])

        def committed() -> list[str]:
            [log] = self._copy.logs(UNFINISHED, committed=True)
            return [it.text for it in log if not it.is_marker]

        isolation.becomes(committed, ["kept", "later"])
        return copied

    def finish(self) -> None:
        self.runbook.follow("Finish")
        self.runbook.replacements["--from 1500"] = f"--from {self._source.ends(ORDERS)[0]}"
        self.runbook.follow("After the promotion")
        theirs, ours = (side.logs(ORDERS)[0] for side in (self._source, self._copy))
        assert [it.value for it in theirs] == [it.value for it in ours]
        assert not self.runbook.untried

    def _kill(self, theirs: Node, ours: Node, load: Applications) -> None:
        """Both are down at once. Kafka's only broker is spared, so that the copy goes on."""
        kafka, cluster = self._kafka, self._cluster
        cluster.kill(ours)
        if len(kafka.nodes) > 1:
            kafka.kill(theirs)
            kafka.wait_until_replaced(theirs)
        self.runbook.follow("Watch it arrive")
        ends = self._source.ends(LEDGER)

        def has_passed() -> bool:
            return all(now > was for now, was in zip(self._copy.ends(LEDGER), ends, strict=True))

        load.wait("the copy goes on", has_passed)
        cluster.start(ours)
        kafka.start(*(it for it in kafka.nodes if not it.process))
        kafka.wait_until_whole()
        cluster.wait_until_whole()
        self.figures["rounds of kills"] += 1

    def _trim_what_has_arrived(self) -> None:
        before = min(self._copy.ends(TRIMMED)) - 1
        assert before > FIRST_TRIM
        self._source.trim(TRIMMED, before)

    def _fall_behind_streams(self, load: Applications) -> None:
        """Until it has deleted records of its repartition topic that were never copied."""
        topic = self._repartition_topic()
        _tailrace(self._cluster, f"link pause {LINK}")

        def is_overtaken() -> bool:
            pairs = zip(self._source.ranges(topic), self._copy.ends(topic), strict=True)
            return all(theirs.start > end for theirs, end in pairs)

        load.wait("Streams deletes what it has read", is_overtaken)
        _tailrace(self._cluster, f"link resume {LINK}")

    def _repartition_topic(self) -> str:
        [topic] = (it for it in self._source.topics() if it.endswith("-repartition"))
        return topic

    def _has_gaps(self) -> bool:
        return all(log and len(log) <= log[-1].offset for log in self._source.logs(COMPACTED))

    def _own_topics(self) -> set[str]:
        partitions = self._cluster.nodes[0].partitions()
        assert partitions is not None
        return {it.topic for it in partitions if not it.topic.startswith("__")}

    def _wait_for_topics(self) -> None:
        due = set(self._source.topics())
        self._cluster.wait("the topics are made", lambda: self._own_topics() == due)

    def _status(self) -> Any:
        return json.loads(_tailrace(self._cluster, f"link status {LINK} --json"))


def _tailrace(cluster: Cluster, arguments: str) -> str:
    return run([programs.tailrace(), *arguments.split(), "-b", cluster.addresses]).stdout.decode()

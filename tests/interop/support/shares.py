"""Real clients as the members of one share group, and the judge of their histories.

    share BOOTSTRAP TOPIC PARTITIONS GROUP   accepts each record, but releases every tenth once
    hoard BOOTSTRAP TOPIC PARTITIONS GROUP   takes some records, and never acknowledges them

Each line of a history is `EVENT PARTITION OFFSET DELIVERY_COUNT TIME_MS`, and the events are:

    took        it has the record, and is about to accept it
    held        it has the record, and will not accept it
    accepted    the broker has confirmed that
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from support import programs
from support.checker import Findings, Kind, Violation
from support.cluster import Cluster
from support.process import run
from support.workload import PROMPT, Client, Workload

GROUP = "sharers"
# A member that is killed must soon lose its partitions and its locks.
SETTINGS = (
    "group.share.min.heartbeat.interval.ms=500",
    "group.share.heartbeat.interval.ms=500",
    "group.share.min.session.timeout.ms=5000",
    "group.share.session.timeout.ms=5000",
    "group.share.min.record.lock.duration.ms=5000",
    "group.share.record.lock.duration.ms=5000",
    "group.share.max.delivery.count.limit=25",
    "share.coordinator.state.topic.num.partitions=6",
)

Place = tuple[int, int]


def start_at_earliest(bootstrap: str, group: str, *more: str) -> None:
    change = ["config", "set", "--group", group, "share.auto.offset.reset=earliest", *more]
    run([programs.tailrace(), *change, "-b", bootstrap])


def check(records: Iterable[Place], lines: Iterable[str]) -> list[Violation]:
    """`lines` are those of all members, in any order."""
    findings = Findings()
    # Each with its count and its time.
    deliveries: defaultdict[Place, list[tuple[int, int]]] = defaultdict(list)
    confirmed_ms: dict[Place, int] = {}
    taken = set()
    for line in lines:
        event, *numbers = line.split()
        partition, offset, count, time_ms = map(int, numbers)
        place = partition, offset
        if event == "accepted":
            confirmed_ms[place] = min(time_ms, confirmed_ms.get(place, time_ms))
            continue
        deliveries[place].append((count, time_ms))
        if event == "took":
            taken.add(place)
    for place in set(records) - taken:
        findings.report(Kind.LOST, f"no member has accepted {place}, given {deliveries[place]}")
    for place, given in deliveries.items():
        counts = [count for count, _ in given]
        if len(set(counts)) < len(counts):
            findings.report(Kind.REDELIVERED, f"{place} came twice with one count: {given}")
        # A slow member may print an earlier delivery after a later one was accepted.
        elif place in confirmed_ms and max(given)[1] > confirmed_ms[place]:
            detail = f"{place} was accepted at {confirmed_ms[place]}, and given {given}"
            findings.report(Kind.REDELIVERED, detail)
    return findings.violations


class Shares:
    """Two members that work, and one at a time that is killed with records in its hands."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload = cluster, workload
        # No record may be archived, however often faults keep it from being accepted.
        start_at_earliest(cluster.addresses, GROUP, "share.delivery.count.limit=25")
        self.workers = [self._start(library, "share", library) for library in ("franz-go", "java")]
        self.hoarders = [self._start("franz-go", "hoard", "0")]

    def _start(self, library: str, role: str, name: str) -> Client:
        settings = PROMPT.get(library, [])
        return self._workload.start(library, f"{role}-{name}", role, [GROUP], settings)

    def wait_for_everyone(self) -> None:
        for client, event in [
            *((it, "accepted") for it in self.workers),
            (self.hoarders[-1], "held"),
        ]:
            self._cluster.wait(f"{client.name} has {event} some", partial(_has, client, event))

    def replace_hoarder(self) -> None:
        """Kills it, once it has records. It fails if a worker has died."""
        for worker in self.workers:
            worker.refresh()
        if _has(self.hoarders[-1], "held"):
            self.hoarders[-1].kill()
            self.hoarders.append(self._start("franz-go", "hoard", str(len(self.hoarders))))

    def finish(self, audit: Client) -> list[Violation]:
        """Call it once nothing more is written."""
        self.hoarders[-1].kill()
        records = {_place(line) for line in audit.lines() if line.startswith("read")}

        def has_taken_all() -> bool:
            # Counting is cheaper than reading the histories again.
            if sum(_count(it, "took") for it in self.workers) < len(records):
                return False
            lines = chain.from_iterable(it.lines() for it in self.workers)
            whole = (line for line in lines if line.startswith("took") and line.endswith("\n"))
            return records <= set(map(_place, whole))

        # The check names the records that never came.
        with suppress(AssertionError):
            self._cluster.wait("the share group has taken every record", has_taken_all)
        for worker in self.workers:
            worker.finish()
        return check(
            records, chain.from_iterable(it.lines() for it in self.workers + self.hoarders)
        )


def _count(client: Client, event: str) -> int:
    client.refresh()
    return client.total(event)


def _has(client: Client, event: str) -> bool:
    return _count(client, event) > 0


def _place(line: str) -> Place:
    _, partition, offset, *_ = line.split()
    return int(partition), int(offset)

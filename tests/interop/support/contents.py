"""All that a cluster holds, as franz-go reads it, and how a copy differs from its source.

The driver has these commands for it:

    churn BOOTSTRAP TOPIC KEYS              writes 100 records a second until stdin ends, in every
                                            codec, with headers and two words as each value. With
                                            the setting `tombstones=true`, some have no value.
    trim BOOTSTRAP TOPIC PARTITIONS OFFSET  deletes each partition's records before OFFSET
    ranges BOOTSTRAP TOPIC PARTITIONS       prints each partition's start and end
    dump BOOTSTRAP TOPIC PARTITIONS         prints each record and marker: the partition, and then
                                            the fields of an `Entry`
    offsets BOOTSTRAP                       prints GROUP TOPIC PARTITION OFFSET for every group
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from support import programs
from support.cluster import Cluster
from support.process import run
from support.transactions import READ_COMMITTED
from support.workload import PROMPT


class Entry(NamedTuple):
    """A record or a marker. Its key and value are fields, as drivers.py describes them."""

    offset: int
    # `plain`, `transactional`, `commit` or `abort`.
    kind: str
    key: str
    value: str
    # The timestamp and its type, the codec, and the headers.
    rest: str

    @property
    def is_marker(self) -> bool:
        return self.kind in ("commit", "abort")

    @property
    def text(self) -> str:
        return bytes.fromhex(self.value[1:]).decode()


class Place(NamedTuple):
    group: str
    topic: str
    partition: int


class Contents:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def topics(self) -> Counter[str]:
        """How many partitions each has, without the brokers' own."""
        node = next(it for it in self._cluster.nodes if it.process)
        partitions = self._cluster.wait(f"{node} lists its topics", node.partitions)
        return Counter(it.topic for it in partitions if not it.topic.startswith("__"))

    def ranges(self, topic: str) -> list[range]:
        lines = self._ask("ranges", [topic, str(self.topics()[topic])])
        return [range(*map(int, line.split())) for line in lines]

    def ends(self, topic: str) -> list[int]:
        return [it.stop for it in self.ranges(topic)]

    def trim(self, topic: str, before: int) -> None:
        self._ask("trim", [topic, str(self.topics()[topic]), str(before)])

    def logs(self, topic: str, *, committed: bool = False) -> list[list[Entry]]:
        """Each partition's, from its start."""
        logs: list[list[Entry]] = [[] for _ in range(self.topics()[topic])]
        for line in self._ask("dump", [topic, str(len(logs))], [READ_COMMITTED] * committed):
            partition, offset, *fields = line.split(" ", 5)
            logs[int(partition)].append(Entry(int(offset), *fields))
        return logs

    def offsets(self) -> dict[Place, int]:
        rows = (line.split() for line in self._ask("offsets", []))
        return {Place(group, topic, int(index)): int(at) for group, topic, index, at in rows}

    def _ask(self, what: str, arguments: list[str], settings: Sequence[str] = ()) -> list[str]:
        running = ",".join(it.address for it in self._cluster.nodes if it.process)
        variables = {"DRIVER_SETTINGS": "\n".join([*PROMPT["franz-go"], *settings])}
        done = run([*programs.franz_go_driver(), what, running, *arguments], variables=variables)
        return done.stdout.decode().splitlines()


def compare(source: Contents, copy: Contents, compacted: Sequence[str]) -> Counter[str]:
    """Fails unless the two hold the same. Counts the source's entries by their kind."""
    counts: Counter[str] = Counter()
    assert copy.topics() == source.topics()
    for topic in source.topics():
        starts = [[it.start for it in side.ranges(topic)] for side in (source, copy)]
        assert starts[0] == starts[1], f"{topic} starts at {starts[0]}, and its copy at {starts[1]}"
        for committed in (False, True):
            sides = (side.logs(topic, committed=committed) for side in (source, copy))
            for index, (theirs, ours) in enumerate(zip(*sides, strict=True)):
                name = f"{topic}-{index}" + " with read_committed" * committed
                if topic in compacted:
                    _compare_compacted(name, theirs, ours)
                else:
                    _compare(name, _without_last_aborts(theirs), _without_last_aborts(ours))
                counts.update(it.kind for it in theirs if not committed)
    source_offsets, copied_offsets = source.offsets(), copy.offsets()
    ends = {topic: source.ends(topic) for topic in {it.topic for it in source_offsets}}
    # A link stores an offset beyond a partition's end as that end.
    due = {it: min(at, ends[it.topic][it.partition]) for it, at in source_offsets.items()}
    assert copied_offsets == due, f"offsets differ: {sorted(copied_offsets.items() ^ due.items())}"
    counts["committed offsets"] = len(due)
    return counts


def _without_last_aborts(log: list[Entry]) -> list[Entry]:
    """Each side writes its own markers for a transaction that was open at the promotion."""
    end = len(log)
    while end and log[end - 1].kind == "abort":
        end -= 1
    return log[:end]


def _compare(name: str, theirs: list[Entry], ours: list[Entry]) -> None:
    for original, copied in zip(theirs, ours, strict=False):
        assert original == copied, f"{name} has {original!r:.300}, and its copy {copied!r:.300}"
    assert len(theirs) == len(ours), f"{name} has {len(theirs)} entries, and its copy {len(ours)}"


def _compare_compacted(name: str, theirs: list[Entry], ours: list[Entry]) -> None:
    """Each side compacts by itself, so either may lack a record that a later one has replaced."""
    shared = {it.offset for it in theirs} & {it.offset for it in ours}
    _compare(name, *([it for it in log if it.offset in shared] for log in (theirs, ours)))
    latest = (sorted({it.key: it for it in log}.values()) for log in (theirs, ours))
    _compare(f"the final state of {name}", *latest)

"""Judges clients' histories against the log that a last reader found.

workload.py describes the lines. They are read once, and 16 bytes are kept for each record.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

SHOWN_OF_EACH_KIND = 10
_NOTHING = -1


class Kind(StrEnum):
    LOST = "lost"
    DUPLICATED = "duplicated"
    REORDERED = "reordered"
    TWO_VALUES = "two values at one offset"
    SKIPPED = "skipped by a reader"
    COMMIT_WENT_BACK = "committed offset went back"
    REDELIVERED = "accepted, and delivered again"
    ABORTED_READ = "aborted read"
    TORN = "torn transaction"
    LOST_COMMIT = "lost commit"
    HANGING = "hanging transaction"
    CLIENT_ERROR = "error that a client did not retry"
    TOO_LITTLE = "too little done"
    REPLICAS_DIFFER = "replicas differ"
    DAMAGED = "damaged files"


class Violation(NamedTuple):
    kind: Kind
    detail: str


class Findings:
    """Keeps the first few violations of each kind."""

    def __init__(self) -> None:
        self.violations: list[Violation] = []
        self._reported: Counter[Kind] = Counter()

    def report(self, kind: Kind, detail: str) -> None:
        self._reported[kind] += 1
        if self._reported[kind] <= SHOWN_OF_EACH_KIND:
            self.violations.append(Violation(kind, detail))


class Least(NamedTuple):
    """What a run must do to mean anything."""

    acked: int
    commits: int


def check(
    audit: Iterable[str], histories: Mapping[str, Iterable[str]], least: Least
) -> list[Violation]:
    checker = _Checker()
    checker.load(audit)
    for name, history in histories.items():
        checker.replay(name, history)
    for event, needed in [("acked", least.acked), ("committed", least.commits)]:
        if checker.events[event] < needed:
            checker.report(Kind.TOO_LITTLE, f"{checker.events[event]} {event}, of {needed} needed")
    return checker.violations


def describe(violations: list[Violation]) -> str:
    return "\n".join(f"{kind}: {detail}" for kind, detail in violations)


class _Column:
    """Numbers by index, with `_NOTHING` wherever none was set."""

    def __init__(self) -> None:
        self._cells = array("q")

    def __getitem__(self, index: int) -> int:
        return self._cells[index] if 0 <= index < len(self._cells) else _NOTHING

    def __setitem__(self, index: int, number: int) -> None:
        self._cells.extend([_NOTHING] * (index + 1 - len(self._cells)))
        self._cells[index] = number


class _Checker(Findings):
    def __init__(self) -> None:
        super().__init__()
        self.events: Counter[str] = Counter()
        self._writers: list[str] = []
        # Each partition's packed labels, by offset.
        self._logs: defaultdict[int, _Column] = defaultdict(_Column)
        # Each writer's offsets, by the record's number.
        self._offsets: defaultdict[str, _Column] = defaultdict(_Column)

    def load(self, audit: Iterable[str]) -> None:
        latest: dict[tuple[int, str], int] = {}
        for line in audit:
            if line.startswith("failed"):
                self.report(Kind.CLIENT_ERROR, f"the audit: {line.strip()}")
                continue
            partition, offset, label = _record(line)
            writer, number = split_label(label)
            place = f"{label} at offset {offset} of partition {partition}"
            if self._logs[partition][offset] != _NOTHING:
                self.report(Kind.TWO_VALUES, f"the audit read {place}, for the second time")
            if (first := self._offsets[writer][number]) != _NOTHING:
                self.report(Kind.DUPLICATED, f"{place} is also at offset {first}")
            elif number < (before := latest.get((partition, writer), 0)):
                self.report(Kind.REORDERED, f"{place} follows {writer}:{before}")
            latest[partition, writer] = number
            self._offsets[writer][number] = offset
            self._logs[partition][offset] = self._pack(label)

    def replay(self, name: str, history: Iterable[str]) -> None:
        unread: Counter[int] = Counter()
        floors: dict[int, int] = {}
        for line in history:
            event = line.split(maxsplit=1)[0]
            self.events[event] += 1
            match event:
                case "acked":
                    self._acked(name, *_record(line))
                case "read":
                    self._read(name, unread, *_record(line))
                case "committed" | "fetched":
                    partition, offset = map(int, line.split()[1:])
                    floor = floors.get(partition, _NOTHING)
                    if offset < floor:
                        detail = f"{name} {event} {offset} for partition {partition} after {floor}"
                        self.report(Kind.COMMIT_WENT_BACK, detail)
                    floors[partition] = max(floor, offset)
                case "failed":
                    self.report(Kind.CLIENT_ERROR, f"{name}: {line.strip()}")
                case _:
                    raise AssertionError(f"{name} printed {line!r}")

    def _acked(self, name: str, partition: int, offset: int, label: str) -> None:
        writer, number = split_label(label)
        if self._logs[partition][self._offsets[writer][number]] != self._pack(label):
            self.report(Kind.LOST, f"{label}, acked at offset {offset} of partition {partition}")
        elif offset >= 0:
            self._compare(f"{name} was told of", partition, offset, label)

    def _read(
        self, name: str, unread: Counter[int], partition: int, offset: int, label: str
    ) -> None:
        self._compare(f"{name} read", partition, offset, label)
        log, first = self._logs[partition], unread[partition]
        if any(log[passed] != _NOTHING for passed in range(first, offset)):
            detail = f"{name} passed over offsets {first} to {offset - 1} of partition {partition}"
            self.report(Kind.SKIPPED, detail)
        # A group's member may read again from its committed offset.
        unread[partition] = max(first, offset + 1)

    def _compare(self, who: str, partition: int, offset: int, label: str) -> None:
        stored = self._logs[partition][offset]
        if stored == self._pack(label):
            return
        claim = f"{who} {label} at offset {offset} of partition {partition}"
        if stored == _NOTHING:
            self.report(Kind.LOST, f"{claim}, where the log has nothing")
        else:
            other = f"{self._writers[stored & 0xFF]}:{stored >> 8}"
            self.report(Kind.TWO_VALUES, f"{claim}, where the log has {other}")

    def _pack(self, label: str) -> int:
        writer, number = split_label(label)
        if writer not in self._writers:
            assert len(self._writers) <= 0xFF, "too many writers"
            self._writers.append(writer)
        return number << 8 | self._writers.index(writer)


def _record(line: str) -> tuple[int, int, str]:
    _, partition, offset, label = line.split()
    return int(partition), int(offset), label


def split_label(label: str) -> tuple[str, int]:
    writer, number = label.split(":")
    return writer, int(number)

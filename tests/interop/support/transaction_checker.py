"""Judges transactions against the log that a last read_committed reader found.

transactions.py describes the lines. A transaction whose commit got no answer may be there or not,
but its records and its offset must agree.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from support import checker
from support.checker import Findings, Kind, Least, Violation

# Gives the lines afresh at each call.
History = Callable[[], Iterable[str]]
_NO_OFFSET = -1


@dataclass
class _Transaction:
    records: range
    partition: int
    may_commit: bool = False
    is_acked: bool = False

    def __str__(self) -> str:
        return f"the transaction of records {self.records[0]} to {self.records[-1]}"


def check(
    audit: History, writers: Mapping[str, History], readers: Mapping[str, History]
) -> list[Violation]:
    findings = Findings()
    visible: defaultdict[str, set[int]] = defaultdict(set)
    for writer, number in _labels(audit()):
        visible[writer].add(number)
    allowed = {
        name: _Writer(name, visible[name], findings).replay(history())
        for name, history in writers.items()
    }
    for name, history in {"the audit": audit, **readers}.items():
        for writer, number in _labels(history()):
            if number not in allowed.get(writer, ()):
                findings.report(Kind.ABORTED_READ, f"{name} read {writer}:{number}")
    # Duplicates, order, and whether all readers saw the same.
    read = {name: history() for name, history in readers.items()}
    return findings.violations + checker.check(audit(), read, Least(0, 0))


def check_ends(lines: Iterable[str], partitions: int) -> list[Violation]:
    findings, unseen = Findings(), set(range(partitions))
    for line in lines:
        match line.split():
            case ["ends", partition, stable, end]:
                unseen.remove(int(partition))
                if stable != end:
                    detail = f"partition {partition} is stable up to {stable}, of {end}"
                    findings.report(Kind.HANGING, detail)
            case ["open", name, state]:
                findings.report(Kind.HANGING, f"{name} is in state {state}")
            case _:
                raise AssertionError(f"settle printed {line!r}")
    if unseen:
        findings.report(Kind.TOO_LITTLE, f"no end is known for partitions {sorted(unseen)}")
    return findings.violations


class _Writer:
    def __init__(self, name: str, visible: set[int], findings: Findings) -> None:
        self._name = name
        self._visible = visible
        self._findings = findings
        self._allowed: set[int] = set()
        self._aborted_offsets: set[int] = set()
        # By partition, the last transaction that was acknowledged or that shows in the log.
        self._latest: dict[int, _Transaction] = {}
        # The partitions with a transaction since their offset was last fetched.
        self._unfetched: set[int] = set()

    def replay(self, history: Iterable[str]) -> set[int]:
        """Gives the numbers of the records that a reader may see."""
        current: _Transaction | None = None
        for line in history:
            match line.split():
                case ["begin", first, end, partition]:
                    self._judge(current)
                    current = _Transaction(range(int(first), int(end)), int(partition))
                case ["committing"] if current:
                    current.may_commit = True
                case ["committed"] if current:
                    current.is_acked = True
                case ["aborted" | "fenced" | "abandoned"] if current:
                    current.may_commit = False
                case ["fetched", partition, offset]:
                    self._judge(current)
                    current = None
                    self._fetched(int(partition), int(offset))
                case ["failed", *_]:
                    self._report(Kind.CLIENT_ERROR, line.strip())
                case _:
                    raise AssertionError(f"{self._name} printed {line!r}")
        self._judge(current)
        if self._unfetched:
            self._report(Kind.TOO_LITTLE, f"no last offset for {sorted(self._unfetched)}")
        return self._allowed

    def _judge(self, transaction: _Transaction | None) -> None:
        if transaction is None:
            return
        self._unfetched.add(transaction.partition)
        shown = [it for it in transaction.records if it in self._visible]
        if not transaction.may_commit:
            self._aborted_offsets.add(transaction.records.stop)
            return
        if not shown and not transaction.is_acked:
            return
        self._allowed.update(transaction.records)
        self._latest[transaction.partition] = transaction
        if not shown:
            self._report(Kind.LOST_COMMIT, f"the log has nothing of {transaction}")
        elif len(shown) < len(transaction.records):
            self._report(Kind.TORN, f"the log has only {shown} of {transaction}")

    def _fetched(self, partition: int, offset: int) -> None:
        self._unfetched.discard(partition)
        latest = self._latest.get(partition)
        due = latest.records.stop if latest else _NO_OFFSET
        detail = f"partition {partition} has offset {offset}, where the records make it {due}"
        if offset in self._aborted_offsets:
            self._report(Kind.ABORTED_READ, detail)
        elif offset < due and latest and latest.is_acked:
            self._report(Kind.LOST_COMMIT, detail)
        elif offset != due:
            self._report(Kind.TORN, detail)

    def _report(self, kind: Kind, detail: str) -> None:
        self._findings.report(kind, f"{self._name}: {detail}")


def _labels(history: Iterable[str]) -> Iterable[tuple[str, int]]:
    return (checker.split_label(it.split()[3]) for it in history if it.startswith("read"))

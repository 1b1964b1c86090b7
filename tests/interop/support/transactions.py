"""Real clients that run transactions on a topic of their own, and read what is committed.

They add two commands to those of workload.py:

    transact BOOTSTRAP TOPIC PARTITIONS NAME  runs one transaction after another, and aborts every
                                              fourth. NAME is its transactional id and its group.
    settle BOOTSTRAP TOPIC PARTITIONS         waits up to 30 s for all transactions to end

After an error, a writer starts a new producer, which settles the last transaction. Its lines are:

    begin FIRST END PARTITION  a transaction of the records numbered FIRST to END - 1, each in
                               another partition, and of END as the group's offset in PARTITION
    committing                 from here on, it may be committed
    committed, aborted         the coordinator has acknowledged that
    fenced                     a new producer has taken over, on purpose
    abandoned                  it is left to its timeout, on purpose
    fetched PARTITION OFFSET   the group's stable offset, between transactions
    failed TEXT                an error that neither a fault nor fencing explains

A coordinator that is cut off goes on giving old offsets until it learns of its successor. A group's
member finds that out by joining. A writer does by committing an offset before it fetches any, for a
spare partition whose index is PARTITIONS.

The lines of `settle` are:

    ends PARTITION STABLE END  the last stable offset and the high watermark
    open ID STATE              a coordinator lists it as unfinished
"""

from collections import Counter
from collections.abc import Callable, Sequence

from support import transaction_checker
from support.checker import Violation
from support.cluster import Cluster
from support.workload import PARTITIONS, PROMPT, Client, Workload

TOPIC = "transfers"
OUTCOMES = ("committed", "aborted")
READ_COMMITTED = "isolation.level=read_committed"
# franz-go's writer then keeps to the requests of Kafka 2.8.
OLD_PROTOCOL = "transaction.version=1"

# By writer and event.
_Tally = Counter[tuple[str, str]]


class Transactions:
    """Its clients end with `workload`."""

    def __init__(self, cluster: Cluster, workload: Workload, settings: Sequence[str] = ()) -> None:
        self.writers: list[Client] = []
        self.tailers: list[Client] = []
        self._marked: _Tally | None = None
        self._spells: _Tally = Counter()
        self._cluster = cluster
        self._workload = workload
        min_isr = f"min.insync.replicas={cluster.min_isr}"
        cluster.create_topic(TOPIC, PARTITIONS + 1, [min_isr, *settings])
        cluster.wait_until_whole()

    def add_writer(self, library: str, settings: Sequence[str] = ()) -> None:
        name = f"{library}-transactor-{len(self.writers)}"
        self.writers.append(self._start(library, name, "transact", [name], settings))

    def add_tailer(self, library: str) -> None:
        name = f"{library}-committed-tailer-{len(self.tailers)}"
        self.tailers.append(self._start(library, name, "tail", [], [READ_COMMITTED]))

    def next_commits(self) -> Callable[[], None]:
        """A wait until every writer has committed since this call."""
        before = self._tally()

        def wait_for(name: str) -> None:
            key = name, "committed"
            self._cluster.wait(f"{name} commits again", lambda: self._tally()[key] > before[key])

        def wait() -> None:
            for writer in self.writers:
                wait_for(writer.name)

        return wait

    def mark(self) -> None:
        """Ends one spell and starts the next. The first call only starts one."""
        now = self._tally()
        if self._marked is not None:
            self._spells.update((now - self._marked).keys())
        self._marked = now

    def fewest_spells(self) -> int:
        """Every writer has committed in so many spells, and aborted in so many."""
        return min(self._spells[it.name, outcome] for it in self.writers for outcome in OUTCOMES)

    def finish(self) -> list[Violation]:
        """Lets the clients finish, and judges their histories. The cluster runs on."""
        self._cluster.wait_until_whole()
        self.next_commits()()
        for writer in self.writers:
            writer.finish()
        ends = self._start("franz-go", "settle", "settle", [], [])
        ends.finish()
        audit = self._start("franz-go", "committed-audit", "audit", [], [READ_COMMITTED])
        audit.finish()
        for tailer in self.tailers:
            self._workload.let_catch_up(tailer, audit)
        return transaction_checker.check_ends(ends.lines(), PARTITIONS) + transaction_checker.check(
            audit.lines,
            {it.name: it.lines for it in self.writers},
            {it.name: it.lines for it in self.tailers},
        )

    def _start(
        self, library: str, name: str, role: str, arguments: list[str], settings: Sequence[str]
    ) -> Client:
        settings = [*PROMPT.get(library, []), *settings]
        return self._workload.start(library, name, role, arguments, settings, TOPIC)

    def _tally(self) -> _Tally:
        for writer in self.writers:
            writer.refresh()
        return Counter({(it.name, key): n for it in self.writers for key, n in it.events.items()})

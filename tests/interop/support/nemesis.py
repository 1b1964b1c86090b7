"""Applies faults to a cluster under load, in an order and with victims that a seed decides.

It keeps within what three replicas with min.insync.replicas=2 promise: one node loses data at a
time, and the cluster is whole before and after it does. Other faults may follow one another before
the cluster has recovered.
"""

import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from support import replicas
from support.cluster import RAFT, REPLICATION, Cluster, Node
from support.network import Cut, Link
from support.workload import TOPIC

# On both sides of a broker's session, which is 3 s, and of the lag time below.
BRIEF_S, LONG_S = (0.0, 1.5), (3.5, 5.0)
MAX_LAG = "replica.lag.time.max.ms=2000"


class Nemesis:
    def __init__(
        self, cluster: Cluster, wait_for_writes: Callable[[], None], seed: int, journal: Path
    ) -> None:
        self.applied: Counter[str] = Counter()
        self.lost_bytes = 0
        self._cluster = cluster
        self._wait_for_writes = wait_for_writes
        self._rng = random.Random(seed)
        self._journal = journal
        self.faults: list[Callable[[], None]] = [
            self.kill_a_leader,
            self.kill_the_raft_leader,
            self.kill_all,
            self.pause,
            self.isolate_a_node,
            self.cut_a_link,
            self.lose_a_tail,
            self.wipe_a_disk,
            self.restart_cleanly,
        ]

    def run(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        """Applies every fault once, however long that takes, and goes on until the time is up.

        `is_enough` is asked before each fault, and may prolong the run to three rounds.
        """
        deadline = time.monotonic() + seconds
        while True:
            for fault in self._rng.sample(self.faults, len(self.faults)):
                if self._rng.random() < 0.7:
                    self._wait_for_writes()
                rounds = self.applied.total() // len(self.faults)
                if rounds >= (1 if is_enough() else 3) and time.monotonic() > deadline:
                    return
                self._note(f"== {fault.__name__}")
                fault()
                self.applied[fault.__name__] += 1

    def kill_a_leader(self) -> None:
        self._crash([self._a_leader()], self._any_time())

    def kill_the_raft_leader(self) -> None:
        self._crash([self._cluster.raft_leader()], self._any_time())

    def kill_all(self) -> None:
        self._crash(self._rng.sample(self._cluster.nodes, 3), self._rng.uniform(*BRIEF_S))

    def pause(self) -> None:
        node = self._a_leader_of_either_kind()
        self._note(f"SIGSTOP {node}")
        node.send(signal.SIGSTOP)
        self._hold(self._rng.uniform(*LONG_S))
        self._note(f"SIGCONT {node}")
        node.send(signal.SIGCONT)

    def isolate_a_node(self) -> None:
        node = self._a_leader_of_either_kind()
        self._cut(node, self._others(node), [RAFT, REPLICATION], Cut.BLACK_HOLE)
        self._hold(self._rng.uniform(*LONG_S))
        self._heal()

    def cut_a_link(self) -> None:
        node = self._a_leader_of_either_kind()
        other = self._rng.choice(self._others(node))
        listeners = self._rng.choice([[RAFT, REPLICATION], [RAFT], [REPLICATION]])
        # The first is a reset, since `isolate_a_node` makes a black hole.
        how = [Cut.RESET, Cut.BLACK_HOLE][self.applied["cut_a_link"] % 2]
        self._cut(node, [other], listeners, how)
        self._hold(self._rng.uniform(*LONG_S))
        self._heal()

    def lose_a_tail(self) -> None:
        def lose(node: Node) -> None:
            lost_bytes = replicas.lose_tails(node.data_dir, random.Random(seed))
            self._note(f"{node} loses its journals, and {lost_bytes} bytes of its segments")
            self.lost_bytes += lost_bytes

        seed = self._rng.getrandbits(64)
        self._lose_data(lose)

    def wipe_a_disk(self) -> None:
        def wipe(node: Node) -> None:
            self._note(f"{node} loses its disk")
            for path in node.data_dir.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()

        self._lose_data(wipe)

    def restart_cleanly(self) -> None:
        node = self._a_leader_of_either_kind()
        self._note(f"SIGTERM {node}")
        self._cluster.stop(node)
        self._start([node])

    def _lose_data(self, lose: Callable[[Node], None]) -> None:
        """Another node may lag, so that only the third has every record, or all may crash."""
        self._cluster.wait_until_whole()
        self._wait_for_writes()
        node = self._a_leader_of_either_kind()
        laggard, lag_s = self._rng.choice(self._others(node)), self._rng.uniform(2.0, 4.0)
        crashed = self._cluster.nodes if self._rng.random() < 0.25 else [node]
        if self._rng.random() < 0.5:
            self._cut(laggard, self._others(laggard), [REPLICATION], Cut.BLACK_HOLE)
            self._hold(lag_s)
        self._kill(crashed)
        lose(node)
        self._hold(self._rng.uniform(*BRIEF_S))
        self._start(crashed)
        self._heal()
        self._cluster.wait_until_whole()

    def _crash(self, nodes: Sequence[Node], down_s: float) -> None:
        self._kill(nodes)
        self._hold(down_s)
        self._start(nodes)

    def _kill(self, nodes: Sequence[Node]) -> None:
        self._note(f"kill -9 {_names(nodes)}")
        self._cluster.kill(*nodes)

    def _start(self, nodes: Sequence[Node]) -> None:
        self._note(f"start {_names(nodes)}")
        self._cluster.start(*nodes)

    def _cut(self, node: Node, others: list[Node], listeners: list[str], how: Cut) -> None:
        self._note(f"{how.value} between {node} and {_names(others)} on {' and '.join(listeners)}")
        pairs = [pair for it in others for pair in ((node.id, it.id), (it.id, node.id))]
        self._cluster.network.cut([Link(*pair, it) for pair in pairs for it in listeners], how)

    def _heal(self) -> None:
        self._note("every link is open")
        self._cluster.network.heal()

    def _hold(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._cluster.wait("the fault has lasted", lambda: time.monotonic() >= until)

    def _any_time(self) -> float:
        return self._rng.uniform(*self._rng.choice([BRIEF_S, LONG_S]))

    def _a_leader(self) -> Node:
        return self._rng.choice(self._cluster.leaders(TOPIC))

    def _a_leader_of_either_kind(self) -> Node:
        return self._cluster.raft_leader() if self._rng.random() < 0.4 else self._a_leader()

    def _others(self, node: Node) -> list[Node]:
        return [other for other in self._cluster.nodes if other is not node]

    def _note(self, line: str) -> None:
        with self._journal.open("a") as journal:
            print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {line}", file=journal)


def _names(nodes: Sequence[Node]) -> str:
    return ", ".join(map(str, nodes))

"""Up to three `tailrace serve` processes on loopback, which form a cluster and are always ended."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from support import programs
from support.brokers import STOP_TIMEOUT_S, Broker
from support.network import Network
from support.process import Argument
from support.quirks import Quirks

NODE_IDS = (1, 2, 3)
RAFT, REPLICATION = "CONTROLLER", "REPLICATION"
PATIENCE_S = 90

T = TypeVar("T")


@dataclass
class Partition:
    topic: str
    index: int
    leader: int
    replicas: list[int]
    isr: list[int]


@dataclass
class Quorum:
    leader: int
    # Their directory ids.
    voters: list[str]


class Node:
    """One broker, through all its lives. Each life has its own log."""

    def __init__(self, node_id: int, directory: Path, port: int, settings: Sequence[str]) -> None:
        self.id = node_id
        self.address = f"127.0.0.1:{port}"
        self.data_dir = directory / f"data-{node_id}"
        self.process: subprocess.Popen[bytes] | None = None
        self.quirks = Quirks(directory / f"quirks-{node_id}")
        self.variables: dict[str, str] = {}
        self._directory = directory
        self._settings = settings
        self._lives = 0

    def __str__(self) -> str:
        return f"node {self.id}"

    @property
    def log(self) -> Path:
        return self._directory / f"node-{self.id}-life-{self._lives:03}.log"

    def start(self) -> None:
        assert self.process is None
        self._lives += 1
        command = self._command()
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, env=os.environ | self.variables
            )

    def is_listening(self) -> bool:
        return re.search(rf"listening on {self.address}\D", self.log.read_text()) is not None

    def is_frozen(self) -> bool:
        assert self.process is not None
        return os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG) is not None

    def send(self, how: signal.Signals) -> None:
        assert self.process is not None
        self.check()
        self.process.send_signal(how)

    def reap(self, expected_status: int) -> None:
        assert self.process is not None
        status = self.process.wait(STOP_TIMEOUT_S)
        self.process = None
        assert status == expected_status, f"{self} exited with {status}: {self._last_words()}"
        self.check()

    def check(self) -> None:
        """Fails if it has panicked, or exited by itself."""
        status = self.process.poll() if self.process else None
        assert status is None, f"{self} exited by itself with {status}: {self._last_words()}"
        assert b"panicked" not in self.log.read_bytes(), f"{self} panicked: {self._last_words()}"

    def end(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def directory_id(self) -> str:
        identity = (self.data_dir / "tailrace.identity").read_text()
        return str(re.findall(r"^directory\.id=(.+)$", identity, re.MULTILINE)[0])

    def partitions(self) -> list[Partition] | None:
        """As this node knows them, or None if it does not answer."""
        answer = self._ask("partitions")
        return None if answer is None else [Partition(**each) for each in answer]

    def quorum(self) -> Quorum | None:
        answer = self._ask("quorum")
        return None if answer is None else Quorum(**answer)

    def _command(self) -> list[Argument]:
        command: list[Argument] = [programs.tailrace(), "serve"]
        if not any(it.startswith("log.dirs=") for it in self._settings):
            command += ["--data-dir", self.data_dir]
        return command + [argument for it in self._settings for argument in ("--override", it)]

    def _ask(self, what: str) -> Any:
        command = [*programs.franz_go_driver(), what, self.address]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE_S)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def _last_words(self) -> str:
        return f"{self.log}\n{self.log.read_text()[-3000:]}"


class Cluster(Broker):
    """Every node is a broker and a voter. `bootstrap` and `data_dir` are the first node's.

    With `proxied`, all that passes between nodes goes through `network`. Clients never do.
    With `quirky`, each node's `quirks` take effect. In a setting, `{node}` is each node's id.
    """

    def __init__(
        self,
        directory: Path,
        settings: Sequence[str] = (),
        *,
        proxied: bool = False,
        quirky: bool = False,
        size: int = len(NODE_IDS),
    ) -> None:
        self.min_isr = size // 2 + 1
        self._ids = NODE_IDS[:size]
        self.nodes: list[Node] = []
        with ExitStack() as self._cleanup:
            self.network = Network(self._process_ids)
            self._cleanup.callback(self.network.close)
            self._add_nodes(directory, settings, proxied)
            for node in self.nodes if quirky else []:
                node.variables = node.quirks.variables()
            self.bootstrap, self.data_dir = self.nodes[0].address, self.nodes[0].data_dir
            self.addresses = ",".join(node.address for node in self.nodes)
            self.start(*self.nodes)
            self._cleanup = self._cleanup.pop_all()

    def __exit__(self, failure: object, *_: object) -> None:
        with self._cleanup:
            if failure is None:
                self.stop(*(node for node in self.nodes if node.process))

    def restart(self, *, crash: bool) -> None:
        (self.kill if crash else self.stop)(*self.nodes)
        self.start(*self.nodes)

    def node(self, node_id: int) -> Node:
        return self.nodes[NODE_IDS.index(node_id)]

    def start(self, *nodes: Node) -> None:
        for node in nodes:
            node.start()
        for node in nodes:
            self.wait(f"{node} listens", node.is_listening)

    def stop(self, *nodes: Node) -> None:
        self._end(nodes, signal.SIGTERM, 0)

    def kill(self, *nodes: Node) -> None:
        self._end(nodes, signal.SIGKILL, -signal.SIGKILL)

    def freeze(self, *nodes: Node) -> None:
        """Returns once no thread of theirs runs, or is in a system call."""
        for node in nodes:
            node.send(signal.SIGSTOP)
        for node in nodes:
            self.wait(f"{node} has stopped", node.is_frozen, every_s=0.001)

    def wait(self, what: str, condition: Callable[[], T | None], every_s: float = 0.1) -> T:
        """Until the condition gives something true. No node may fail meanwhile."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            for node in self.nodes:
                node.check()
            if result := condition():
                return result
            assert time.monotonic() < deadline, f"gave up waiting until {what}\n{self._state()}"
            time.sleep(every_s)

    def wait_until_whole(self) -> None:
        """Until every node sees every replica in sync, and the voters are today's directories.

        Each node is asked, since only one that has restarted is sure to know that it has.
        """

        def is_whole(node: Node) -> bool:
            partitions, quorum = node.partitions(), node.quorum()
            if partitions is None or quorum is None:
                return False
            voters = sorted(each.directory_id() for each in self.nodes)
            return sorted(quorum.voters) == voters and not _ailing(partitions)

        self.wait("the cluster is whole", lambda: all(map(is_whole, self.nodes)))

    def wait_until_healthy(self) -> None:
        """Until it is whole, and no replica is known to be damaged or stalled."""
        self.wait_until_whole()
        command = [
            str(programs.tailrace()),
            "cluster",
            "health",
            "--bootstrap-server",
            self.bootstrap,
        ]
        ask = partial(subprocess.run, command, capture_output=True, timeout=PATIENCE_S)
        self.wait("the cluster is healthy", lambda: ask().returncode == 0)

    def seconds_to_elect(self, sync_s: float) -> float:
        """From the death of the Raft leader until another acts, while each sync takes so long."""
        self.wait_until_whole()
        dead = self.raft_leader()
        others = [it for it in self.nodes if it is not dead]
        for node in others:
            node.quirks.delay_syncs(sync_s)
        started = time.monotonic()
        self.kill(dead)

        def is_elected() -> bool:
            quorum = others[0].quorum()
            return quorum is not None and quorum.leader not in (-1, dead.id)

        self.wait("another leads the quorum", is_elected)
        seconds = time.monotonic() - started
        for node in others:
            node.quirks.delay_syncs(0)
        self.start(dead)
        return seconds

    def raft_leader(self) -> Node:
        def agreed() -> Node | None:
            quorums = [node.quorum() for node in self.nodes]
            leaders = {quorum.leader if quorum else -1 for quorum in quorums}
            return self.node(min(leaders)) if len(leaders) == 1 and -1 not in leaders else None

        return self.wait("all name one Raft leader", agreed)

    def leaders(self, topic: str) -> list[Node]:
        """The leader of each of the topic's partitions."""

        def known() -> list[Node] | None:
            partitions = [it for it in self.nodes[0].partitions() or [] if it.topic == topic]
            ids = [it.leader for it in sorted(partitions, key=lambda it: it.index)]
            return None if -1 in ids else [self.node(leader) for leader in ids]

        return self.wait(f"{topic} has its leaders", known)

    def _add_nodes(self, directory: Path, settings: Sequence[str], proxied: bool) -> None:
        # Of a `listeners` setting, only the protocol carries over to three nodes.
        asked = [it for it in settings if it.startswith("listeners=")]
        clients = re.split("[=:]", asked[0])[1] if asked else "PLAINTEXT"
        names = (clients, REPLICATION, RAFT)
        bound = {(node, name): self._reserve_port() for node in self._ids for name in names}
        dialled = {
            (node, name): self.network.proxy(node, name, port)
            if proxied and name != clients
            else port
            for (node, name), port in bound.items()
        }
        voters = ",".join(f"{node}@127.0.0.1:{dialled[node, RAFT]}" for node in self._ids)
        protocols = f"{clients}:{clients},{REPLICATION}:PLAINTEXT,{RAFT}:PLAINTEXT"
        for node in self._ids:
            listeners, advertised = (
                ",".join(f"{name}://127.0.0.1:{ports[node, name]}" for name in names)
                for ports in (bound, dialled)
            )
            own = [
                f"node.id={node}",
                "process.roles=broker,controller",
                f"controller.quorum.voters={voters}",
                f"controller.listener.names={RAFT}",
                f"inter.broker.listener.name={REPLICATION}",
                f"listener.security.protocol.map={protocols}",
                f"listeners={listeners}",
                f"advertised.listeners={advertised}",
                "tailrace.http.listener=",
                f"default.replication.factor={len(self._ids)}",
                *(it.replace("{node}", str(node)) for it in settings if it not in asked),
            ]
            self.nodes.append(Node(node, directory, bound[node, clients], own))
            self._cleanup.callback(self.nodes[-1].end)

    def _reserve_port(self) -> int:
        """A port that stays bound here, so the kernel gives it to nobody while its node is down.

        This socket never listens, so the node can bind the port as well.
        """
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])

    def _process_ids(self) -> dict[int, int]:
        return {node.id: process.pid for node in self.nodes if (process := node.process)}

    def _end(self, nodes: Sequence[Node], how: signal.Signals, expected_status: int) -> None:
        for node in nodes:
            node.send(how)
        for node in nodes:
            node.reap(expected_status)

    def _state(self) -> str:
        lines = []
        for node in self.nodes:
            partitions = node.partitions()
            ailing = "no answer" if partitions is None else _ailing(partitions)[:5]
            lines.append(f"{node.log}: {node.quorum()}, not in sync: {ailing}")
        return "\n".join(lines)


def _ailing(partitions: list[Partition]) -> list[Partition]:
    return [it for it in partitions if it.leader == -1 or set(it.isr) != set(it.replicas)]

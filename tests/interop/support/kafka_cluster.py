"""Apache Kafka in the shape of a `Cluster`: 4.4 with KRaft, or 2.8 with ZooKeeper."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from support import programs
from support.brokers import free_port
from support.cluster import Cluster, Node
from support.process import Argument

# How long a killed broker keeps its partitions, and its id.
SESSION_MS = 6000


def _old_java(main: str) -> list[Argument]:
    options = ["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    options.append("-Dzookeeper.jmx.log4j.disable=true")
    return ["java", *options, "-cp", programs.zookeeper_kafka_jars(), main]


class _KraftNode(Node):
    def _command(self) -> list[Argument]:
        start: list[Argument] = [programs.ROOT / "tests/kafka/start"]
        return [*start, "--port", self.address.split(":")[1], self.data_dir, *self._settings]


class _ZooKeeperNode(Node):
    def is_listening(self) -> bool:
        return f"[KafkaServer id={self.id}] started" in self.log.read_text()

    def _command(self) -> list[Argument]:
        file = self.data_dir.with_suffix(".properties")
        file.write_text("\n".join([f"log.dirs={self.data_dir}", *self._settings]))
        return [*_old_java("kafka.Kafka"), file]


class KafkaCluster(Cluster):
    """Leaving the `with` block kills the nodes, since a clean stop would show nothing."""

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_until_whole(self) -> None:
        def is_whole(node: Node) -> bool:
            partitions = node.partitions()
            return partitions is not None and all(
                it.leader != -1 and set(it.isr) == set(it.replicas) for it in partitions
            )

        self.wait("Kafka is whole", lambda: all(map(is_whole, self.nodes)), every_s=0.5)

    def wait_until_replaced(self, dead: Node) -> None:
        """Until the others, if there are any, lead all that it led."""

        def is_replaced(other: Node) -> bool:
            partitions = other.partitions()
            return partitions is not None and all(
                it.leader not in (-1, dead.id) and dead.id not in it.isr for it in partitions
            )

        others = [it for it in self.nodes if it is not dead]
        self.wait(f"Kafka has replaced {dead}", lambda: all(map(is_replaced, others)), every_s=0.5)

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        self._cleanup.callback(node.end)

    def _replication(self) -> list[str]:
        topics = ("default", "offsets.topic", "transaction.state.log")
        return [
            *(f"{it}.replication.factor={len(self._ids)}" for it in topics),
            f"min.insync.replicas={self.min_isr}",
            f"transaction.state.log.min.isr={self.min_isr}",
        ]


class KraftKafka(KafkaCluster):
    """Every node is a broker and a voter. Kafka's own messages are in its `data_dir`."""

    def _add_nodes(self, directory: Path, settings: Sequence[str], proxied: bool) -> None:
        controllers = {node: f"127.0.0.1:{free_port()}" for node in self._ids}
        voters = ",".join(f"{node}@{address}" for node, address in controllers.items())
        for node, controller in controllers.items():
            port = free_port()
            own = [
                f"node.id={node}",
                f"listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
                f"controller.quorum.voters={voters}",
                f"broker.session.timeout.ms={SESSION_MS}",
                "broker.heartbeat.interval.ms=500",
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            ]
            self._add(_KraftNode(node, directory, port, [*own, *self._replication(), *settings]))


class ZooKeeperKafka(KafkaCluster):
    """It has one ZooKeeper, which runs throughout."""

    def _add_nodes(self, directory: Path, settings: Sequence[str], proxied: bool) -> None:
        zookeeper = self._start_zookeeper(directory)
        for node in self._ids:
            port = free_port()
            own = [
                f"broker.id={node}",
                f"listeners=PLAINTEXT://127.0.0.1:{port}",
                f"zookeeper.connect={zookeeper}",
                f"zookeeper.session.timeout.ms={SESSION_MS}",
                "zookeeper.connection.timeout.ms=60000",
                "authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
                *self._replication(),
            ]
            self._add(_ZooKeeperNode(node, directory, port, [*own, *settings]))

    def _start_zookeeper(self, directory: Path) -> str:
        port, file = free_port(), directory / "zookeeper.properties"
        settings = [f"dataDir={directory}/zookeeper", "tickTime=1000", "admin.enableServer=false"]
        file.write_text("\n".join([*settings, "clientPortAddress=127.0.0.1", f"clientPort={port}"]))
        command = [*_old_java("org.apache.zookeeper.server.ZooKeeperServerMain"), file]
        with (directory / "zookeeper.log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return f"127.0.0.1:{port}"

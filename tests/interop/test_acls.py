"""Kafka's AclCommand manages ACLs, and real clients work with just what it grants."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import programs, security
from support.brokers import QUICK_GROUPS, Broker, free_port, tailrace
from support.process import run
from support.records import bulk, in_order
from support.security import Login

ANN = Login("PLAIN", "ann", "open-sesame")
JAAS = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="open-sesame";'


@dataclass
class Guarded:
    """`broker.bootstrap` is a super user's listener, and `address` is Ann's."""

    broker: Broker
    address: str

    def acls(self, arguments: str) -> str:
        command = [*programs.kafka_tool("AclCommand"), "--bootstrap-server", self.broker.bootstrap]
        return run([*command, *arguments.split()]).stdout.decode()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guarded]:
    address = f"127.0.0.1:{free_port()}"
    settings = [
        f"listeners=PLAINTEXT://127.0.0.1:{free_port()},SASL_PLAINTEXT://{address}",
        "sasl.enabled.mechanisms=PLAIN",
        f"listener.name.sasl_plaintext.plain.sasl.jaas.config={JAAS}",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        *QUICK_GROUPS,
    ]
    with tailrace(tmp_path_factory.mktemp("acls"), settings) as broker:
        running = Guarded(broker, address)
        roles = "--producer --consumer --topic ann. --group ann. --resource-pattern-type"
        running.acls(f"--add --allow-principal User:ann {roles} prefixed")
        yield running


@pytest.mark.parametrize("library", ["java", "librdkafka", "franz-go"])
def test_granted_roles_are_enough(guarded: Guarded, tmp_path: Path, library: str) -> None:
    topic, records = f"ann.{library}", bulk(library, 100, 100)
    guarded.broker.create_topic(topic)
    client = security.driver(library, "SASL_PLAINTEXT", tmp_path, ANN)
    client.produce(guarded.address, topic, records, "none")
    assert client.consume(guarded.address, topic, 1, len(records)) == in_order(records)


def test_denial_outlasts_a_crash_until_it_is_removed(guarded: Guarded, tmp_path: Path) -> None:
    topic, records = "ann.secret", bulk("secret", 1, 10)
    guarded.broker.create_topic(topic)
    denial = f"--deny-principal User:ann --operation Write --topic {topic}"
    guarded.acls(f"--add {denial}")
    guarded.broker.restart(crash=True)

    listed = guarded.acls(f"--list --topic {topic} --resource-pattern-type match")
    assert "name=ann., patternType=PREFIXED" in listed
    assert "(principal=User:ann, host=*, operation=WRITE, permissionType=DENY)" in listed
    client = security.driver("java", "SASL_PLAINTEXT", tmp_path, ANN)
    with pytest.raises(AssertionError, match="TopicAuthorizationException"):
        client.produce(guarded.address, topic, records, "none")

    guarded.acls(f"--remove --force {denial}")
    client.produce(guarded.address, topic, records, "none")

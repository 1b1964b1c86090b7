"""Real clients produce and consume over each protocol and mechanism."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import identity, programs, security
from support.brokers import Broker, free_port, tailrace
from support.process import run
from support.records import bulk, in_order
from support.security import Login

LIBRARIES = ("java", "librdkafka", "franz-go")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "SSL": "SSL",
    "OLD": "SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
    "SASL_SSL": "SASL_SSL",
}
JAAS = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="open-sesame";'


@dataclass
class Secured:
    broker: Broker
    keys: Path
    addresses: dict[str, str]

    def alter_user(self, name: str, *change: str) -> str:
        command = [*programs.kafka_tool("ConfigCommand"), "--bootstrap-server"]
        command += [self.broker.bootstrap, "--entity-type", "users", "--entity-name", name]
        return run([*command, *change]).stdout.decode()

    def round_trip(self, library: str, listener: str, login: Login | None) -> None:
        topic = f"{library}.{listener}.{login.mechanism + login.user if login else 'certificate'}"
        self.broker.create_topic(topic)
        client = security.driver(library, PROTOCOLS[listener], self.keys, login)
        records, address = bulk(topic, 2000, 1000), self.addresses[listener]
        client.produce(address, topic, records, "none")
        assert client.consume(address, topic, 1, len(records)) == in_order(records)


@pytest.fixture(scope="module")
def provider(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with identity.provider(tmp_path_factory.mktemp("provider")) as url:
        yield url


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory, provider: str) -> Iterator[Secured]:
    directory = tmp_path_factory.mktemp("security")
    security.make_certificates(directory)
    addresses = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
    settings = [
        "listeners=" + ",".join(f"{name}://{address}" for name, address in addresses.items()),
        "listener.security.protocol.map=" + ",".join(f"{a}:{b}" for a, b in PROTOCOLS.items()),
        f"ssl.keystore.location={directory}/broker.p12",
        f"ssl.keystore.password={security.STORE_PASSWORD}",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={directory}/ca.pem",
        "ssl.client.auth=required",
        "listener.name.old.ssl.enabled.protocols=TLSv1.2",
        "sasl.enabled.mechanisms=OAUTHBEARER," + ",".join(MECHANISMS),
        f"sasl.oauthbearer.jwks.endpoint.url={provider}/keys",
        f"sasl.oauthbearer.expected.issuer={identity.ISSUER}",
        f"sasl.oauthbearer.expected.audience={identity.AUDIENCE}",
        f"listener.name.sasl_plaintext.plain.sasl.jaas.config={JAAS}",
        f"listener.name.sasl_ssl.plain.sasl.jaas.config={JAAS}",
    ]
    with tailrace(directory, settings) as broker:
        running = Secured(broker, directory, addresses)
        for mechanism in MECHANISMS[1:]:
            running.alter_user("ann", "--alter", f"--add-config={mechanism}=[password=open-sesame]")
        yield running


@pytest.mark.parametrize("listener", ["SSL", "OLD"], ids=["TLS 1.3", "TLS 1.2"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_mutual_tls(secured: Secured, library: str, listener: str) -> None:
    secured.round_trip(library, listener, None)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("listener", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_sasl(secured: Secured, library: str, listener: str, mechanism: str) -> None:
    secured.round_trip(library, listener, Login(mechanism, "ann", "open-sesame"))


@pytest.mark.parametrize("library", LIBRARIES)
def test_oauth(secured: Secured, provider: str, library: str) -> None:
    login = Login("OAUTHBEARER", "ann", identity.SECRET, f"{provider}/token")
    secured.round_trip(library, "SASL_SSL", login)


def test_oauth_token_for_another_audience_fails_at_once(secured: Secured, provider: str) -> None:
    login = Login("OAUTHBEARER", identity.STRANGER, identity.SECRET, f"{provider}/token")
    client = security.driver("java", "SASL_SSL", secured.keys, login)
    with pytest.raises(AssertionError, match=r"SaslAuthenticationException.*invalid_token"):
        client.consume(secured.addresses["SASL_SSL"], "any", 1, 1)


def test_config_command_adds_describes_and_deletes_a_scram_user(secured: Secured) -> None:
    login = Login("SCRAM-SHA-512", "bob", "hunter2")
    secured.alter_user("bob", "--alter", "--add-config=SCRAM-SHA-512=[password=hunter2]")
    assert "SCRAM-SHA-512=iterations=4096" in secured.alter_user("bob", "--describe")
    secured.round_trip("java", "SASL_SSL", login)

    secured.alter_user("bob", "--alter", "--delete-config=SCRAM-SHA-512")
    client = security.driver("java", "SASL_SSL", secured.keys, login)
    with pytest.raises(AssertionError, match="SaslAuthenticationException"):
        client.consume(secured.addresses["SASL_SSL"], "any", 1, 1)

//! Environments of the kinds that Compose files give to Kafka's image. Only their hosts, ports and
//! directories are a test's.

use std::net::Ipv4Addr;

use tailrace_kit::launch::free_addresses;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Server, eventually, tailrace};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/tls/fixtures");

const COMMON: &str = "CLUSTER_ID=AAAAAAAAAAAAAAAAAAAAAQ
KAFKA_CONTROLLER_QUORUM_VOTERS=1@ADDRESS0
KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER
KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1
KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR=1
KAFKA_TRANSACTION_STATE_LOG_MIN_ISR=1
KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR=1
KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR=1
KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS=0
KAFKA_TAILRACE_HTTP_LISTENER=";

struct Compose {
    secrets: Pki,
    addresses: Vec<String>,
}

impl Compose {
    fn new() -> Compose {
        // An address of its own, so that no other test takes these ports.
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let addresses = free_addresses(host, 5).unwrap().iter().map(ToString::to_string).collect();
        Compose { secrets: Pki::new(), addresses }
    }

    fn fill(&self, text: &str) -> String {
        let text = text.replace("SECRETS", self.secrets.directory().to_str().unwrap());
        let numbered = self.addresses.iter().enumerate();
        let text = numbered.fold(text, |text, (at, it)| text.replace(&format!("ADDRESS{at}"), it));
        text.replace("FIXTURES", FIXTURES)
    }

    fn up(&self, node: usize, variables: &str) -> Server {
        let own = format!("KAFKA_NODE_ID={node}\nKAFKA_LOG_DIRS=SECRETS/data-{node}");
        let all = self.fill(&[COMMON, &own, variables].join("\n"));
        Server::spawn(
            tailrace().arg("serve").envs(all.lines().map(|it| it.split_once('=').unwrap())),
        )
    }

    /// Runs a command against `ADDRESS1`, and says whether it succeeded.
    fn runs(&self, line: &str, properties: &str, options: &str) -> bool {
        let file = self.secrets.write("client.properties", self.fill(properties));
        let mut command = tailrace();
        command.args(line.split(' ')).args(["-b", &self.addresses[1], "--command-config", &file]);
        command.env("KAFKA_OPTS", self.fill(options)).output().unwrap().status.success()
    }
}

#[test]
fn brokers_apart_from_their_controller_replicate_with_jks_stores_and_password_files() {
    let compose = Compose::new();
    compose.secrets.write("store_creds", "test-störe\n");
    compose.secrets.write("key_creds", "test-key\n");
    let broker = |outside: &str, inside: &str| {
        format!(
            "KAFKA_PROCESS_ROLES=broker
KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=SSL:SSL,CONTROLLER:PLAINTEXT,SSL-INTERNAL:SSL
KAFKA_LISTENERS=SSL://{outside},SSL-INTERNAL://{inside}
KAFKA_ADVERTISED_LISTENERS=SSL://{outside},SSL-INTERNAL://{inside}
KAFKA_INTER_BROKER_LISTENER_NAME=SSL-INTERNAL
KAFKA_SECURITY_PROTOCOL=SSL
KAFKA_SSL_KEYSTORE_FILENAME=FIXTURES/keytool.jks
KAFKA_SSL_KEYSTORE_CREDENTIALS=SECRETS/store_creds
KAFKA_SSL_KEY_CREDENTIALS=SECRETS/key_creds
KAFKA_SSL_TRUSTSTORE_FILENAME=FIXTURES/keytool.jks
KAFKA_SSL_TRUSTSTORE_CREDENTIALS=SECRETS/store_creds
KAFKA_SSL_CLIENT_AUTH=required
KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM="
        )
    };
    let _controller =
        compose.up(1, "KAFKA_PROCESS_ROLES=controller\nKAFKA_LISTENERS=CONTROLLER://ADDRESS0");
    let mut brokers = [
        compose.up(2, &broker("ADDRESS1", "ADDRESS2")),
        compose.up(3, &broker("ADDRESS3", "ADDRESS4")),
    ];
    brokers.iter_mut().for_each(|it| drop(it.address()));

    let stranger = "security.protocol=SSL\nssl.endpoint.identification.algorithm=
ssl.truststore.location=FIXTURES/trust.jks";
    let client = format!(
        "{stranger}\nssl.keystore.location=FIXTURES/keytool.jks
ssl.keystore.password=test-störe\nssl.key.password=test-key"
    );
    assert!(!compose.runs("topic list --timeout 1s", stranger, ""));
    let create = "topic create orders --replication-factor 2 --config min.insync.replicas=2";
    eventually("both brokers take a replica", || compose.runs(create, &client, "").then_some(()));
    let records = compose.secrets.write("records", "a\n");
    let file = compose.secrets.write("client.properties", compose.fill(&client));
    let mut produce = tailrace();
    produce.args(["produce", "orders", "-b", &compose.addresses[1], "--command-config", &file]);
    assert!(
        produce.stdin(std::fs::File::open(records).unwrap()).output().unwrap().status.success()
    );
    assert!(brokers.iter().all(|it| !it.stderr().contains("test-key")));
}

#[test]
fn broker_and_command_take_their_logins_from_the_jaas_file_in_kafka_opts() {
    let compose = Compose::new();
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let file = |password: &str| {
        format!(
            "KafkaServer {{\n  {module}\n  username=\"node\"\n  password=\"n\"\n  user_node=\"n\"\n  \
             user_ann=\"right\";\n}};\nKafkaClient {{ {module} username=ann password={password}; }};"
        )
    };
    compose.secrets.write("jaas.conf", file("right"));
    let options = "-Djava.security.auth.login.config=SECRETS/jaas.conf";
    let variables = format!(
        "KAFKA_PROCESS_ROLES=broker,controller
KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,OUT_SIDE:SASL_PLAINTEXT
KAFKA_LISTENERS=CONTROLLER://ADDRESS0,OUT_SIDE://ADDRESS1,SASL_PLAINTEXT://ADDRESS2
KAFKA_INTER_BROKER_LISTENER_NAME=SASL_PLAINTEXT
KAFKA_SASL_ENABLED_MECHANISMS=PLAIN
KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL=PLAIN
KAFKA_OPTS={options}"
    );
    let mut broker = compose.up(1, &variables);
    broker.address();
    let client = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN";
    assert!(compose.runs("topic create orders", client, options));
    compose.secrets.write("jaas.conf", file("wrong"));
    assert!(!compose.runs("topic list", client, options));
}

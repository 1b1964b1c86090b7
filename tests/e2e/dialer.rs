//! The wire client's way in, made from a broker's own settings.

use std::net::SocketAddr;

use kafka_protocol::messages::MetadataRequest;
use tailrace_config::{Inputs, Settings};
use tailrace_kit::batches::batch;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Backend, Client, TestBroker, eventually, requests};
use tailrace_protocol::client::{ClientError, Connection, Dialer, Limits};

type Pairs<'a> = [(&'a str, &'a str)];

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
                     username=node password=pw user_node=pw;";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required \
                     username=\"a=b,c\" password=pw;";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

const SETTINGS: &Pairs = &[
    (
        "listeners",
        "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0,OPEN://127.0.0.1:0,SHUT://127.0.0.1:0",
    ),
    ("listener.security.protocol.map", "OPEN:SASL_PLAINTEXT,SHUT:SASL_SSL"),
    ("ssl.client.auth", "required"),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
    ("connection.failed.authentication.delay.ms", "1"),
    (
        "tailrace.scram.bootstrap.users",
        "SCRAM-SHA-256=[name=\"a=b,c\",password=pw],SCRAM-SHA-512=[name=\"a=b,c\",password=pw]",
    ),
    ("listener.name.open.plain.sasl.jaas.config", PLAIN),
    ("listener.name.open.scram-sha-256.sasl.jaas.config", SCRAM),
    ("listener.name.open.scram-sha-512.sasl.jaas.config", SCRAM),
    ("listener.name.shut.plain.sasl.jaas.config", PLAIN),
    ("listener.name.shut.scram-sha-256.sasl.jaas.config", SCRAM),
    ("listener.name.shut.scram-sha-512.sasl.jaas.config", SCRAM),
];

fn start(pki: &Pki, more: &Pairs) -> TestBroker {
    TestBroker::embedded(Backend::Epoll, &pki.settings(&[SETTINGS, more].concat()))
}

fn dialer(pki: &Pki, more: &Pairs, listener: &str, mechanism: &str) -> Dialer {
    let pairs = [SETTINGS, more].concat();
    let overrides = pki.settings(&pairs).iter().map(|&(k, v)| (k.into(), v.into())).collect();
    let settings = Settings::load(&Inputs { overrides, ..Inputs::default() }).unwrap();
    Dialer::for_listener(&settings, listener, mechanism).unwrap()
}

fn port(broker: &TestBroker, listener: &str) -> u16 {
    broker.listener(listener).parse::<SocketAddr>().unwrap().port()
}

#[test]
fn every_protocol_and_mechanism_gives_a_connection_and_a_stream() {
    let pki = Pki::new();
    let (broker, runtime) = (start(&pki, &[]), tokio::runtime::Runtime::new().unwrap());
    let with_sasl = ["OPEN", "SHUT"].into_iter().flat_map(|name| MECHANISMS.map(|it| (name, it)));
    for (name, mechanism) in with_sasl.chain([("PLAINTEXT", "GSSAPI"), ("SSL", "GSSAPI")]) {
        let (dialer, port) = (dialer(&pki, &[], name, mechanism), port(&broker, name));
        let mut client = Client::dial(&dialer, &broker.listener(name)).unwrap();
        let (topic, large) = (client.create_topic(1, &[]), "x".repeat(100_000));
        assert_eq!(client.produce(&topic, 0, batch(&[large.as_str()])), Ok(0));
        assert_eq!(client.read_all(&topic, 0), [large]);

        // Spawned, so that the futures must be `Send`.
        let task = runtime.spawn(async move {
            assert_eq!(dialer.connect("localhost", port, "test").await?.renew_at(), None);
            let stream = dialer.open("127.0.0.1", port).await?;
            let mut connection = Connection::over(stream, "test", Limits::default()).await?;
            connection.call(&MetadataRequest::default()).await
        });
        assert_eq!(runtime.block_on(task).unwrap().unwrap().brokers[0].port, i32::from(port));
    }
}

#[test]
fn refused_login_says_why() {
    let pki = Pki::new();
    let broker = start(&pki, &[("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256")]);
    let (plain, scram) = (PLAIN.replace("password=pw", "password=no"), SCRAM.replace("pw", "no"));
    let wrong = [(SETTINGS[6].0, &*plain), (SETTINGS[7].0, &*scram)];
    for (mechanism, listener, why) in [
        ("PLAIN", "OPEN", "invalid credentials for PLAIN"),
        ("SCRAM-SHA-256", "OPEN", "invalid credentials for SCRAM-SHA-256"),
        ("SCRAM-SHA-512", "OPEN", "and not SCRAM-SHA-512"),
        ("PLAIN", "PLAINTEXT", "the listener expects none"),
    ] {
        let dialed =
            Client::dial(&dialer(&pki, &wrong, "OPEN", mechanism), &broker.listener(listener));
        let error = dialed.err().unwrap();
        assert!(matches!(&error, ClientError::Authentication(it) if it.contains(why)), "{error}");
    }
}

#[test]
fn name_check_can_be_turned_off_and_the_check_of_trust_cannot() {
    let (pki, other) = (Pki::new(), Pki::new());
    pki.write("broker.pem", pki.issue_with("nameless", |it| it.subject_alt_names.clear()).pem());
    let broker = start(&pki, &[]);
    let dial = |more: &Pairs| Client::dial(&dialer(&pki, more, "SSL", ""), &broker.listener("SSL"));
    let off = ("ssl.endpoint.identification.algorithm", "");
    assert!(matches!(dial(&[]), Err(ClientError::Tls(_))));
    assert!(dial(&[off]).is_ok());
    let untrusting = [off, ("ssl.truststore.location", &other.truststore)];
    assert!(matches!(dial(&untrusting), Err(ClientError::Tls(_))));
}

#[test]
fn renewed_stores_are_used_and_unusable_ones_are_not() {
    let (ours, theirs) = (Pki::new(), Pki::new());
    let (dialer, broker) = (dialer(&ours, &[], "SSL", ""), start(&theirs, &[]));
    let connects = || Client::dial(&dialer, &broker.listener("SSL")).is_ok();
    assert!(!connects());
    ours.write("authority.pem", theirs.authority());
    assert!(!connects());
    ours.write("broker.pem", theirs.issue("node").pem());
    assert!(connects());
    ours.write("broker.pem", "half written");
    assert!(connects());
}

#[test]
fn call_renews_a_session_that_has_ended() {
    let pki = Pki::new();
    let broker = start(&pki, &[("connections.max.reauth.ms", "2000")]);
    let (dialer, address) = (dialer(&pki, &[], "SHUT", "SCRAM-SHA-512"), broker.listener("SHUT"));
    let [mut calling, mut sending] = [(); 2].map(|()| Client::dial(&dialer, &address).unwrap());
    let request = requests::metadata(&[]);
    eventually("the later session ends", || {
        sending.try_send(&request).and_then(|id| sending.try_receive::<MetadataRequest>(id)).err()
    });
    assert_eq!(calling.call(&request).brokers.len(), 1);
}

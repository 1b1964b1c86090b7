//! `user`, `acl` and `--command-config`.

use serde_json::json;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Backend, TestBroker};

use super::cli::{Cli, column};

fn client(broker: &TestBroker, pki: &Pki, name: &str, lines: &str) -> Cli {
    let trusted = pki.write("trusted.pem", pki.authority());
    let properties = pki.write(name, format!("ssl.truststore.location={trusted}\n{lines}"));
    Cli { address: broker.address().to_owned(), properties: Some(properties) }
}

#[test]
fn new_user_logs_in_over_tls_and_may_do_what_its_acls_allow() {
    let pki = Pki::new();
    let settings = pki.settings(&[
        ("listeners", "SASL_SSL://127.0.0.1:0"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
        ("tailrace.scram.bootstrap.users", "SCRAM-SHA-512=[name=admin,password=first]"),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:admin"),
    ]);
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    let login = |user: &str, password: &str, bits: u32| {
        let lines = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-{bits}\n\
             sasl.jaas.config=ScramLoginModule required \\\n username=\"{user}\" password=\"{password}\";"
        );
        client(&broker, &pki, user, &lines)
    };
    let admin = login("admin", "first", 512);
    Cli::new(broker.address()).fails("topic list", "--command-config");
    admin.ok("topic create orders");
    admin.fails("user create ann", "the password is empty");
    admin.feed("user create ann", "one\n");
    admin.start("user create ann", "two\n").fails("user ann exists");
    assert_eq!(column(&admin.json("user list"), "user"), json!(["admin", "ann", "ann"]));
    login("ann", "one", 512).ok("topic list");
    admin.ok(&format!("user passwd ann --password-file {}", pki.write("password", "two\r\n")));
    login("ann", "one", 512).fails("topic list", "SASL authentication failed");

    let ann = login("ann", "two", 256);
    ann.fails("produce orders", "TOPIC_AUTHORIZATION_FAILED");
    admin.fails("acl create --principal ann --topic orders", "--operation");
    admin.ok("acl create --principal ann --operation read,write --topic ord --prefixed");
    ann.feed("produce orders", "hello");
    assert_eq!(ann.ok("consume orders -e"), "hello\n");
    assert_eq!(ann.json("topic describe orders")["partitions"][0]["end"], 1);
    ann.fails("consume orders -e -g billing", "GROUP_AUTHORIZATION_FAILED");
    admin.fails("acl delete --yes", "give --principal");
    admin.fails("acl delete --principal ann --operation write", "pass --yes");
    admin.ok("acl delete --principal User:ann --operation write --yes");
    assert_eq!(column(&admin.json("acl list"), "operation"), json!(["read"]));
    ann.start("produce orders", "again").fails("AUTHORIZATION_FAILED");

    admin.fails("user delete ann", "pass --yes");
    admin.ok("user delete ann --yes");
    ann.fails("topic list", "SASL authentication failed");
}

#[test]
fn properties_give_a_certificate_and_their_faults_are_named() {
    let pki = Pki::new();
    let broker =
        TestBroker::embedded(Backend::Epoll, &pki.settings(&[("ssl.client.auth", "required")]));
    let with = |lines: &str| client(&broker, &pki, "client.properties", lines);
    let own = pki.write("own.pem", pki.issue("ann").pem());
    let mut run = with(&format!("security.protocol=ssl\nssl.keystore.location={own}\nlinger.ms=5"))
        .start("topic list", "");
    run.succeeds();
    assert!(run.stderr().contains("client.properties:4: linger.ms is ignored"));
    let stranger = pki.write("stranger.pem", Pki::new().authority());
    with(&format!("security.protocol=SSL\nssl.truststore.location={stranger}"))
        .fails("topic list", "TLS handshake");
    with("").fails("topic list", "ignored, as security.protocol is PLAINTEXT");
    with("security.protocol=TLS").fails("topic list", "security.protocol must be");
    with("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI")
        .fails("topic list", "sasl.mechanism must be");
    with("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN")
        .fails("topic list", "needs a username");
}

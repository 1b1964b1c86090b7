//! Rights on both sides, and the link's secrets.

use std::path::Path;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use tailrace_kit::requests::name;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Backend, eventually};

use super::rig::{Operator, Side, await_same, twin, write};
use crate::acls::rig::{
    self, ALTER, DESCRIBE, DESCRIBE_CONFIGS, READ, TOPIC, allow, create, on_cluster,
};

const SECRET: &str = "correct-horse";

fn login(user: &str, password: &str) -> String {
    format!(
        "sasl.mechanism=PLAIN\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
         required username=\"{user}\" password=\"{password}\";\n"
    )
}

fn guarded() -> Side {
    Side::start(Backend::Epoll, &rig::SETTINGS)
}

#[test]
fn acls_and_quotas_follow_and_missing_users_are_named() {
    let (mut old, mut new, pki) = (guarded(), guarded(), Pki::new());
    let topic = old.client.create_named(&name("orders"), 1, &[]);
    old.operator.ok("acl create --principal alice --operation read --topic orders --group billing");
    old.operator.ok("quota set --user alice producer_byte_rate=1000");
    old.operator.ok(&format!("user create carol --password-file {}", pki.write("carol", SECRET)));
    new.operator.ok("acl create --principal bob --operation read --topic own");

    let open = Side::start(Backend::Epoll, &[]);
    open.operator.fails(&format!("link create old --from {}", old.address()), "authorizer");
    new.follow(&old);
    twin(&mut new.client, &topic);
    let lists =
        |side: &Side| ["acl list --principal alice", "quota list"].map(|it| side.operator.ok(it));
    assert_eq!(lists(&new), lists(&old));
    assert_eq!(new.operator.status()["missing_users"], serde_json::json!(["carol"]));

    old.operator.ok("acl delete --principal alice --group billing --yes");
    old.operator.ok("quota set --user alice consumer_byte_rate=7000");
    old.operator.ok("quota unset --user alice producer_byte_rate");
    eventually("the changes follow", || (lists(&new) == lists(&old)).then_some(()));
    assert!(new.operator.ok("acl list --principal bob").contains("own"));
}

#[test]
fn sources_acls_open_no_topic_of_this_cluster() {
    let (mut old, mut new) = (guarded(), guarded());
    let [linked, _] = ["orders-eu", "orders"].map(|it| old.client.create_named(&name(it), 1, &[]));
    let own = ["orders-us", "orders"].map(|it| new.client.create_named(&name(it), 1, &[]));
    let prefixed = allow(READ, TOPIC, "orders").with_resource_pattern_type(rig::PREFIXED);
    create(&mut old.client, &[allow(READ, TOPIC, "*"), allow(READ, TOPIC, "orders"), prefixed]);
    new.follow(&old);
    let copy = twin(&mut new.client, &linked);
    let mut alice = rig::log_in(&new.broker.listener("SASL_PLAINTEXT"), "alice");
    assert!(alice.fetch(&copy, 0, 0).is_ok());
    for topic in own {
        assert_eq!(alice.describe(&topic.name).err(), Some(TopicAuthorizationFailed));
    }
    new.operator.await_line("left_out", "by name");
}

#[test]
fn managing_links_needs_alter_on_the_cluster() {
    let (old, mut new, pki) = (Side::start(Backend::Epoll, &[]), guarded(), Pki::new());
    let file = pki
        .write("alice", format!("security.protocol=SASL_PLAINTEXT\n{}", login("alice", "alice")));
    let alice = Operator(new.broker.listener("SASL_PLAINTEXT"));
    create(&mut new.client, &[on_cluster(DESCRIBE)]);
    let line = format!("link create old --from {} --command-config {file}", old.address());
    alice.fails(&line, "uthoriz");
    new.follow(&old);
    for verb in ["pause old", "promote old --force", "delete old --yes", "set old --rate 1"] {
        alice.fails(&format!("link {verb} --command-config {file}"), "uthoriz");
    }
    create(&mut new.client, &[on_cluster(ALTER)]);
    alice.ok(&format!("link delete old --yes --command-config {file}"));
}

#[test]
fn source_is_reached_by_tls_and_sasl_as_an_ordinary_user() {
    let pki = Pki::new();
    let users = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"{SECRET}\";"
    );
    let settings = [
        ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_SSL://127.0.0.1:0"),
        ("listener.name.sasl_ssl.plain.sasl.jaas.config", &users),
    ];
    let settings = [&rig::SETTINGS[1..4], &pki.settings(&settings)].concat();
    let (mut old, mut new) = (Side::start(Backend::Epoll, &settings), guarded());
    let [open, closed] = ["open", "closed"].map(|it| old.client.create_named(&name(it), 1, &[]));
    write(&mut old.client, &open, &["a"]);
    let rights = [DESCRIBE, DESCRIBE_CONFIGS].map(|it| allow(it, TOPIC, "*"));
    create(&mut old.client, &[&rights[..], &[allow(READ, TOPIC, "open")]].concat());

    let store = pki.write("theirs.pem", pki.authority());
    let file = |password| {
        let tls = format!("ssl.truststore.type=PEM\nssl.truststore.location={store}\n");
        pki.write(
            "source",
            format!("security.protocol=SASL_SSL\n{tls}{}", login("alice", password)),
        )
    };
    let plain = format!("link create old --from {}", old.broker.listener("SASL_SSL"));
    let with = |password| format!("{plain} --from-config {}", file(password));
    let mut printed = new.operator.fails(&plain, "TLS or SASL");
    assert!(!new.operator.fails(&with("wrong-horse"), "SASL").contains("wrong-horse"));
    printed += &new.operator.fails(&with(SECRET), "no right");
    let plan = new.operator.ok(&format!("{} --no-acls --dry-run", with(SECRET)));
    assert!(plan.contains("any group that the link's user may not describe"), "{plan}");
    create(&mut old.client, &[on_cluster(DESCRIBE)]);
    printed += &new.operator.ok(&with(SECRET));
    assert!(printed.contains("topic closed: the link's user has no right to read it"), "{printed}");

    // A partition that is no longer served falls behind, though its feed has answers.
    create(&mut old.client, &[allow(READ, TOPIC, "closed")]);
    let closed_copy = twin(&mut new.client, &closed);
    await_same(&mut old.client, &mut new.client, &closed, 0);
    create(&mut old.client, &[allow(READ, TOPIC, "closed").with_permission_type(rig::DENY)]);
    new.operator.await_line("problems", "closed-0: the link's user has no right to read it");
    let behind = || new.broker.metrics().sum("tailrace_link_lag_seconds", &[]);
    eventually("the lag grows", || (behind() > 3.0).then_some(()));
    assert_eq!(new.client.end_offset(&closed_copy, 0), 0);
    new.operator.fails(&format!("link set old --from {}", old.address()), "--from-config again");

    // The brokers need none of the operator's files.
    std::fs::remove_file(Path::new(&store)).unwrap();
    new = Side::on(new.broker.restart_with(Backend::Epoll, &rig::SETTINGS));
    write(&mut old.client, &open, &["b"]);
    await_same(&mut old.client, &mut new.client, &open, 0);
    for line in ["link status old", "link status old --json", "link list --json"] {
        printed += &new.operator.ok(line);
    }
    printed += &new.operator.ok("config get --topic open --all");
    assert!(!printed.contains("any group") && !printed.contains(SECRET), "{printed}");
}

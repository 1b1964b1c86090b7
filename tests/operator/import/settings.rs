//! Settings, quotas, ACLs and credentials.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeConfigsRequest};
use serde_json::json;
use tailrace_kit::batches::{at, edited, of_size};
use tailrace_kit::{Client, eventually, requests};
use tailrace_protocol::client::{Dialer, Login, Mechanism, SecurityProtocol};

use super::rig::*;

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// Returns once retention has deleted a record of 2020 from a new topic, and so has been through all.
fn await_retention(client: &mut Client) {
    for _pass in 0..2 {
        let topic = client.create_topic(1, &[]);
        let time = 1_577_836_800_000i64.to_be_bytes();
        let old = edited(&of_size(100), at::MAX_TIMESTAMP - 8, &[time, time].concat());
        client.produce(&topic, 0, old).unwrap();
        eventually("retention has run", || {
            (client.list_offset(&topic, 0, requests::EARLIEST).unwrap().offset == 1).then_some(())
        });
    }
}

#[test]
fn retention_from_kafkas_file_survives_a_start_without_it() {
    for (arguments, kept) in [(&[][..], "-1"), (&CONFIG, "3153600000000")] {
        let rig = Rig::new();
        let report = rig.import(arguments);
        assert_eq!(settings_of(&report, "archive"), &json!({ "retention.ms": kept }));
        assert_eq!(settings_of(&report, "remade"), &json!({ "retention.ms": kept }));
        assert_eq!(settings_of(&report, "profiles").get("retention.ms"), None);
        assert_warns(&report, "\"archive, orders, remade: ");
        let (_broker, mut client) = rig.start();
        await_retention(&mut client);
        assert_eq!(read(&mut client, "archive", 0), numbered("archive 0", 0..4));
        assert_eq!(read(&mut client, "audit", 0), numbered("audit", 2..4));
    }
}

#[test]
fn dynamic_default_beats_the_file_and_is_not_pinned() {
    let rig = Rig::new();
    rig.configure("", "log.retention.ms", "3000000000000");
    for arguments in [&["--dry-run"][..], &CONFIG] {
        assert_eq!(settings_of(&rig.import(arguments), "archive"), &json!({}));
    }
}

#[test]
fn compaction_that_was_inherited_needs_the_file() {
    let rig = Rig::new();
    rig.add_metadata(4, &[&[2], &text("profiles"), &text("cleanup.policy"), &[0]]);
    rig.refuses(&[], "profiles: it was compacted");
    rig.add_to_config("log.cleanup.policy=compact");
    assert_eq!(settings_of(&rig.import(&CONFIG), "profiles")["cleanup.policy"], "compact");
}

#[test]
fn dynamic_settings_and_quotas_are_in_force() {
    let rig = Rig::new();
    let report = rig.import(&[]);
    let audit = json!({ "max.message.bytes": "5000", "retention.ms": "3153600000000" });
    assert_eq!(settings_of(&report, "audit"), &audit);
    assert_warns(&report, "connection_creation_rate: this kind of quota is not enforced");
    assert!(!report.to_string().contains("left out: log.cleaner.backoff.ms"), "{report}");

    let (_broker, mut client) = rig.start();
    for (name, most_bytes) in [("audit", 5000), ("archive", 200_000)] {
        let topic = topic(&mut client, name);
        assert_eq!(client.produce(&topic, 0, of_size(most_bytes)), Ok(4));
        let refused = client.produce(&topic, 0, of_size(most_bytes + 1));
        assert_eq!(refused, Err(ResponseError::MessageTooLarge));
    }
    let node = (DescribeConfigsResource::default().with_resource_type(4))
        .with_resource_name("7".into())
        .with_configuration_keys(Some(vec!["log.index.interval.bytes".into()]));
    let described = client.call(&DescribeConfigsRequest::default().with_resources(vec![node]));
    let config = &described.results[0].configs[0];
    assert_eq!((config.value.as_deref(), config.config_source), (Some("1024"), 2));

    let entries = client.call(&DescribeClientQuotasRequest::default()).entries.unwrap();
    let quotas = Vec::from_iter(entries.iter().map(|it| {
        let (entity, quota) = (&it.entity[0], &it.values[0]);
        (
            entity.entity_type.as_str(),
            entity.entity_name.as_deref(),
            quota.key.as_str(),
            quota.value,
        )
    }));
    let replayer = ("client-id", Some("replayer"), "consumer_byte_rate", 1_048_576.0);
    assert_eq!(quotas, [replayer, ("user", None, "producer_byte_rate", 2_097_152.0)]);
}

#[test]
fn setting_that_kafka_removed_is_left_out_and_an_invalid_one_refuses() {
    let rig = Rig::new();
    rig.configure("audit", "message.format.version", "3.0");
    assert_warns(&rig.import(&["--dry-run"]), "audit: left out: unknown topic key message.format");
    rig.configure("audit", "segment.bytes", "1000");
    rig.refuses(&[], "audit: segment.bytes must be");
}

#[test]
fn changes_of_a_metadata_transaction_count_only_once_it_ends() {
    let (rig, [begin, end, abort]) = (Rig::new(), [23, 24, 25]);
    for (value, ending) in [("1", Some(end)), ("2", Some(abort)), ("3", None)] {
        rig.add_metadata(begin, &[]);
        rig.configure("audit", "flush.messages", value);
        ending.inspect(|&kind| rig.add_metadata(kind, &[]));
    }
    assert_eq!(settings_of(&rig.import(&["--dry-run"]), "audit")["flush.messages"], "1");
}

#[test]
fn tiered_topic_is_imported_only_on_request() {
    let rig = Rig::new();
    rig.configure("archive", "remote.storage.enable", "true");
    rig.configure("archive", "local.retention.ms", "1000");
    rig.refuses(&[], "archive: it is tiered");
    let report = rig.import(&["--local-only"]);
    assert_eq!(settings_of(&report, "archive"), &json!({ "retention.ms": "-1" }));
}

#[test]
fn acls_and_credentials_come_only_with_the_file_that_enforces_them() {
    let mut rig = Rig::new();
    rig.from = vec!["a", "b", "secured"];
    rig.refuses(&[], "ACLs (1) and SCRAM credentials (1) would be dropped");
    rig.refuses(&CONFIG, "ACLs (1) would not be enforced");
    rig.add_to_config(&format!("authorizer.class.name={AUTHORIZER}"));
    rig.import(&CONFIG);

    let broker = (rig.builder().set("authorizer.class.name", AUTHORIZER))
        .set("listeners", "SASL_PLAINTEXT://127.0.0.1:0")
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-256");
    let broker = broker.start().unwrap();
    let log_in = |user: &str| {
        let login = Login::new(Mechanism::ScramSha256, user, &format!("{user}-secret"));
        let dialer = Dialer::new(SecurityProtocol::SaslPlaintext, None, Some(login)).unwrap();
        Client::dial(&dialer, &broker.bootstrap_servers())
    };
    assert!(log_in("former").is_err());
    let mut reader = log_in("reader").unwrap();
    assert!(reader.describe(&requests::name("orders")).is_ok());
    let denied = reader.describe(&requests::name("audit"));
    assert_eq!(denied.err(), Some(ResponseError::TopicAuthorizationFailed));
}

#[test]
fn secrets_that_cannot_be_kept_refuse_the_import_and_are_not_shown() {
    let rig = Rig::new();
    let (owner, id) = (text("User:a"), text("the-token"));
    rig.add_metadata(10, &[&owner, &owner, &[2], &owner, &[0; 24], &id]);
    rig.refuses(&CONFIG, "delegation tokens (1) would be dropped");
    rig.add_metadata(26, &[&id]);
    rig.import(&["--dry-run"]);

    rig.configure("", "listener.name.in.plain.sasl.jaas.config", "user_a=\"hunter2\"");
    rig.refuses(&CONFIG, "sasl.jaas.config: this dynamic broker setting would be dropped");
    assert!(!rig.run(&CONFIG).2.contains("hunter2"));
}

//! Dynamic values: how they layer, how they are edited, and how they are described.

use std::collections::BTreeMap;

use super::*;
use crate::layers::Source;
use crate::{Altered, Described, Edit, Objection, Target};

const DAY_MS: u128 = 86_400_000;

fn set(key: &str, value: &str) -> (String, Edit) {
    (key.to_owned(), Edit::Set(value.to_owned()))
}

fn alter(target: Target, edits: &[(String, Edit)]) -> Result<Altered, Objection> {
    load("").alter(target, BTreeMap::new(), edits)
}

fn synonyms(described: &Described) -> Vec<String> {
    let line = |it: &crate::describe::Synonym| {
        format!("{:?}:{}={}", it.source, it.name, it.value.as_deref().unwrap_or("null"))
    };
    described.synonyms.iter().map(line).collect()
}

#[test]
fn roll_time_follows_retention_unless_it_is_set() {
    for (file, overrides, expected) in [
        ("", &[][..], DAY_MS / 2),
        ("log.retention.hours=14", &[], 3_600_000),
        ("", &[("retention.ms", "28000")], 2_000),
        ("", &[("retention.ms", "0")], 1_000),
        ("", &[("retention.ms", "9223372036854775807")], 7 * DAY_MS),
        ("", &[("retention.ms", "-1")], 7 * DAY_MS),
        ("log.retention.hours=-1", &[], 7 * DAY_MS),
        ("", &[("cleanup.policy", "compact")], 7 * DAY_MS),
        ("", &[("cleanup.policy", "compact,delete")], DAY_MS / 2),
        ("log.roll.hours=168", &[("retention.ms", "1")], 7 * DAY_MS),
        ("", &[("segment.ms", "5")], 5),
    ] {
        let (settings, overrides) = (load(file), pairs(overrides));
        assert_eq!(
            settings.topic(&overrides).log.segment_span.as_millis(),
            expected,
            "{file} {overrides:?}"
        );
        let described = settings.describe_topic(&overrides, 1, |key| key == "segment.ms");
        assert_eq!(described[0].value, Some(expected.to_string()));
    }
    let described = load("").describe_broker(1, |key| key == "log.roll.ms");
    assert_eq!(described[0].value.as_deref(), Some("43200000"));
}

#[test]
fn topic_beats_broker_beats_cluster_beats_file_and_all_are_listed() {
    let (cluster, broker) =
        (pairs(&[("log.retention.ms", "3")]), pairs(&[("log.retention.ms", "2")]));
    let (file, none) = (load("log.retention.hours=1"), pairs(&[]));
    let both = file.with_dynamic(&cluster, &broker);
    assert_eq!(both.topic(&none).log.retention, millis(2));
    assert_eq!(both.with_dynamic(&cluster, &none).topic(&none).log.retention, millis(3));
    assert_eq!(both.with_dynamic(&none, &none).topic(&none).log.retention, millis(3_600_000));

    let described =
        both.describe_topic(&pairs(&[("retention.ms", "1")]), 1, |it| it == "retention.ms");
    let expected = [
        "Topic:retention.ms=1",
        "DynamicBroker:log.retention.ms=2",
        "DynamicCluster:log.retention.ms=3",
        "File:log.retention.hours=1",
    ];
    assert_eq!(synonyms(&described[0]), expected);
    let defaults = both.describe_cluster_defaults(|_| true);
    assert_eq!(defaults.iter().flat_map(synonyms).collect::<Vec<_>>(), [expected[2]]);
}

#[test]
fn only_a_different_value_from_start_up_counts_as_hidden() {
    let file = load("log.retention.hours=1\nmessage.max.bytes=5000");
    let cluster = pairs(&[("log.retention.ms", "7"), ("message.max.bytes", "5000")]);
    let broker = pairs(&[("log.retention.ms", "8"), ("log.roll.ms", "9")]);
    let hidden = file.with_dynamic(&cluster, &broker).hidden_values();
    assert_eq!(hidden.len(), 1, "{hidden:?}");
    assert_has(&hidden[0], "server.properties:1: log.retention.hours=1 is hidden by the dynamic");
    assert_has(&hidden[0], "broker setting log.retention.ms=8");
}

#[test]
fn broker_key_that_would_not_take_effect_is_refused_with_the_way_out() {
    for (target, key, value, why) in [
        (Target::Broker, "log.retention.hours", "1", "set log.retention.ms instead"),
        (Target::Broker, "num.partitions", "2", "is read-only"),
        (Target::Cluster, "max.connections", "5", "under 100 could shut out"),
        (Target::Broker, "max.connections.per.ip", "0", "under 1 could shut out"),
        (Target::Broker, "max.connections.per.ip.overrides", "host", "HOST:COUNT"),
        (Target::Broker, "max.connections.per.ip.overrides", "[::1]:0", "shut out this host"),
        (Target::Cluster, "producer.id.expiration.ms", "5", "only at start-up"),
        (Target::Cluster, "ssl.protocol", "TLSv1.2", "name a broker"),
        (Target::Broker, "ssl.client.auth", "required", "only at start-up"),
        (Target::Broker, "listener.name.a.max.connections", "5", "single listeners"),
        (Target::Broker, "log.roll.ms", "", "must be a whole number"),
        (Target::Broker, "ssl.provider", &"x".repeat(40_000), "at most 32767 bytes"),
        (Target::Broker, "ssl.key.password", "hunter2", "only at start-up"),
        (Target::Broker, "ssl.provider", "https://me:hunter2@host", "unencrypted"),
    ] {
        let Err(Objection::Invalid(message)) = alter(target, &[set(key, value)]) else {
            panic!("{key} is not refused as invalid");
        };
        assert_has(&message, why);
        assert!(!message.contains("hunter2"));
    }
}

#[test]
fn unknown_key_is_refused_with_the_right_one_whatever_the_edit() {
    for (target, key, right) in [
        (Target::Broker, "log.segment.ms", "log.roll.ms"),
        (Target::Cluster, "segment.ms", "log.roll.ms"),
        (Target::Topic, "log.segment.ms", " segment.ms"),
    ] {
        for edit in [Edit::Set("1".into()), Edit::Delete] {
            let objection = alter(target, &[(key.to_owned(), edit)]).unwrap_err();
            assert!(
                matches!(&objection, Objection::Unknown(it) if it.ends_with(right)),
                "{objection:?}"
            );
        }
    }
}

#[test]
fn list_edits_start_from_the_value_in_force() {
    let settings = load("log.cleanup.policy=compact");
    let policy = |own: &[(&str, &str)], edit| {
        let edits = [("cleanup.policy".to_owned(), edit)];
        settings.alter(Target::Topic, pairs(own), &edits).unwrap().values["cleanup.policy"].clone()
    };
    assert_eq!(policy(&[], Edit::Append("compact".into())), "compact");
    assert_eq!(policy(&[], Edit::Append(" delete".into())), "compact,delete");
    let own = [("cleanup.policy", "delete,compact")];
    assert_eq!(policy(&own, Edit::Subtract("compact,other".into())), "delete");
    let not_a_list = [("retention.ms".to_owned(), Edit::Append("1".into()))];
    assert!(matches!(alter(Target::Topic, &not_a_list), Err(Objection::Invalid(_))));
}

#[test]
fn minimum_lag_above_the_maximum_is_refused_across_layers() {
    let settings = load("log.cleaner.max.compaction.lag.ms=10");
    for (target, key) in [
        (Target::Topic, "min.compaction.lag.ms"),
        (Target::Cluster, "log.cleaner.min.compaction.lag.ms"),
    ] {
        assert!(settings.alter(target, pairs(&[]), &[set(key, "10")]).is_ok());
        assert!(settings.alter(target, pairs(&[]), &[set(key, "11")]).is_err());
    }
    let file = "log.cleaner.max.compaction.lag.ms=10\nlog.cleaner.min.compaction.lag.ms=11";
    assert_has(&errors(file), ":2: min.compaction.lag.ms would be 11");
}

#[test]
fn key_without_effect_says_so_when_set_and_when_described() {
    let altered = alter(Target::Cluster, &[set("num.io.threads", "16"), set("log.roll.ms", "5")]);
    assert_has(&altered.unwrap().remarks.concat(), "num.io.threads has no effect: it tunes");
    assert!(alter(Target::Topic, &[set("preallocate", "false")]).unwrap().remarks.is_empty());

    let (settings, overrides) =
        (load(""), pairs(&[("cleanup.policy", "compact"), ("retention.ms", "1")]));
    let help = |key| settings.describe_topic(&overrides, 1, |it| it == key)[0].documentation();
    assert_has(&help("preallocate"), "No effect: segments grow");
    assert_has(&help("retention.ms"), "No effect: cleanup.policy lacks delete");
    assert!(!help("delete.retention.ms").contains("No effect"));
    let findings = settings.check_topic_overrides(&overrides).unwrap();
    assert_has(&findings[0].to_string(), "retention.ms has no effect");
}

#[test]
fn broker_description_shows_flags_and_no_secret() {
    let file =
        "ssl.key.password=hunter2\ntailrace.remote.endpoint=https://me:hunter2@s\nlog.dirs=/a";
    let inputs = Inputs { data_dir: Some("/flag".into()), ..Inputs::default() };
    let described = load_with(file, inputs).unwrap().describe_broker(1, |_| true);
    assert!(!format!("{described:?}").contains("hunter2"));
    let find = |name| described.iter().find(|it| it.name == name).unwrap();
    assert!(find("ssl.key.password").sensitive && find("tailrace.remote.endpoint").sensitive);
    assert_eq!(
        (find("log.dirs").value.as_deref(), find("log.dirs").source),
        (Some("/flag"), Source::Flag)
    );
    assert!(find("listeners").read_only && !find("message.max.bytes").read_only);
    assert!(described.iter().all(|it| !it.documentation().is_empty()));
}

#[test]
fn several_directories_keep_their_order() {
    let settings = load("log.dirs=/b, /a");
    assert_eq!(settings.broker().log_dirs, ["/b", "/a"].map(std::path::PathBuf::from));
}

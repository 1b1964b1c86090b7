use tailrace_engine::batch::BatchRules;
use tailrace_engine::{Compression, Durability, LogConfig};

use super::*;
use crate::layers::Source;
use crate::{Described, TopicConfig};

#[test]
fn defaults_are_kafkas_but_for_the_roll_time() {
    let mut log = LogConfig::default();
    log.segment_bytes = 1 << 30;
    log.segment_span = Duration::from_hours(12);
    log.segment_jitter = Duration::ZERO;
    log.segment_index_bytes = 10 << 20;
    log.index_interval_bytes = 4096;
    log.retention = millis(7 * 86_400_000);
    let expected = TopicConfig {
        rules: BatchRules {
            max_bytes: 1_048_588,
            log_append_time: false,
            before_max_ms: i64::MAX,
            after_max_ms: 3_600_000,
            require_keys: false,
            compression: None,
        },
        log,
        compact: false,
        delete: true,
        retention_ms: Some(7 * 86_400_000),
        retention_bytes: None,
        is_tiered: false,
        min_insync_replicas: None,
        allows_unclean_election: false,
        throttled_leaders: crate::Throttled::Listed(Vec::new()),
        throttled_followers: crate::Throttled::Listed(Vec::new()),
    };
    assert_eq!(load("").topic(&pairs(&[])), expected);

    let compacted = load("").topic(&pairs(&[("cleanup.policy", "compact")]));
    assert!(compacted.compact && !compacted.delete && compacted.log.retention.is_none());
    let compaction = compacted.log.compaction.unwrap();
    assert_eq!(compaction.tombstone_retention, Duration::from_hours(24));
    assert_eq!((compaction.min_lag, compaction.max_lag), (Duration::ZERO, None));
    assert_eq!(compaction.min_dirty_ratio, 0.5);
}

#[test]
fn override_beats_the_brokers_value() {
    let settings =
        load("log.flush.interval.messages=1\nlog.flush.interval.ms=9\ncompression.type=gzip");
    let topic = settings.topic(&pairs(&[
        ("flush.ms", " 0 "),
        ("compression.type", "uncompressed"),
        ("cleanup.policy", "delete, compact"),
        ("message.timestamp.type", "LogAppendTime"),
    ]));
    assert_eq!((topic.log.flush_messages, topic.log.flush_interval), (Some(1), millis(0)));
    assert_eq!(topic.rules.compression, Some(Compression::None));
    assert!(topic.rules.require_keys && topic.rules.log_append_time);
}

#[test]
fn only_its_own_key_makes_a_topic_buffered() {
    let durability = |broker, topic: &[_]| load(broker).topic(&pairs(topic)).log.durability;
    let [synced, buffered] = ["synced", "buffered"].map(|it| ("tailrace.durability", it));
    let flush = ("flush.messages", "1000");
    assert_eq!(durability("log.flush.interval.ms=9", &[flush]), Durability::Synced);
    assert_eq!(durability("", &[buffered]), Durability::Buffered);
    assert_eq!(durability("tailrace.durability=buffered", &[]), Durability::Buffered);
    assert_eq!(durability("tailrace.durability=buffered", &[synced]), Durability::Synced);

    let findings = |topic: &[_]| load("").check_topic_overrides(&pairs(topic)).unwrap();
    assert_has(&findings(&[flush])[0].to_string(), "no effect: tailrace.durability is synced");
    assert!(findings(&[flush, buffered]).is_empty());
}

#[test]
fn bad_override_is_refused_with_the_right_key_and_skipped_if_stored() {
    let settings = load("");
    for (key, value, why) in [
        ("log.segment.ms", "1", "the nearest real key is segment.ms"),
        ("retension.ms", "1", "the nearest real key is retention.ms"),
        ("log.retention.hours", "1", "on a topic, use retention.ms"),
        ("num.partitions", "1", "cannot be set on a topic"),
        ("message.format.version", "2.8", "Kafka removed it"),
        ("segment.bytes", "1024", "segment.bytes must be a whole number from 1048576"),
        ("segment.ms", "", "segment.ms must be"),
        ("retention.ms", "-2", "retention.ms must be"),
        ("cleanup.policy", "remove", "a list of compact, delete"),
        ("compression.gzip.level", "0", "-1 or above zero"),
        ("remote.storage.enable", "yes", "true or false"),
        ("tailrace.durability", "none", "one of synced, buffered"),
        ("tailrace.journal.bytes", "1048576", "cannot be set on a topic"),
    ] {
        let overrides = pairs(&[(key, value)]);
        assert_has(&settings.check_topic_overrides(&overrides).unwrap_err(), why);
        assert_eq!(settings.topic(&overrides), settings.topic(&pairs(&[])));
    }
}

#[test]
fn override_without_effect_is_accepted_with_a_finding() {
    let overrides =
        pairs(&[("preallocate", "true"), ("segment.ms", "1"), ("remote.storage.enable", "false")]);
    let findings = load("").check_topic_overrides(&overrides).unwrap();
    assert_eq!(findings.len(), 1);
    assert_has(&findings[0].to_string(), "preallocate has no effect");
}

#[test]
fn description_has_every_key_with_its_source_and_can_be_set_back() {
    let settings = load("log.retention.minutes=2");
    let described = settings.describe_topic(&pairs(&[("segment.ms", "5")]), 1, |_| true);
    let find = |name| {
        let Described { value, source, .. } = described.iter().find(|d| d.name == name).unwrap();
        (value.as_deref().unwrap(), *source, source.wire_code())
    };
    assert_eq!(described.len(), 38);
    assert_eq!(find("segment.ms"), ("5", Source::Topic, 1));
    assert_eq!(find("retention.ms"), ("120000", Source::File, 4));
    assert_eq!(find("flush.ms"), ("9223372036854775807", Source::Default, 5));
    let all = described.iter().map(|d| (d.name.to_owned(), d.value.clone().unwrap())).collect();
    settings.check_topic_overrides(&all).unwrap();
}

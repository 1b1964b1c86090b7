//! A topic's settings: its own overrides on top of the broker's values.

use std::collections::BTreeMap;
use std::str::FromStr;

use tailrace_engine::Compression;

use super::finding::{Finding, Origin, Source};
use super::layers::Layers;
use super::replication::Throttled;
use super::setting::{Setting, Status, items};
use super::{registry, suggest};

pub(super) type Overrides = BTreeMap<String, String>;

/// A segment is deleted whole, so records outlive retention by up to one roll time.
const ROLLS_PER_RETENTION: u64 = 14;
const DERIVED_ROLL_MS: (u64, u64) = (1_000, 7 * 86_400_000);

/// Each limit on what a tiered topic keeps on disk, with the limit on all that it keeps.
pub(super) const LOCAL_LIMITS: [[&str; 2]; 2] = [LOCAL_MS, LOCAL_BYTES];
const LOCAL_MS: [&str; 2] = ["local.retention.ms", "retention.ms"];
const LOCAL_BYTES: [&str; 2] = ["local.retention.bytes", "retention.bytes"];
pub(super) const SAME_AS_TOTAL: i64 = -2;

/// The honoured topic settings. `docs/reference/settings.md` gives each key's meaning and range.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    /// `segment.bytes`
    pub segment_bytes: u64,
    /// `segment.ms`, or the roll time that follows from retention where it is not set.
    pub segment_ms: i64,
    /// `segment.jitter.ms`
    pub segment_jitter_ms: i64,
    /// `segment.index.bytes`
    pub segment_index_bytes: u64,
    /// `index.interval.bytes`
    pub index_interval_bytes: u32,
    /// `flush.messages`. `None` is never.
    pub flush_messages: Option<u64>,
    /// `flush.ms`. `None` is never.
    pub flush_ms: Option<u64>,
    /// `max.message.bytes`
    pub max_message_bytes: usize,
    /// Whether `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    /// `message.timestamp.before.max.ms`
    pub timestamp_before_max_ms: i64,
    /// `message.timestamp.after.max.ms`
    pub timestamp_after_max_ms: i64,
    /// `compression.type`. `None` keeps the producer's.
    pub compression: Option<Compression>,
    /// `min.insync.replicas`. `None` leaves it to each partition's number of replicas.
    pub min_insync_replicas: Option<usize>,
    /// `unclean.leader.election.enable`
    pub allows_unclean_election: bool,
    /// This broker's part of `leader.replication.throttled.replicas`.
    pub throttled_leaders: Throttled,
    /// This broker's part of `follower.replication.throttled.replicas`.
    pub throttled_followers: Throttled,
    /// Whether `cleanup.policy` has `compact`. Never on a tiered topic, whatever it inherits.
    pub compact: bool,
    /// Whether `cleanup.policy` has `delete`. Without it the two retention limits do not apply.
    pub delete: bool,
    /// `retention.ms`. `None` is no limit.
    pub retention_ms: Option<u64>,
    /// `retention.bytes`. `None` is no limit.
    pub retention_bytes: Option<u64>,
    /// `delete.retention.ms`
    pub delete_retention_ms: u64,
    /// `min.compaction.lag.ms`
    pub min_compaction_lag_ms: u64,
    /// `max.compaction.lag.ms`. `None` is no limit.
    pub max_compaction_lag_ms: Option<u64>,
    /// `min.cleanable.dirty.ratio`
    pub min_cleanable_dirty_ratio: f64,
    /// `remote.storage.enable`, whether or not this broker has a store.
    pub is_tiered: bool,
    /// The opposite of `remote.log.copy.disable`.
    pub copies: bool,
    /// `local.retention.ms`, or `retention_ms` if that is -2 or the topic is not tiered. `None` is no
    /// limit. It applies whatever `delete` is.
    pub local_retention_ms: Option<u64>,
    /// The same for `local.retention.bytes`.
    pub local_retention_bytes: Option<u64>,
}

pub(super) struct Topic<'a> {
    pub layers: &'a Layers,
    pub overrides: &'a Overrides,
}

impl Topic<'_> {
    pub fn resolve(&self, key: &str, setting: &'static Setting) -> (String, Source) {
        let own = self.overrides.get(key).and_then(|it| setting.parse_given(key, it.trim()).ok());
        if let Some(value) = own {
            return (value, Source::Topic);
        }
        match self.layers.resolve(setting) {
            (None, source) if key == "segment.ms" => (self.derived_roll_ms().to_string(), source),
            (value, source) => (value.unwrap_or_default(), source),
        }
    }

    /// Why an honoured key does nothing under this topic's other settings, if that is so.
    pub fn idle_because(&self, key: &str) -> Option<&'static str> {
        match key {
            "retention.ms" | "retention.bytes" if !self.has_policy("delete") => {
                Some("cleanup.policy lacks delete")
            }
            "delete.retention.ms"
            | "min.compaction.lag.ms"
            | "max.compaction.lag.ms"
            | "min.cleanable.dirty.ratio"
                if !self.has_policy("compact") =>
            {
                Some("cleanup.policy lacks compact")
            }
            "local.retention.ms" | "local.retention.bytes" | "remote.log.copy.disable"
                if !self.is_tiered() =>
            {
                Some("remote.storage.enable is not true")
            }
            _ => None,
        }
    }

    pub fn check_lags(&self) -> Result<(), String> {
        let (min, max): (u64, u64) =
            (self.value("min.compaction.lag.ms"), self.value("max.compaction.lag.ms"));
        if min <= max {
            return Ok(());
        }
        Err(format!("min.compaction.lag.ms would be {min}, above max.compaction.lag.ms of {max}"))
    }

    fn derived_roll_ms(&self) -> u64 {
        let (least, most) = DERIVED_ROLL_MS;
        let is_limited = self.is_tiered() || self.has_policy("delete");
        let retention = self.local_limit(LOCAL_MS).filter(|_| is_limited);
        retention.map_or(most, |ms| (ms / ROLLS_PER_RETENTION).clamp(least, most))
    }

    pub fn is_tiered(&self) -> bool {
        self.value("remote.storage.enable")
    }

    fn local_limit(&self, [local, total]: [&str; 2]) -> Option<u64> {
        let has_own = self.is_tiered() && self.value::<i64>(local) != SAME_AS_TOTAL;
        self.unless_negative(if has_own { local } else { total })
    }

    pub fn has_policy(&self, policy: &str) -> bool {
        items(&self.value::<String>("cleanup.policy")).any(|item| item == policy)
    }

    fn unless_negative(&self, key: &str) -> Option<u64> {
        self.value::<i64>(key).try_into().ok()
    }

    pub fn value<T: FromStr>(&self, key: &str) -> T {
        registry::topic_key(key)
            .and_then(|(setting, _)| self.resolve(key, setting).0.parse().ok())
            .unwrap_or_else(|| panic!("{key} is read as a type it does not have"))
    }
}

impl TopicConfig {
    pub(super) fn resolve(layers: &Layers, overrides: &Overrides) -> TopicConfig {
        let topic = Topic { layers, overrides };
        let limit = |key| Some(topic.value::<u64>(key)).filter(|&n| n != i64::MAX as u64);
        let throttled =
            |key| Throttled::parse(&topic.value::<String>(key), layers.value("node.id"));
        TopicConfig {
            segment_bytes: topic.value("segment.bytes"),
            segment_ms: topic.value("segment.ms"),
            segment_jitter_ms: topic.value("segment.jitter.ms"),
            segment_index_bytes: topic.value("segment.index.bytes"),
            index_interval_bytes: topic.value("index.interval.bytes"),
            flush_messages: limit("flush.messages"),
            flush_ms: limit("flush.ms"),
            max_message_bytes: topic.value("max.message.bytes"),
            log_append_time: topic.value::<String>("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: topic.value("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: topic.value("message.timestamp.after.max.ms"),
            compression: match topic.value::<String>("compression.type").as_str() {
                "uncompressed" => Some(Compression::None),
                "gzip" => Some(Compression::Gzip),
                "snappy" => Some(Compression::Snappy),
                "lz4" => Some(Compression::Lz4),
                "zstd" => Some(Compression::Zstd),
                _ => None,
            },
            min_insync_replicas: topic.value::<String>("min.insync.replicas").parse().ok(),
            allows_unclean_election: topic.value("unclean.leader.election.enable"),
            throttled_leaders: throttled("leader.replication.throttled.replicas"),
            throttled_followers: throttled("follower.replication.throttled.replicas"),
            compact: topic.has_policy("compact") && !topic.is_tiered(),
            delete: topic.has_policy("delete"),
            retention_ms: topic.unless_negative("retention.ms"),
            retention_bytes: topic.unless_negative("retention.bytes"),
            delete_retention_ms: topic.value("delete.retention.ms"),
            min_compaction_lag_ms: topic.value("min.compaction.lag.ms"),
            max_compaction_lag_ms: limit("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: topic.value("min.cleanable.dirty.ratio"),
            is_tiered: topic.is_tiered(),
            copies: !topic.value::<bool>("remote.log.copy.disable"),
            local_retention_ms: topic.local_limit(LOCAL_MS),
            local_retention_bytes: topic.local_limit(LOCAL_BYTES),
        }
    }
}

/// The error names the key that was probably meant.
pub(super) fn look_up(key: &str) -> Result<(&'static Setting, Status), String> {
    registry::topic_key(key).ok_or_else(|| match registry::foreign(key) {
        Some(reason) => format!("unknown topic key {key:.100}: {reason}"),
        None => suggest::unknown_topic_key(key),
    })
}

pub(super) fn check(layers: &Layers, overrides: &Overrides) -> Result<Vec<Finding>, String> {
    let (topic, mut findings) = (Topic { layers, overrides }, Vec::new());
    for (key, value) in overrides {
        let (setting, status) = look_up(key)?;
        setting.parse_live(key, value, status)?;
        if let Status::NoEffect(reason) = topic.idle_because(key).map_or(status, Status::NoEffect) {
            findings.push(Finding::new(&Origin::Topic, format!("{key} has no effect: {reason}")));
        }
    }
    topic.check_lags().map(|()| findings)
}

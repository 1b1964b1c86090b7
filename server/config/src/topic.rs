//! A topic's settings: its own overrides on top of the broker's values.

use std::collections::BTreeMap;

use tailrace_engine::Compression;

use super::finding::{Finding, Origin, Source};
use super::keys::*;
use super::layers::Layers;
use super::registry::{self, TopicKey, Value};
use super::replication::Throttled;
use super::setting::{Setting, Status, items};
use super::suggest;

pub(super) type Overrides = BTreeMap<String, String>;

/// A segment is deleted whole, so records outlive retention by up to one roll time.
const ROLLS_PER_RETENTION: u64 = 14;
const DERIVED_ROLL_MS: (u64, u64) = (1_000, 7 * 86_400_000);

/// Each limit on what a tiered topic keeps on disk, with the limit on all that it keeps.
pub(super) const LOCAL_LIMITS: [[TopicKey<i64>; 2]; 2] = [LOCAL_MS, LOCAL_BYTES];
const LOCAL_MS: [TopicKey<i64>; 2] = [LOCAL_RETENTION_MS, RETENTION_MS];
const LOCAL_BYTES: [TopicKey<i64>; 2] = [LOCAL_RETENTION_BYTES, RETENTION_BYTES];
pub(super) const SAME_AS_TOTAL: i64 = -2;

const RETENTION_KEYS: [&str; 2] = [RETENTION_MS.name(), RETENTION_BYTES.name()];
const COMPACTION_KEYS: [&str; 4] = [
    DELETE_RETENTION_MS.name(),
    MIN_COMPACTION_LAG_MS.name(),
    MAX_COMPACTION_LAG_MS.name(),
    MIN_CLEANABLE_DIRTY_RATIO.name(),
];
const TIERING_KEYS: [&str; 3] =
    [LOCAL_RETENTION_MS.name(), LOCAL_RETENTION_BYTES.name(), REMOTE_LOG_COPY_DISABLE.name()];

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
    pub fn get<T: Value>(&self, key: TopicKey<T>) -> T {
        key.read(self.resolve(key.setting).0.as_deref())
    }

    fn resolve(&self, setting: &'static Setting) -> (Option<String>, Source) {
        let own = |key| setting.parse_given(key, self.overrides.get(key)?.trim()).ok();
        match setting.topic_key.and_then(own) {
            Some(value) => (Some(value), Source::Topic),
            None => self.layers.resolve(setting),
        }
    }

    /// The value in force, as a description gives it.
    pub fn shown(&self, setting: &'static Setting) -> (String, Source) {
        let (value, source) = self.resolve(setting);
        let derived =
            || (setting.name == SEGMENT_MS.setting.name).then(|| self.roll_ms().to_string());
        (value.or_else(derived).unwrap_or_default(), source)
    }

    /// Why an honoured key does nothing under this topic's other settings, if that is so.
    pub fn idle_because(&self, key: &str) -> Option<&'static str> {
        if RETENTION_KEYS.contains(&key) && !self.has_policy("delete") {
            Some("cleanup.policy lacks delete")
        } else if COMPACTION_KEYS.contains(&key) && !self.has_policy("compact") {
            Some("cleanup.policy lacks compact")
        } else if TIERING_KEYS.contains(&key) && !self.is_tiered() {
            Some("remote.storage.enable is not true")
        } else {
            None
        }
    }

    pub fn check_lags(&self) -> Result<(), String> {
        let (min, max) = (self.get(MIN_COMPACTION_LAG_MS), self.get(MAX_COMPACTION_LAG_MS));
        if min <= max {
            return Ok(());
        }
        Err(format!("min.compaction.lag.ms would be {min}, above max.compaction.lag.ms of {max}"))
    }

    pub fn roll_ms(&self) -> i64 {
        self.get(SEGMENT_MS).unwrap_or_else(|| self.derived_roll_ms() as i64)
    }

    fn derived_roll_ms(&self) -> u64 {
        let (least, most) = DERIVED_ROLL_MS;
        let is_limited = self.is_tiered() || self.has_policy("delete");
        let retention = self.local_limit(LOCAL_MS).filter(|_| is_limited);
        retention.map_or(most, |ms| (ms / ROLLS_PER_RETENTION).clamp(least, most))
    }

    pub fn is_tiered(&self) -> bool {
        self.get(REMOTE_STORAGE_ENABLE)
    }

    fn local_limit(&self, [local, total]: [TopicKey<i64>; 2]) -> Option<u64> {
        let has_own = self.is_tiered() && self.get(local) != SAME_AS_TOTAL;
        self.unless_negative(if has_own { local } else { total })
    }

    pub fn has_policy(&self, policy: &str) -> bool {
        items(&self.get(CLEANUP_POLICY)).any(|item| item == policy)
    }

    fn unless_negative(&self, key: TopicKey<i64>) -> Option<u64> {
        self.get(key).try_into().ok()
    }
}

impl TopicConfig {
    pub(super) fn resolve(layers: &Layers, overrides: &Overrides) -> TopicConfig {
        let topic = Topic { layers, overrides };
        let limit = |key: TopicKey<u64>| Some(topic.get(key)).filter(|&n| n != i64::MAX as u64);
        let throttled =
            |key: TopicKey<String>| Throttled::parse(&topic.get(key), layers.get(NODE_ID));
        TopicConfig {
            segment_bytes: topic.get(SEGMENT_BYTES),
            segment_ms: topic.roll_ms(),
            segment_jitter_ms: topic.get(SEGMENT_JITTER_MS),
            segment_index_bytes: topic.get(SEGMENT_INDEX_BYTES),
            index_interval_bytes: topic.get(INDEX_INTERVAL_BYTES),
            flush_messages: limit(FLUSH_MESSAGES),
            flush_ms: limit(FLUSH_MS),
            max_message_bytes: topic.get(MAX_MESSAGE_BYTES),
            log_append_time: topic.get(MESSAGE_TIMESTAMP_TYPE) == "LogAppendTime",
            timestamp_before_max_ms: topic.get(MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max_ms: topic.get(MESSAGE_TIMESTAMP_AFTER_MAX_MS),
            compression: match topic.get(COMPRESSION_TYPE).as_str() {
                "uncompressed" => Some(Compression::None),
                "gzip" => Some(Compression::Gzip),
                "snappy" => Some(Compression::Snappy),
                "lz4" => Some(Compression::Lz4),
                "zstd" => Some(Compression::Zstd),
                _ => None,
            },
            min_insync_replicas: topic.get(MIN_INSYNC_REPLICAS),
            allows_unclean_election: topic.get(UNCLEAN_LEADER_ELECTION_ENABLE),
            throttled_leaders: throttled(LEADER_REPLICATION_THROTTLED_REPLICAS),
            throttled_followers: throttled(FOLLOWER_REPLICATION_THROTTLED_REPLICAS),
            compact: topic.has_policy("compact") && !topic.is_tiered(),
            delete: topic.has_policy("delete"),
            retention_ms: topic.unless_negative(RETENTION_MS),
            retention_bytes: topic.unless_negative(RETENTION_BYTES),
            delete_retention_ms: topic.get(DELETE_RETENTION_MS),
            min_compaction_lag_ms: topic.get(MIN_COMPACTION_LAG_MS),
            max_compaction_lag_ms: limit(MAX_COMPACTION_LAG_MS),
            min_cleanable_dirty_ratio: topic.get(MIN_CLEANABLE_DIRTY_RATIO),
            is_tiered: topic.is_tiered(),
            copies: !topic.get(REMOTE_LOG_COPY_DISABLE),
            local_retention_ms: topic.local_limit(LOCAL_MS),
            local_retention_bytes: topic.local_limit(LOCAL_BYTES),
        }
    }
}

/// The error names the key that was probably meant.
pub(super) fn look_up(key: &str) -> Result<&'static Setting, String> {
    registry::topic_key(key).ok_or_else(|| match registry::foreign(key) {
        Some(reason) => format!("unknown topic key {key:.100}: {reason}"),
        None => suggest::unknown_topic_key(key),
    })
}

pub(super) fn check(layers: &Layers, overrides: &Overrides) -> Result<Vec<Finding>, String> {
    let (topic, mut findings) = (Topic { layers, overrides }, Vec::new());
    for (key, value) in overrides {
        let setting = look_up(key)?;
        setting.parse_live(key, value)?;
        if let Status::NoEffect(reason) =
            topic.idle_because(key).map_or(setting.status, Status::NoEffect)
        {
            findings.push(Finding::new(&Origin::Topic, format!("{key} has no effect: {reason}")));
        }
    }
    topic.check_lags().map(|()| findings)
}

//! A topic's settings: its own overrides on top of the broker's values.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_engine::batch::BatchRules;
use tailrace_engine::{CompactionConfig, Compression, Durability, LogConfig};

use super::broker::BrokerConfig;
use super::finding::Finding;
use super::keys::*;
use super::layers::{Layers, Origin, Source};
use super::registry::{self, TopicKey, Value};
use super::replication::Throttled;
use super::setting::{Setting, Status, items};
use super::{Settings, suggest};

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
const FLUSH_KEYS: [&str; 2] = [FLUSH_MESSAGES.name(), FLUSH_MS.name()];
const TIERING_KEYS: [&str; 3] =
    [LOCAL_RETENTION_MS.name(), LOCAL_RETENTION_BYTES.name(), REMOTE_LOG_COPY_DISABLE.name()];

/// The honoured topic settings. `docs/reference/settings.md` gives each key's meaning and range.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub rules: BatchRules,
    /// While the topic uploads, its retention is the local one, if that is less.
    pub log: LogConfig,
    /// Whether `cleanup.policy` has `compact`. Never on a tiered topic, whatever it inherits.
    pub compact: bool,
    /// Whether `cleanup.policy` has `delete`.
    pub delete: bool,
    /// The limits on all that it keeps, here and in the store. Without `delete` there are none.
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    /// `remote.storage.enable`, whether or not this broker has a store.
    pub is_tiered: bool,
    /// `None` leaves it to each partition's number of replicas.
    pub min_insync_replicas: Option<usize>,
    pub allows_unclean_election: bool,
    pub throttled_leaders: Throttled,
    pub throttled_followers: Throttled,
}

pub(super) struct Topic<'a> {
    pub layers: &'a Layers,
    pub overrides: &'a Overrides,
}

impl Topic<'_> {
    /// One with no overrides.
    pub fn inheriting(layers: &Layers) -> Topic<'_> {
        static NONE: Overrides = Overrides::new();
        Topic { layers, overrides: &NONE }
    }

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
        } else if FLUSH_KEYS.contains(&key) && self.durability() == Durability::Synced {
            Some(
                "tailrace.durability is synced, so every record is synced before it is acknowledged",
            )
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

    pub fn roll_ms(&self) -> u64 {
        self.get(SEGMENT_MS).unwrap_or_else(|| self.derived_roll_ms())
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

    fn durability(&self) -> Durability {
        match self.get(DURABILITY).as_str() {
            "buffered" => Durability::Buffered,
            _ => Durability::Synced,
        }
    }

    fn local_limit(&self, [local, total]: [TopicKey<i64>; 2]) -> Option<u64> {
        let has_own = self.is_tiered() && self.get(local) != SAME_AS_TOTAL;
        self.get(if has_own { local } else { total }).try_into().ok()
    }

    pub fn has_policy(&self, policy: &str) -> bool {
        items(&self.get(CLEANUP_POLICY)).any(|item| item == policy)
    }

    /// A limit on all that it keeps. Without `delete` in its policy there is none.
    fn total_limit(&self, key: TopicKey<i64>) -> Option<u64> {
        self.get(key).try_into().ok().filter(|_| self.has_policy("delete"))
    }

    /// `None` for Kafka's "never", which is the largest number.
    fn unless_endless(&self, key: TopicKey<u64>) -> Option<u64> {
        Some(self.get(key)).filter(|&number| number != i64::MAX as u64)
    }

    /// Never for a tiered topic, whatever it inherits.
    fn compaction(&self) -> Option<CompactionConfig> {
        (self.has_policy("compact") && !self.is_tiered()).then(|| {
            let mut compaction = CompactionConfig::default();
            compaction.tombstone_retention = Duration::from_millis(self.get(DELETE_RETENTION_MS));
            compaction.min_lag = Duration::from_millis(self.get(MIN_COMPACTION_LAG_MS));
            compaction.max_lag =
                self.unless_endless(MAX_COMPACTION_LAG_MS).map(Duration::from_millis);
            compaction.min_dirty_ratio = self.get(MIN_CLEANABLE_DIRTY_RATIO);
            compaction
        })
    }

    fn log(&self, broker: &BrokerConfig) -> LogConfig {
        let mut log = LogConfig::default();
        log.segment_bytes = self.get(SEGMENT_BYTES);
        log.segment_span = Duration::from_millis(self.roll_ms());
        log.segment_jitter = Duration::from_millis(self.get(SEGMENT_JITTER_MS));
        log.segment_index_bytes = self.get(SEGMENT_INDEX_BYTES);
        log.index_interval_bytes = self.get(INDEX_INTERVAL_BYTES);
        log.durability = self.durability();
        log.flush_messages = self.unless_endless(FLUSH_MESSAGES);
        log.flush_interval = self.unless_endless(FLUSH_MS).map(Duration::from_millis);
        log.checkpoint_interval = broker.checkpoint_interval;
        log.producer_expiration = broker.producer_id_expiration;
        log.compaction = self.compaction();
        log.awaits_upload = self.is_tiered() && !self.get(REMOTE_LOG_COPY_DISABLE);
        // A local limit applies whatever the policy is.
        let [ms, bytes] = LOCAL_LIMITS.map(|keys @ [_, total]| {
            let local = self.local_limit(keys).filter(|_| log.awaits_upload);
            self.total_limit(total).into_iter().chain(local).min()
        });
        log.retention = ms.map(Duration::from_millis);
        log.retention_bytes = bytes;
        log
    }
}

impl Settings {
    /// The settings of a topic. An override that does not pass
    /// [`check_topic_overrides`](Self::check_topic_overrides) is skipped.
    pub fn topic(&self, overrides: &Overrides) -> TopicConfig {
        let topic = Topic { layers: &self.layers, overrides };
        let log = topic.log(&self.broker);
        let throttled =
            |key: TopicKey<String>| Throttled::parse(&topic.get(key), self.layers.get(NODE_ID));
        TopicConfig {
            rules: BatchRules {
                max_bytes: topic.get(MAX_MESSAGE_BYTES),
                log_append_time: topic.get(MESSAGE_TIMESTAMP_TYPE) == "LogAppendTime",
                before_max_ms: topic.get(MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
                after_max_ms: topic.get(MESSAGE_TIMESTAMP_AFTER_MAX_MS),
                require_keys: log.compaction.is_some(),
                compression: match topic.get(COMPRESSION_TYPE).as_str() {
                    "uncompressed" => Some(Compression::None),
                    "gzip" => Some(Compression::Gzip),
                    "snappy" => Some(Compression::Snappy),
                    "lz4" => Some(Compression::Lz4),
                    "zstd" => Some(Compression::Zstd),
                    _ => None,
                },
            },
            compact: log.compaction.is_some(),
            delete: topic.has_policy("delete"),
            retention_ms: topic.total_limit(RETENTION_MS),
            retention_bytes: topic.total_limit(RETENTION_BYTES),
            is_tiered: topic.is_tiered(),
            log,
            min_insync_replicas: topic.get(MIN_INSYNC_REPLICAS),
            allows_unclean_election: topic.get(UNCLEAN_LEADER_ELECTION_ENABLE),
            throttled_leaders: throttled(LEADER_REPLICATION_THROTTLED_REPLICAS),
            throttled_followers: throttled(FOLLOWER_REPLICATION_THROTTLED_REPLICAS),
        }
    }

    /// Returns a warning for each override that has no effect, or the message for `INVALID_CONFIG`.
    pub fn check_topic_overrides(&self, overrides: &Overrides) -> Result<Vec<Finding>, String> {
        let (topic, mut findings) = (Topic { layers: &self.layers, overrides }, Vec::new());
        for (key, value) in overrides {
            let setting = look_up(key)?;
            setting.parse_live(key, value)?;
            let status = topic.idle_because(key).map_or(setting.status, Status::NoEffect);
            if let Status::NoEffect(reason) = status {
                let message = format!("{key} has no effect: {reason}");
                findings.push(Finding::new(&Origin::Topic, message));
            }
        }
        topic.check_lags().map(|()| findings)
    }
}

/// The error names the key that was probably meant.
pub(super) fn look_up(key: &str) -> Result<&'static Setting, String> {
    registry::topic_key(key).ok_or_else(|| match registry::foreign(key) {
        Some(reason) => format!("unknown topic key {key:.100}: {reason}"),
        None => suggest::unknown_topic_key(key),
    })
}

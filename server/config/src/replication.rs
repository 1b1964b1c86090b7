//! The settings of replication and leadership, in the types that the server uses.

use std::time::Duration;

use super::finding::Report;
use super::keys::*;
use super::layers::Layers;
use super::registry::Key;
use super::setting::items;

const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// `docs/reference/settings.md` gives each key's meaning. Every duration is above zero.
#[derive(Clone, Copy, Debug)]
pub struct ReplicationConfig {
    pub max_lag: Duration,
    pub fetch_wait: Duration,
    pub fetch_min_bytes: i32,
    pub partition_max_bytes: i32,
    pub response_max_bytes: usize,
    pub max_backoff: Duration,
    pub socket_timeout: Duration,
    /// Whether `replica.selector.class` sends consumers to their own racks.
    pub is_rack_aware: bool,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub hands_over: bool,
    /// `leader.imbalance.check.interval.seconds`, if `auto.leader.rebalance.enable` is on.
    pub rebalance_every: Option<Duration>,
}

impl ReplicationConfig {
    pub(super) fn resolve(layers: &Layers, report: &mut Report) -> ReplicationConfig {
        let count = |key: Key<i64>| layers.get(key).clamp(1, i32::MAX.into()).unsigned_abs();
        let duration = |key| Duration::from_millis(count(key));
        let [beat, session] = [BROKER_HEARTBEAT_INTERVAL_MS, BROKER_SESSION_TIMEOUT_MS];
        if let Some(entry) = layers.find(beat).or(layers.find(session))
            && 2 * count(beat) > count(session)
        {
            let (beat_ms, session_ms) = (count(beat), count(session));
            let message = format!(
                "{beat} is {beat_ms} and {session} is {session_ms}, so one late heartbeat fences a broker"
            );
            report.warn(&entry.origin, message);
        }
        let selector = layers.get(REPLICA_SELECTOR_CLASS);
        if let Some(entry) = layers.find(REPLICA_SELECTOR_CLASS)
            && !["", RACK_AWARE].contains(&selector.as_str())
        {
            let message = format!(
                "{REPLICA_SELECTOR_CLASS} has no effect: Java plug-ins cannot be loaded; to read by rack, set it to {RACK_AWARE}"
            );
            report.warn(&entry.origin, message);
        }
        let max_lag = duration(REPLICA_LAG_TIME_MAX_MS);
        ReplicationConfig {
            max_lag,
            fetch_wait: duration(REPLICA_FETCH_WAIT_MAX_MS).min(max_lag / 2),
            fetch_min_bytes: layers.get(REPLICA_FETCH_MIN_BYTES),
            partition_max_bytes: layers.get(REPLICA_FETCH_MAX_BYTES),
            response_max_bytes: layers.get(REPLICA_FETCH_RESPONSE_MAX_BYTES),
            max_backoff: duration(REPLICA_FETCH_BACKOFF_MS),
            socket_timeout: duration(REPLICA_SOCKET_TIMEOUT_MS),
            is_rack_aware: selector == RACK_AWARE,
            heartbeat_interval: duration(beat),
            session_timeout: duration(session),
            hands_over: layers.get(CONTROLLED_SHUTDOWN_ENABLE),
            rebalance_every: layers
                .get(AUTO_LEADER_REBALANCE_ENABLE)
                .then(|| Duration::from_secs(count(LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS))),
        }
    }
}

/// The partitions of a topic whose replicas on one broker are throttled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttled {
    /// `*`
    All,
    /// Sorted.
    Listed(Vec<i32>),
}

impl Throttled {
    pub(super) fn parse(list: &str, node_id: i32) -> Throttled {
        if list == "*" {
            return Throttled::All;
        }
        let pairs = items(list).filter_map(|item| item.split_once(':'));
        let own = pairs.filter(|(_, broker)| broker.parse() == Ok(node_id));
        let mut indexes: Vec<i32> = own.filter_map(|(index, _)| index.parse().ok()).collect();
        indexes.sort_unstable();
        Throttled::Listed(indexes)
    }

    /// Whether this partition is one of them.
    pub fn has(&self, index: i32) -> bool {
        match self {
            Throttled::All => true,
            Throttled::Listed(indexes) => indexes.binary_search(&index).is_ok(),
        }
    }
}

/// `default.replication.factor` where it is not set, and there are brokers enough.
pub const DEFAULT_REPLICAS: usize = 3;

/// `min.insync.replicas` where it is not set: two copies of each record, if one replica can be spared.
pub fn default_min_isr(replicas: usize) -> usize {
    if replicas >= DEFAULT_REPLICAS { 2 } else { 1 }
}

//! The settings of share groups: the broker's, those of one group, and those of their state's topic.

use std::time::Duration;

use super::group::{GroupKey, GroupNumber};
use super::keys::*;
use super::layers::Layers;
use super::setting::{Setting, boolean, string};
use super::topic::Overrides;

pub(super) const DELIVERY_LIMIT: GroupKey = GroupKey {
    name: "share.delivery.count.limit",
    inherits: GROUP_SHARE_DELIVERY_COUNT_LIMIT,
    bounds: [GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT, GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT],
};
pub(super) const HEARTBEAT_INTERVAL: GroupKey = GroupKey {
    name: "share.heartbeat.interval.ms",
    inherits: GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
    bounds: [GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS, GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS],
};
pub(super) const MAX_LOCKS: GroupKey = GroupKey {
    name: "share.partition.max.record.locks",
    inherits: GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
    bounds: [
        GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS,
        GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS,
    ],
};
pub(super) const LOCK_DURATION: GroupKey = GroupKey {
    name: "share.record.lock.duration.ms",
    inherits: GROUP_SHARE_RECORD_LOCK_DURATION_MS,
    bounds: [GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS, GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS],
};
pub(super) const SESSION_TIMEOUT: GroupKey = GroupKey {
    name: "share.session.timeout.ms",
    inherits: GROUP_SHARE_SESSION_TIMEOUT_MS,
    bounds: [GROUP_SHARE_MIN_SESSION_TIMEOUT_MS, GROUP_SHARE_MAX_SESSION_TIMEOUT_MS],
};

const OFFSET_RESET: Setting = string("share.auto.offset.reset", "latest")
    .rule(|value| match OffsetReset::parse(value) {
        Some(_) => Ok(()),
        None => Err("earliest, latest, or by_duration: and an ISO 8601 duration such as PT2H"),
    })
    .help("Where the group starts in a partition that it has not read before.");
const ISOLATION_LEVEL: Setting = string("share.isolation.level", "read_uncommitted")
    .of(&["read_committed", "read_uncommitted"])
    .help("With `read_committed`, the group gets no record of an open or aborted transaction.");
const ALLOWS_RENEWAL: Setting = boolean("share.renew.acknowledge.enable", "true")
    .help("Whether members may renew their locks.");

/// The keys of a group that inherit from none of the broker's.
pub(super) static GROUP_ONLY_KEYS: [Setting; 3] = [OFFSET_RESET, ISOLATION_LEVEL, ALLOWS_RENEWAL];

pub(super) fn value_of<'a>(setting: &Setting, own: &'a Overrides) -> &'a str {
    own.get(setting.name).map_or(setting.default, String::as_str)
}

/// Where a share group starts in a partition that it has not read before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// At the first record that is no older than this.
    ByDuration(Duration),
}

impl OffsetReset {
    fn parse(value: &str) -> Option<OffsetReset> {
        match value {
            "earliest" => Some(OffsetReset::Earliest),
            "latest" => Some(OffsetReset::Latest),
            _ => iso_duration(value.strip_prefix("by_duration:")?).map(OffsetReset::ByDuration),
        }
    }
}

/// `PnDTnHnMn.nS` in either case, of which any parts but one may be left out.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_prefix('P').filter(|it| !it.is_empty() && !it.ends_with('T'))?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let of_time = [('H', 3600.0), ('M', 60.0), ('S', 1.0)];
    let mut seconds = 0.0;
    for (mut rest, units) in [(days, &[('D', 86_400.0)][..]), (time, &of_time[..])] {
        for &(unit, scale) in units {
            let Some((number, after)) = rest.split_once(unit) else { continue };
            if !number.chars().all(|it| it.is_ascii_digit() || (it == '.' && unit == 'S')) {
                return None;
            }
            seconds += scale * number.parse::<f64>().ok()?;
            rest = after;
        }
        if !rest.is_empty() {
            return None;
        }
    }
    Duration::try_from_secs_f64(seconds).ok()
}

/// How one group's records are handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryRules {
    pub lock_duration_ms: i32,
    /// A record that is not accepted in this many deliveries is archived.
    pub delivery_limit: i16,
    /// How far past a partition's start offset a delivery may begin.
    pub max_locks: i64,
    pub allows_renewal: bool,
    pub reads_committed: bool,
    pub offset_reset: OffsetReset,
}

#[derive(Clone, Debug)]
pub struct ShareGroupConfig {
    pub max_size: usize,
    pub delivery_limit: GroupNumber,
    pub heartbeat_interval: GroupNumber,
    pub max_locks: GroupNumber,
    pub lock_duration: GroupNumber,
    pub session_timeout: GroupNumber,
}

impl ShareGroupConfig {
    pub(super) fn resolve(layers: &Layers) -> ShareGroupConfig {
        ShareGroupConfig {
            max_size: layers.get(GROUP_SHARE_MAX_SIZE),
            delivery_limit: DELIVERY_LIMIT.resolve(layers),
            heartbeat_interval: HEARTBEAT_INTERVAL.resolve(layers),
            max_locks: MAX_LOCKS.resolve(layers),
            lock_duration: LOCK_DURATION.resolve(layers),
            session_timeout: SESSION_TIMEOUT.resolve(layers),
        }
    }

    /// For a group whose own settings are `own`.
    pub fn heartbeat_interval_ms(&self, own: &Overrides) -> i32 {
        HEARTBEAT_INTERVAL.in_force(&self.heartbeat_interval, own)
    }

    pub fn session_timeout_ms(&self, own: &Overrides) -> i32 {
        SESSION_TIMEOUT.in_force(&self.session_timeout, own)
    }

    pub fn delivery_rules(&self, own: &Overrides) -> DeliveryRules {
        let delivery_limit = DELIVERY_LIMIT.in_force(&self.delivery_limit, own);
        let offset_reset = OffsetReset::parse(value_of(&OFFSET_RESET, own));
        DeliveryRules {
            lock_duration_ms: LOCK_DURATION.in_force(&self.lock_duration, own),
            delivery_limit: delivery_limit.try_into().expect("the settings' ranges end at 25"),
            max_locks: MAX_LOCKS.in_force(&self.max_locks, own).into(),
            allows_renewal: value_of(&ALLOWS_RENEWAL, own) == "true",
            reads_committed: value_of(&ISOLATION_LEVEL, own) == "read_committed",
            offset_reset: offset_reset.unwrap_or(OffsetReset::Latest),
        }
    }
}

/// The settings of `__share_group_state`.
#[derive(Clone, Debug)]
pub struct ShareStateConfig {
    pub partitions: i32,
    pub replication_factor: i16,
    pub min_isr: usize,
    /// `share.coordinator.state.topic.segment.bytes`, or the least that a segment may have.
    pub segment_bytes: u64,
    pub write_timeout: Duration,
}

impl ShareStateConfig {
    pub(super) fn resolve(layers: &Layers) -> ShareStateConfig {
        ShareStateConfig {
            partitions: layers.get(SHARE_COORDINATOR_STATE_TOPIC_NUM_PARTITIONS),
            replication_factor: layers.get(SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR),
            min_isr: layers.get(SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR),
            segment_bytes: layers.get(SHARE_COORDINATOR_STATE_TOPIC_SEGMENT_BYTES).max(1 << 20),
            write_timeout: Duration::from_millis(layers.get(SHARE_COORDINATOR_WRITE_TIMEOUT_MS)),
        }
    }
}

//! The settings of the consumer protocol: the broker's, and those that one group can have of its own.

use std::ops::RangeInclusive;

use super::alter::{Edit, Objection};
use super::finding::Report;
use super::keys::*;
use super::layers::Layers;
use super::registry::Key;
use super::setting::items;
use super::share::{self, GROUP_ONLY_KEYS};
use super::topic::Overrides;
use super::{GroupConfig, Settings};

/// A key that a group can set, the broker key that it inherits from, and those that bound it.
pub(super) struct GroupKey {
    pub name: &'static str,
    pub inherits: Key<u64>,
    pub bounds: [Key<u64>; 2],
}

const ASSIGNMENT_INTERVAL: GroupKey = GroupKey {
    name: "consumer.assignment.interval.ms",
    inherits: GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS,
    bounds: [GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS, GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS],
};
const HEARTBEAT_INTERVAL: GroupKey = GroupKey {
    name: "consumer.heartbeat.interval.ms",
    inherits: GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
    bounds: [GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS, GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS],
};
const SESSION_TIMEOUT: GroupKey = GroupKey {
    name: "consumer.session.timeout.ms",
    inherits: GROUP_CONSUMER_SESSION_TIMEOUT_MS,
    bounds: [GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS, GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS],
};

pub(super) const GROUP_KEYS: [GroupKey; 8] = [
    ASSIGNMENT_INTERVAL,
    HEARTBEAT_INTERVAL,
    SESSION_TIMEOUT,
    share::DELIVERY_LIMIT,
    share::HEARTBEAT_INTERVAL,
    share::MAX_LOCKS,
    share::LOCK_DURATION,
    share::SESSION_TIMEOUT,
];

/// A number that a group may set for itself, within the broker's bounds.
#[derive(Clone, Debug)]
pub struct GroupNumber {
    pub default: i32,
    pub allowed: RangeInclusive<i32>,
}

impl GroupKey {
    pub fn resolve(&self, layers: &Layers) -> GroupNumber {
        let read = |key| i32::try_from(layers.get::<u64>(key)).expect("the setting is an int");
        let [min, max] = self.bounds.map(read);
        GroupNumber { default: read(self.inherits), allowed: min..=max }
    }

    /// The bounds may have changed since the group's value was set.
    pub fn in_force(&self, number: &GroupNumber, own: &Overrides) -> i32 {
        let own = own.get(self.name).and_then(|value| value.parse::<i32>().ok());
        let bound = |own: i32| own.min(*number.allowed.end()).max(*number.allowed.start());
        own.map_or(number.default, bound)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }
}

#[derive(Clone, Debug)]
pub struct ConsumerGroupConfig {
    pub is_enabled: bool,
    /// The default first. Never empty.
    pub assignors: &'static [Assignor],
    pub max_size: usize,
    /// Whether a classic group that has members may become a consumer group.
    pub allows_upgrade: bool,
    pub allows_downgrade: bool,
    pub assignment_interval: GroupNumber,
    pub heartbeat_interval: GroupNumber,
    pub session_timeout: GroupNumber,
}

impl ConsumerGroupConfig {
    pub(super) fn resolve(layers: &Layers, report: &mut Report) -> ConsumerGroupConfig {
        use Assignor::*;
        let named = layers.get(GROUP_CONSUMER_ASSIGNORS);
        let is_range = |name: &str| name == Range.name() || name.ends_with(".RangeAssignor");
        let ranges = Vec::from_iter(items(&named).map(is_range));
        let policy = layers.get(GROUP_CONSUMER_MIGRATION_POLICY);
        let protocols = layers.get(GROUP_COORDINATOR_REBALANCE_PROTOCOLS);
        let config = ConsumerGroupConfig {
            is_enabled: items(&protocols).any(|protocol| protocol == "consumer"),
            assignors: match (ranges.first(), ranges.contains(&false), ranges.contains(&true)) {
                (Some(true), true, _) => &[Range, Uniform],
                (Some(true), false, _) => &[Range],
                (_, _, true) => &[Uniform, Range],
                (_, _, false) => &[Uniform],
            },
            max_size: layers.get(GROUP_CONSUMER_MAX_SIZE),
            allows_upgrade: matches!(&*policy, "upgrade" | "bidirectional"),
            allows_downgrade: matches!(&*policy, "downgrade" | "bidirectional"),
            assignment_interval: ASSIGNMENT_INTERVAL.resolve(layers),
            heartbeat_interval: HEARTBEAT_INTERVAL.resolve(layers),
            session_timeout: SESSION_TIMEOUT.resolve(layers),
        };
        let keys = [GROUP_CONSUMER_SESSION_TIMEOUT_MS, GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS];
        if config.session_timeout.default <= config.heartbeat_interval.default
            && let Some(entry) = keys.into_iter().find_map(|key| layers.find(key))
        {
            let [session, heartbeat] = keys;
            let message = format!("{session} is not above {heartbeat}, so members will time out");
            report.warn(&entry.origin, message);
        }
        config
    }

    /// For a group whose own settings are `own`.
    pub fn assignment_interval_ms(&self, own: &Overrides) -> i32 {
        ASSIGNMENT_INTERVAL.in_force(&self.assignment_interval, own)
    }

    pub fn heartbeat_interval_ms(&self, own: &Overrides) -> i32 {
        HEARTBEAT_INTERVAL.in_force(&self.heartbeat_interval, own)
    }

    pub fn session_timeout_ms(&self, own: &Overrides) -> i32 {
        SESSION_TIMEOUT.in_force(&self.session_timeout, own)
    }
}

impl Settings {
    /// The settings of groups, which follow the dynamic values.
    pub fn groups(&self) -> GroupConfig {
        let mut groups = self.broker.groups.clone();
        groups.consumer.assignment_interval = ASSIGNMENT_INTERVAL.resolve(&self.layers);
        groups
    }

    /// What `edits` make of `values`, which are then to be all of one group's own.
    pub fn alter_group(
        &self,
        mut values: Overrides,
        edits: &[(String, Edit)],
    ) -> Result<Overrides, Objection> {
        for (key, edit) in edits {
            // Before the look-up, so that a key which a later release dropped can still be deleted.
            if matches!(edit, Edit::Delete) && values.remove(key).is_some() {
                continue;
            }
            check_is_known(key).map_err(Objection::Unknown)?;
            match edit {
                Edit::Delete => {}
                Edit::Set(value) => _ = values.insert(key.clone(), self.check_value(key, value)?),
                Edit::Append(_) | Edit::Subtract(_) => {
                    let message = format!("{key} is not a list, so it can only be set or deleted");
                    return Err(Objection::Invalid(message));
                }
            }
        }
        let pairs = [
            [SESSION_TIMEOUT, HEARTBEAT_INTERVAL],
            [share::SESSION_TIMEOUT, share::HEARTBEAT_INTERVAL],
        ];
        for [session, heartbeat] in pairs {
            let in_force = |key: &GroupKey| key.in_force(&key.resolve(&self.layers), &values);
            let (session_ms, heartbeat_ms) = (in_force(&session), in_force(&heartbeat));
            let is_own = values.contains_key(session.name) || values.contains_key(heartbeat.name);
            if session_ms <= heartbeat_ms && is_own {
                return Err(Objection::Invalid(format!(
                    "{} would be {session_ms}, and must be above {} of {heartbeat_ms}",
                    session.name, heartbeat.name
                )));
            }
        }
        Ok(values)
    }

    fn check_value(&self, name: &str, value: &str) -> Result<String, Objection> {
        if let Some(setting) = GROUP_ONLY_KEYS.iter().find(|it| it.name == name) {
            return setting.parse_live(name, value).map_err(Objection::Invalid);
        }
        let key = GROUP_KEYS.into_iter().find(|it| it.name == name).expect("the key is known");
        let (min, max) = key.resolve(&self.layers).allowed.into_inner();
        let setting = key.inherits.setting.range(min.into(), max.into());
        setting.parse_live(key.name, value).map_err(|why| {
            let [lower, upper] = key.bounds;
            Objection::Invalid(format!("{why}; the broker's {lower} and {upper} set the bounds"))
        })
    }
}

fn check_is_known(key: &str) -> Result<(), String> {
    let mut names = GROUP_KEYS.map(|it| it.name).to_vec();
    names.extend(GROUP_ONLY_KEYS.iter().map(|it| it.name));
    if names.contains(&key) {
        return Ok(());
    }
    Err(format!("unknown group key {key:.100}; a group can set {}", names.join(", ")))
}

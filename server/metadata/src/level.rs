//! The feature level, which says what nodes may store and send. A node stops on a command or a stored
//! field that it does not know, so each new one waits for a level that every node supports.
//!
//! To add something that the last release would not understand:
//!
//! 1. Name a level here, unless one has been added since that release, and make it `NEWEST`.
//! 2. Give it in [`Command::level`](crate::Command::level), in `SETTINGS`, or in the quorum's
//!    `Request::level`. The quorum then refuses to log or send it below that level.
//! 3. Where there is an older way to do the job, choose by `image.feature_level() >= LEVEL`.
//!
//! A new stored field must be left out while it has its default. Fields of messages that are not stored,
//! such as a heartbeat's, need only a default, since older nodes skip them.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::error::Refusal;

/// A cluster's level never falls. A release supports every level up to its newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(pub i16);

/// Our own settings that can be stored in the metadata. Every release knows Kafka's.
///
/// A node skips a stored setting that it does not know, and so would not keep the promise in it.
const SETTINGS: &[(&str, FeatureLevel)] = &[
    ("tailrace.cold.byte.rate", FeatureLevel::FIRST),
    ("tailrace.durability", FeatureLevel::DURABILITY),
];

impl FeatureLevel {
    /// That of a cluster which has recorded no level, and of a node which does not say.
    pub const FIRST: FeatureLevel = FeatureLevel(1);
    /// The level is itself recorded, and `tailrace.durability` can be stored.
    pub const DURABILITY: FeatureLevel = FeatureLevel(2);
    /// Partitions record their sick replicas, and brokers compare their clocks.
    pub const HEALING: FeatureLevel = FeatureLevel(2);
    /// Groups can use the consumer protocol, and have settings of their own.
    pub const CONSUMER_GROUPS: FeatureLevel = FeatureLevel(2);
    /// There can be share groups.
    pub const SHARE_GROUPS: FeatureLevel = FeatureLevel(2);
    /// Topics can follow those of another cluster.
    pub const LINKS: FeatureLevel = FeatureLevel(2);
    pub const NEWEST: FeatureLevel = FeatureLevel::DURABILITY;

    /// Its name among Kafka's features.
    pub const FEATURE: &str = "tailrace.level";

    /// Refuses `what` unless a cluster at this level can have what `needed` brings.
    pub fn allows(self, needed: FeatureLevel, what: impl fmt::Display) -> Result<(), Refusal> {
        if self >= needed {
            return Ok(());
        }
        let message = format!(
            "{what} needs feature level {needed}, and the cluster is at level {self}. \
             Upgrade every node, and then run `tailrace cluster raise-level`."
        );
        Err(Refusal::new(ResponseError::UnsupportedVersion, message))
    }

    /// Refuses the first of `settings` that a cluster at this level cannot store.
    pub fn allows_settings(self, settings: &BTreeMap<String, String>) -> Result<(), Refusal> {
        let checked = settings.keys().try_for_each(|key| self.allows(of_setting(key), key));
        checked.map_err(|refusal| Refusal { code: ResponseError::InvalidConfig, ..refusal })
    }

    /// The lowest level that can store all of these.
    pub(crate) fn of_settings<'a>(
        all: impl Iterator<Item = &'a BTreeMap<String, String>>,
    ) -> FeatureLevel {
        all.flat_map(BTreeMap::keys).map(|key| of_setting(key)).max().unwrap_or_default()
    }

    pub(crate) fn is_first(&self) -> bool {
        *self == FeatureLevel::FIRST
    }

    /// Reads a level that a cluster has reached, which this release must support to go on.
    pub(crate) fn read_supported<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let level = FeatureLevel::deserialize(from)?;
        if level > FeatureLevel::NEWEST {
            return Err(D::Error::custom(format!(
                "the cluster is at feature level {level}, and this release supports only {}",
                FeatureLevel::NEWEST
            )));
        }
        Ok(level)
    }
}

/// A key of ours that nobody has listed is taken to be new.
fn of_setting(key: &str) -> FeatureLevel {
    match SETTINGS.iter().find(|(name, _)| *name == key) {
        Some(&(_, level)) => level,
        None if key.starts_with("tailrace.") => FeatureLevel::NEWEST,
        None => FeatureLevel::FIRST,
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        FeatureLevel::FIRST
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

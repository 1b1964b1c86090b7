//! Broker keys that stand in for each other, and which of them decides.
//!
//! DescribeConfigs gives each of them a value, and does not say which belong together.

use super::owner::{DEFAULT, Setting};

/// Kafka's. In one source, an earlier key beats a later one.
const FAMILIES: &[&[&str]] = &[
    &["log.retention.ms", "log.retention.minutes", "log.retention.hours"],
    &["log.roll.ms", "log.roll.hours"],
    &["log.roll.jitter.ms", "log.roll.jitter.hours"],
    &["log.flush.interval.ms", "log.flush.scheduler.interval.ms"],
    &["log.dirs", "log.dir"],
    &["node.id", "broker.id"],
];

/// The key that decides in place of `setting`, unless its own value is in force. `all` are the
/// settings of its broker.
pub fn overruled_by<'a>(setting: &Setting, all: &'a [Setting]) -> Option<&'a str> {
    let family = FAMILIES.iter().find(|keys| keys.contains(&setting.name.as_str()))?;
    let members = family.iter().filter_map(|key| all.iter().find(|it| it.name.as_str() == *key));
    let strongest = members.filter(|it| it.value.is_some()).min_by_key(|it| it.config_source)?;
    // Tailrace gives the first key the value of the one that was set, and names that one.
    let set_as = strongest.synonyms.first().filter(|_| strongest.config_source != DEFAULT);
    let decider = set_as.map_or(&strongest.name, |it| &it.name);
    (setting.name != strongest.name && setting.name != *decider).then_some(decider.as_str())
}

//! Checked values with their origins, and the rule that picks among them.
//!
//! The highest layer that sets a key or any of its synonyms wins. Within a layer the stronger
//! synonym wins, as in Kafka. Hidden values are kept.

use std::fmt;
use std::str::FromStr;

use super::finding::{Origin, Source};
use super::registry;
use super::setting::Setting;

/// One `key=value` and the place that set it.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Entry {
    /// Whether it gives its key a value, rather than unsetting it.
    pub fn sets(&self, setting: &Setting) -> bool {
        let unset = self.value.is_empty() && setting.default.is_empty();
        // Kafka's way to say that the id comes from elsewhere.
        let no_id = self.key == "broker.id" && self.value == "-1";
        !unset && !no_id
    }
}

/// Leaves out the value, which may be a secret.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", self.key, self.origin)
    }
}

/// Entries for known broker keys, with values that passed their checks, lowest precedence first.
#[derive(Clone, Debug)]
pub(super) struct Layers(pub Vec<Entry>);

impl Layers {
    /// The last entry for exactly this key, unless it unsets the key.
    pub fn entry(&self, setting: &Setting) -> Option<&Entry> {
        let entry = self.0.iter().rev().find(|entry| entry.key == setting.name)?;
        entry.sets(setting).then_some(entry)
    }

    /// These layers without those above `highest`.
    pub fn up_to(&self, highest: Source) -> Layers {
        Layers(self.0.iter().filter(|entry| entry.origin.source() <= highest).cloned().collect())
    }

    /// The entry that decides a setting, which may be a synonym's.
    pub fn winner(&self, setting: &'static Setting) -> Option<&Entry> {
        let entries = registry::family(setting).filter_map(|member| self.entry(member));
        entries.min_by_key(|entry| std::cmp::Reverse(entry.origin.source()))
    }

    /// A setting's value in its own unit, if it has one, and the layer that it came from.
    pub fn resolve(&self, setting: &'static Setting) -> (Option<String>, Source) {
        if let Some(entry) = self.winner(setting) {
            return (Some(scaled(registry::get(&entry.key), &entry.value)), entry.origin.source());
        }
        let default = registry::family(setting).find(|member| !member.default.is_empty());
        (default.map(|member| scaled(member, member.default)), Source::Default)
    }

    /// The entry that decides the named key.
    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.winner(registry::get(name))
    }

    /// The value of a key that need not have one.
    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        self.resolve(registry::get(name)).0?.parse().ok()
    }

    /// The value of a key that has a default, in a type that holds its whole range.
    pub fn value<T: FromStr>(&self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("{name} is read as a type it does not have"))
    }
}

/// Converts hours or minutes to milliseconds. Any negative time means "no limit", which is -1.
pub(super) fn scaled(setting: &Setting, value: &str) -> String {
    match value.parse::<i64>() {
        Ok(number) if setting.scale > 1 => number.saturating_mul(setting.scale).max(-1).to_string(),
        _ => value.to_owned(),
    }
}

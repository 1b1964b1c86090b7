//! Checked values with their origins, and the rule that picks among them.
//!
//! The highest layer that sets a key or any of its synonyms wins. Within a layer the stronger
//! synonym wins, as in Kafka. Hidden values are kept.

use std::fmt;

use super::finding::{Origin, Source};
use super::keys::BROKER_ID;
use super::registry::{Key, Value};
use super::setting::Setting;

/// One `key=value` and the place that set it.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Entry {
    pub fn is<T>(&self, key: Key<T>) -> bool {
        self.key == key.name()
    }

    /// Whether it gives its key a value, rather than unsetting it.
    pub fn sets(&self, setting: &Setting) -> bool {
        let unset = self.value.is_empty() && setting.default.is_empty();
        // Kafka's way to say that the id comes from elsewhere.
        let no_id = self.is(BROKER_ID) && self.value == "-1";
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
#[derive(Clone, Debug, Default)]
pub(super) struct Layers {
    pub entries: Vec<Entry>,
    /// The `listener.name.NAME.` keys. `Scoped` puts one listener's over `entries`.
    pub of_listeners: Vec<Entry>,
}

impl Layers {
    /// The last entry for exactly this key, unless it unsets the key.
    pub fn entry(&self, setting: &Setting) -> Option<&Entry> {
        let entry = self.entries.iter().rev().find(|entry| entry.key == setting.name)?;
        entry.sets(setting).then_some(entry)
    }

    /// These layers without those above `highest`.
    pub fn up_to(&self, highest: Source) -> Layers {
        let mut layers = self.clone();
        layers.entries.retain(|entry| entry.origin.source() <= highest);
        layers
    }

    /// The entry that decides a setting, which may be a synonym's.
    pub fn winner(&self, setting: &'static Setting) -> Option<&Entry> {
        let entries = setting.family().filter_map(|member| self.entry(member));
        entries.min_by_key(|entry| std::cmp::Reverse(entry.origin.source()))
    }

    /// A setting's value in its own unit, if it has one, and the layer that it came from.
    pub fn resolve(&self, setting: &'static Setting) -> (Option<String>, Source) {
        let winner = self.winner(setting);
        let member = setting.family().find(|member| match winner {
            Some(entry) => entry.key == member.name,
            None => !member.default.is_empty(),
        });
        let value = member.map(|it| it.scaled(winner.map_or(it.default, |entry| &entry.value)));
        (value, winner.map_or(Source::Default, |entry| entry.origin.source()))
    }

    /// The entry that decides a key.
    pub fn find<T>(&self, key: Key<T>) -> Option<&Entry> {
        self.winner(key.setting)
    }

    /// The value of a key, or its default.
    pub fn get<T: Value>(&self, key: Key<T>) -> T {
        key.read(self.resolve(key.setting).0.as_deref())
    }
}

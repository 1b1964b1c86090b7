//! The settings of one listener: its `listener.name.NAME.` keys, over the broker's.

use std::str::FromStr;

use super::layers::{Entry, Layers};
use super::registry;

pub(super) struct Scoped<'a> {
    pub listener: &'a str,
    pub layers: &'a Layers,
    /// Every listener's keys, lowest precedence first.
    pub overrides: &'a [Entry],
}

impl<'a> Scoped<'a> {
    /// The entry for `listener.name.NAME.` and then `key`, which may begin with a SASL mechanism.
    pub fn own(&self, key: &str) -> Option<&'a Entry> {
        self.overrides.iter().rfind(|entry| {
            registry::split_listener(&entry.key).is_some_and(|(listener, rest)| {
                listener.eq_ignore_ascii_case(self.listener) && rest == key
            })
        })
    }

    /// The entry that decides a key, unless it is unset.
    pub fn find(&self, key: &str) -> Option<&'a Entry> {
        match self.own(key) {
            Some(entry) => entry.sets(registry::get(key)).then_some(entry),
            None => self.layers.find(key),
        }
    }

    /// The value of a key, or its default, if it has either.
    pub fn optional<T: FromStr>(&self, key: &str) -> Option<T> {
        match self.own(key) {
            Some(_) => self.find(key)?.value.parse().ok(),
            None => self.layers.optional(key),
        }
    }
}

//! The settings of one listener: its `listener.name.NAME.` keys, over the broker's.

use super::layers::{Entry, Layers};
use super::registry::{self, Key, Value};
use super::users::Mechanism;

pub(super) struct Scoped<'a> {
    pub listener: &'a str,
    pub layers: &'a Layers,
}

impl<'a> Scoped<'a> {
    pub fn new(layers: &'a Layers, listener: &'a str) -> Scoped<'a> {
        Scoped { listener, layers }
    }

    /// The entry for `listener.name.NAME.KEY`.
    pub fn own<T>(&self, key: Key<T>) -> Option<&'a Entry> {
        self.ending_in(key.name())
    }

    /// The entry for `listener.name.NAME.MECHANISM.KEY`.
    pub fn of_mechanism<T>(&self, mechanism: Mechanism, key: Key<T>) -> Option<&'a Entry> {
        self.ending_in(&format!("{}.{key}", mechanism.name().to_ascii_lowercase()))
    }

    fn ending_in(&self, ending: &str) -> Option<&'a Entry> {
        self.layers.of_listeners.iter().rfind(|entry| {
            registry::split_listener(&entry.key).is_some_and(|(listener, rest)| {
                listener.eq_ignore_ascii_case(self.listener) && rest == ending
            })
        })
    }

    /// The entry that decides a key, unless it is unset.
    pub fn find<T>(&self, key: Key<T>) -> Option<&'a Entry> {
        match self.own(key) {
            Some(entry) => entry.sets(key.setting).then_some(entry),
            None => self.layers.find(key),
        }
    }

    /// Like [`find`](Self::find), where the mechanism's own entry comes first.
    pub fn find_for<T>(&self, mechanism: Mechanism, key: Key<T>) -> Option<&'a Entry> {
        match self.of_mechanism(mechanism, key) {
            Some(entry) => entry.sets(key.setting).then_some(entry),
            None => self.find(key),
        }
    }

    /// The value of a key for one mechanism, or its default.
    pub fn get_for<T: Value>(&self, mechanism: Mechanism, key: Key<T>) -> T {
        match self.of_mechanism(mechanism, key) {
            Some(entry) => key.read(Some(&entry.value)),
            None => self.get(key),
        }
    }

    /// The value of a key, or its default.
    pub fn get<T: Value>(&self, key: Key<T>) -> T {
        match self.own(key) {
            Some(_) => key.read(self.find(key).map(|entry| entry.value.as_str())),
            None => self.layers.get(key),
        }
    }
}

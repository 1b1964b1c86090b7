//! Every setting that we know, declared once: ours, and all of Kafka 4.4's broker and topic keys.
//!
//! Checks, suggestions, admin responses and `docs/reference/settings.md` all come from these tables.
//! Code names a setting by its constant in [`keys`]. Look-ups by name are for what a user wrote.

mod cluster;
mod coordinators;
mod foreign;
mod health;
mod honoured;
mod key;
mod oauth;
mod replication;
mod rules;
mod runtime;
mod sasl;
mod security;
mod storage;
mod tiering;
mod tls;
mod upkeep;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) use foreign::{FOREIGN, PROTECTIONS};
pub(super) use key::Value;
pub use key::{Key, TopicKey};

use super::setting::{Level, Setting};

/// Only these files' keys can be named, so none is missing from the tables. The order is the manual's.
macro_rules! register {
    ($($file:ident),+) => {
        const FILES: &[&[Group]] = &[$($file::GROUPS),+];

        /// Each key under its name, or the gist of a long one. A topic key has the topic's name.
        #[allow(unused_imports, reason = "code names no key of some files")]
        pub mod keys {
            $(pub use super::$file::*;)+
        }
    };
}
register! {
    honoured, upkeep, replication, tiering, health, tls, sasl, oauth, security, storage, cluster,
    coordinators, runtime
}

/// Settings that share a subject and a status.
pub(super) struct Group {
    /// The heading in the manual.
    #[cfg_attr(not(test), allow(dead_code, reason = "it is for the manual"))]
    pub title: &'static str,
    pub settings: &'static [Setting],
}

type Index = LazyLock<HashMap<&'static str, &'static Setting>>;

static BROKER_KEYS: Index = LazyLock::new(|| broker_keys().map(|it| (it.name, it)).collect());
static TOPIC_KEYS: Index =
    LazyLock::new(|| all().filter_map(|it| Some((it.topic_key?, it))).collect());

pub(super) fn groups() -> impl Iterator<Item = &'static Group> {
    FILES.iter().copied().flatten()
}

pub(super) fn all() -> impl Iterator<Item = &'static Setting> {
    groups().flat_map(|group| group.settings)
}

pub(super) fn broker_keys() -> impl Iterator<Item = &'static Setting> {
    all().filter(|setting| setting.level == Level::Broker)
}

pub(super) fn broker_key(key: &str) -> Option<&'static Setting> {
    BROKER_KEYS.get(key).copied()
}

pub(super) fn topic_key(key: &str) -> Option<&'static Setting> {
    TOPIC_KEYS.get(key).copied()
}

/// The setting that this one is a synonym of, or else itself.
pub(super) fn principal(setting: &'static Setting) -> &'static Setting {
    all().find(|other| other.synonyms.iter().any(|it| it.name == setting.name)).unwrap_or(setting)
}

/// The setting that a broker key stands in for, or else its own. `None` if there is no such key.
pub fn principal_of(key: &str) -> Option<&'static Setting> {
    broker_key(key).map(principal)
}

/// Splits `listener.name.NAME.REST` into the listener's name and the rest.
pub(super) fn split_listener(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("listener.name.")?.split_once('.')
}

/// Looks up `listener.name.NAME.KEY`. A SASL mechanism may come before the key.
pub(super) fn per_listener(key: &str) -> Option<(&str, &'static Setting)> {
    let (listener, rest) = split_listener(key)?;
    let per_mechanism = || {
        let (_, key) = rest.split_once('.')?;
        broker_key(key).filter(|it| {
            it.name.starts_with("sasl.") || it.name == keys::CONNECTIONS_MAX_REAUTH_MS.name()
        })
    };
    Some((listener, broker_key(rest).or_else(per_mechanism)?))
}

/// Looks up a broker key, with or without a listener's prefix.
pub(super) fn any_broker_key(key: &str) -> Option<&'static Setting> {
    per_listener(key).map(|(_, setting)| setting).or_else(|| broker_key(key))
}

/// Why a key that Kafka 4.4 does not declare either has no effect, if we recognise it.
pub(super) fn foreign(key: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == *pattern,
    };
    FOREIGN.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
}

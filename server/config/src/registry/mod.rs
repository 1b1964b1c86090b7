//! Every setting that we know, declared once: ours, and all of Kafka 4.4's broker and topic keys.
//!
//! Checks, suggestions, admin responses and `docs/reference/settings.md` all come from these tables. To honour
//! a key, move its line to an honoured group, give it help, and read it in `broker.rs` or `topic.rs`.

mod cluster;
mod coordinators;
mod foreign;
mod group;
mod health;
mod honoured;
mod peers;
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
pub(super) use group::Group;
pub(super) use rules::PROTOCOLS;

use super::setting::{Level, Setting, Status};

type Index = LazyLock<HashMap<&'static str, (&'static Setting, Status)>>;

/// One request can describe thousands of topics, each with dozens of look-ups.
static BROKER_KEYS: Index = LazyLock::new(|| {
    all().filter(|it| it.0.level == Level::Broker).map(|it| (it.0.name, it)).collect()
});
static TOPIC_KEYS: Index =
    LazyLock::new(|| all().filter_map(|it| Some((it.0.topic_key?, it))).collect());

pub(super) fn groups() -> impl Iterator<Item = &'static Group> {
    [
        honoured::GROUPS,
        upkeep::GROUPS,
        replication::GROUPS,
        tiering::GROUPS,
        health::GROUPS,
        tls::GROUPS,
        sasl::GROUPS,
        peers::GROUPS,
        security::GROUPS,
        storage::GROUPS,
        cluster::GROUPS,
        coordinators::GROUPS,
        runtime::GROUPS,
    ]
    .into_iter()
    .flatten()
}

pub(super) fn all() -> impl Iterator<Item = (&'static Setting, Status)> {
    groups().flat_map(|group| group.settings.iter().map(|setting| (setting, group.status)))
}

pub(super) fn broker_key(key: &str) -> Option<(&'static Setting, Status)> {
    BROKER_KEYS.get(key).copied()
}

pub(super) fn topic_key(key: &str) -> Option<(&'static Setting, Status)> {
    TOPIC_KEYS.get(key).copied()
}

/// A broker key that is named in our code or has been looked up before.
pub(super) fn get(name: &str) -> &'static Setting {
    broker_key(name).unwrap_or_else(|| panic!("{name} is not in the registry")).0
}

/// A setting and then its synonyms, strongest first.
pub(super) fn family(setting: &'static Setting) -> impl Iterator<Item = &'static Setting> {
    std::iter::once(setting).chain(setting.synonyms.iter().map(|name| get(name)))
}

/// The setting that this one is a synonym of, or else itself.
pub(super) fn principal(setting: &'static Setting) -> &'static Setting {
    all().map(|(s, _)| s).find(|s| s.synonyms.contains(&setting.name)).unwrap_or(setting)
}

/// Splits `listener.name.NAME.REST` into the listener's name and the rest.
pub(super) fn split_listener(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("listener.name.")?.split_once('.')
}

/// Looks up `listener.name.NAME.KEY`. A SASL mechanism may come before the key.
pub(super) fn per_listener(key: &str) -> Option<(&str, &'static Setting, Status)> {
    let (listener, rest) = split_listener(key)?;
    let per_mechanism = || {
        let (_, key) = rest.split_once('.')?;
        broker_key(key).filter(|_| key.starts_with("sasl.") || key == "connections.max.reauth.ms")
    };
    let (setting, status) = broker_key(rest).or_else(per_mechanism)?;
    Some((listener, setting, status))
}

/// Why a key that Kafka 4.4 does not declare either has no effect, if we recognise it.
pub(super) fn foreign(key: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == *pattern,
    };
    FOREIGN.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
}

//! Settings as admin responses give them: each with its value, its source and what it hides.

use super::group::{GROUP_KEYS, GroupKey};
use super::keys::*;
use super::layers::{Entry, Layers, Source};
use super::replication::{DEFAULT_REPLICAS, default_min_isr};
use super::setting::{Level, Scope, Setting, Status};
use super::share::{GROUP_ONLY_KEYS, value_of};
use super::topic::{Overrides, Topic};
use super::{Settings, registry};

/// One key of a topic, a group or a broker.
#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    /// `None` for a secret, and for a key without a value.
    pub value: Option<String>,
    /// The layer that the value came from.
    pub source: Source,
    /// Whether it is fixed while the broker runs.
    pub read_only: bool,
    pub sensitive: bool,
    /// The `ConfigType` of Kafka's protocol.
    pub wire_type: i8,
    /// Every value that bears on the key, the winner first.
    pub synonyms: Vec<Synonym>,
    help: &'static str,
    status: Status,
}

/// A value that one layer gives a key, under the name and in the unit that it was given in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    /// `None` for a secret.
    pub value: Option<String>,
    pub source: Source,
}

impl Described {
    fn new(
        name: &'static str,
        setting: &'static Setting,
        value: Option<&str>,
        synonyms: Vec<Synonym>,
    ) -> Described {
        let shown = value.and_then(|value| revealed(setting, value));
        Described {
            name,
            sensitive: setting.is_sensitive() || (value.is_some() && shown.is_none()),
            value: shown,
            source: synonyms.first().map_or(Source::Default, |winner| winner.source),
            read_only: false,
            wire_type: setting.kind as i8,
            synonyms,
            help: setting.help,
            status: setting.status,
        }
    }

    /// Fills in the default of a key that follows the number of replicas.
    fn with_default_for(mut self, replicas: usize) -> Described {
        let default = match self.name {
            name if name == DEFAULT_REPLICATION_FACTOR.name() => replicas,
            name if name == MIN_INSYNC_REPLICAS.name() => default_min_isr(replicas),
            _ => return self,
        };
        let value = Some(default.to_string());
        if self.source == Source::Default {
            self.value.clone_from(&value);
        }
        self.synonyms.push(Synonym { name: self.name, value, source: Source::Default });
        self
    }

    /// What the key means, or why it does nothing.
    pub fn documentation(&self) -> String {
        let caveat = match self.status {
            Status::Honoured => return self.help.to_owned(),
            Status::NoEffect(reason) => format!("No effect: {reason}."),
            Status::Refused(reason) => format!("Only the default is accepted: {reason}."),
        };
        if self.help.is_empty() { caveat } else { format!("{} {caveat}", self.help) }
    }
}

fn revealed(setting: &Setting, value: &str) -> Option<String> {
    (!setting.is_sensitive() && setting.shown(value) == value).then(|| value.to_owned())
}

/// What the broker's layers say about a setting, in the order in which they win. Kafka leaves out
/// the keys that stand in for it, such as `log.retention.hours`. We list those that are set.
fn synonyms(layers: &Layers, setting: &'static Setting) -> Vec<Synonym> {
    let mut found: Vec<Synonym> = Vec::new();
    for member in setting.family() {
        let synonym =
            |value, source| Synonym { name: member.name, value: revealed(member, value), source };
        // Kafka's protocol has one source for all that is read at start-up.
        let mut entries: Vec<_> =
            layers.entries.iter().rev().filter(|e| e.key == member.name).collect();
        entries.dedup_by_key(|entry| entry.origin.source().wire_code());
        entries.retain(|entry| entry.sets(member));
        found.extend(entries.iter().map(|entry| synonym(&entry.value, entry.origin.source())));
    }
    if setting.level == Level::Broker && !setting.default.is_empty() {
        let (name, source) = (setting.name, Source::Default);
        found.push(Synonym { name, value: revealed(setting, setting.default), source });
    }
    found.sort_by_key(|synonym| std::cmp::Reverse(synonym.source));
    found
}

/// Kafka lists a key that exists for its own tests only when it is set.
fn listed(mut described: Vec<Described>) -> Vec<Described> {
    described.retain(|it| !it.name.starts_with("internal.") || it.source != Source::Default);
    described.sort_by_key(|it| it.name);
    described
}

impl Settings {
    /// The wanted keys of a topic with this many `replicas`, sorted by name.
    pub fn describe_topic(
        &self,
        overrides: &Overrides,
        replicas: usize,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<Described> {
        let layers = &self.layers;
        let topic = Topic { layers, overrides };
        let describe = |setting: &'static Setting| {
            let name = setting.topic_key.filter(|name| wanted(name))?;
            let (value, source) = topic.shown(setting);
            let mut synonyms = synonyms(layers, setting);
            if source == Source::Topic {
                synonyms.insert(0, Synonym { name, value: revealed(setting, &value), source });
            }
            let status = topic.idle_because(name).map_or(setting.status, Status::NoEffect);
            let described = Described::new(name, setting, Some(&value), synonyms);
            Some(Described { status, ..described.with_default_for(replicas) })
        };
        listed(registry::all().filter_map(describe).collect())
    }

    /// The wanted keys of a group, sorted by name.
    pub fn describe_group(&self, own: &Overrides, wanted: impl Fn(&str) -> bool) -> Vec<Described> {
        let describe = |key: &GroupKey| {
            let (name, setting) = (key.name, key.inherits.setting);
            let value = key.in_force(&key.resolve(&self.layers), own).to_string();
            let mut synonyms = synonyms(&self.layers, setting);
            if own.contains_key(name) {
                let value = Some(value.clone());
                synonyms.insert(0, Synonym { name, value, source: Source::Group });
            }
            Described::new(name, setting, Some(&value), synonyms)
        };
        let describe_own = |setting: &'static Setting| {
            let name = setting.name;
            let mut synonyms = synonyms(&self.layers, setting);
            if let Some(value) = own.get(name).cloned() {
                synonyms.insert(0, Synonym { name, value: Some(value), source: Source::Group });
            }
            Described::new(name, setting, Some(value_of(setting, own)), synonyms)
        };
        let mut described = Vec::from_iter(GROUP_KEYS.iter().map(describe));
        described.extend(GROUP_ONLY_KEYS.iter().map(describe_own));
        described.retain(|it| wanted(it.name));
        listed(described)
    }

    /// The wanted keys of one of this many `brokers`, sorted by name.
    pub fn describe_broker(&self, brokers: usize, wanted: impl Fn(&str) -> bool) -> Vec<Described> {
        let layers = &self.layers;
        let replicas = layers.get(DEFAULT_REPLICATION_FACTOR).map(|it| it as usize);
        let replicas = replicas.unwrap_or(brokers.clamp(1, DEFAULT_REPLICAS));
        let keys = registry::broker_keys().filter(|it| wanted(it.name));
        let describe = |setting: &'static Setting| {
            let synonyms = synonyms(layers, setting);
            let value = if setting.topic_key == Some(SEGMENT_MS.name()) && synonyms.is_empty() {
                Some(Topic::inheriting(layers).roll_ms().to_string())
            } else if !setting.synonyms.is_empty() && !synonyms.is_empty() {
                layers.resolve(setting).0
            } else if let Some(own) = layers.entry(setting) {
                Some(own.value.clone())
            } else if setting.name == BROKER_ID.name() {
                Some(layers.get(NODE_ID).to_string())
            } else {
                Some(setting.default.to_owned()).filter(|default| !default.is_empty())
            };
            let read_only = setting.scope == Scope::ReadOnly || setting.is_start_up_only();
            let described = Described::new(setting.name, setting, value.as_deref(), synonyms);
            Described { read_only, ..described.with_default_for(replicas) }
        };
        listed(keys.map(describe).collect())
    }

    /// The wanted keys that have a dynamic default for every broker, sorted by name.
    pub fn describe_cluster_defaults(&self, wanted: impl Fn(&str) -> bool) -> Vec<Described> {
        let source = Source::DynamicCluster;
        let describe = |Entry { key, value, .. }: &Entry| {
            let setting = registry::broker_key(key).filter(|_| wanted(key))?;
            let synonym = Synonym { name: setting.name, value: revealed(setting, value), source };
            Some(Described::new(setting.name, setting, Some(value), vec![synonym]))
        };
        let own = self.layers.entries.iter().filter(|entry| entry.origin.source() == source);
        listed(own.filter_map(describe).collect())
    }
}

//! Checked values with their origins, and the rule that picks among them.
//!
//! The highest layer that sets a key or any of its synonyms wins. Within a layer the stronger
//! synonym wins, as in Kafka. Hidden values are kept.

use std::fmt;
use std::path::PathBuf;

use super::keys::BROKER_ID;
use super::registry::{Key, Value};
use super::setting::Setting;

/// A layer of settings. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Nobody set the key.
    Default,
    File,
    /// A `KAFKA_*` variable.
    Environment,
    /// A flag, or the embedding program.
    Flag,
    /// Set through the admin API, for every broker.
    DynamicCluster,
    /// Set through the admin API, for this broker.
    DynamicBroker,
    /// An override on one topic.
    Topic,
    /// An override on one group.
    Group,
}

impl Source {
    /// The `ConfigSource` of Kafka's protocol, in which all that is read at start-up is one source.
    pub fn wire_code(self) -> i8 {
        match self {
            Source::Topic => 1,
            Source::DynamicBroker => 2,
            Source::DynamicCluster => 3,
            Source::File | Source::Environment | Source::Flag => 4,
            Source::Default => 5,
            Source::Group => 8,
        }
    }
}

/// The place to edit in order to change a value. Ordered like [`Source`], then by line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    File { path: PathBuf, line: Option<usize> },
    Variable(String),
    Flag(&'static str),
    DynamicCluster,
    DynamicBroker,
    Topic,
}

impl Origin {
    pub fn source(&self) -> Source {
        match self {
            Origin::File { .. } => Source::File,
            Origin::Variable(_) => Source::Environment,
            Origin::Flag(_) => Source::Flag,
            Origin::DynamicCluster => Source::DynamicCluster,
            Origin::DynamicBroker => Source::DynamicBroker,
            Origin::Topic => Source::Topic,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::File { path, line: Some(line) } => write!(f, "{}:{line}", path.display()),
            Origin::File { path, line: None } => write!(f, "{}", path.display()),
            Origin::Variable(name) => write!(f, "${name}"),
            Origin::Flag(flag) => f.write_str(flag),
            Origin::DynamicCluster => f.write_str("dynamic cluster default"),
            Origin::DynamicBroker => f.write_str("dynamic broker setting"),
            Origin::Topic => f.write_str("topic override"),
        }
    }
}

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

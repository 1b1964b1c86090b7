//! Settings under Kafka's names, from a file, the environment, flags and the admin API.
//!
//! [`Settings::load`] reports every fault that it can find at once, each with the place that set
//! it. What it returns has been checked, and no message or listing holds a secret.
//!
//! Each setting is declared once, in `registry`, with its default, its rules and its help. To add one:
//!
//! 1. Give it a line in an honoured group there, as `pub NAME: Key<TYPE> = int("name", "default")`. A
//!    topic's is a `TopicKey`, with `.topic("name")` or `.topic_only()`. Kafka's own keys all have a
//!    line already, which moves from its group without effect.
//! 2. Read it into a field: with `layers.get(NAME)` in `broker.rs`, or `topic.get(NAME)` in `topic.rs`.
//!    One that changes while the broker runs is `.live()`, and has a method of [`Settings`] instead.
//! 3. Run `TAILRACE_UPDATE_DOCS=1 cargo test --workspace --lib manual`.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod address;
mod alter;
mod authorizer;
mod bootstrap;
mod broker;
mod client_file;
mod controller_listener;
mod describe;
mod dynamic;
mod environment;
mod exposure;
mod finding;
mod inputs;
mod jaas;
mod layers;
mod listeners;
mod name_rules;
mod outgoing;
mod peers;
mod properties;
mod protocol;
mod quorum;
mod registry;
mod remote;
mod replication;
mod sasl;
mod scoped;
mod screen;
mod setting;
mod stakes;
mod suggest;
#[cfg(test)]
mod tests;
mod tiered;
mod tls;
mod topic;
mod users;

use std::collections::BTreeMap;

pub use address::Address;
pub use alter::{Altered, Edit, Objection, Target};
pub use authorizer::AuthorizerConfig;
pub use broker::{BrokerConfig, GroupConfig};
pub use client_file::ClientFile;
pub use describe::Described;
pub use finding::{ConfigError, Finding};
use finding::{Origin, Report};
pub use inputs::Inputs;
use keys::*;
use layers::Layers;
pub use listeners::Listener;
pub use outgoing::{Outgoing, OutgoingTls};
pub use protocol::SecurityProtocol;
pub use registry::{Key, TopicKey, keys, principal_of};
pub use remote::{RemoteConfig, S3Config, StoreConfig};
pub use replication::{DEFAULT_REPLICAS, ReplicationConfig, Throttled, default_min_isr};
pub use sasl::SaslConfig;
use scoped::Scoped;
pub use setting::{Hidden, Setting};
use setting::{Status, items};
pub use tls::{ClientAuth, Place, Store, TlsConfig};
pub use topic::TopicConfig;
pub use users::{FirstUser, Login, MAX_USER_NAME_BYTES, Mechanism, SCRAM_ITERATIONS};

/// A broker's checked settings, each with its source.
#[derive(Clone, Debug)]
pub struct Settings {
    layers: Layers,
    broker: BrokerConfig,
    remote: Option<RemoteConfig>,
    findings: Vec<Finding>,
}

impl Settings {
    /// Reads and checks the inputs. Opens no file but that of the settings.
    pub fn load(inputs: &Inputs) -> Result<Settings, ConfigError> {
        let mut report = Report::default();
        let entries = inputs.entries(&mut report);
        exposure::check_settings_file(&entries, &mut report);
        let mut layers = screen::screen(entries, &mut report);
        let broker = BrokerConfig::resolve(&layers, inputs, &mut report);
        exposure::check_key_files(&broker.listeners, &layers, &mut report);
        exposure::check_key_files(broker.controller_listener.as_slice(), &layers, &mut report);
        authorizer::check(&layers, &mut report);
        controller_listener::note_idle_keys(&layers, &broker, &mut report);
        if let Err(why) =
            (topic::Topic { layers: &layers, overrides: &BTreeMap::new() }).check_lags()
            && let Some(entry) = layers.winner(MIN_COMPACTION_LAG_MS.setting)
        {
            report.error(&entry.origin, why);
        }
        let remote = RemoteConfig::resolve(&layers, &mut report);
        inputs.record_flags(&mut layers);
        Ok(Settings { layers, broker, remote, findings: report.finish()? })
    }

    /// Warnings about settings that were accepted, in the order in which they were written.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// These settings under the values that were set through the admin API, which replace any
    /// earlier such values. They do not reach [`broker`](Self::broker).
    pub fn with_dynamic(
        &self,
        cluster_wide: &BTreeMap<String, String>,
        this_broker: &BTreeMap<String, String>,
    ) -> Settings {
        let layers = dynamic::replaced(&self.layers, Origin::DynamicCluster, cluster_wide);
        let layers = dynamic::replaced(&layers, Origin::DynamicBroker, this_broker);
        Settings { layers, ..self.clone() }
    }

    /// A line for each value of the file, environment or flags that a different dynamic one hides.
    pub fn hidden_values(&self) -> Vec<String> {
        dynamic::hidden(&self.layers).iter().map(Finding::to_string).collect()
    }

    /// The settings of the broker itself.
    pub fn broker(&self) -> &BrokerConfig {
        &self.broker
    }

    /// `tailrace.cold.byte.rate`, which follows the dynamic values.
    pub fn cold_byte_rate(&self) -> Option<u64> {
        self.layers.get(COLD_BYTE_RATE)
    }

    /// What connecting to another node's `listener` takes, or what the operator must put right.
    pub fn outgoing(&self, listener: &str, mechanism: &str) -> Result<Outgoing, String> {
        outgoing::resolve(&Scoped::new(&self.layers, &listener.to_ascii_uppercase()), mechanism)
    }

    /// `leader.replication.throttled.rate`, which follows the dynamic values. `None` is no limit.
    pub fn leader_throttle(&self) -> Option<u64> {
        self.throttle(LEADER_REPLICATION_THROTTLED_RATE)
    }

    /// The same for `follower.replication.throttled.rate`.
    pub fn follower_throttle(&self) -> Option<u64> {
        self.throttle(FOLLOWER_REPLICATION_THROTTLED_RATE)
    }

    /// The settings of tiered storage, if it is turned on and has a store.
    pub fn remote(&self) -> Option<&RemoteConfig> {
        self.remote.as_ref()
    }

    /// Bytes a second to the store, which follows the dynamic values. `None` is no limit.
    pub fn copy_throttle(&self) -> Option<u64> {
        self.throttle(REMOTE_COPY_RATE)
    }

    /// The same for bytes from the store.
    pub fn fetch_throttle(&self) -> Option<u64> {
        self.throttle(REMOTE_FETCH_RATE)
    }

    fn throttle(&self, key: Key<u64>) -> Option<u64> {
        Some(self.layers.get(key)).filter(|&rate| rate != i64::MAX as u64)
    }

    /// `tailrace.scram.bootstrap.users`
    pub fn first_users(&self) -> Vec<FirstUser> {
        users::first_users(&self.layers.get(SCRAM_BOOTSTRAP_USERS)).unwrap_or_default()
    }

    /// `tailrace.http.allowed.hosts`
    pub fn http_allowed_hosts(&self) -> Vec<String> {
        items(&self.layers.get(HTTP_ALLOWED_HOSTS)).map(str::to_owned).collect()
    }

    /// The settings of a topic. An override that does not pass
    /// [`check_topic_overrides`](Self::check_topic_overrides) is skipped.
    pub fn topic(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        TopicConfig::resolve(&self.layers, overrides)
    }

    /// Returns a warning for each override that has no effect, or the message for `INVALID_CONFIG`.
    pub fn check_topic_overrides(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<Vec<Finding>, String> {
        topic::check(&self.layers, overrides)
    }

    /// What `edits` make of `values`, which are then to be all of the target's dynamic values.
    pub fn alter(
        &self,
        target: Target,
        values: BTreeMap<String, String>,
        edits: &[(String, Edit)],
    ) -> Result<Altered, Objection> {
        self.edit(target, &values, values.clone(), edits)
    }

    /// Like [`alter`](Self::alter), where nothing of `current` is kept but what `edits` set again.
    pub fn replace(
        &self,
        target: Target,
        current: &BTreeMap<String, String>,
        edits: &[(String, Edit)],
    ) -> Result<Altered, Objection> {
        self.edit(target, current, BTreeMap::new(), edits)
    }

    fn edit(
        &self,
        target: Target,
        current: &BTreeMap<String, String>,
        kept: BTreeMap<String, String>,
        edits: &[(String, Edit)],
    ) -> Result<Altered, Objection> {
        let altered = alter::apply(&self.layers, target, kept, edits)?;
        if target == Target::Topic {
            let [before, after] = [current, &altered.values]
                .map(|overrides| topic::Topic { layers: &self.layers, overrides });
            tiered::check(&before, &after, self.remote.is_some()).map_err(Objection::Invalid)?;
        }
        Ok(altered)
    }

    /// The wanted keys of a topic with this many `replicas`, sorted by name.
    pub fn describe_topic(
        &self,
        overrides: &BTreeMap<String, String>,
        replicas: usize,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<Described> {
        describe::topic(&self.layers, overrides, replicas, wanted)
    }

    /// The wanted keys of one of this many `brokers`, sorted by name.
    pub fn describe_broker(&self, brokers: usize, wanted: impl Fn(&str) -> bool) -> Vec<Described> {
        describe::broker(&self.layers, brokers, wanted)
    }

    /// The wanted keys that have a dynamic default for every broker, sorted by name.
    pub fn describe_cluster_defaults(&self, wanted: impl Fn(&str) -> bool) -> Vec<Described> {
        describe::cluster_defaults(&self.layers, wanted)
    }

    /// Sorted `key=value` lines in properties syntax: each honoured key, and each other known key
    /// that was set, unless a synonym hides it. Secrets are masked. A key that has no value, and
    /// cannot be given a blank one, is commented out.
    pub fn effective(&self) -> Vec<String> {
        let mut lines = BTreeMap::new();
        let mut add = |setting: &Setting, value: &str| {
            let (key, value) = (setting.name, setting.shown(value));
            let is_unset = value.is_empty() && setting.parse(key, value).is_err();
            let mark = if is_unset { "#" } else { "" };
            lines.insert(key, format!("{mark}{key}={}", properties::escape(value)));
        };
        for setting in registry::broker_keys().filter(|it| registry::principal(it).name == it.name)
        {
            let winner = self.layers.winner(setting);
            if winner.is_some() || setting.status == Status::Honoured {
                add(setting, &self.layers.resolve(setting).0.unwrap_or_default());
            }
            for synonym in setting.synonyms {
                if let Some(entry) = winner.filter(|entry| entry.key == synonym.name) {
                    add(synonym, &entry.value);
                }
            }
        }
        lines.into_values().collect()
    }
}

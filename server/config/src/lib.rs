//! Settings under Kafka's names, from a file, the environment, flags and the admin API.
//!
//! [`Settings::load`] reports every fault that it can find at once, each with the place that set
//! it. What it returns has been checked, and no message or listing holds a secret.
//!
//! Each setting is declared once, in `registry`, with its default, its rules and its help.
//! `docs/design/architecture.md` has the steps to add one.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod address;
mod alter;
mod authorizer;
mod broker;
mod client_file;
mod container;
mod controller_listener;
mod describe;
mod dynamic;
mod environment;
mod exposure;
mod finding;
mod group;
mod inputs;
mod jaas;
mod layers;
mod limits;
mod listeners;
mod login_module;
mod name_rules;
mod oauth;
mod outgoing;
mod peers;
mod properties;
mod protocol;
mod providers;
mod quorum;
mod registry;
mod remote;
mod replication;
mod sasl;
mod scoped;
mod screen;
mod setting;
mod share;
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
use finding::Report;
pub use finding::{ConfigError, Finding};
pub use group::{Assignor, ConsumerGroupConfig, GroupNumber};
pub use inputs::Inputs;
use keys::*;
use layers::Layers;
pub use limits::ConnectionLimits;
pub use listeners::Listener;
pub use oauth::{OAuthEndpoint, TokenConfig, ValidatorConfig};
pub use outgoing::{Credential, Outgoing, OutgoingTls};
pub use protocol::SecurityProtocol;
pub use registry::{Key, TopicKey, keys, principal_of};
pub use remote::{RemoteConfig, S3Config, StoreConfig};
pub use replication::{DEFAULT_REPLICAS, ReplicationConfig, Throttled, default_min_isr};
pub use sasl::SaslConfig;
use scoped::Scoped;
pub use setting::{Hidden, Setting};
use setting::{Status, items};
pub use share::{DeliveryRules, OffsetReset, ShareGroupConfig, ShareStateConfig};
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
    /// Reads and checks the inputs. Opens no key store, and asks no identity provider.
    pub fn load(inputs: &Inputs) -> Result<Settings, ConfigError> {
        let mut report = Report::default();
        let mut entries = inputs.entries(&mut report);
        exposure::check_settings_file(&entries, &mut report);
        providers::expand(&mut entries, &inputs.env, |_| false, &mut report);
        if inputs.listen.is_none() {
            container::derive_listeners(&mut entries, &mut report);
        }
        let client_protocol = container::take_client_protocol(&mut entries);
        let mut layers = screen::screen(entries, &mut report);
        let broker = BrokerConfig::resolve(&layers, inputs, &mut report);
        exposure::check_key_files(&broker.listeners, &layers, &mut report);
        exposure::check_key_files(broker.controller_listener.as_slice(), &layers, &mut report);
        exposure::check_jaas_file(&broker.listeners, &layers, &mut report);
        if let Some(entry) = &client_protocol {
            let names = listeners::Names::of(&layers);
            container::check_client_protocol(entry, &broker.listeners, &names, &mut report);
        }
        authorizer::check(&layers, &mut report);
        if broker.quorum.can_run_alone && broker.controller_listener.is_none() {
            controller_listener::note_idle_keys(&layers, &mut report);
        }
        if let Err(why) = topic::Topic::inheriting(&layers).check_lags()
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

    /// The settings of tiered storage, if it is turned on and has a store.
    pub fn remote(&self) -> Option<&RemoteConfig> {
        self.remote.as_ref()
    }

    /// The bytes a second that `key` allows, which follows the dynamic values. `None` is no limit.
    pub fn throttle(&self, key: Key<u64>) -> Option<u64> {
        Some(self.layers.get(key)).filter(|&rate| rate != i64::MAX as u64)
    }

    pub fn first_users(&self) -> Vec<FirstUser> {
        users::first_users(&self.layers.get(SCRAM_BOOTSTRAP_USERS)).unwrap_or_default()
    }

    pub fn http_allowed_hosts(&self) -> Vec<String> {
        items(&self.layers.get(HTTP_ALLOWED_HOSTS)).map(str::to_owned).collect()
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

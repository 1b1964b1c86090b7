//! Settings under Kafka's names, read from a file, the environment and flags.
//!
//! [`Settings::load`] reports every fault that it can find at once, each with the place that set
//! it. What it returns has been checked, and no message or listing holds a secret.

mod address;
mod broker;
mod dynamic;
mod environment;
mod finding;
mod inputs;
mod layers;
mod listeners;
mod properties;
mod quorum;
mod reference;
mod registry;
mod screen;
mod setting;
mod suggest;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeMap;

pub use broker::{BrokerConfig, GroupConfig};
pub use finding::{ConfigError, Finding};
pub use inputs::Inputs;
pub use listeners::Listener;
pub use topic::{Described, TopicConfig};

use finding::Report;
use layers::Layers;
use setting::{Level, Status};

/// A broker's checked settings, each with its source.
#[derive(Clone, Debug)]
pub struct Settings {
    layers: Layers,
    broker: BrokerConfig,
    findings: Vec<Finding>,
}

impl Settings {
    /// Reads and checks the inputs. Touches nothing but the settings file.
    pub fn load(inputs: &Inputs) -> Result<Settings, ConfigError> {
        let mut report = Report::default();
        let entries = inputs.entries(&mut report);
        let layers = screen::screen(entries, &mut report);
        let broker = BrokerConfig::resolve(&layers, inputs, &mut report);
        quorum::check(&layers, broker.node_id, &mut report);
        Ok(Settings { layers, broker, findings: report.finish()? })
    }

    /// Warnings about settings that were accepted, in the order in which they were written.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// These settings under the values that were set through the admin API, which replace any
    /// earlier such values. They reach topics only: [`broker`](Self::broker) does not change.
    pub fn with_dynamic(
        &self,
        cluster_wide: &BTreeMap<String, String>,
        this_broker: &BTreeMap<String, String>,
    ) -> Settings {
        let layers = dynamic::layered(&self.layers, cluster_wide, this_broker);
        Settings { layers, broker: self.broker.clone(), findings: self.findings.clone() }
    }

    /// A line for each value of the file, environment or flags that a different dynamic one hides.
    pub fn hidden_values(&self) -> Vec<String> {
        dynamic::hidden(&self.layers).iter().map(Finding::to_string).collect()
    }

    /// The settings of the broker itself.
    pub fn broker(&self) -> &BrokerConfig {
        &self.broker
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
        topic::check(overrides)
    }

    /// Every topic key with its value and source, sorted by name.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        topic::describe(&self.layers, overrides)
    }

    /// Sorted `key=value` lines in properties syntax: each honoured key, and each other known key
    /// that was set, unless a synonym hides it. Secrets are masked.
    pub fn effective(&self) -> Vec<String> {
        let mut values = BTreeMap::new();
        for (setting, status) in registry::all().filter(|(s, _)| s.level == Level::Broker) {
            if registry::principal(setting).name != setting.name {
                continue;
            }
            let winner = self.layers.winner(setting);
            if winner.is_some() || status == Status::Honoured {
                let value = self.layers.resolve(setting).0.unwrap_or_default();
                values.insert(setting.name, setting.shown(&value).to_owned());
            }
            if let Some(entry) = winner {
                values.insert(&entry.key, setting.shown(&entry.value).to_owned());
            }
        }
        values.iter().map(|(key, value)| format!("{key}={}", properties::escape(value))).collect()
    }

    /// The text of `docs/settings.md`.
    pub fn reference() -> String {
        reference::render()
    }
}

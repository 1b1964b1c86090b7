//! Decides the imported settings, so that the first start deletes nothing that Kafka would keep,
//! whichever settings file it is given.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use tailrace_config::{Edit, Inputs, Objection, Settings, Target, TopicKey, keys};
use tailrace_metadata::NodeId;

use super::kraft::{Metadata, Resource};
use super::report::Remarks;

pub type Values = BTreeMap<String, String>;

/// The broker's settings, in Kafka and here.
pub struct BrokerSettings {
    pub cluster_wide: Values,
    pub this_broker: Values,
    /// Each group's own, by its id.
    pub groups: BTreeMap<String, Values>,
    /// The dynamic values over our defaults: what a start with no file has.
    pub plain: Settings,
    /// The dynamic values over Kafka's file, if that was given.
    pub kafkas: Option<Settings>,
}

/// What stops the import, and what does not.
#[derive(Default)]
pub struct Verdicts {
    pub refusals: Remarks,
    pub warnings: Remarks,
}

fn load(file: Option<&Path>) -> Result<Settings> {
    let loaded = Settings::load(&Inputs { file: file.map(Into::into), ..Inputs::default() });
    loaded.map_err(|errors| anyhow!("a broker cannot start with these settings:\n{errors}"))
}

fn set(key: &str, value: &str) -> (String, Edit) {
    (key.to_owned(), Edit::Set(value.to_owned()))
}

impl BrokerSettings {
    pub fn new(
        metadata: &Metadata,
        node: NodeId,
        file: Option<&Path>,
        verdicts: &mut Verdicts,
    ) -> Result<BrokerSettings> {
        let (defaults, from_file) = (load(None)?, file.map(|it| load(Some(it))).transpose()?);
        if let Some((file, named)) = file.zip(from_file.as_ref().map(|it| it.broker().node_id))
            && named != node.0
        {
            let file = file.display();
            bail!("{file} is for node {named}, but the data is node {node}'s");
        }
        if file.is_none() {
            verdicts.warnings.add(
                "without --config, the defaults, listeners and users in Kafka's server.properties \
                 are not known",
            );
        }
        let base = from_file.as_ref().unwrap_or(&defaults);
        let mut dynamic = |target, name: String| {
            let values = metadata.configs.get(&Resource::Broker(name));
            values.map_or_else(Values::new, |it| carry_dynamic(base, target, it, verdicts))
        };
        let cluster_wide = dynamic(Target::Cluster, String::new());
        let this_broker = dynamic(Target::Broker, node.to_string());
        let mut groups = BTreeMap::new();
        for (resource, values) in metadata.configs.iter().filter(|(_, it)| !it.is_empty()) {
            match resource {
                Resource::Group(id) => {
                    groups.insert(id.clone(), carry_group(base, id, values, verdicts));
                }
                Resource::Other(_, name) => {
                    verdicts.warnings.about(name, "settings of client metrics are left out");
                }
                Resource::Topic(_) | Resource::Broker(_) => {}
            }
        }
        Ok(BrokerSettings {
            plain: defaults.with_dynamic(&cluster_wide, &this_broker),
            kafkas: from_file.map(|it| it.with_dynamic(&cluster_wide, &this_broker)),
            cluster_wide,
            this_broker,
            groups,
        })
    }

    /// The overrides of a topic that has `own` in Kafka, where its cleaner may have been at work.
    pub fn topic(
        &self,
        name: &str,
        own: &Values,
        was_compacted: bool,
        verdicts: &mut Verdicts,
    ) -> Values {
        let base = self.kafkas.as_ref().unwrap_or(&self.plain);
        let mut edits = Vec::from_iter(own.iter().map(|(key, value)| set(key, value)));
        edits.retain(|edit| {
            let alone = base.alter(Target::Topic, Values::new(), std::slice::from_ref(edit));
            let Err(Objection::Unknown(why)) = alone else { return true };
            verdicts.warnings.about(name, format!("left out: {why}"));
            false
        });
        let mut values = match base.alter(Target::Topic, Values::new(), &edits) {
            Ok(altered) => {
                altered.remarks.into_iter().for_each(|it| verdicts.warnings.about(name, it));
                altered.values
            }
            Err(Objection::Unknown(why) | Objection::Invalid(why)) => {
                verdicts.refusals.about(name, format!("{why}; change it in Kafka first"));
                return Values::new();
            }
        };
        match &self.kafkas {
            Some(kafkas) => self.pin_inherited(kafkas, name, &mut values, verdicts),
            None => self.keep_everything(name, &mut values, was_compacted, verdicts),
        }
        values
    }

    fn pin_inherited(
        &self,
        kafkas: &Settings,
        name: &str,
        values: &mut Values,
        verdicts: &mut Verdicts,
    ) {
        let config = kafkas.topic(values);
        // The keys that decide when a record goes.
        for (key, applies) in [
            (keys::CLEANUP_POLICY.name(), true),
            (keys::RETENTION_MS.name(), config.delete),
            (keys::RETENTION_BYTES.name(), config.delete),
            (keys::DELETE_RETENTION_MS.name(), config.compact),
            (keys::MIN_COMPACTION_LAG_MS.name(), config.compact),
        ] {
            let in_force = |settings: &Settings| {
                settings.describe_topic(values, 1, |it| it == key).pop().and_then(|it| it.value)
            };
            if let Some(value) = in_force(kafkas).filter(|_| applies)
                && in_force(&self.plain).as_ref() != Some(&value)
            {
                let message =
                    format!("{key}={value} came from the file, and is now the topic's own");
                verdicts.warnings.about(name, message);
                values.insert(key.to_owned(), value);
            }
        }
    }

    fn is_known<T>(&self, key: TopicKey<T>, values: &Values) -> bool {
        let dynamic = [&self.cluster_wide, &self.this_broker];
        values.contains_key(key.name())
            || dynamic.iter().any(|it| it.contains_key(key.setting.name))
    }

    /// Without Kafka's file, what a topic inherited is not known.
    fn keep_everything(
        &self,
        name: &str,
        values: &mut Values,
        was_compacted: bool,
        verdicts: &mut Verdicts,
    ) {
        if was_compacted && !self.is_known(keys::CLEANUP_POLICY, values) {
            let message = "it was compacted, and only Kafka's server.properties says whether it \
                           still is; give that with --config";
            verdicts.refusals.about(name, message);
        } else if self.plain.topic(values).delete && !self.is_known(keys::RETENTION_MS, values) {
            values.insert(keys::RETENTION_MS.to_string(), "-1".into());
            let message = "given retention.ms=-1, so nothing expires until you set it: Kafka's \
                           default is in its server.properties, and there was no --config";
            verdicts.warnings.about(name, message);
        }
    }
}

/// No message here holds a value, unless the setting itself says that it is no secret.
fn carry_dynamic(
    base: &Settings,
    target: Target,
    given: &Values,
    verdicts: &mut Verdicts,
) -> Values {
    let mut values = Values::new();
    for (key, value) in given {
        match base.alter(target, values.clone(), &[set(key, value)]) {
            Ok(altered) => {
                altered.remarks.into_iter().for_each(|it| verdicts.warnings.add(it));
                values = altered.values;
            }
            Err(_) if is_protection(key) => verdicts.refusals.about(
                key,
                "this dynamic broker setting would be dropped; move it to Kafka's \
                 server.properties first",
            ),
            Err(Objection::Unknown(why) | Objection::Invalid(why)) => {
                verdicts.warnings.add(format!("a dynamic broker setting is left out: {why}"));
            }
        }
    }
    values
}

/// A group's settings guard no records, so those that cannot be had are only left out.
fn carry_group(base: &Settings, id: &str, given: &Values, verdicts: &mut Verdicts) -> Values {
    let mut edits = Vec::from_iter(given.iter().map(|(key, value)| set(key, value)));
    edits.retain(|edit| {
        let alone = base.alter_group(Values::new(), std::slice::from_ref(edit));
        let Err(Objection::Unknown(why)) = alone else { return true };
        verdicts.warnings.about(id, format!("left out: {why}"));
        false
    });
    base.alter_group(Values::new(), &edits).unwrap_or_else(|objection| {
        let (Objection::Unknown(why) | Objection::Invalid(why)) = objection;
        verdicts.warnings.about(id, format!("the group's settings are left out: {why}"));
        Values::new()
    })
}

/// Whether a broker key guards access or records.
fn is_protection(key: &str) -> bool {
    let words = ["ssl", "sasl", "security", "principal", "password", "retention", "cleanup", "lag"];
    key.split('.').any(|word| words.contains(&word))
}

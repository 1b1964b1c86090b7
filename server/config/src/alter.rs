//! Works out what a request to change settings leaves a topic or a broker with, or why it is refused.
//!
//! Nothing is accepted in silence that would not take effect, and no secret is accepted at all.

use indexmap::IndexSet;

use super::layers::Origin;
use super::setting::{Kind, Scope, Setting, Status, items};
use super::topic::{self, Overrides, Topic};
use super::{Settings, dynamic, limits, registry, suggest, tiered};

/// Whose dynamic values a request changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// One topic's overrides.
    Topic,
    /// This broker's values.
    Broker,
    /// The defaults of every broker.
    Cluster,
}

/// What to do with one key.
#[derive(Clone, Debug)]
pub enum Edit {
    Set(String),
    /// Fall back on the layers below.
    Delete,
    /// Add these items to the list that is in force.
    Append(String),
    /// Take these items from the list that is in force.
    Subtract(String),
}

type Edits = [(String, Edit)];

/// The result of edits that were all accepted.
#[derive(Debug)]
pub struct Altered {
    /// All of the target's dynamic values.
    pub values: Overrides,
    /// For each key that was given a value which does nothing, the reason.
    pub remarks: Vec<String>,
}

/// Why edits are refused. Kafka's error code depends on which it is.
#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    Unknown(String),
    /// The key cannot be changed, or not to this.
    Invalid(String),
}

impl Settings {
    /// What `edits` make of `values`, which are then to be all of the target's dynamic values.
    pub fn alter(
        &self,
        target: Target,
        values: Overrides,
        edits: &Edits,
    ) -> Result<Altered, Objection> {
        self.edit(target, &values, values.clone(), edits)
    }

    /// Like [`alter`](Self::alter), where nothing of `current` is kept but what `edits` set again.
    pub fn replace(
        &self,
        target: Target,
        current: &Overrides,
        edits: &Edits,
    ) -> Result<Altered, Objection> {
        self.edit(target, current, Overrides::new(), edits)
    }

    /// Applies `edits` to `values`, which are to take the place of `current`.
    fn edit(
        &self,
        target: Target,
        current: &Overrides,
        mut values: Overrides,
        edits: &Edits,
    ) -> Result<Altered, Objection> {
        let layers = &self.layers;
        let mut remarks = Vec::new();
        let below = dynamic::replaced(layers, target.origin(), &Overrides::new());
        let below = below.up_to(target.origin().source());
        for (key, edit) in edits {
            // Before the look-up, so that a key which a later release dropped can still be deleted.
            if matches!(edit, Edit::Delete) && values.remove(key).is_some() {
                continue;
            }
            let setting = look_up(target, key)?;
            let in_force = || values.get(key).cloned().or_else(|| below.resolve(setting).0);
            let value = match edit {
                Edit::Delete => continue,
                Edit::Set(value) => value.clone(),
                Edit::Append(_) | Edit::Subtract(_) if setting.kind != Kind::List => {
                    let message = format!("{key} is not a list, so it can only be set or deleted");
                    return Err(Objection::Invalid(message));
                }
                Edit::Append(more) => {
                    let list = in_force().unwrap_or_default();
                    joined(items(&list).chain(items(more)))
                }
                Edit::Subtract(less) => {
                    let less: IndexSet<&str> = items(less).collect();
                    joined(items(&in_force().unwrap_or_default()).filter(|it| !less.contains(it)))
                }
            };
            if target != Target::Topic {
                check_changeable(target, setting).map_err(Objection::Invalid)?;
            }
            let value = setting.parse_live(key, &value).map_err(Objection::Invalid)?;
            if let Status::NoEffect(reason) = setting.status
                && value != setting.default
            {
                remarks.push(format!("{key} has no effect: {reason}"));
            }
            values.insert(key.clone(), value);
        }
        let agreement = if target == Target::Topic {
            let topic = Topic { layers, overrides: &values };
            for (key, _) in edits.iter().filter(|(key, _)| values.contains_key(key)) {
                remarks.extend(
                    topic.idle_because(key).map(|why| format!("{key} has no effect: {why}")),
                );
            }
            let before = Topic { layers, overrides: current };
            topic.check_lags().and_then(|()| tiered::check(&before, &topic, self.remote.is_some()))
        } else {
            let after = dynamic::replaced(&below, target.origin(), &values);
            let mut set = edits.iter().map(|(key, _)| key).filter(|&key| values.contains_key(key));
            set.try_for_each(|key| limits::check_way_back(&after, key)).and_then(|()| {
                Topic::inheriting(&dynamic::replaced(layers, target.origin(), &values)).check_lags()
            })
        };
        agreement.map_err(Objection::Invalid)?;
        Ok(Altered { values, remarks })
    }
}

impl Target {
    fn origin(self) -> Origin {
        match self {
            Target::Topic => Origin::Topic,
            Target::Broker => Origin::DynamicBroker,
            Target::Cluster => Origin::DynamicCluster,
        }
    }
}

fn joined<'a>(items: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(items.collect::<IndexSet<_>>()).join(",")
}

fn look_up(target: Target, key: &str) -> Result<&'static Setting, Objection> {
    if target == Target::Topic {
        return topic::look_up(key).map_err(Objection::Unknown);
    }
    if registry::per_listener(key).is_some() {
        let message = format!("{key:.200} cannot be set: there are no values for single listeners");
        return Err(Objection::Invalid(message));
    }
    registry::broker_key(key).ok_or_else(|| {
        Objection::Unknown(match registry::foreign(key) {
            Some(reason) => format!("unknown broker key {key:.100}: {reason}"),
            None => suggest::unknown_broker_key(key, "refused"),
        })
    })
}

fn check_changeable(target: Target, setting: &'static Setting) -> Result<(), String> {
    let (key, main) = (setting.name, registry::principal(setting));
    Err(if setting.scope == Scope::ReadOnly && main.scope != Scope::ReadOnly {
        format!("{key} is read-only; while the broker runs, set {} instead", main.name)
    } else if setting.scope == Scope::ReadOnly {
        format!("{key} is read-only; set it in the settings file and restart the broker")
    } else if setting.is_start_up_only() {
        format!("{key} is read only at start-up here; set it in the settings file and restart")
    } else if setting.scope == Scope::PerBroker && target == Target::Cluster {
        format!("{key} cannot have a cluster default; name a broker")
    } else {
        return Ok(());
    })
}

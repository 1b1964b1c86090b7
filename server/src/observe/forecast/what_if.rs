//! A forecast under other rates or settings. The settings pass the checks of a real change, and
//! nothing is changed.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_config::{Edit, Objection, Setting, Settings, Target, keys};
use tailrace_engine::LogConfig;
use tailrace_metadata::{NodeId, Topic, TopicId};
use tailrace_report::disk::Report;

use super::report::report;
use super::survey::Survey;
use crate::catalog::{Catalog, TopicEntry};

const GROWTH: RangeInclusive<f64> = 0.0..=1e6;

/// Those that bear on a log's size.
const SETTINGS: [&Setting; 12] = [
    keys::RETENTION_MS.setting,
    keys::RETENTION_BYTES.setting,
    keys::SEGMENT_MS.setting,
    keys::SEGMENT_BYTES.setting,
    keys::CLEANUP_POLICY.setting,
    keys::MIN_CLEANABLE_DIRTY_RATIO.setting,
    keys::MIN_COMPACTION_LAG_MS.setting,
    keys::MAX_COMPACTION_LAG_MS.setting,
    keys::LOCAL_RETENTION_MS.setting,
    keys::LOCAL_RETENTION_BYTES.setting,
    keys::REMOTE_STORAGE_ENABLE.setting,
    keys::REMOTE_LOG_COPY_DISABLE.setting,
];

#[derive(Default)]
pub struct WhatIf {
    growth: Option<f64>,
    topic_edits: Vec<(String, Edit)>,
    broker_edits: Vec<(String, Edit)>,
    /// The topics that `topic_edits` are for. None stands for all but the internal ones.
    topics: Vec<String>,
}

impl WhatIf {
    /// Takes one parameter of a query.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "growth" => {
                let growth = value.parse().ok().filter(|it| GROWTH.contains(it));
                let refusal = || format!("growth is a factor from 0 to 1000000, not {value:.100}");
                self.growth = Some(growth.ok_or_else(refusal)?.abs());
            }
            "set" => {
                let pair = value.split_once('=');
                let (key, value) =
                    pair.ok_or_else(|| format!("set takes KEY=VALUE, not {value:.100}"))?;
                self.set(key.trim(), value.trim())?;
            }
            "topic" => self.topics.push(value.to_owned()),
            _ => return Err(format!("{name:.100} is not growth, set or topic")),
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        // Only a settings file may hold a key in hours or minutes.
        for setting in SETTINGS {
            if let Some(coarse) = setting.synonyms.iter().find(|it| it.name == key) {
                let refusal = |_| format!("{key} takes a whole number, not {value:.100}");
                value.parse::<i64>().map_err(refusal)?;
                return self.set(setting.name, &coarse.scaled(value));
            }
        }
        let edits = if SETTINGS.iter().any(|it| it.topic_key == Some(key)) {
            &mut self.topic_edits
        } else if SETTINGS.iter().any(|it| it.name == key) {
            &mut self.broker_edits
        } else {
            let keys = Vec::from_iter(SETTINGS.iter().filter_map(|it| it.topic_key)).join(", ");
            return Err(format!(
                "the forecast does not depend on {key:.100}; it takes {keys}, and the broker keys \
                 that are their defaults"
            ));
        };
        edits.retain(|it| it.0 != key);
        edits.push((key.to_owned(), Edit::Set(value.to_owned())));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.growth.is_none() && self.topics.is_empty() && !self.has_edits()
    }

    fn has_edits(&self) -> bool {
        !self.topic_edits.is_empty() || !self.broker_edits.is_empty()
    }

    pub(super) fn report(&self, survey: &Survey) -> Result<Report, String> {
        if !self.topics.is_empty() && self.topic_edits.is_empty() {
            return Err("a topic is named, but no topic key is set, such as retention.ms".into());
        }
        if let Some(name) = self.topics.iter().find(|it| survey.catalog.image.topic(it).is_none()) {
            return Err(format!("there is no topic {name:.250}"));
        }
        let mut notes = Vec::from_iter(
            self.growth.map(|it| format!("Supposing that every rate is {it} times what it is.")),
        );
        let mut supposed = FxHashMap::default();
        if self.has_edits() {
            supposed = self.changed_topics(&survey.catalog)?;
            let names = if supposed.len() == 1 { "topic" } else { "topics" };
            notes.push(match supposed.len() {
                0 => "The supposed settings change no topic on this broker.".into(),
                count => format!("Supposing other settings, which change {count} {names}."),
            });
        }
        let mut report = report(survey, &supposed, self.growth.unwrap_or(1.0));
        report.notes.splice(..0, notes);
        Ok(report)
    }

    fn changed_topics(&self, catalog: &Catalog) -> Result<FxHashMap<TopicId, LogConfig>, String> {
        let (image, node) = (&catalog.image, NodeId(catalog.settings.broker().node_id));
        let own = image.broker_configs(Some(node)).clone();
        let own =
            catalog.settings.alter(Target::Broker, own, &self.broker_edits).map_err(reason)?;
        let settings = catalog.settings.with_dynamic(image.broker_configs(None), &own.values);

        // Thousands of topics have only a few sets of overrides between them.
        let (mut known, mut changed) = (BTreeMap::new(), FxHashMap::default());
        for entry in catalog.entries().filter(|it| it.replicas().next().is_some()) {
            let Topic { name, id, configs, .. } = &*entry.meta;
            let is_chosen = if self.topics.is_empty() {
                !entry.is_internal
            } else {
                self.topics.contains(name)
            };
            let key = (configs, is_chosen, entry.is_internal);
            if let Entry::Vacant(slot) = known.entry(key) {
                let edits = if is_chosen { &self.topic_edits[..] } else { &[] };
                let config = edited(&entry.meta, &settings, edits);
                slot.insert(config.map_err(|why| format!("topic {name}: {why}"))?);
            }
            if known[&key] != entry.log {
                changed.insert(*id, known[&key].clone());
            }
        }
        Ok(changed)
    }
}

fn edited(
    topic: &Topic,
    settings: &Settings,
    edits: &[(String, Edit)],
) -> Result<LogConfig, String> {
    let mut configs = topic.configs.clone();
    if !edits.is_empty() {
        // Turning tiering off needs this consent, and here nothing is deleted.
        configs.insert(keys::REMOTE_LOG_DELETE_ON_DISABLE.to_string(), "true".into());
        configs = settings.alter(Target::Topic, configs, edits).map_err(reason)?.values;
    }
    let topic = Topic {
        name: topic.name.clone(),
        id: topic.id,
        configs,
        partitions: Vec::new(),
        link: topic.link.clone(),
    };
    Ok(TopicEntry::new(Arc::new(topic), settings, 0, 1).log)
}

fn reason(objection: Objection) -> String {
    let (Objection::Unknown(reason) | Objection::Invalid(reason)) = objection;
    reason
}

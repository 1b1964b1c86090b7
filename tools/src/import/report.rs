//! What an import says of its work.

use std::collections::BTreeMap;

use serde::Serialize;

/// How many names a line lists.
const NAMES_SHOWN: usize = 5;

/// What was imported, or would be.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The `node.id` that the directory belongs to.
    pub node_id: i32,
    /// In order of name.
    pub topics: Vec<TopicReport>,
    /// The groups that have committed offsets.
    pub groups: usize,
    /// Dynamic broker settings.
    pub broker_settings: usize,
    pub quotas: usize,
    pub acls: usize,
    pub credentials: usize,
    /// Every partition's leader epoch is at least this.
    pub first_leader_epoch: i32,
    /// The first that will be given out.
    pub first_producer_id: i64,
    /// What differs from Kafka, or is left to the operator.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TopicReport {
    pub name: String,
    /// Its id, as Kafka prints it.
    pub id: String,
    pub partitions: usize,
    /// Of its segments.
    pub size_bytes: u64,
    pub compact: bool,
    /// The age at which its records are deleted. `None` is never.
    pub retention_ms: Option<u64>,
    /// Its overrides.
    pub settings: BTreeMap<String, String>,
}

/// Messages, each with the names that it is about, so that a thousand topics make one line.
#[derive(Default)]
pub struct Remarks(BTreeMap<String, Vec<String>>);

impl Remarks {
    pub fn add(&mut self, message: impl Into<String>) {
        self.0.entry(message.into()).or_default();
    }

    pub fn about(&mut self, name: &str, message: impl Into<String>) {
        self.0.entry(message.into()).or_default().push(name.to_owned());
    }

    pub fn lines(self, lists_all_names: bool) -> Vec<String> {
        let line = |(message, mut names): (String, Vec<String>)| {
            names.sort();
            names.dedup();
            match names.len() {
                0 => message,
                count if count <= NAMES_SHOWN || lists_all_names => {
                    format!("{}: {message}", names.join(", "))
                }
                count => {
                    let (first, more) = (names[..NAMES_SHOWN].join(", "), count - NAMES_SHOWN);
                    format!("{first} and {more} more: {message}")
                }
            }
        };
        self.0.into_iter().map(line).collect()
    }
}

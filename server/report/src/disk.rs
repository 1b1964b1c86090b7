//! The forecast as `/disk.json` gives it. `docs/guide/operating.md` describes each field.

use serde::{Deserialize, Serialize};

/// One broker's forecast.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Those that have a log directory online.
    pub volumes: Vec<Volume>,
    /// Those with a replica here, largest first.
    pub topics: Vec<Topic>,
    /// What was supposed, and what the forecast leaves out. Each is a sentence.
    pub notes: Vec<String>,
}

/// One filesystem. A time that is `None` is never.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Volume {
    /// The log directories on it.
    pub dirs: Vec<String>,
    /// All of it.
    pub size_bytes: u64,
    /// What is free, with the reserve.
    pub usable_bytes: u64,
    /// It is full when only this much is free.
    pub reserve_bytes: u64,
    /// How far back the rates reach.
    pub observed_seconds: f64,
    /// What is written to it, whatever is deleted.
    pub average_bytes_per_second: f64,
    /// The same, at its busiest.
    pub peak_bytes_per_second: f64,
    /// At the average rate, counting what retention frees until then.
    pub full_in_seconds: Option<f64>,
    /// The same at the peak rate.
    pub full_at_peak_in_seconds: Option<f64>,
    /// When retention next deletes a segment.
    pub next_release_in_seconds: Option<f64>,
    /// How much it then frees.
    pub next_release_bytes: u64,
    /// Whether it fills before retention has freed enough, and soon enough to act on.
    pub fills_first: bool,
    /// All of this in one sentence.
    pub summary: String,
}

/// This broker's replicas of one topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    /// How many they are.
    pub replicas: usize,
    /// Their size on disk.
    pub size_bytes: u64,
    /// What is written to them.
    pub average_bytes_per_second: f64,
    /// The limit on what stays on disk, which for a tiered topic is the local one.
    pub retention_ms: Option<u64>,
    /// The same in bytes, for each partition.
    pub retention_bytes: Option<u64>,
    /// Whether `cleanup.policy` has `compact`.
    pub is_compacted: bool,
    /// Whether its segments go to the remote store.
    pub is_tiered: bool,
    /// The age of the oldest record on disk, if there is one.
    pub held_seconds: Option<f64>,
    /// The most that they take once deletion keeps pace with the average rate. `None` if it never does.
    pub steady_bytes: Option<u64>,
    /// What decides that, in the replica that takes most.
    pub limited_by: Limit,
}

/// What stops a log from growing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// `retention.ms`
    Time,
    /// `retention.bytes`
    Size,
    /// The number of its keys.
    Compaction,
    /// Compaction might, but has not yet been seen to drop most of its records.
    Unknown,
    /// Nothing, for as long as uploads are behind.
    Uploads,
    /// Nothing.
    #[default]
    Nothing,
}

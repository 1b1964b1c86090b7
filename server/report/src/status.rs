//! The document at `/status.json`. Fields may be added, but scripts rely on those that are here.
//! `docs/guide/status.md` describes them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub version: String,
    pub connections: usize,
    #[serde(flatten)]
    pub overview: Overview,
    /// The last second. `None` in the broker's first.
    pub now: Option<Point>,
    pub shards: Vec<Shard>,
    #[serde(default)]
    pub journals: Vec<Journal>,
    /// Bytes written to segments and journals for each byte appended, since the start. `None` before
    /// the first append.
    pub written_per_appended: Option<f32>,
    /// The heaviest first.
    pub cold_readers: Vec<ColdReader>,
    /// The oldest first.
    pub history: Vec<Point>,
}

/// What happened between two readings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    /// Of the second reading, since 1970.
    pub at_ms: u64,
    pub bytes_per_second: Traffic,
    pub produce: Latency,
    pub consumer_fetch: Latency,
    pub follower_fetch: Latency,
    pub heaviest_cold_reader: Option<Client>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub appended: u64,
    pub memory: u64,
    pub page_cache: u64,
    pub disk: u64,
    pub remote: u64,
}

/// The quantiles are `None` if there was no request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub per_second: f32,
    pub p50_seconds: Option<f32>,
    pub p99_seconds: Option<f32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shard {
    /// From 0 to 1.
    pub busy: f32,
    pub longest_stall_seconds: f32,
    pub bytes_per_second: Traffic,
}

/// The journals of one data directory, since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub dir: String,
    pub writes: u64,
    pub appends: u64,
    /// Of the time that a write took. `None` if there was none.
    pub p50_seconds: Option<f32>,
    pub p99_seconds: Option<f32>,
    /// How full the fullest shard's is now, from 0 to 1.
    pub fullness: f32,
    /// Memory that holds what the segments lack now.
    pub unwritten_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Client {
    pub user: String,
    pub client_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColdReader {
    /// `None` stands for all that are not listed by name.
    pub client: Option<Client>,
    pub bytes_per_second: u64,
    pub total_bytes: u64,
    /// For how long quotas held it back in each second. Each of its connections adds to this.
    pub throttled: f32,
}

/// The part that has to be asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub is_ready: bool,
    /// As `/readyz` puts it.
    pub state: String,
    /// Each thing that an operator should look into, as a sentence.
    pub problems: Vec<String>,
    /// `None` unless the node serves clients.
    pub cluster: Option<Cluster>,
    /// The unknown and then the largest first. `None` if the coordinators did not answer in time.
    pub group_lags: Option<Vec<GroupLag>>,
    pub group_lags_omitted: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub id: String,
    /// The node that answers.
    pub node_id: i32,
    pub controller: Option<i32>,
    pub brokers: Vec<Broker>,
    pub topics: usize,
    pub partitions: usize,
    pub offline: usize,
    /// Those of `offline` that no replica can bring back.
    #[serde(default)]
    pub lost: usize,
    pub under_min_isr: usize,
    pub under_replicated: usize,
    pub reassigning: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    /// `active`, `unreachable`, `fenced` or `stopped`
    pub state: String,
    pub rack: Option<String>,
    pub endpoints: Vec<String>,
    pub replicas: usize,
    pub leaders: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupLag {
    pub group: String,
    pub topic: String,
    /// `None` if a partition's leader did not say where its log ends.
    pub records: Option<u64>,
}

//! What is asked of a broker about links, and what it answers. Each travels as JSON in an Envelope request.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Enough to copy a day's history of a busy topic in a day, and a small part of what a broker's disks give.
pub const DEFAULT_RATE: u64 = 50_000_000;

/// The way to a source cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub addresses: Vec<(String, u16)>,
    /// TLS and SASL, as the client packs them. It holds secrets.
    pub access: String,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewLink {
    pub name: String,
    pub source: Source,
    pub topics: String,
    pub rate: u64,
    pub copies_acls: bool,
    pub turns_round: bool,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with a [`Status`].
    Create(NewLink),
    /// Answered with a [`Summary`] of each.
    List,
    /// Answered with a [`Status`].
    Status {
        name: String,
    },
    /// What is `None` stays. Answered with nothing.
    Change {
        name: String,
        addresses: Option<Vec<(String, u16)>>,
        access: Option<Secret>,
        rate: Option<u64>,
    },
    Pause {
        name: String,
    },
    Resume {
        name: String,
        skips_deleted: bool,
    },
    Delete {
        name: String,
        with_topics: bool,
    },
    /// One attempt, which takes some seconds. Answered with a [`Promotion`].
    Promote {
        name: String,
        topics: Option<String>,
        /// How long the source must take no writes.
        quiet_ms: u64,
        is_forced: bool,
    },
    /// From a link that is turned round. Answered with an [`Ancestor`] for each promoted topic that the
    /// caller may describe.
    Ancestors,
    /// From another broker. Answered with its [`Progress`].
    Progress {
        link: u64,
    },
    /// From another broker, which is to copy the offsets of its groups now. Answered with [`GroupsCopied`].
    CopyOffsets {
        link: u64,
    },
    /// From another broker. Answered with nothing, once this version of the metadata is in effect.
    Await {
        version: u64,
    },
}

/// Text that is never printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub name: String,
    /// `planned`, `running`, `paused` or `promoted`.
    pub state: String,
    pub source: Vec<String>,
    pub source_cluster: String,
    pub pattern: String,
    /// Of history, in a second, for each broker.
    pub rate_limit_bytes: u64,
    /// How many follow the source.
    pub linked_topics: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    /// `None` if that of a partition is not known.
    pub lag_records: Option<i64>,
    /// An estimate.
    pub lag_bytes: Option<u64>,
    pub progress_percent: Option<f64>,
    /// In a second, lately.
    pub rate_bytes: u64,
    pub time_left_ms: Option<u64>,
    /// How many of each the source has for this link. `None` if it has not said.
    pub groups: Option<usize>,
    pub acls: Option<usize>,
    pub quotas: Option<usize>,
    /// The source's SCRAM users that have no password here.
    pub missing_users: Vec<String>,
    pub topics: Vec<TopicStatus>,
    /// What will not arrive, each with the reason.
    pub left_out: Vec<String>,
    /// What should arrive, and does not for now.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicStatus {
    pub topic: String,
    /// `planned`, `turning`, `copying`, `caught up`, `stopped` or `promoted`.
    pub state: String,
    pub partitions: usize,
    /// Of one replica at the source.
    pub size_bytes: Option<u64>,
    pub lag_records: Option<i64>,
    pub lag_bytes: Option<u64>,
    pub progress_percent: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Promotion {
    /// The topics that are now writable.
    pub promoted: Vec<String>,
    /// Why none is. They may pass.
    pub obstacles: Vec<String>,
    /// What did not arrive, or may not have.
    pub warnings: Vec<String>,
}

/// A promoted topic's id, and that of the topic which it was copied from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ancestor {
    pub topic: String,
    pub source: String,
}

/// One broker's part in a link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub partitions: Vec<PartitionProgress>,
    /// In a second, lately.
    pub rate_bytes: u64,
    pub problems: Vec<String>,
    /// From its last round of them.
    pub groups: Option<GroupsCopied>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionProgress {
    pub topic: String,
    pub index: i32,
    /// The high watermark here.
    pub end: i64,
    /// The source's start and high watermark, as it last gave them.
    pub source: Option<(i64, i64)>,
    /// Since it last had all that the source had.
    pub behind_ms: u64,
    /// Of the records that this leader has copied, on average.
    pub record_bytes: Option<u64>,
    pub problem: Option<String>,
}

/// What one broker has made of the source's groups that it coordinates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupsCopied {
    /// The partitions of `__consumer_offsets` that it has done.
    pub partitions: Vec<i32>,
    /// How many have offsets in linked topics.
    pub count: usize,
    /// Those that have members at the source, each with the linked topics that it reads.
    pub reading: Vec<(String, Vec<String>)>,
    /// Those that are used here, and so keep offsets of their own.
    pub kept: Vec<String>,
    /// The first offset that could not be copied, and why.
    pub failure: Option<String>,
}

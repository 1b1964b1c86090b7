//! The plain values of the record of remote segments. They are stored under their field names.

use serde::{Deserialize, Serialize};
use tailrace_engine::format::{Layout, Section};
use tailrace_engine::{LeaderEpoch, Offset};
use uuid::Uuid;

use crate::model::{PartitionKey, StoredEpoch, format_id, id_text};

/// One try at an upload. Its id is drawn at random, so no object's key is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttemptId {
    #[serde(with = "id_text")]
    pub id: Uuid,
    /// The first offset that it uploads.
    #[serde(with = "StoredOffset")]
    pub base: Offset,
}

impl AttemptId {
    /// The key of its object, after the store's prefix.
    pub fn key(&self, cluster_id: &str, topic: &str, partition: PartitionKey) -> String {
        let (PartitionKey { topic: topic_id, index }, id) = (partition, format_id(self.id));
        format!("{cluster_id}/{topic}-{topic_id}/{index}/{:020}-{id}.segment", self.base.0)
    }
}

/// An upload that has started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attempt {
    pub id: AttemptId,
    #[serde(with = "StoredEpoch")]
    pub epoch: LeaderEpoch,
    /// The store's id for the multipart upload. No part is sent before this is committed.
    pub upload: Option<String>,
}

/// An upload that has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoteSegment {
    pub id: AttemptId,
    /// The offsets that are read from it. Its object may hold more at either end.
    #[serde(with = "StoredOffset")]
    pub start: Offset,
    #[serde(with = "StoredOffset")]
    pub end: Offset,
    /// The epoch that wrote its last offset.
    pub last_epoch: Option<i32>,
    /// What retention counts from.
    pub newest_ms: i64,
    /// -1 if no record has one.
    pub max_timestamp: i64,
    /// The size of its batches.
    pub size_bytes: u64,
    /// The size and checksum of each.
    pub index: (u32, u32),
    pub history: (u32, u32),
    /// Whether `end` has been lowered, so that its history is of a later offset.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl RemoteSegment {
    pub fn layout(&self) -> Layout {
        let section = |position, (size_bytes, crc)| Section { position, size_bytes, crc };
        let index = section(self.size_bytes, self.index);
        Layout { index, history: section(index.range().end, self.history) }
    }
}

/// An object that nothing refers to any more, and never will again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Garbage {
    pub key: String,
    pub stage: Stage,
}

/// How far an upload is known to have come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Started,
    /// With the multipart upload's id.
    Opened(String),
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum RemoteChange {
    /// Refused unless the partition is still in this leader epoch.
    Led {
        key: PartitionKey,
        #[serde(with = "StoredEpoch")]
        epoch: LeaderEpoch,
        step: Step,
    },
    /// Gives up an attempt, unless it has finished.
    Abort(PartitionKey, AttemptId),
    /// The store no longer holds anything of an attempt.
    Collected(AttemptId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    /// Aborts any other attempt. Refused unless the remote segments end at `after`.
    Start {
        id: AttemptId,
        after: Option<i64>,
    },
    Open {
        id: AttemptId,
        upload: String,
    },
    Finish(RemoteSegment),
    /// Drops the offsets before this one.
    Trim(#[serde(with = "StoredOffset")] Offset),
    /// Drops the offsets from `end` on, which a leader that was elected uncleanly lacks.
    Cut {
        #[serde(with = "StoredOffset")]
        end: Offset,
        last_epoch: Option<i32>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Offset")]
struct StoredOffset(i64);

//! The record of what the remote store holds. A segment is remote only once this says so.
//!
//! It is replicated in the metadata log, which fences a deposed leader by the order of its entries, but
//! is not part of the image: a log is told only where its remote part starts and ends. Every key
//! that may exist in the store is in it: as a segment, as an attempt, or as garbage.

mod model;
#[cfg(test)]
mod tests;

use std::io;

use imbl::{OrdMap, Vector};
use kafka_protocol::ResponseError::{FencedLeaderEpoch, InvalidRequest, PolicyViolation};
pub use model::{Attempt, AttemptId, Garbage, RemoteChange, RemoteSegment, Stage, Step};
use serde::{Deserialize, Serialize};
use tailrace_engine::local::Tiered;
use tailrace_engine::{LeaderEpoch, Offset};

use super::encoding;
use super::error::Refusal;
use super::model::{PartitionKey, Topic, TopicId};

/// Bounds the memory that the record takes on each node, and the size of a snapshot.
pub const MAX_REMOTE_OBJECTS: usize = 500_000;

/// A clone shares its structure with the original.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RemoteSegments {
    /// None is empty.
    partitions: OrdMap<PartitionKey, PartitionSegments>,
    garbage: OrdMap<AttemptId, Garbage>,
    /// Segments, attempts and garbage.
    object_count: usize,
}

/// One partition's part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionSegments {
    /// In order, and never overlapping. There is a gap only where the leader had lost the records.
    pub segments: Vector<RemoteSegment>,
    pub size_bytes: u64,
    pub attempt: Option<Attempt>,
}

/// What a partition has let go of.
type Dropped = Vec<(AttemptId, Stage)>;

impl PartitionSegments {
    pub fn tiered(&self) -> Option<Tiered> {
        let (first, last) = self.segments.front().zip(self.segments.back())?;
        Some(Tiered {
            start: first.start,
            end: last.end,
            last_epoch: last.last_epoch.map(LeaderEpoch),
        })
    }

    pub fn end(&self) -> Option<Offset> {
        self.segments.back().map(|it| it.end)
    }

    /// The segments that reach `offset`.
    pub fn from(&self, offset: Offset) -> impl Iterator<Item = &RemoteSegment> {
        let (Ok(at) | Err(at)) = self.segments.binary_search_by_key(&offset.next(), |it| it.end);
        (at..self.segments.len()).map(|at| &self.segments[at])
    }

    /// Whether it has, or may come to have, an offset below this one.
    pub fn reaches_below(&self, offset: Offset) -> bool {
        self.segments.front().is_some_and(|it| it.start < offset)
            || self.attempt.as_ref().is_some_and(|it| it.id.base < offset)
    }

    fn abort_if(&mut self, is_void: impl FnOnce(&mut Attempt) -> bool, dropped: &mut Dropped) {
        let aborted = self.attempt.take_if(is_void);
        dropped.extend(aborted.map(|it| (it.id, it.upload.map_or(Stage::Started, Stage::Opened))));
    }

    fn release(&mut self, segment: Option<RemoteSegment>, dropped: &mut Dropped) {
        self.size_bytes -= segment.map_or(0, |it| it.size_bytes);
        dropped.extend(segment.map(|it| (it.id, Stage::Finished)));
    }

    fn trim(&mut self, start: Offset, dropped: &mut Dropped) {
        self.abort_if(|it| it.id.base < start, dropped);
        while self.segments.front().is_some_and(|it| it.end <= start) {
            let first = self.segments.pop_front();
            self.release(first, dropped);
        }
        if let Some(first) = self.segments.front_mut() {
            first.start = first.start.max(start);
        }
    }

    fn take(
        &mut self,
        step: Step,
        epoch: LeaderEpoch,
        dropped: &mut Dropped,
    ) -> Result<(), Refusal> {
        let aborted = || Refusal::new(InvalidRequest, "the attempt has been aborted");
        match step {
            Step::Start { id, after } => {
                if self.end() != after.map(Offset) || self.end() > Some(id.base) {
                    return Err(Refusal::new(InvalidRequest, "the remote segments have changed"));
                }
                self.abort_if(|_| true, dropped);
                self.attempt = Some(Attempt { id, epoch, upload: None });
            }
            Step::Open { id, upload } => {
                let attempt = self.attempt.as_mut().filter(|it| (it.id, it.epoch) == (id, epoch));
                attempt.ok_or_else(aborted)?.upload = Some(upload);
            }
            Step::Finish(segment) => {
                self.attempt
                    .take_if(|it| (it.id, it.epoch) == (segment.id, epoch))
                    .ok_or_else(aborted)?;
                self.size_bytes += segment.size_bytes;
                self.segments.push_back(segment);
            }
            Step::Trim(start) => self.trim(start, dropped),
            Step::Cut { end, last_epoch } => {
                self.abort_if(|_| true, dropped);
                while self.segments.back().is_some_and(|it| it.start >= end) {
                    let last = self.segments.pop_back();
                    self.release(last, dropped);
                }
                if let Some(last) = self.segments.back_mut().filter(|it| it.end > end) {
                    (last.end, last.last_epoch, last.is_cut) = (end, last_epoch, true);
                }
            }
        }
        Ok(())
    }
}

impl RemoteSegments {
    pub fn partitions(&self) -> &OrdMap<PartitionKey, PartitionSegments> {
        &self.partitions
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionSegments> {
        self.partitions.get(&key)
    }

    pub fn garbage(&self) -> &OrdMap<AttemptId, Garbage> {
        &self.garbage
    }

    pub fn is_empty(&self) -> bool {
        self.object_count == 0
    }

    /// `topics` are as they are at this point of the log.
    pub(super) fn apply<'a>(
        &mut self,
        change: RemoteChange,
        cluster_id: &str,
        topics: impl Fn(TopicId) -> Option<&'a Topic>,
        object_limit: usize,
    ) -> Result<(), Refusal> {
        match change {
            RemoteChange::Led { key, epoch, step } => {
                let is_current = |it: &&Topic| {
                    it.partition(key.index).is_some_and(|it| it.leader_epoch == epoch)
                };
                let topic = topics(key.topic)
                    .filter(is_current)
                    .ok_or_else(|| Refusal::new(FencedLeaderEpoch, "the leader has changed"))?;
                let added = usize::from(matches!(step, Step::Start { .. }));
                if added > 0 && self.object_count >= object_limit {
                    let message = format!(
                        "the cluster has {object_limit} remote objects, which is its limit"
                    );
                    return Err(Refusal::new(PolicyViolation, message));
                }
                self.edit(cluster_id, topic, key, |partition, dropped| {
                    partition.take(step, epoch, dropped)
                })?;
                self.object_count += added;
            }
            RemoteChange::Abort(key, id) => {
                if let Some(topic) = topics(key.topic) {
                    self.edit(cluster_id, topic, key, |partition, dropped| {
                        partition.abort_if(|it| it.id == id, dropped)
                    });
                }
            }
            RemoteChange::Collected(id) => {
                self.object_count -= usize::from(self.garbage.remove(&id).is_some());
            }
        }
        Ok(())
    }

    /// Makes garbage of all that a deleted topic has.
    pub(super) fn drop_topic(&mut self, topic: &Topic, cluster_id: &str) {
        for (key, _) in topic.keyed() {
            self.edit(cluster_id, topic, key, |partition, dropped| {
                partition.trim(Offset(i64::MAX), dropped)
            });
        }
    }

    fn edit<T>(
        &mut self,
        cluster_id: &str,
        topic: &Topic,
        key: PartitionKey,
        edit: impl FnOnce(&mut PartitionSegments, &mut Dropped) -> T,
    ) -> T {
        let (mut partition, mut dropped) =
            (self.partitions.remove(&key).unwrap_or_default(), Vec::new());
        let result = edit(&mut partition, &mut dropped);
        if partition.attempt.is_some() || !partition.segments.is_empty() {
            self.partitions.insert(key, partition);
        }
        for (id, stage) in dropped {
            self.garbage.insert(id, Garbage { key: id.key(cluster_id, &topic.name, key), stage });
        }
        result
    }

    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let partitions = self
            .partitions
            .iter()
            .map(|(key, it)| (*key, it.segments.iter().copied().collect(), it.attempt.clone()));
        let garbage = self.garbage.iter().map(|(id, it)| (*id, it.clone())).collect();
        encoding::encode(&StoredSegments { partitions: partitions.collect(), garbage })
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<RemoteSegments> {
        let StoredSegments { partitions, garbage } = encoding::decode(bytes)?;
        let mut remote = RemoteSegments {
            object_count: garbage.len(),
            garbage: garbage.into(),
            ..RemoteSegments::default()
        };
        for (key, segments, attempt) in partitions {
            remote.object_count += segments.len() + usize::from(attempt.is_some());
            let size_bytes = segments.iter().map(|it| it.size_bytes).sum();
            remote
                .partitions
                .insert(key, PartitionSegments { segments: segments.into(), size_bytes, attempt });
        }
        Ok(remote)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredSegments {
    #[serde(rename = "shelves")]
    partitions: Vec<(PartitionKey, Vec<RemoteSegment>, Option<Attempt>)>,
    garbage: Vec<(AttemptId, Garbage)>,
}

//! Requests about offsets: commit, fetch and delete.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use tailrace_engine::batch::Marker;

use super::book::{Entry, GroupTable};
use crate::codec::MAX_TEXT_BYTES;
use crate::group::classic::Subscriptions;
use crate::group::model::{Commit, Committed, OffsetToCommit, Outcomes, State, Text, TopicOffsets};
use crate::group::parties::Guard;
use crate::group::record::{Record, Write};
use crate::group::step::Step;

impl GroupTable {
    pub fn commit(
        &mut self,
        id: &str,
        commit: &Commit,
        step: &mut Step,
    ) -> Result<Outcomes, ResponseError> {
        commit.producer.map_or(Ok(()), |it| self.parties.check_epoch(it))?;
        if commit.generation.is_none() && !self.entries.contains_key(id) {
            self.create(id, step)?;
        }
        let outcomes: Outcomes = commit.offsets.iter().map(|it| self.check(it, step)).collect();
        let accepted = commit.offsets.iter().zip(&outcomes).filter(|(_, it)| it.is_ok());
        let accepted: Vec<&OffsetToCommit> = accepted.map(|(offset, _)| offset).collect();
        self.change(id, step, |entry, step| store(entry, commit, &accepted, step))
            .unwrap_or(Err(ResponseError::GroupIdNotFound))?;
        if let Some(producer) = commit.producer.filter(|_| !accepted.is_empty()) {
            self.parties.stage(producer, id.into(), step.wall_ms);
        }
        for OffsetToCommit { topic, .. } in accepted {
            self.committed_topics.entry(topic.clone()).or_insert_with(|| (self.topic_ids)(topic));
        }
        Ok(outcomes)
    }

    /// What a transactional commit must still find once it has been verified, and whether it needs no verifying.
    pub fn guard(&self, producer: (i64, i16)) -> (Guard, bool) {
        self.parties.guard(producer)
    }

    pub fn end_transaction(
        &mut self,
        marker: Marker,
        raises_epoch: bool,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        self.parties.check_marker(&marker, raises_epoch)?;
        for id in self.parties.end(&marker, step.wall_ms) {
            self.change(&id, step, |entry, _| {
                entry.offsets.decide(marker.producer_id, marker.is_commit)
            });
        }
        step.write(Write::Marker(marker));
        Ok(())
    }

    /// The partitions whose offset an open transaction may yet change.
    pub fn unstable(&self, id: &str) -> BTreeSet<(Text, i32)> {
        self.entries.get(id).into_iter().flat_map(|it| it.offsets.unstable()).cloned().collect()
    }

    fn check(&self, offset: &OffsetToCommit, step: &Step) -> Result<(), ResponseError> {
        (self.topic_ids)(&offset.topic).ok_or(ResponseError::UnknownTopicOrPartition)?;
        // Kafka's limit says bytes, but counts Java's characters.
        if offset.metadata.len() > MAX_TEXT_BYTES
            || offset.metadata.encode_utf16().count() > step.rules.max_metadata_length
        {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        Ok(())
    }

    /// The offsets of the `wanted` partitions, or all that the group has.
    pub fn fetch(&self, id: &str, wanted: Option<Vec<(Text, Vec<i32>)>>) -> Vec<TopicOffsets> {
        let offsets = self.entries.get(id).map(|entry| &entry.offsets);
        let Some(wanted) = wanted else { return offsets.map(|it| it.all()).unwrap_or_default() };
        let look_up = |(topic, partitions): (Text, Vec<i32>)| {
            let find = |index| (index, offsets.and_then(|it| it.get(&topic, index)).cloned());
            let found = partitions.into_iter().map(find).collect();
            (topic, found)
        };
        wanted.into_iter().map(look_up).collect()
    }

    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: &[(Text, i32)],
        step: &mut Step,
    ) -> Result<Outcomes, ResponseError> {
        let delete = |Entry { group, offsets }: &mut Entry, step: &mut Step| {
            let subscriptions = group.subscriptions();
            if group.state() != State::Empty && matches!(subscriptions, Subscriptions::NotConsumers)
            {
                return Err(ResponseError::NonEmptyGroup);
            }
            let delete_one = |(topic, partition): &(Text, i32)| {
                if subscriptions.include(topic) {
                    return Err(ResponseError::GroupSubscribedToTopic);
                }
                step.records.extend(offsets.remove(topic, *partition));
                Ok(())
            };
            Ok(partitions.iter().map(delete_one).collect())
        };
        self.change(id, step, delete).unwrap_or(Err(ResponseError::GroupIdNotFound))
    }
}

/// Stores all of `accepted`, or none.
fn store(
    Entry { group, offsets }: &mut Entry,
    commit: &Commit,
    accepted: &[&OffsetToCommit],
    step: &mut Step,
) -> Result<(), ResponseError> {
    match commit.producer {
        None => group.allow_commit(&commit.identity, commit.generation, step)?,
        Some(_) => group.allow_staging(&commit.identity, commit.generation)?,
    }
    let wall_ms = step.wall_ms;
    let value = |it: &OffsetToCommit| Committed {
        offset: it.offset,
        leader_epoch: it.leader_epoch,
        metadata: it.metadata.clone(),
        committed_at_ms: wall_ms,
        expires_at_ms: commit.retention_ms.map(|it| wall_ms.saturating_add(it)),
    };
    let record = |it: &&OffsetToCommit| Record::Offset {
        group: group.id().clone(),
        topic: it.topic.clone(),
        partition: it.partition,
        value: Some(value(it)),
    };
    let records: Vec<Record> = accepted.iter().map(record).collect();
    if records.iter().map(Record::size_bytes).sum::<usize>() > step.max_write_bytes {
        return Err(ResponseError::InvalidCommitOffsetSize);
    }
    let growth = accepted.iter().map(|it| match commit.producer {
        None => offsets.growth_bytes(&it.topic, it.partition, &value(it)),
        Some(_) => offsets.cost_bytes(&value(it)),
    });
    if growth.sum::<usize>() > step.room_bytes {
        return Err(ResponseError::CoordinatorNotAvailable);
    }
    match commit.producer {
        None => {
            accepted.iter().for_each(|it| offsets.set(it.topic.clone(), it.partition, value(it)));
            step.records.extend(records);
        }
        Some(_) if accepted.is_empty() => {}
        Some(producer) => {
            accepted.iter().for_each(|it| {
                offsets.stage(producer.0, it.topic.clone(), it.partition, value(it))
            });
            step.write(Write::Staged(producer, records));
        }
    }
    Ok(())
}

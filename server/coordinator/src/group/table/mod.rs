//! [`GroupTable`]: all the groups of one partition of `__consumer_offsets`, and every request about them.
//! The requests of each protocol have a file of their own.
//!
//! A table changes at once and leaves records in the step. If those cannot be written it is ahead of
//! its log, and must be thrown away.

mod classic;
mod consumer;
mod link;
mod share;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, GroupIdNotFound};

use super::bindings::{Bindings, TopicBindings};
use super::entry::Entry;
use super::index::GroupIndex;
use super::membership::Membership;
use super::model::{Commit, Committed, Listing, OffsetToCommit, State, TopicOffsets};
use super::producers::{Guard, TxnProducers};
use super::replay::Replay;
use super::step::{Step, millis};
use crate::codec::{MAX_TEXT_BYTES, Text};
use crate::job::Outcomes;
use crate::txn::{Ending, Producer};

/// About how many offsets [`GroupTable::map_offsets`] looks at, so that requests are served in between.
const OFFSETS_PER_CALL: usize = 8192;

pub struct GroupTable {
    groups: GroupIndex,
    producers: TxnProducers,
    topics: TopicBindings,
    next_expiry_ms: i64,
}

fn next_expiry_ms(step: &Step) -> i64 {
    step.after(millis(step.config.offsets_retention_check_interval).max(1))
}

/// Groups of every kind, and what happens to them without a request.
impl GroupTable {
    /// Takes over what a log held. Offsets of topics that are gone go at [`GroupTable::see_topics`].
    pub(super) fn open(mut replay: Replay, earlier: &Bindings, step: &mut Step) -> GroupTable {
        step.records.extend(replay.drop_unserved(step.image.feature_level()));
        let (entries, producers) = replay.finish();
        let names = entries.values().flat_map(|entry| entry.offsets.topics());
        GroupTable {
            topics: TopicBindings::new(names, &step.image, earlier),
            groups: GroupIndex::open(entries, step),
            producers,
            next_expiry_ms: next_expiry_ms(step),
        }
    }

    /// Notes that every record so far is committed.
    pub(super) fn confirm(&mut self) {
        self.topics.confirm();
    }

    /// Returns what the next table cannot learn from the log.
    pub(super) fn close(self) -> Bindings {
        self.topics.into_bindings()
    }

    /// An estimate of the memory that it holds.
    pub(super) fn size_bytes(&self) -> usize {
        self.groups.size_bytes() + self.producers.size_bytes()
    }

    pub(super) fn ids(&self) -> Vec<Text> {
        self.groups.ids()
    }

    pub(super) fn list(&self) -> impl Iterator<Item = Listing> {
        self.groups.iter().map(Entry::listing)
    }

    fn create(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let is_first = self.groups.is_empty();
        self.groups.create(id, step)?;
        if is_first {
            self.next_expiry_ms = next_expiry_ms(step);
        }
        Ok(())
    }

    pub fn delete(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let membership = &self.groups.get(id).ok_or(GroupIdNotFound)?.membership;
        let has_states = matches!(membership, Membership::Share(_)) && !membership.is_deserted();
        if membership.state() != State::Empty || has_states {
            return Err(ResponseError::NonEmptyGroup);
        }
        self.groups.erase(id, step);
        Ok(())
    }

    /// When [`GroupTable::tick`] is next due. A table that holds nothing never is.
    pub(super) fn wake_ms(&self) -> Option<i64> {
        let expiry_ms = (self.size_bytes() > 0).then_some(self.next_expiry_ms);
        self.groups.wake_ms().into_iter().chain(expiry_ms).min()
    }

    pub(super) fn tick(&mut self, step: &mut Step) {
        for id in self.groups.due(step.context.now_ms) {
            self.groups.change(&id, step, |entry, step| entry.membership.tick(step));
        }
        if self.next_expiry_ms <= step.context.now_ms {
            self.next_expiry_ms = next_expiry_ms(step);
            self.producers.forget_idle(step.context.sure_ms());
            for id in self.groups.ids() {
                if self.groups.change(&id, step, Entry::expire) == Some(true) {
                    self.groups.erase(&id, step);
                }
            }
            debug_assert_eq!(
                self.groups.size_bytes(),
                self.groups.iter().map(Entry::size_bytes).sum::<usize>()
            );
        }
    }

    /// Follows newer metadata: it deletes the offsets of topics that have gone or been made anew.
    pub(super) fn see_topics(&mut self, step: &mut Step) {
        self.see_share_topics(step);
        let gone = self.topics.update(&step.image);
        if gone.is_empty() {
            return;
        }
        for id in self.groups.ids() {
            self.groups.change(&id, step, |entry, step| {
                step.records.extend(entry.offsets.remove_if(|topic, _| gone.contains(topic)));
            });
        }
    }
}

/// Offsets, which every kind of group shares.
impl GroupTable {
    pub fn commit(
        &mut self,
        id: &str,
        commit: &Commit,
        step: &mut Step,
    ) -> Result<Outcomes, ResponseError> {
        commit.producer.map_or(Ok(()), |it| self.producers.check_epoch(it))?;
        if commit.generation.is_none() && self.groups.get(id).is_none() {
            self.create(id, step)?;
        }
        let outcomes: Outcomes = commit.offsets.iter().map(|it| self.check(it, step)).collect();
        let accepted = commit.offsets.iter().zip(&outcomes).filter(|(_, it)| it.is_ok());
        let accepted: Vec<&OffsetToCommit> = accepted.map(|(offset, _)| offset).collect();
        let stored = self.groups.change(id, step, |it, step| it.commit(commit, &accepted, step));
        stored.ok_or(GroupIdNotFound)??;
        if let Some(producer) = commit.producer.filter(|_| !accepted.is_empty()) {
            self.producers.stage(producer, id.into(), step.context.wall_ms);
        }
        accepted.iter().for_each(|offset| self.topics.bind(&offset.topic, &step.image));
        Ok(outcomes)
    }

    fn check(&self, offset: &OffsetToCommit, step: &Step) -> Result<(), ResponseError> {
        if step.image.topic(&offset.topic).is_none() {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        // Kafka's limit says bytes, but counts Java's characters.
        if offset.metadata.len() > MAX_TEXT_BYTES
            || offset.metadata.encode_utf16().count() > step.config.offset_metadata_max_bytes
        {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        Ok(())
    }

    /// What a transactional commit must still find once it has been verified, since a marker may come
    /// between the two, and whether it needs no verifying.
    pub fn guard(&self, producer: Producer) -> (Guard, bool) {
        self.producers.guard(producer)
    }

    pub(super) fn end_transaction(
        &mut self,
        Ending { marker, raises_epoch }: Ending,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        self.producers.check_marker(&marker, raises_epoch)?;
        for id in self.producers.end(&marker, step.context.wall_ms) {
            self.groups.change(&id, step, |entry, _| {
                entry.offsets.decide(marker.producer_id, marker.is_commit)
            });
        }
        step.mark(marker);
        Ok(())
    }

    /// The partitions whose offset an open transaction may yet change.
    pub fn unstable(&self, id: &str) -> BTreeSet<(Text, i32)> {
        self.groups.get(id).into_iter().flat_map(|it| it.offsets.unstable()).cloned().collect()
    }

    /// Whether one who claims to be this member, in this epoch, may fetch offsets.
    pub fn allow_fetch(&self, id: &str, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        self.groups.get(id).map_or(Ok(()), |entry| entry.membership.allow_fetch(member_id, epoch))
    }

    /// The offsets of the `wanted` partitions, or all that the group has.
    pub fn fetch(&self, id: &str, wanted: Option<Vec<(Text, Vec<i32>)>>) -> Vec<TopicOffsets> {
        let offsets = self.groups.get(id).map(|entry| &entry.offsets);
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
        let deleted = self.groups.change(id, step, |it, step| it.delete_offsets(partitions, step));
        deleted.ok_or(GroupIdNotFound)?
    }

    /// Takes some groups off the end of `ids`, and shows `look` each one's offsets in each topic.
    pub(super) fn map_offsets<T>(
        &self,
        ids: &mut Vec<Text>,
        look: impl Fn(&Text, &Text, &BTreeMap<i32, Committed>) -> Option<T>,
    ) -> Vec<T> {
        let (mut found, mut seen) = (Vec::new(), 0);
        while seen < OFFSETS_PER_CALL
            && let Some(group) = ids.pop()
        {
            seen += 1;
            let Some(entry) = self.groups.get(&group) else { continue };
            for (topic, offsets) in entry.offsets.by_topic() {
                seen += offsets.len();
                found.extend(look(&group, topic, offsets));
            }
        }
        found
    }
}

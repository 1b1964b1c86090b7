//! One group: its [`Membership`], its offsets, and the rules that need both.

use kafka_protocol::ResponseError;

use super::classic::ClassicGroup;
use super::kind::Subscriptions;
use super::membership::Membership;
use super::model::{Commit, Committed, Listing, OffsetToCommit, State};
use super::offsets::Offsets;
use super::record::{Record, StoredGroup};
use super::step::{Step, millis};
use crate::codec::Text;
use crate::job::Outcomes;

pub struct Entry {
    pub membership: Membership,
    pub offsets: Offsets,
}

impl Entry {
    /// Kafka counts a group with nothing but offsets as classic.
    pub fn new(id: Text) -> Entry {
        let group = ClassicGroup::restore(id.clone(), StoredGroup::default());
        Entry { membership: Membership::Classic(group), offsets: Offsets::new(id) }
    }

    pub fn id(&self) -> &Text {
        self.offsets.group()
    }

    pub fn size_bytes(&self) -> usize {
        self.membership.size_bytes() + self.offsets.size_bytes()
    }

    pub fn listing(&self) -> Listing {
        let protocol_type = self.membership.protocol_type().cloned();
        let (kind, state) = (self.membership.kind(), self.membership.state());
        Listing { id: self.id().clone(), kind, state, protocol_type }
    }

    /// Stores all of `accepted`, or none.
    pub fn commit(
        &mut self,
        commit: &Commit,
        accepted: &[&OffsetToCommit],
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        let Entry { membership, offsets } = self;
        membership.allow_commit(commit, step)?;
        let wall_ms = step.context.wall_ms;
        let value = |it: &OffsetToCommit| Committed {
            offset: it.offset,
            leader_epoch: it.leader_epoch,
            metadata: it.metadata.clone(),
            committed_at_ms: wall_ms,
            expires_at_ms: commit.retention_ms.map(|it| wall_ms.saturating_add(it)),
        };
        let record = |it: &&OffsetToCommit| Record::Offset {
            group: offsets.group().clone(),
            topic: it.topic.clone(),
            partition: it.partition,
            value: Some(value(it)),
        };
        let records: Vec<Record> = accepted.iter().map(record).collect();
        if records.iter().map(Record::size_bytes).sum::<usize>() > step.context.max_write_bytes {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        let growth = accepted.iter().map(|it| match commit.producer {
            None => offsets.growth_bytes(&it.topic, it.partition, &value(it)),
            Some(_) => offsets.cost_bytes(&value(it)),
        });
        if growth.sum::<usize>() > step.context.room_bytes {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        for it in accepted {
            offsets.set(commit.producer, it.topic.clone(), it.partition, value(it));
        }
        match commit.producer {
            Some(producer) if !records.is_empty() => step.stage(producer, &records),
            _ => step.records.extend(records),
        }
        Ok(())
    }

    pub fn delete_offsets(
        &mut self,
        partitions: &[(Text, i32)],
        step: &mut Step,
    ) -> Result<Outcomes, ResponseError> {
        if matches!(self.membership, Membership::Share(_)) {
            return Err(ResponseError::GroupIdNotFound);
        }
        let subscriptions = self.membership.subscriptions();
        if self.membership.state() != State::Empty
            && matches!(subscriptions, Subscriptions::NotConsumers)
        {
            return Err(ResponseError::NonEmptyGroup);
        }
        let delete = |(topic, partition): &(Text, i32)| {
            if subscriptions.include(topic) {
                return Err(ResponseError::GroupSubscribedToTopic);
            }
            step.records.extend(self.offsets.remove(topic, *partition));
            Ok(())
        };
        Ok(partitions.iter().map(delete).collect())
    }

    /// Deletes the offsets that have expired, and says whether nothing is left of the group.
    pub fn expire(&mut self, step: &mut Step) -> bool {
        let subscriptions = self.membership.subscriptions();
        if let (State::Empty, _)
        | (State::Stable | State::Assigning | State::Reconciling, Subscriptions::Known(_)) =
            (self.membership.state(), &subscriptions)
        {
            let emptied_at_ms = self.membership.emptied_at_ms().unwrap_or(i64::MIN);
            let has_expired = |topic: &str, committed: Option<&Committed>| {
                let Some(committed) = committed else { return false };
                let since_ms = emptied_at_ms.max(committed.committed_at_ms);
                let usual_ms = since_ms.saturating_add(millis(step.config.offsets_retention));
                committed.expires_at_ms.unwrap_or(usual_ms) <= step.context.sure_ms()
                    && !subscriptions.include(topic)
            };
            let tombstones = self.offsets.remove_if(has_expired);
            step.records.extend(tombstones);
        }
        self.membership.is_deserted() && self.offsets.is_empty()
    }

    /// Deletes a group that has no members, and its offsets.
    pub fn erase(mut self, step: &mut Step) {
        assert_eq!(self.membership.state(), State::Empty, "group {:?} is in use", self.id());
        step.records.extend(self.offsets.remove_if(|_, _| true));
        step.records.extend(self.membership.tombstones());
        assert_eq!(self.offsets.size_bytes(), 0, "the offsets of {:?} were miscounted", self.id());
    }
}

//! ShareGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
//!
//! It is first admitted, which changes nothing, and then acted on, which cannot fail.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use tailrace_metadata::{PartitionKey, Refusal};

use super::ShareGroup;
use super::assign::part_of;
use super::members::PARTITION_BYTES;
use super::model::{ShareAssignment, ShareHeartbeat, ShareMember, ShareMetadata};
use super::record::ShareRecord;
use crate::codec::Text;
use crate::group::consumer::{HeartbeatAnswer, Partitions, WAITING_INTERVAL_MS, no_room};
use crate::group::step::Step;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

impl ShareHeartbeat {
    pub fn is_join(&self) -> bool {
        self.epoch == JOIN_EPOCH
    }

    /// Finds what is wrong with it in any group.
    pub fn validate(&self, group: &str) -> Result<(), Refusal> {
        let is_blank = |text: &str| text.trim().is_empty();
        let flaws = [
            (is_blank(&self.member_id), "The member id is empty."),
            (is_blank(group), "The group id is empty."),
            (self.rack_id.as_deref().is_some_and(is_blank), "The rack id is empty."),
            (self.epoch < LEAVE_EPOCH, "The member epoch is below -1."),
            (
                self.is_join() && self.topics.as_ref().is_none_or(|it| it.is_empty()),
                "A member that joins must give topics.",
            ),
        ];
        match flaws.into_iter().find(|(is_there, _)| *is_there) {
            Some((_, message)) => Err(Refusal::new(InvalidRequest, message)),
            None => Ok(()),
        }
    }

    fn applied_to(&self, old: Option<&ShareMember>) -> ShareMember {
        let ShareMember { metadata: old, assignment } = old.cloned().unwrap_or_default();
        let metadata = ShareMetadata {
            rack_id: self.rack_id.clone().or(old.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            topics: self.topics.clone().unwrap_or(old.topics),
        };
        ShareMember { metadata, assignment }
    }
}

impl ShareGroup {
    pub fn admit(&self, beat: &ShareHeartbeat, step: &Step) -> Result<(), Refusal> {
        let (id, seats) = (&beat.member_id, step.config.share.max_size);
        let old = self.members.get(id);
        match old.map(|it| &it.assignment) {
            None if !beat.is_join() => {
                return Err(Refusal::new(
                    UnknownMemberId,
                    format!("The group has no member {id:.255}."),
                ));
            }
            None if self.members.len() >= seats => {
                let message = format!("A share group can have {seats} members.");
                return Err(Refusal::new(GroupMaxSizeReached, message));
            }
            Some(_) if beat.epoch == LEAVE_EPOCH => return Ok(()),
            Some(known)
                if ![JOIN_EPOCH, known.epoch, known.previous_epoch].contains(&beat.epoch) =>
            {
                let message = format!(
                    "The member's epoch is {}, not {}. It must join again.",
                    known.epoch, beat.epoch
                );
                return Err(Refusal::new(FencedMemberEpoch, message));
            }
            _ => {}
        }
        let new = beat.applied_to(old);
        if old.is_some_and(|old| old.metadata == new.metadata) {
            return Ok(());
        }
        let growth_bytes = new.size_bytes(id).saturating_sub(old.map_or(0, |it| it.size_bytes(id)));
        let record = self.record(ShareRecord::Metadata(id.clone(), Some(new.metadata)));
        if record.size_bytes() > step.context.max_write_bytes {
            let message =
                "The subscription is larger than max.message.bytes of __consumer_offsets.";
            return Err(Refusal::new(UnknownServerError, message));
        }
        if growth_bytes > step.context.room_bytes { Err(no_room()) } else { Ok(()) }
    }

    pub fn heartbeat(&mut self, beat: &ShareHeartbeat, step: &mut Step) -> HeartbeatAnswer {
        let member_id = beat.member_id.clone();
        if beat.epoch == LEAVE_EPOCH {
            self.remove(std::slice::from_ref(&member_id), "left", step);
            return HeartbeatAnswer {
                member_id,
                epoch: LEAVE_EPOCH,
                interval_ms: 0,
                assignment: None,
            };
        }
        let old = self.members.get(&member_id).cloned();
        let mut member = beat.applied_to(old.as_ref());
        if old.as_ref().is_none_or(|old| old.metadata != member.metadata) {
            let record = ShareRecord::Metadata(member_id.clone(), Some(member.metadata.clone()));
            step.records.push(self.record(record));
            self.members.put(&member_id, member.clone());
        }
        self.review(old.is_none_or(|old| old.metadata.topics != member.metadata.topics), step);

        // One that is not in its own epoch has missed an answer, or has just joined.
        let mut must_tell = beat.topics.is_some() || beat.epoch != member.assignment.epoch;
        if member.assignment.epoch != self.epoch
            && let Some(partitions) = self.assign(&member_id, &member, step)
        {
            must_tell |= partitions != *member.assignment.partitions;
            member.assignment = ShareAssignment {
                epoch: self.epoch,
                previous_epoch: beat.epoch,
                partitions: Arc::new(partitions),
            };
            let record =
                ShareRecord::Assignment(member_id.clone(), Some(member.assignment.clone()));
            step.records.push(self.record(record));
            self.members.put(&member_id, member.clone());
        }
        self.members.renew(&member_id, self.session_end_ms(step));

        let mut interval_ms = step.config.share.heartbeat_interval_ms(step.settings_of(&self.id));
        if !self.is_settled() {
            interval_ms = interval_ms.min(WAITING_INTERVAL_MS);
        }
        let ShareAssignment { epoch, partitions, .. } = member.assignment;
        let assignment = must_tell.then(|| (*partitions).clone());
        HeartbeatAnswer { member_id, epoch, interval_ms, assignment }
    }

    /// The member's part in the group's epoch. `None` if there is no memory for that.
    fn assign(&self, member_id: &Text, member: &ShareMember, step: &Step) -> Option<Partitions> {
        let mut partitions = Partitions::new();
        for (&id, topic) in
            self.topics.kept.iter().filter(|(_, it)| member.metadata.topics.contains(&it.name))
        {
            let readers =
                self.members.iter().filter(|(_, it)| it.metadata.topics.contains(&topic.name));
            let place = readers.fold((0, 0), |(rank, count), (other, _)| {
                (rank + usize::from(other < member_id), count + 1)
            });
            let indexes = part_of(place, id, topic.ready.iter().copied());
            partitions.extend(indexes.map(|index| PartitionKey { topic: id, index }));
        }
        let more = partitions.len().saturating_sub(member.assignment.partitions.len());
        (more * PARTITION_BYTES <= step.context.room_bytes).then_some(partitions)
    }
}

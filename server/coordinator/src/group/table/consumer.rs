//! The requests of the consumer protocol.

use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use tailrace_config::keys::GROUP_COORDINATOR_REBALANCE_PROTOCOLS;
use tailrace_metadata::{FeatureLevel, Refusal};

use super::GroupTable;
use crate::group::consumer::{
    ConsumerDescription, ConsumerGroup, ConsumerHeartbeat, Progress, no_room,
};
use crate::group::kind::GroupKind;
use crate::group::membership::Membership;
use crate::group::model::State;
use crate::group::step::Step;

impl GroupTable {
    /// A heartbeat that is not answered changes nothing, not even the kind of its group.
    pub(in crate::group) fn consumer_heartbeat(
        &mut self,
        id: &str,
        beat: &ConsumerHeartbeat,
        step: &mut Step,
    ) -> Result<Progress, Refusal> {
        check_is_served(step)?;
        beat.validate(id, &step.config.consumer)?;
        let found = self.groups.get(id).map(|entry| &entry.membership);
        let mut new = None;
        let group = match found {
            Some(Membership::Consumer(group)) => group,
            Some(Membership::Share(_)) => return Err(not_found(id)),
            _ if !beat.is_join() => return Err(not_found(id)),
            Some(Membership::Classic(old)) if old.state() != State::Empty => {
                let upgraded = ConsumerGroup::upgrade(old.hand_over(), step)?;
                if upgraded.size_bytes().saturating_sub(old.size_bytes()) > step.context.room_bytes
                {
                    return Err(no_room());
                }
                &*new.insert(upgraded)
            }
            Some(Membership::Classic(_)) | None => &*new.insert(ConsumerGroup::new(id.into())),
        };
        let admitted = group.admit(beat, step)?;
        if let Some(unmatched) = group.unmatched(&admitted, beat, step) {
            return Ok(Progress::Unmatched(unmatched));
        }
        let is_first = found.is_none();
        if is_first {
            self.create(id, step).map_err(|_| no_room())?;
        }
        let answer = self.groups.change(id, step, |entry, step| {
            if let Some(mut group) = new {
                if let (Membership::Classic(old), false) = (&mut entry.membership, is_first) {
                    old.dismiss_waiting(step);
                    step.keep_together();
                    step.records.extend(old.tombstones());
                }
                group.open(step);
                entry.membership = Membership::Consumer(group);
            }
            match &mut entry.membership {
                Membership::Consumer(group) => group.heartbeat(admitted, beat, step),
                _ => unreachable!("group {id:?} has just been found or made"),
            }
        });
        Ok(Progress::Answered(answer.expect("the group has just been found or made")))
    }

    pub fn describe_consumer(&self, id: &str, step: &Step) -> Result<ConsumerDescription, Refusal> {
        match self.groups.get(id).map(|entry| &entry.membership) {
            Some(Membership::Consumer(group)) => Ok(group.describe(step)),
            _ => Err(not_found(id)),
        }
    }
}

/// An older node that took a group over would know nothing of its members.
fn check_is_served(step: &Step) -> Result<(), Refusal> {
    if !step.config.consumer.is_enabled {
        let message =
            format!("The broker's {GROUP_COORDINATOR_REBALANCE_PROTOCOLS} lacks consumer.");
        return Err(Refusal::new(UnsupportedVersion, message));
    }
    step.image.feature_level().allows(FeatureLevel::CONSUMER_GROUPS, "group.protocol=consumer")
}

fn not_found(id: &str) -> Refusal {
    Refusal::new(GroupIdNotFound, format!("There is no consumer group {id:.255}."))
}

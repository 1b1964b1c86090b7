//! How a classic group hands its members to a consumer group, and takes them back.

use kafka_protocol::ResponseError::RebalanceInProgress;

use super::ClassicGroup;
use super::members::Member;
use crate::codec::Text;
use crate::group::kind::GroupKind;
use crate::group::model::{JoinRefusal, MemberSummary, Protocol, State};
use crate::group::record::{Record, StoredGroup};
use crate::group::step::Step;

/// Classic members on their way from a group of one kind to one of the other.
pub struct Handover {
    pub id: Text,
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    pub generation: i32,
    /// Whether every member has the assignment that it is to have.
    pub is_stable: bool,
    pub members: Vec<HandedMember>,
}

pub struct HandedMember {
    /// With the metadata of the group's protocol, or else of the member's first.
    pub summary: MemberSummary,
    pub protocols: Vec<Protocol>,
}

impl Handover {
    pub fn stored(&self, wall_ms: i64) -> StoredGroup {
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members.first().map(|it| it.summary.identity.member_id.clone()),
            state_changed_at_ms: Some(wall_ms),
            members: self.members.iter().map(|it| it.summary.clone()).collect(),
        }
    }
}

impl ClassicGroup {
    pub fn hand_over(&self) -> Handover {
        let hand = |member: &Member| {
            let first = member.protocols().first().map(|it| &it.metadata);
            let metadata = member.metadata(self.protocol.as_deref()).or(first);
            let summary = MemberSummary {
                metadata: metadata.cloned().unwrap_or_default(),
                assignment: member.assignment().clone(),
                ..member.summary(None)
            };
            HandedMember { summary, protocols: member.protocols().to_vec() }
        };
        Handover {
            id: self.id.clone(),
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            generation: self.generation,
            is_stable: self.state == State::Stable,
            members: self.members.iter().map(hand).collect(),
        }
    }

    /// Tells the members that wait for it to join again, since the group is about to be replaced.
    pub fn dismiss_waiting(&mut self, step: &mut Step) {
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            let member_id = member.identity().member_id.clone();
            let refusal = JoinRefusal { code: RebalanceInProgress, member_id };
            step.joins.extend(member.joining.take().map(|ticket| (ticket, Err(refusal))));
            step.syncs.extend(member.syncing.take().map(|it| (it, Err(RebalanceInProgress))));
        }
    }

    /// Makes a group of the members of a consumer group, and writes its record.
    pub fn adopt(handover: Handover, step: &mut Step) -> ClassicGroup {
        let mut stored = handover.stored(step.context.wall_ms);
        let mut group = ClassicGroup::restore(handover.id.clone(), stored.clone());
        assert_eq!(group.members.len(), handover.members.len(), "two members share an id");
        for (index, member) in handover.members.into_iter().enumerate() {
            group.members.set_protocols(index, member.protocols);
        }
        if !handover.is_stable {
            // A record always loads as a stable group. With a generation that no member has, or gets
            // from the rebalance below, a new coordinator makes them all join again.
            stored.generation = stored.generation.wrapping_add(2);
        }
        step.records.push(Record::Group { group: handover.id, value: Some(stored) });
        tracing::info!("group {:?} has only classic members left, and is now classic", group.id);
        group.resume(step);
        if !handover.is_stable {
            group.rebalance(step);
        }
        group
    }
}

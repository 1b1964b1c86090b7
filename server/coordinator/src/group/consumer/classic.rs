//! The requests of a consumer group's classic members.
//!
//! Each has rebalances of its own, in which it is never the leader and nobody waits. Its heartbeat
//! tells it to join when it has a step to take, its join takes the step, and its sync fetches the
//! partitions. Its generation is its member epoch.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};

use super::embedded::{Subscription, encode_assignment};
use super::heartbeat::Admitted;
use super::members::Member;
use super::model::{ClassicMetadata, MemberMetadata, MemberState};
use super::{ConsumerGroup, PROTOCOL_TYPE};
use crate::codec::Text;
use crate::group::classic::{MAX_PROTOCOLS, new_member_id};
use crate::group::model::{Identity, Join, JoinRefusal, Joined, Protocol, SyncRequest, Synced};
use crate::group::step::Step;
use crate::job::Outcomes;

impl ConsumerGroup {
    pub fn classic_join(&mut self, join: &Join, step: &mut Step) -> Result<Joined, JoinRefusal> {
        let config = &step.config.consumer;
        if !config.allows_upgrade && !config.allows_downgrade {
            return Err(InconsistentGroupProtocol.into());
        }
        self.check_seat(&join.identity, step).map_err(|refusal| refusal.code)?;
        let first = self.first_protocol(join).ok_or(InconsistentGroupProtocol)?;
        let Identity { member_id, instance_id } = &join.identity;
        let is_unknown = member_id.is_empty();
        if is_unknown && instance_id.is_none() && join.can_retry_with_id {
            return Err(JoinRefusal { code: MemberIdRequired, member_id: new_member_id(join) });
        }
        if !is_unknown && instance_id.is_some() {
            self.members.find(&join.identity)?;
        }
        let Subscription { topics, owned, rack_id } =
            Subscription::decode(&first.metadata, &step.image)
                .map_err(|_| InconsistentGroupProtocol)?;
        // One that was removed must hear that it has lost its partitions, or it would commit them.
        if !is_unknown && !owned.is_empty() && self.members.get(member_id).is_none() {
            return Err(UnknownMemberId.into());
        }
        let copy = |it: &Protocol| Protocol {
            name: it.name.clone(),
            metadata: Bytes::copy_from_slice(&it.metadata),
        };
        let member_id = if is_unknown { new_member_id(join) } else { member_id.clone() };
        let admitted = Admitted {
            member_id: member_id.clone(),
            replaces: self.members.current_id(&join.identity).filter(|_| is_unknown).cloned(),
            metadata: MemberMetadata {
                instance_id: instance_id.clone(),
                rack_id,
                client_id: join.client_id.clone(),
                client_host: join.client_host.clone(),
                topics: Arc::new(topics),
                pattern: None,
                rebalance_timeout_ms: join.rebalance_timeout_ms,
                assignor: None,
                classic: Some(ClassicMetadata {
                    session_timeout_ms: join.session_timeout_ms,
                    protocols: join.protocols.iter().map(copy).collect(),
                }),
            },
            matches: None,
        };
        self.check_size(&admitted, step).map_err(|refusal| refusal.code)?;

        self.update(admitted, Some(&owned), step);
        // It has joined in time, and now has as long again to sync.
        self.members.end_rebalance(&member_id);
        self.members.begin_rebalance(&member_id, step);
        self.may_downgrade = true;
        Ok(Joined {
            generation: self.members.get(&member_id).expect("it has just joined").current.epoch,
            member_id,
            protocol_type: Some(PROTOCOL_TYPE.clone()),
            protocol: Some(first.name.clone()),
            leader: Text::default(),
            skip_assignment: false,
            members: Vec::new(),
        })
    }

    /// `None` unless it could be in a classic group with the other classic members, as it may come to be.
    fn first_protocol<'a>(&self, join: &'a Join) -> Option<&'a Protocol> {
        let is_usable = join.protocol_type == *PROTOCOL_TYPE
            && join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|it| self.all_classic_members_support(&it.name));
        join.protocols.first().filter(|_| is_usable)
    }

    pub(super) fn all_classic_members_support(&self, protocol: &Text) -> bool {
        let mut all = self.members.iter().filter_map(|(_, it)| it.metadata.classic.as_ref());
        all.all(|classic| classic.protocols.iter().any(|it| it.name == *protocol))
    }

    /// With the protocol that its join was answered with.
    fn find_classic(
        &self,
        who: &Identity,
        generation: i32,
    ) -> Result<(&Member, &Protocol), ResponseError> {
        let member = self.members.find(who)?;
        let classic = member.metadata.classic.as_ref().ok_or(UnknownMemberId)?;
        if generation != member.current.epoch {
            return Err(IllegalGeneration);
        }
        Ok((member, &classic.protocols[0]))
    }

    pub fn classic_sync(
        &mut self,
        sync: &SyncRequest,
        step: &Step,
    ) -> Result<Synced, ResponseError> {
        let (member, protocol) = self.find_classic(&sync.identity, sync.generation)?;
        let differs = |said: &Option<Text>, ours: &Text| said.as_ref().is_some_and(|it| it != ours);
        if differs(&sync.protocol_type, &PROTOCOL_TYPE) || differs(&sync.protocol, &protocol.name) {
            return Err(InconsistentGroupProtocol);
        }
        let (id, current) = (&sync.identity.member_id, &member.current);
        // One that is to give partitions up learns which from this answer.
        if current.epoch != self.assignment_epoch && current.state != MemberState::Unrevoked {
            self.members.begin_rebalance(id, step);
            return Err(RebalanceInProgress);
        }
        let assignment =
            encode_assignment(current.assigned.keys(), &protocol.metadata, &step.image);
        self.members.end_rebalance(id);
        self.members.renew(id, step);
        let (protocol_type, protocol) = (sync.protocol_type.clone(), sync.protocol.clone());
        Ok(Synced { protocol_type, protocol, assignment })
    }

    pub fn classic_heartbeat(
        &mut self,
        who: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        self.find_classic(who, generation)?;
        self.members.renew(&who.member_id, step);
        // The group may have no other kind of member to do this.
        self.review(false, step);
        self.assign(step);
        let (Member { current, target, .. }, _) = self.find_classic(who, generation)?;
        let must_join = match current.state {
            _ if current.epoch != self.assignment_epoch => true,
            MemberState::Stable => false,
            MemberState::Unrevoked => true,
            // It waits for them all, since each join may stop all its reading.
            MemberState::Unreleased => {
                !target.iter().any(|key| self.members.is_held_by_another(key, current))
            }
        };
        if must_join {
            self.members.begin_rebalance(&who.member_id, step);
            return Err(RebalanceInProgress);
        }
        Ok(())
    }

    /// It is also how an operator removes a member of either protocol.
    pub fn classic_leave(&mut self, leaving: &[Identity], step: &mut Step) -> Outcomes {
        let find = |who: &Identity| match self.members.current_id(who) {
            // An operator knows a static member by its instance id alone.
            Some(member_id) if who.member_id.is_empty() => Ok(member_id.clone()),
            _ => self.members.find(who).map(|_| who.member_id.clone()),
        };
        let found = Vec::from_iter(leaving.iter().map(find));
        let mut member_ids = Vec::from_iter(found.iter().flatten().cloned());
        member_ids.sort_unstable();
        member_ids.dedup();
        self.remove(&member_ids, "left", step);
        found.into_iter().map(|it| it.map(drop)).collect()
    }
}

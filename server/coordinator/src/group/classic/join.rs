//! JoinGroup: who is let in, and whether that takes a rebalance.

use kafka_protocol::ResponseError;

use super::group::{ClassicGroup, INVITATION_BYTES};
use super::member::{self, Member};
use crate::codec::Text;
use crate::group::model::{Join, JoinRefusal, Joined, State};
use crate::group::step::{Step, Ticket};

/// A join costs time in proportion to each of these.
const MAX_MEMBERS: usize = 20_000;
const MAX_PROTOCOLS: usize = 32;
const MAX_INVITED: usize = 10_000;

/// How much of its client's name a member id starts with.
const MAX_ID_PREFIX_BYTES: usize = 255;

/// A client that gives up on its first join cannot say so, for it has no id yet.
const FIRST_JOIN_TIMEOUT_MS: i64 = 300_000;

impl ClassicGroup {
    pub fn join(&mut self, join: &Join, ticket: Ticket, step: &mut Step) {
        if let Err(refusal) = self.admit(join, ticket, step) {
            step.joins.push((ticket, Err(refusal)));
        }
    }

    fn admit(&mut self, join: &Join, ticket: Ticket, step: &mut Step) -> Result<(), JoinRefusal> {
        let member_id = &join.identity.member_id;
        let refuse = |code| JoinRefusal { code, member_id: member_id.clone() };
        let instance = join.identity.instance_id.as_ref();
        let replaced = instance.filter(|_| member_id.is_empty());
        let replaced = replaced.and_then(|it| self.instances.get(it)).cloned();
        let known = self.members.get(replaced.as_ref().unwrap_or(member_id));
        if !self.has_seat_for(known, step) {
            self.invited.remove(member_id);
            self.remove(member_id, "is one too many for group.max.size", step);
            self.complete_if_all_joined(step);
            return Err(ResponseError::GroupMaxSizeReached.into());
        }
        if !self.can_speak_with(join) {
            return Err(refuse(ResponseError::InconsistentGroupProtocol));
        }
        if join.protocols.iter().any(|it| it.metadata.len() > step.max_write_bytes) {
            // It could never be stored. Kafka gives the same code, once the leader has assigned.
            return Err(refuse(ResponseError::UnknownServerError));
        }
        let size_bytes = member::size_bytes(&join.identity, &join.client_id, &join.protocols);
        if size_bytes.saturating_sub(known.map_or(0, Member::size_bytes)) > step.room_bytes {
            return Err(refuse(ResponseError::CoordinatorNotAvailable));
        }

        if let Some(old_id) = replaced {
            self.replace(&old_id, join, ticket, step);
        } else if member_id.is_empty() && instance.is_none() && join.can_retry_with_id {
            return Err(self.invite(join, step));
        } else if member_id.is_empty() {
            self.add(new_member_id(join), join, ticket, step);
        } else if instance.is_none() && self.invited.remove(member_id).is_some() {
            self.add(member_id.clone(), join, ticket, step);
        } else {
            let index = self.find(&join.identity).map_err(refuse)?;
            self.rejoin(index, join, ticket, step);
        }
        Ok(())
    }

    fn has_seat_for(&self, known: Option<&Member>, step: &Step) -> bool {
        let seats = step.rules.max_members;
        match self.state {
            _ if known.is_none() && self.members.len() >= MAX_MEMBERS => false,
            State::Empty => true,
            // Counting only those that have joined is what shrinks a group that is too large.
            State::PreparingRebalance => {
                known.is_some_and(|it| it.joining.is_some())
                    || self.members.values().filter(|it| it.joining.is_some()).count() < seats
            }
            _ => known.is_some() || self.members.len() < seats,
        }
    }

    fn can_speak_with(&self, join: &Join) -> bool {
        let is_same_type = match self.state {
            State::Empty => !join.protocol_type.is_empty(),
            _ => self.protocol_type.as_ref() == Some(&join.protocol_type),
        };
        is_same_type
            && join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|it| self.all_support(&it.name))
    }

    /// Hands out an id to come back with, so that a client's retries do not each add a member.
    fn invite(&mut self, join: &Join, step: &Step) -> JoinRefusal {
        if self.invited.len() >= MAX_INVITED || step.room_bytes < INVITATION_BYTES {
            return ResponseError::CoordinatorNotAvailable.into();
        }
        let (member_id, lapses_ms) = (new_member_id(join), step.after(join.session_timeout_ms));
        self.invited.insert(member_id.clone(), lapses_ms);
        self.wake_ms = self.wake_ms.min(lapses_ms);
        JoinRefusal { code: ResponseError::MemberIdRequired, member_id }
    }

    fn add(&mut self, member_id: Text, join: &Join, ticket: Ticket, step: &mut Step) {
        let mut member = Member::new(member_id.clone(), join);
        (member.joining, member.expires_ms) = (Some(ticket), step.after(FIRST_JOIN_TIMEOUT_MS));
        self.wake_ms = self.wake_ms.min(member.expires_ms);
        self.members_bytes += member.size_bytes();
        if let Some(instance) = &join.identity.instance_id {
            self.instances.insert(instance.clone(), member_id.clone());
        }
        if let Some(gathering) = &mut self.gathering {
            gathering.has_newcomer = self.generation == 0;
        }
        self.protocol_type = Some(join.protocol_type.clone());
        self.leader.get_or_insert_with(|| member_id.clone());
        self.members.insert(member_id, member);
        self.rebalance(step);
    }

    fn update(&mut self, index: usize, join: &Join) {
        let member = &mut self.members[index];
        self.members_bytes = self.members_bytes.strict_sub(member.size_bytes());
        member.update(join);
        self.members_bytes += member.size_bytes();
    }

    fn rejoin(&mut self, index: usize, join: &Join, ticket: Ticket, step: &mut Step) {
        let member_id = join.identity.member_id.clone();
        let is_unchanged = self.members[index].protocols == join.protocols;
        // It only missed an answer. A leader rejoins a stable group to have it assigned again.
        let is_repeat = match self.state {
            State::CompletingRebalance => is_unchanged,
            State::Stable => is_unchanged && !self.is_leader(&member_id),
            State::Empty | State::PreparingRebalance => false,
        };
        self.update(index, join);
        if is_repeat {
            self.members[index].renew(&mut self.wake_ms, step);
            return step.joins.push((ticket, Ok(self.joined(member_id))));
        }
        if let Some(earlier) = self.members[index].joining.replace(ticket) {
            let code = ResponseError::RebalanceInProgress;
            step.joins.push((earlier, Err(JoinRefusal { code, member_id })));
        }
        self.rebalance(step);
    }

    /// Gives a static member's place to its new process, and fences the old one.
    fn replace(&mut self, old_id: &Text, join: &Join, ticket: Ticket, step: &mut Step) {
        let mut member = self.members.shift_remove(old_id).expect("an instance is a member");
        let (member_id, code) = (new_member_id(join), ResponseError::FencedInstanceId);
        let fenced = JoinRefusal { code, member_id: old_id.clone() };
        step.joins.extend(member.joining.take().map(|ticket| (ticket, Err(fenced))));
        step.syncs.extend(member.syncing.take().map(|ticket| (ticket, Err(code))));
        member.identity.member_id = member_id.clone();
        self.instances.extend(join.identity.instance_id.clone().zip(Some(member_id.clone())));
        let (index, _) = self.members.insert_full(member_id.clone(), member);
        self.update(index, join);
        self.members[index].renew(&mut self.wake_ms, step);
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(member_id.clone());
        }

        let can_carry_on = self.state == State::Stable && self.elect_protocol() == self.protocol;
        let record = can_carry_on.then(|| self.record());
        let Some(record) = record.filter(|it| it.size_bytes() <= step.max_write_bytes) else {
            self.members[index].joining = Some(ticket);
            return self.rebalance(step);
        };
        step.records.push(record);
        let joined = match self.joined(member_id) {
            joined if !was_leader => joined,
            joined if join.can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // A stable group would ignore its assignment, so it must not learn that it leads.
            joined => Joined { leader: old_id.clone(), members: Vec::new(), ..joined },
        };
        step.joins.push((ticket, Ok(joined)));
    }
}

fn new_member_id(join: &Join) -> Text {
    let name = join.identity.instance_id.as_ref().unwrap_or(&join.client_id);
    format!("{}-{}", &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)], join.nonce).into()
}

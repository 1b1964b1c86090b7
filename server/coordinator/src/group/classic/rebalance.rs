//! The way from one generation to the next.

use kafka_protocol::ResponseError;

use super::group::{ClassicGroup, Gathering};
use super::member::{Member, NEVER};
use crate::codec::Text;
use crate::group::model::{Joined, State};
use crate::group::step::Step;

/// The least time between looks at a group in which only absent static members are left.
const MIN_RETRY_MS: i64 = 1000;

impl ClassicGroup {
    pub(super) fn enter(&mut self, state: State, step: &Step) {
        let is_legal = match state {
            State::PreparingRebalance => self.state != State::PreparingRebalance,
            State::CompletingRebalance | State::Empty => self.state == State::PreparingRebalance,
            State::Stable => self.state == State::CompletingRebalance,
        };
        assert!(is_legal, "group {:?} cannot go from {:?} to {state:?}", self.id, self.state);
        (self.state, self.state_changed_at_ms) = (state, Some(step.wall_ms));
    }

    fn end_phase_after(&mut self, delay_ms: i64, step: &Step) {
        self.phase_ends_ms = step.after(delay_ms);
        self.wake_ms = self.wake_ms.min(self.phase_ends_ms);
    }

    /// Starts a rebalance unless one is waiting for joins, and ends that wait if all have joined.
    pub(super) fn rebalance(&mut self, step: &mut Step) {
        if self.state == State::CompletingRebalance {
            self.refuse_syncs(ResponseError::RebalanceInProgress, step);
        }
        if self.state == State::Empty {
            let delay_ms = step.rules.initial_delay_ms;
            let remaining_ms = self.rebalance_timeout_ms() - delay_ms;
            self.gathering = Some(Gathering { remaining_ms, has_newcomer: false });
            self.end_phase_after(delay_ms, step);
        } else if self.state != State::PreparingRebalance {
            self.end_phase_after(self.rebalance_timeout_ms(), step);
        }
        if self.state != State::PreparingRebalance {
            self.enter(State::PreparingRebalance, step);
        }
        self.complete_if_all_joined(step);
    }

    pub(super) fn complete_if_all_joined(&mut self, step: &mut Step) {
        if self.state == State::PreparingRebalance
            && self.gathering.is_none()
            && self.invited.is_empty()
            && self.members.values().all(|it| it.joining.is_some())
        {
            self.complete_joins(step);
        }
    }

    /// Acts on the deadline for joins, or for syncs.
    pub(super) fn end_phase(&mut self, step: &mut Step) {
        self.phase_ends_ms = NEVER;
        if self.state != State::PreparingRebalance {
            if self.evict(|it| it.owes_sync, "did not ask for its assignment in time", step) {
                self.rebalance(step);
            }
            return;
        }
        match self.gathering.take() {
            Some(Gathering { remaining_ms: remaining_ms @ 1.., has_newcomer: true }) => {
                let delay_ms = step.rules.initial_delay_ms.min(remaining_ms);
                let remaining_ms = remaining_ms - delay_ms;
                self.gathering = Some(Gathering { remaining_ms, has_newcomer: false });
                self.end_phase_after(delay_ms, step);
            }
            _ => self.complete_joins(step),
        }
    }

    fn complete_joins(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends.
        let is_late = |it: &Member| it.joining.is_none() && it.identity.instance_id.is_none();
        self.evict(is_late, "did not rejoin in time", step);
        let mut joined = self.members.iter().filter(|(_, it)| it.joining.is_some()).map(|it| it.0);
        let leader =
            joined.clone().find(|id| self.is_leader(id)).or_else(|| joined.next()).cloned();
        if leader.is_none() && !self.members.is_empty() {
            return self.end_phase_after(self.rebalance_timeout_ms().max(MIN_RETRY_MS), step);
        }
        self.leader = leader;
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        let (id, generation, count) = (&self.id, self.generation, self.members.len());
        tracing::info!("group {id:?} begins generation {generation} with {count} member(s)");
        if self.members.is_empty() {
            self.enter(State::Empty, step);
            self.phase_ends_ms = NEVER;
            self.members.shrink_to_fit();
            return step.records.push(self.record());
        }
        self.enter(State::CompletingRebalance, step);
        self.end_phase_after(self.rebalance_timeout_ms(), step);
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            (member.is_new, member.owes_sync) = (false, true);
            member.renew(&mut self.wake_ms, step);
            if let Some(ticket) = member.joining.take() {
                let member_id = member.identity.member_id.clone();
                step.joins.push((ticket, Ok(self.joined(member_id))));
            }
        }
    }

    /// The current generation, as this member is told of it.
    pub(super) fn joined(&self, member_id: Text) -> Joined {
        let has_begun = matches!(self.state, State::CompletingRebalance | State::Stable);
        assert!(has_begun, "group {:?} tells of a generation that is over", self.id);
        let describe = |member: &Member| {
            let metadata = self.protocol.as_deref().and_then(|it| member.metadata(it));
            (member.identity.clone(), metadata.cloned().unwrap_or_default())
        };
        let told = if self.is_leader(&member_id) { self.members.len() } else { 0 };
        Joined {
            member_id,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: self.members.values().take(told).map(describe).collect(),
        }
    }

    /// Gives up on this generation's assignment.
    pub(super) fn refuse_syncs(&mut self, code: ResponseError, step: &mut Step) {
        for member in self.members.values_mut() {
            let assignment = std::mem::take(&mut member.assignment);
            self.members_bytes = self.members_bytes.strict_sub(assignment.len());
            if let Some(ticket) = member.syncing.take() {
                step.syncs.push((ticket, Err(code)));
                member.renew(&mut self.wake_ms, step);
            }
        }
    }

    /// Takes a member out and answers what it waits for. The caller sees to the rebalance.
    pub(super) fn remove(&mut self, member_id: &str, why: &str, step: &mut Step) {
        let Some(member) = self.members.shift_remove(member_id) else { return };
        tracing::info!("member {member_id:?} of group {:?} {why}", self.id);
        self.members_bytes = self.members_bytes.strict_sub(member.size_bytes());
        if let Some(instance) = &member.identity.instance_id {
            self.instances.remove(instance);
        }
        if self.is_leader(member_id) {
            self.leader = self.members.keys().next().cloned();
        }
        let code = ResponseError::UnknownMemberId;
        step.joins.extend(member.joining.map(|ticket| (ticket, Err(code.into()))));
        step.syncs.extend(member.syncing.map(|ticket| (ticket, Err(code))));
    }

    /// Whether any member was removed.
    pub(super) fn evict(
        &mut self,
        must_go: impl Fn(&Member) -> bool,
        why: &str,
        step: &mut Step,
    ) -> bool {
        let going = self.members.iter().filter(|(_, member)| must_go(member));
        let going: Vec<Text> = going.map(|(id, _)| id.clone()).collect();
        going.iter().rev().for_each(|id| self.remove(id, why, step));
        !going.is_empty()
    }
}

//! How members stay and how they go: heartbeats, commits, leaving and timeouts.

use kafka_protocol::ResponseError;

use super::group::Group;
use super::member::NEVER;
use crate::group::model::{Identity, Outcomes, State};
use crate::group::step::Step;

impl Group {
    /// Gives each member of a restored group a whole session to find its coordinator.
    pub fn resume(&mut self, step: &mut Step) {
        self.members.values_mut().for_each(|member| member.renew(&mut self.wake_ms, step));
        if self.members.len() > step.rules.max_members {
            self.rebalance(step);
        }
    }

    pub fn heartbeat(
        &mut self,
        who: &Identity,
        generation: i32,
        step: &Step,
    ) -> Result<(), ResponseError> {
        let index = self.find_in(who, generation)?;
        self.members[index].renew(&mut self.wake_ms, step);
        match self.state {
            State::PreparingRebalance => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Whether `who` may commit offsets. A member's commit counts as a heartbeat.
    pub fn allow_commit(
        &mut self,
        who: &Identity,
        generation: Option<i32>,
        step: &Step,
    ) -> Result<(), ResponseError> {
        if generation.is_none() && self.state == State::Empty {
            return Ok(());
        }
        let index = self.find_in(who, generation.unwrap_or(-1))?;
        if self.state == State::CompletingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.members[index].renew(&mut self.wake_ms, step);
        Ok(())
    }

    /// The same for a commit in a transaction, whose producer need not say which member it works for.
    pub fn allow_staging(
        &self,
        who: &Identity,
        generation: Option<i32>,
    ) -> Result<(), ResponseError> {
        match generation {
            None if self.state == State::Empty || *who == Identity::default() => Ok(()),
            _ => self.find_in(who, generation.unwrap_or(-1)).map(drop),
        }
    }

    pub fn leave(&mut self, leaving: &[Identity], step: &mut Step) -> Outcomes {
        let count = self.members.len();
        let outcomes = leaving.iter().map(|who| self.leave_one(who, step)).collect();
        if self.members.len() < count {
            self.rebalance(step);
        }
        self.complete_if_all_joined(step);
        outcomes
    }

    fn leave_one(&mut self, who: &Identity, step: &mut Step) -> Result<(), ResponseError> {
        if who.member_id.is_empty() {
            // An operator knows a static member by its instance id alone.
            let member_id = who.instance_id.as_ref().and_then(|it| self.instances.get(it));
            let member_id = member_id.cloned().ok_or(ResponseError::UnknownMemberId)?;
            self.remove(&member_id, "was removed", step);
        } else if self.invited.remove(&who.member_id).is_none() {
            self.find(who)?;
            self.remove(&who.member_id, "left", step);
        }
        Ok(())
    }

    /// Acts on the deadlines that have passed.
    pub fn tick(&mut self, step: &mut Step) {
        let now_ms = step.now_ms;
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        self.invited.shrink_to(2 * self.invited.len());
        for member in self.members.values_mut().filter(|it| it.expires_ms <= now_ms && !it.is_new) {
            // It cannot send heartbeats while it waits for us. Our answer renews its session.
            if member.joining.is_some() || member.syncing.is_some() {
                member.expires_ms = NEVER;
            }
        }
        if self.evict(|it| it.expires_ms <= now_ms, "timed out", step) {
            self.rebalance(step);
        }
        self.complete_if_all_joined(step);
        if self.phase_ends_ms <= now_ms {
            self.end_phase(step);
        }
        let sessions = self.members.values().map(|it| it.expires_ms);
        self.wake_ms =
            sessions.chain(self.invited.values().copied()).fold(self.phase_ends_ms, i64::min);
    }
}

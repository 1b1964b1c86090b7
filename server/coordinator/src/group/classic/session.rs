//! How members stay and how they go: heartbeats and leaving.

use kafka_protocol::ResponseError;

use super::group::ClassicGroup;
use crate::group::model::{Identity, State};
use crate::group::step::Step;
use crate::job::Outcomes;

impl ClassicGroup {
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
}

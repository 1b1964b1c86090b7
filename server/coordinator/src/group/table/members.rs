//! Requests about membership, and about groups as a whole.

use kafka_protocol::ResponseError;

use super::book::GroupTable;
use crate::group::model::{
    Description, Identity, Join, JoinRefusal, Listing, Outcomes, State, SyncRequest,
};
use crate::group::step::{Step, Ticket};

impl GroupTable {
    pub fn join(&mut self, id: &str, join: &Join, ticket: Ticket, step: &mut Step) {
        let member_id = join.identity.member_id.clone();
        let allowed_ms = step.rules.min_session_timeout_ms..=step.rules.max_session_timeout_ms;
        let found = if !allowed_ms.contains(&join.session_timeout_ms.into()) {
            Err(ResponseError::InvalidSessionTimeout)
        } else if self.entries.contains_key(id) {
            Ok(())
        } else if member_id.is_empty() {
            let created = self.create(id, step);
            step.records.extend(self.entries.get(id).map(|entry| entry.group.record()));
            created
        } else {
            Err(ResponseError::UnknownMemberId)
        };
        match found {
            Ok(()) => _ = self.change(id, step, |it, step| it.group.join(join, ticket, step)),
            Err(code) => step.joins.push((ticket, Err(JoinRefusal { code, member_id }))),
        }
    }

    pub fn sync(&mut self, id: &str, sync: &SyncRequest, ticket: Ticket, step: &mut Step) {
        if self.change(id, step, |it, step| it.group.sync(sync, ticket, step)).is_none() {
            step.syncs.push((ticket, Err(ResponseError::UnknownMemberId)));
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        who: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        self.change(id, step, |it, step| it.group.heartbeat(who, generation, step))
            .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    pub fn leave(&mut self, id: &str, leaving: &[Identity], step: &mut Step) -> Outcomes {
        self.change(id, step, |it, step| it.group.leave(leaving, step))
            .unwrap_or_else(|| vec![Err(ResponseError::UnknownMemberId); leaving.len()])
    }

    pub fn list(&self) -> Vec<Listing> {
        self.entries.values().map(|entry| entry.group.listing()).collect()
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.entries.get(id).map(|entry| entry.group.describe())
    }

    pub fn delete(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let entry = self.entries.get(id).ok_or(ResponseError::GroupIdNotFound)?;
        if entry.group.state() != State::Empty {
            return Err(ResponseError::NonEmptyGroup);
        }
        self.erase(id, step);
        Ok(())
    }
}

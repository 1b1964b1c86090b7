//! Requests about membership, and about groups as a whole.

use kafka_protocol::ResponseError;

use super::book::Ledger;
use crate::group::model::{
    Description, Identity, Join, JoinRefusal, Listing, Outcomes, State, SyncRequest,
};
use crate::group::turn::{Ticket, Turn};

impl Ledger {
    pub fn join(&mut self, id: &str, join: &Join, ticket: Ticket, turn: &mut Turn) {
        let member_id = join.identity.member_id.clone();
        let allowed_ms = turn.rules.min_session_timeout_ms..=turn.rules.max_session_timeout_ms;
        let found = if !allowed_ms.contains(&join.session_timeout_ms.into()) {
            Err(ResponseError::InvalidSessionTimeout)
        } else if self.entries.contains_key(id) {
            Ok(())
        } else if member_id.is_empty() {
            let created = self.create(id, turn);
            turn.records.extend(self.entries.get(id).map(|entry| entry.group.record()));
            created
        } else {
            Err(ResponseError::UnknownMemberId)
        };
        match found {
            Ok(()) => _ = self.change(id, turn, |it, turn| it.group.join(join, ticket, turn)),
            Err(code) => turn.joins.push((ticket, Err(JoinRefusal { code, member_id }))),
        }
    }

    pub fn sync(&mut self, id: &str, sync: &SyncRequest, ticket: Ticket, turn: &mut Turn) {
        if self.change(id, turn, |it, turn| it.group.sync(sync, ticket, turn)).is_none() {
            turn.syncs.push((ticket, Err(ResponseError::UnknownMemberId)));
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        who: &Identity,
        generation: i32,
        turn: &mut Turn,
    ) -> Result<(), ResponseError> {
        self.change(id, turn, |it, turn| it.group.heartbeat(who, generation, turn))
            .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    pub fn leave(&mut self, id: &str, leaving: &[Identity], turn: &mut Turn) -> Outcomes {
        self.change(id, turn, |it, turn| it.group.leave(leaving, turn))
            .unwrap_or_else(|| vec![Err(ResponseError::UnknownMemberId); leaving.len()])
    }

    pub fn list(&self) -> Vec<Listing> {
        self.entries.values().map(|entry| entry.group.listing()).collect()
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.entries.get(id).map(|entry| entry.group.describe())
    }

    pub fn delete(&mut self, id: &str, turn: &mut Turn) -> Result<(), ResponseError> {
        let entry = self.entries.get(id).ok_or(ResponseError::GroupIdNotFound)?;
        if entry.group.state() != State::Empty {
            return Err(ResponseError::NonEmptyGroup);
        }
        self.erase(id, turn);
        Ok(())
    }
}

//! SyncGroup: the leader's assignment is stored, and each member gets its part.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::group::ClassicGroup;
use crate::codec::Text;
use crate::group::model::{State, SyncRequest, Synced};
use crate::group::record::Record;
use crate::group::step::{Step, Ticket};

impl ClassicGroup {
    pub fn sync(&mut self, sync: &SyncRequest, ticket: Ticket, step: &mut Step) {
        let index = match self.check_sync(sync) {
            Ok(index) => index,
            Err(code) => return step.syncs.push((ticket, Err(code))),
        };
        let member = &mut self.members[index];
        member.owes_sync = false;
        if self.state == State::Stable {
            member.renew(&mut self.wake_ms, step);
            return step.syncs.push((ticket, Ok(self.synced(index))));
        }
        if let Some(earlier) = member.syncing.replace(ticket) {
            step.syncs.push((earlier, Err(ResponseError::RebalanceInProgress)));
        }
        if self.is_leader(&sync.identity.member_id)
            && let Err(code) = self.assign(&sync.assignments, step)
        {
            self.refuse_syncs(code, step);
            self.rebalance(step);
        }
    }

    fn check_sync(&self, sync: &SyncRequest) -> Result<usize, ResponseError> {
        let index = self.find_in(&sync.identity, sync.generation)?;
        let differs = |said: &Option<Text>, ours| said.is_some() && said != ours;
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.state == State::PreparingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        Ok(index)
    }

    fn assign(&mut self, parts: &[(Text, Bytes)], step: &mut Step) -> Result<(), ResponseError> {
        let parts: HashMap<&Text, &Bytes> = parts.iter().map(|(id, part)| (id, part)).collect();
        let mut stored = self.stored();
        let (mut old_bytes, mut new_bytes) = (0, 0);
        for member in &mut stored.members {
            let part = parts.get(&member.identity.member_id);
            old_bytes += member.assignment.len();
            member.assignment = part.map(|it| Bytes::copy_from_slice(it)).unwrap_or_default();
            new_bytes += member.assignment.len();
        }
        let parts: Vec<Bytes> = stored.members.iter().map(|it| it.assignment.clone()).collect();
        let record = Record::Group { group: self.id.clone(), value: Some(stored) };
        if record.size_bytes() > step.max_write_bytes {
            tracing::warn!(
                "group {:?} needs a record of {} bytes: raise max.message.bytes on __consumer_offsets",
                self.id,
                record.size_bytes()
            );
            return Err(ResponseError::UnknownServerError);
        }
        if new_bytes.saturating_sub(old_bytes) > step.room_bytes {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        step.records.push(record);
        self.members_bytes = self.members_bytes.strict_sub(old_bytes) + new_bytes;
        self.enter(State::Stable, step);
        for (index, part) in parts.into_iter().enumerate() {
            let member = &mut self.members[index];
            member.assignment = part;
            if let Some(ticket) = member.syncing.take() {
                member.renew(&mut self.wake_ms, step);
                step.syncs.push((ticket, Ok(self.synced(index))));
            }
        }
        Ok(())
    }

    fn synced(&self, index: usize) -> Synced {
        assert_eq!(self.state, State::Stable, "group {:?} has no assignment", self.id);
        Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members[index].assignment.clone(),
        }
    }
}

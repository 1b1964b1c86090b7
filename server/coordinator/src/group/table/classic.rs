//! The requests of the classic protocol. A consumer group answers them too, for its classic members.

use kafka_protocol::ResponseError::{self, UnknownMemberId};

use super::GroupTable;
use crate::group::classic::ClassicGroup;
use crate::group::kind::GroupKind;
use crate::group::membership::Membership;
use crate::group::model::{Description, Identity, Join, JoinRefusal, SyncRequest};
use crate::group::record::StoredGroup;
use crate::group::step::{Step, Ticket, millis};
use crate::job::Outcomes;

impl GroupTable {
    fn change_members<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        change: impl FnOnce(&mut Membership, &mut Step) -> T,
    ) -> Result<T, ResponseError> {
        let changed = self.groups.change(id, step, |it, step| change(&mut it.membership, step));
        changed.ok_or(UnknownMemberId)
    }

    pub(in crate::group) fn join(
        &mut self,
        id: &str,
        join: &Join,
        ticket: Ticket,
        step: &mut Step,
    ) {
        if let Err(refusal) = self.try_join(id, join, ticket, step) {
            step.joins.push((ticket, Err(refusal)));
        }
    }

    fn try_join(
        &mut self,
        id: &str,
        join: &Join,
        ticket: Ticket,
        step: &mut Step,
    ) -> Result<(), JoinRefusal> {
        let refuse = |code| JoinRefusal { code, member_id: join.identity.member_id.clone() };
        let allowed_ms =
            millis(step.config.min_session_timeout)..=millis(step.config.max_session_timeout);
        if !allowed_ms.contains(&join.session_timeout_ms.into()) {
            return Err(refuse(ResponseError::InvalidSessionTimeout));
        }
        if join.identity.member_id.is_empty() {
            self.prepare_for_classic(id, step)?;
        }
        let joined = self.change_members(id, step, |membership, step| match membership {
            Membership::Classic(group) => group.join(join, ticket, step),
            Membership::Consumer(group) if group.is_deserted() => Err(refuse(UnknownMemberId)),
            Membership::Consumer(group) => {
                let joined = group.classic_join(join, step)?;
                step.joins.push((ticket, Ok(joined)));
                Ok(())
            }
            Membership::Share(_) => Err(refuse(ResponseError::InconsistentGroupProtocol)),
        });
        joined.map_err(refuse)?
    }

    /// A newcomer makes a classic group where there is none, or an empty one of another kind.
    fn prepare_for_classic(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let new = || ClassicGroup::restore(id.into(), StoredGroup::default());
        match self.groups.get(id).map(|entry| &entry.membership) {
            None => self.create(id, step)?,
            Some(Membership::Consumer(group)) if group.is_deserted() => {
                let replace = |it: &mut Membership, step: &mut Step| {
                    it.replace(Membership::Classic(new()), step)
                };
                self.change_members(id, step, replace)?
            }
            Some(_) => return Ok(()),
        }
        step.records.push(new().record());
        Ok(())
    }

    pub(in crate::group) fn sync(
        &mut self,
        id: &str,
        sync: &SyncRequest,
        ticket: Ticket,
        step: &mut Step,
    ) {
        let taken = self.change_members(id, step, |membership, step| match membership {
            Membership::Classic(group) => group.sync(sync, ticket, step),
            Membership::Consumer(group) => {
                let synced = group.classic_sync(sync, step)?;
                step.syncs.push((ticket, Ok(synced)));
                Ok(())
            }
            Membership::Share(_) => Err(UnknownMemberId),
        });
        step.syncs.extend(taken.flatten().err().map(|code| (ticket, Err(code))));
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        who: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        self.change_members(id, step, |membership, step| match membership {
            Membership::Classic(group) => group.heartbeat(who, generation, step),
            Membership::Consumer(group) => group.classic_heartbeat(who, generation, step),
            Membership::Share(_) => Err(UnknownMemberId),
        })?
    }

    pub fn leave(&mut self, id: &str, leaving: &[Identity], step: &mut Step) -> Outcomes {
        let outcomes = self.change_members(id, step, |membership, step| match membership {
            Membership::Classic(group) => group.leave(leaving, step),
            Membership::Consumer(group) => group.classic_leave(leaving, step),
            Membership::Share(_) => vec![Err(UnknownMemberId); leaving.len()],
        });
        outcomes.unwrap_or_else(|code| vec![Err(code); leaving.len()])
    }

    /// `None` unless it is a classic group.
    pub fn describe(&self, id: &str) -> Option<Description> {
        match &self.groups.get(id)?.membership {
            Membership::Classic(group) => Some(group.describe()),
            _ => None,
        }
    }
}

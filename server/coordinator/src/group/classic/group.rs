//! A group's state, and the questions that leave it as it is.

use std::collections::HashMap;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;

use super::member::{Member, NEVER};
use crate::codec::Text;
use crate::group::model::{Description, Identity, State};
use crate::group::record::{Record, StoredGroup};

/// Estimates of what a group, and an id that was handed out, take in memory.
pub(super) const GROUP_OVERHEAD_BYTES: usize = 1024;
pub(super) const INVITATION_BYTES: usize = 384;

pub struct ClassicGroup {
    pub(super) id: Text,
    pub(super) state: State,
    pub(super) state_changed_at_ms: Option<i64>,
    pub(super) generation: i32,
    /// `None` if it has never had a member.
    pub(super) protocol_type: Option<Text>,
    pub(super) protocol: Option<Text>,
    /// One of the members, unless a stored record said otherwise and no rebalance has followed.
    pub(super) leader: Option<Text>,
    /// In the order in which they came. Some protocol is common to all.
    pub(super) members: IndexMap<Text, Member>,
    /// The member id of each static member.
    pub(super) instances: HashMap<Text, Text>,
    /// Ids that were handed out and have not come back, and when each lapses.
    pub(super) invited: HashMap<Text, i64>,
    /// When the wait for joins ends, or the wait for syncs.
    pub(super) phase_ends_ms: i64,
    /// Set while a group that was empty waits for more members.
    pub(super) gathering: Option<Gathering>,
    /// No deadline is earlier. A heartbeat leaves it alone, and so costs the same in any group.
    pub(super) wake_ms: i64,
    /// The sum over `members`.
    pub(super) members_bytes: usize,
}

pub(super) struct Gathering {
    /// How much longer the wait may be drawn out.
    pub remaining_ms: i64,
    pub has_newcomer: bool,
}

impl ClassicGroup {
    /// Its members have no deadlines until it is resumed.
    pub fn restore(id: Text, stored: StoredGroup) -> ClassicGroup {
        let protocol = stored.protocol.clone().unwrap_or_default();
        let members = stored.members.into_iter().map(|it| Member::restore(it, protocol.clone()));
        let members: IndexMap<_, _> =
            members.map(|it| (it.identity.member_id.clone(), it)).collect();
        let instances = members
            .iter()
            .filter_map(|(id, it)| Some((it.identity.instance_id.clone()?, id.clone())));
        ClassicGroup {
            id,
            state: if members.is_empty() { State::Empty } else { State::Stable },
            state_changed_at_ms: stored.state_changed_at_ms,
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            instances: instances.collect(),
            members_bytes: members.values().map(Member::size_bytes).sum(),
            members,
            invited: HashMap::new(),
            phase_ends_ms: NEVER,
            gathering: None,
            wake_ms: NEVER,
        }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.clone().filter(|_| self.state == State::Stable);
        Description {
            state: self.state,
            protocol_type: self.protocol_type.clone(),
            members: self.members.values().map(|it| it.summary(protocol.as_deref())).collect(),
            protocol,
        }
    }

    pub(super) fn stored(&self) -> StoredGroup {
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_changed_at_ms: self.state_changed_at_ms,
            members: self.members.values().map(|it| it.summary(self.protocol.as_deref())).collect(),
        }
    }

    pub fn record(&self) -> Record {
        assert!(
            matches!(self.state, State::Empty | State::Stable),
            "a generation is stored unassigned"
        );
        Record::Group { group: self.id.clone(), value: Some(self.stored()) }
    }

    /// The member's place in `members`.
    pub(super) fn find(&self, who: &Identity) -> Result<usize, ResponseError> {
        match who.instance_id.as_ref().map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(current)) if *current != who.member_id => {
                Err(ResponseError::FencedInstanceId)
            }
            _ => self.members.get_index_of(&who.member_id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn find_in(&self, who: &Identity, generation: i32) -> Result<usize, ResponseError> {
        let index = self.find(who)?;
        if generation == self.generation {
            Ok(index)
        } else {
            Err(ResponseError::IllegalGeneration)
        }
    }

    pub(super) fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.metadata(protocol).is_some())
    }

    /// Each member votes for its favourite among those that all support. The oldest breaks a tie.
    pub(super) fn elect_protocol(&self) -> Option<Text> {
        let names = self.members.first()?.1.protocols.iter().map(|it| &it.name);
        let mut votes: IndexMap<&Text, usize> =
            names.filter(|name| self.all_support(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            if let Some(index) = member.protocols.iter().find_map(|it| votes.get_index_of(&it.name))
            {
                votes[index] += 1;
            }
        }
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }

    pub(super) fn rebalance_timeout_ms(&self) -> i64 {
        self.members.values().map(|it| it.rebalance_timeout_ms).max().unwrap_or(0).into()
    }
}

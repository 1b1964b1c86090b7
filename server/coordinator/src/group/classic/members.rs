//! [`Members`]: who is in a classic group or invited to it, who leads, and when their sessions end.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use bytes::Bytes;
use indexmap::IndexMap;
use kafka_protocol::ResponseError::{self, FencedInstanceId, UnknownMemberId};

use crate::codec::Text;
use crate::group::model::{Identity, Join, JoinRefusal, MemberSummary, Protocol};
use crate::group::record::StoredGroup;
use crate::group::step::{NEVER, Step, Ticket};

/// Estimates of what the structures around the strings and bytes take.
const MEMBER_OVERHEAD_BYTES: usize = 768;
const PROTOCOL_OVERHEAD_BYTES: usize = 96;
const INVITATION_BYTES: usize = 384;

/// A join costs time in proportion to this.
const MAX_INVITED: usize = 10_000;

/// A client that gives up on its first join cannot say so, for it has no id yet.
const FIRST_JOIN_TIMEOUT_MS: i64 = 300_000;

/// What decides its size or its deadline changes only through [`Members`].
#[derive(Default)]
pub struct Member {
    /// Without metadata, which is in `protocols`.
    summary: MemberSummary,
    protocols: Vec<Protocol>,
    expires_ms: i64,
    /// It has not been part of a generation yet.
    pub is_new: bool,
    /// It has not asked for this generation's assignment yet.
    pub owes_sync: bool,
    pub joining: Option<Ticket>,
    pub syncing: Option<Ticket>,
}

impl Member {
    /// Takes the protocols, timeouts and address of a join.
    fn update(&mut self, join: &Join) {
        let copy = |it: &Protocol| Protocol {
            name: it.name.clone(),
            metadata: Bytes::copy_from_slice(&it.metadata),
        };
        self.protocols = join.protocols.iter().map(copy).collect();
        self.summary.client_id = join.client_id.clone();
        self.summary.client_host = join.client_host.clone();
        self.summary.session_timeout_ms = join.session_timeout_ms;
        self.summary.rebalance_timeout_ms = join.rebalance_timeout_ms;
    }

    pub fn identity(&self) -> &Identity {
        &self.summary.identity
    }

    pub fn assignment(&self) -> &Bytes {
        &self.summary.assignment
    }

    pub fn protocols(&self) -> &[Protocol] {
        &self.protocols
    }

    pub fn metadata(&self, protocol: Option<&str>) -> Option<&Bytes> {
        self.protocols.iter().find(|it| Some(&*it.name) == protocol).map(|it| &it.metadata)
    }

    /// With no protocol, it leaves out the metadata and the assignment.
    pub fn summary(&self, protocol: Option<&str>) -> MemberSummary {
        MemberSummary {
            metadata: self.metadata(protocol).cloned().unwrap_or_default(),
            assignment: protocol.map(|_| self.assignment().clone()).unwrap_or_default(),
            ..self.summary.clone()
        }
    }

    pub fn size_bytes(&self) -> usize {
        let MemberSummary { identity, client_id, assignment, .. } = &self.summary;
        unassigned_bytes(identity, client_id, &self.protocols) + assignment.len()
    }
}

/// What a member with no assignment keeps in memory.
pub fn unassigned_bytes(identity: &Identity, client_id: &str, protocols: &[Protocol]) -> usize {
    let protocols =
        protocols.iter().map(|it| PROTOCOL_OVERHEAD_BYTES + it.name.len() + it.metadata.len());
    let names_bytes = identity.instance_id.as_deref().map_or(0, str::len) + client_id.len();
    MEMBER_OVERHEAD_BYTES + names_bytes + protocols.sum::<usize>()
}

#[derive(Default)]
pub struct Members {
    group: Text,
    /// In the order in which they came. Some protocol is common to all.
    by_id: IndexMap<Text, Member>,
    /// The member id of each static member.
    instances: HashMap<Text, Text>,
    /// Ids that were handed out and have not come back, and when each lapses.
    invited: HashMap<Text, i64>,
    /// One of them, unless a stored record said otherwise and no rebalance has followed.
    leader: Option<Text>,
    /// No session or invitation ends earlier. A heartbeat leaves it alone, and so costs the same in
    /// any group.
    wake_ms: i64,
    /// The sum over `by_id`.
    members_bytes: usize,
}

impl Index<usize> for Members {
    type Output = Member;

    fn index(&self, index: usize) -> &Member {
        &self.by_id[index]
    }
}

impl IndexMut<usize> for Members {
    fn index_mut(&mut self, index: usize) -> &mut Member {
        &mut self.by_id[index]
    }
}

impl Members {
    /// They have no deadlines until they are renewed.
    pub fn restore(group: Text, stored: StoredGroup) -> Members {
        let restore = |mut summary: MemberSummary| {
            let name = stored.protocol.clone().unwrap_or_default();
            let protocols =
                vec![Protocol { name, metadata: std::mem::take(&mut summary.metadata) }];
            let member_id = summary.identity.member_id.clone();
            (member_id, Member { summary, protocols, expires_ms: NEVER, ..Member::default() })
        };
        // A record may name a member twice.
        let distinct: IndexMap<_, _> = stored.members.into_iter().map(restore).collect();
        let mut all =
            Members { group, leader: stored.leader, wake_ms: NEVER, ..Members::default() };
        distinct.into_values().for_each(|member| all.insert(member));
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.by_id.values()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, member_id: &str) -> Option<&Member> {
        self.by_id.get(member_id)
    }

    /// The member id that the static member `who` has at present.
    pub fn current_id(&self, who: &Identity) -> Option<&Text> {
        self.instances.get(who.instance_id.as_ref()?)
    }

    /// The member's index.
    pub fn find(&self, who: &Identity) -> Result<usize, ResponseError> {
        match self.current_id(who) {
            None if who.instance_id.is_some() => Err(UnknownMemberId),
            Some(current) if *current != who.member_id => Err(FencedInstanceId),
            _ => self.by_id.get_index_of(&who.member_id).ok_or(UnknownMemberId),
        }
    }

    pub fn leader(&self) -> Option<&Text> {
        self.leader.as_ref()
    }

    pub fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    /// Keeps the leader if it has joined, or else takes the oldest that has. False if there are
    /// members, and none has joined.
    pub fn elect_leader(&mut self) -> bool {
        let mut joined = self.by_id.iter().filter(|(_, it)| it.joining.is_some()).map(|it| it.0);
        let leader = joined.clone().find(|id| self.is_leader(id)).or_else(|| joined.next());
        if leader.is_none() && !self.is_empty() {
            return false;
        }
        self.leader = leader.cloned();
        true
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.iter().all(|member| member.metadata(Some(protocol)).is_some())
    }

    /// Each member votes for its favourite among those that all support. The oldest breaks a tie.
    pub fn elect_protocol(&self) -> Option<Text> {
        let names = self.iter().next()?.protocols.iter().map(|it| &it.name);
        let mut votes: IndexMap<&Text, usize> =
            names.filter(|name| self.all_support(name)).map(|name| (name, 0)).collect();
        for Member { protocols, .. } in self.iter() {
            if let Some(index) = protocols.iter().find_map(|it| votes.get_index_of(&it.name)) {
                votes[index] += 1;
            }
        }
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }

    pub fn rebalance_timeout_ms(&self) -> i64 {
        self.iter().map(|it| it.summary.rebalance_timeout_ms).max().unwrap_or(0).into()
    }

    pub fn size_bytes(&self) -> usize {
        self.members_bytes + self.invited.len() * INVITATION_BYTES
    }

    /// Hands out an id to come back with, so that a client's retries do not each add a member.
    pub fn invite(&mut self, member_id: Text, join: &Join, step: &Step) -> JoinRefusal {
        if self.invited.len() >= MAX_INVITED || step.context.room_bytes < INVITATION_BYTES {
            return ResponseError::CoordinatorNotAvailable.into();
        }
        let lapses_ms = step.after(join.session_timeout_ms);
        self.invited.insert(member_id.clone(), lapses_ms);
        self.wake_ms = self.wake_ms.min(lapses_ms);
        JoinRefusal { code: ResponseError::MemberIdRequired, member_id }
    }

    /// Whether the id had one.
    pub fn take_invitation(&mut self, member_id: &str) -> bool {
        self.invited.remove(member_id).is_some()
    }

    pub fn has_invitations(&self) -> bool {
        !self.invited.is_empty()
    }

    pub fn add(&mut self, member_id: Text, join: &Join, ticket: Ticket, step: &Step) {
        self.leader.get_or_insert_with(|| member_id.clone());
        let expires_ms = step.after(FIRST_JOIN_TIMEOUT_MS);
        let mut member =
            Member { expires_ms, is_new: true, joining: Some(ticket), ..Member::default() };
        member.summary.identity = Identity { member_id, ..join.identity.clone() };
        member.update(join);
        self.insert(member);
    }

    fn insert(&mut self, member: Member) {
        let Identity { member_id, instance_id } = member.identity().clone();
        self.wake_ms = self.wake_ms.min(member.expires_ms);
        self.members_bytes += member.size_bytes();
        self.instances.extend(instance_id.map(|instance| (instance, member_id.clone())));
        self.by_id.insert(member_id, member);
    }

    /// Takes a member out, and refuses what it waits for.
    fn take(&mut self, id: &str, refusal: JoinRefusal, step: &mut Step) -> Option<Member> {
        let mut member = self.by_id.shift_remove(id)?;
        self.members_bytes = self.members_bytes.strict_sub(member.size_bytes());
        if let Some(instance) = &member.identity().instance_id {
            self.instances.remove(instance);
        }
        step.syncs.extend(member.syncing.take().map(|ticket| (ticket, Err(refusal.code))));
        step.joins.extend(member.joining.take().map(|ticket| (ticket, Err(refusal))));
        Some(member)
    }

    /// Gives a static member's place to its new process, and fences the old one. Returns its index.
    pub fn replace(&mut self, old_id: &Text, new_id: Text, step: &mut Step) -> usize {
        let fenced = JoinRefusal { code: FencedInstanceId, member_id: old_id.clone() };
        let mut member = self.take(old_id, fenced, step).expect("an instance is a member");
        if self.is_leader(old_id) {
            self.leader = Some(new_id.clone());
        }
        member.summary.identity.member_id = new_id;
        self.insert(member);
        self.len() - 1
    }

    /// The caller sees to the rebalance.
    pub fn remove(&mut self, member_id: &str, why: &str, step: &mut Step) {
        if self.take(member_id, UnknownMemberId.into(), step).is_some() {
            tracing::info!("member {member_id:?} of group {:?} {why}", self.group);
            if self.is_leader(member_id) {
                self.leader = self.by_id.keys().next().cloned();
            }
            if self.is_empty() {
                self.by_id.shrink_to_fit();
            }
        }
    }

    pub fn leave(&mut self, who: &Identity, step: &mut Step) -> Result<(), ResponseError> {
        if who.member_id.is_empty() {
            // An operator knows a static member by its instance id alone.
            let member_id = self.current_id(who).cloned().ok_or(UnknownMemberId)?;
            self.remove(&member_id, "was removed", step);
        } else if !self.take_invitation(&who.member_id) {
            self.find(who)?;
            self.remove(&who.member_id, "left", step);
        }
        Ok(())
    }

    /// Whether any member was removed.
    pub fn evict(&mut self, must_go: impl Fn(&Member) -> bool, why: &str, step: &mut Step) -> bool {
        let going = self.by_id.iter().filter(|(_, member)| must_go(member));
        let going: Vec<Text> = going.map(|(id, _)| id.clone()).collect();
        going.iter().rev().for_each(|id| self.remove(id, why, step));
        !going.is_empty()
    }

    pub fn update(&mut self, index: usize, join: &Join) {
        self.members_bytes = self.members_bytes.strict_sub(self[index].size_bytes());
        self[index].update(join);
        self.members_bytes += self[index].size_bytes();
    }

    pub fn set_protocols(&mut self, index: usize, protocols: Vec<Protocol>) {
        self.members_bytes = self.members_bytes.strict_sub(self[index].size_bytes());
        self[index].protocols = protocols;
        self.members_bytes += self[index].size_bytes();
    }

    /// Gives a member its part. Returns the sync that waits for it, whose answer renews the session.
    pub fn assign(&mut self, index: usize, part: Bytes, step: &Step) -> Option<Ticket> {
        self.members_bytes =
            self.members_bytes.strict_sub(self[index].assignment().len()) + part.len();
        self[index].summary.assignment = part;
        self[index].syncing.take().inspect(|_| self.renew(index, step))
    }

    /// Starts a member's session timeout again.
    pub fn renew(&mut self, index: usize, step: &Step) {
        let member = &mut self.by_id[index];
        member.expires_ms = step.after(member.summary.session_timeout_ms);
        self.wake_ms = self.wake_ms.min(member.expires_ms);
    }

    /// When [`Members::expire`] is next due.
    pub fn wake_ms(&self) -> i64 {
        self.wake_ms
    }

    /// Ends the invitations and sessions whose time has passed. Whether any member was removed.
    pub fn expire(&mut self, step: &mut Step) -> bool {
        let now_ms = step.context.now_ms;
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        self.invited.shrink_to(2 * self.invited.len());
        for member in self.by_id.values_mut().filter(|it| it.expires_ms <= now_ms && !it.is_new) {
            // It cannot send heartbeats while it waits for us. Our answer renews its session.
            if member.joining.is_some() || member.syncing.is_some() {
                member.expires_ms = NEVER;
            }
        }
        let has_shrunk = self.evict(|it| it.expires_ms <= now_ms, "timed out", step);
        let sessions = self.iter().map(|it| it.expires_ms);
        self.wake_ms = sessions.chain(self.invited.values().copied()).fold(NEVER, i64::min);
        has_shrunk
    }

    pub fn assert_invariants(&self) {
        debug_assert_eq!(self.members_bytes, self.iter().map(Member::size_bytes).sum::<usize>());
        debug_assert!(self.instances.values().all(|member_id| self.by_id.contains_key(member_id)));
        debug_assert!(self.iter().all(|member| self.wake_ms <= member.expires_ms));
    }
}

//! [`ClassicGroup`]: one group's way from generation to generation under the classic protocol.
//!
//! Requests and the time go in, and answers and records come out. It never reads an assignment, so
//! eager and cooperative rebalancing are the same to it.

mod members;
mod migration;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, RebalanceInProgress};

use self::members::{Member, Members, unassigned_bytes};
pub use self::migration::{HandedMember, Handover};
use super::kind::{GroupKind, Subscriptions};
use super::model::{
    Commit, Description, Identity, Join, JoinRefusal, Joined, State, SyncRequest, Synced,
};
use super::record::{Record, StoredGroup};
use super::step::{NEVER, Step, Ticket, millis};
use crate::codec::{Text, subscribed_topics};
use crate::job::Outcomes;

/// An estimate of what a group takes in memory.
const GROUP_OVERHEAD_BYTES: usize = 1024;

/// A join costs time in proportion to each of these.
pub const MAX_MEMBERS: usize = 20_000;
pub const MAX_PROTOCOLS: usize = 32;

/// How much of its client's name a member id starts with.
const MAX_ID_PREFIX_BYTES: usize = 255;

/// The least time between looks at a group in which only absent static members are left.
const MIN_RETRY_MS: i64 = 1000;

pub struct ClassicGroup {
    id: Text,
    state: State,
    state_changed_at_ms: Option<i64>,
    generation: i32,
    /// `None` if it has never had a member.
    protocol_type: Option<Text>,
    protocol: Option<Text>,
    members: Members,
    /// When the wait for joins ends, or the wait for syncs.
    phase_ends_ms: i64,
    /// Set while a group that was empty waits for more members.
    gathering: Option<Gathering>,
}

struct Gathering {
    /// How much longer the wait may be drawn out.
    remaining_ms: i64,
    has_newcomer: bool,
}

/// How it is stored and shown.
impl ClassicGroup {
    pub fn restore(id: Text, stored: StoredGroup) -> ClassicGroup {
        ClassicGroup {
            id: id.clone(),
            state: if stored.members.is_empty() { State::Empty } else { State::Stable },
            state_changed_at_ms: stored.state_changed_at_ms,
            generation: stored.generation,
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            members: Members::restore(id, stored),
            phase_ends_ms: NEVER,
            gathering: None,
        }
    }

    fn stored(&self) -> StoredGroup {
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members.leader().cloned(),
            state_changed_at_ms: self.state_changed_at_ms,
            members: self.members.iter().map(|it| it.summary(self.protocol.as_deref())).collect(),
        }
    }

    pub fn record(&self) -> Record {
        let is_assigned = matches!(self.state, State::Empty | State::Stable);
        assert!(is_assigned, "a generation is stored unassigned");
        Record::Group { group: self.id.clone(), value: Some(self.stored()) }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.clone().filter(|_| self.state == State::Stable);
        Description {
            state: self.state,
            protocol_type: self.protocol_type.clone(),
            members: self.members.iter().map(|it| it.summary(protocol.as_deref())).collect(),
            protocol,
        }
    }
}

/// JoinGroup: who is let in, and whether that takes a rebalance.
impl ClassicGroup {
    /// Unless the join is refused, this step or a later one answers `ticket`.
    pub fn join(
        &mut self,
        join: &Join,
        ticket: Ticket,
        step: &mut Step,
    ) -> Result<(), JoinRefusal> {
        let Identity { member_id, instance_id } = &join.identity;
        let refuse = |code| JoinRefusal { code, member_id: member_id.clone() };
        let replaced = self.members.current_id(&join.identity);
        let replaced = replaced.filter(|_| member_id.is_empty()).cloned();
        let known = self.members.get(replaced.as_ref().unwrap_or(member_id));
        if !self.has_seat_for(known, step.config.max_size) {
            self.members.take_invitation(member_id);
            self.members.remove(member_id, "is one too many for group.max.size", step);
            self.complete_if_all_joined(step);
            return Err(ResponseError::GroupMaxSizeReached.into());
        }
        if !self.can_speak_with(join) {
            return Err(refuse(ResponseError::InconsistentGroupProtocol));
        }
        if join.protocols.iter().any(|it| it.metadata.len() > step.context.max_write_bytes) {
            // It could never be stored. Kafka gives the same code, once the leader has assigned.
            return Err(refuse(ResponseError::UnknownServerError));
        }
        let new_bytes = unassigned_bytes(&join.identity, &join.client_id, &join.protocols);
        if new_bytes.saturating_sub(known.map_or(0, Member::size_bytes)) > step.context.room_bytes {
            return Err(refuse(ResponseError::CoordinatorNotAvailable));
        }

        if let Some(old_id) = replaced {
            self.replace(&old_id, join, ticket, step);
        } else if member_id.is_empty() && instance_id.is_none() && join.can_retry_with_id {
            return Err(self.members.invite(new_member_id(join), join, step));
        } else if member_id.is_empty() {
            self.add(new_member_id(join), join, ticket, step);
        } else if instance_id.is_none() && self.members.take_invitation(member_id) {
            self.add(member_id.clone(), join, ticket, step);
        } else {
            let index = self.members.find(&join.identity).map_err(refuse)?;
            self.rejoin(index, join, ticket, step);
        }
        Ok(())
    }

    fn has_seat_for(&self, known: Option<&Member>, seats: usize) -> bool {
        match self.state {
            _ if known.is_none() && self.members.len() >= MAX_MEMBERS => false,
            State::Empty => true,
            // Counting only those that have joined is what shrinks a group that is too large.
            State::PreparingRebalance => {
                known.is_some_and(|it| it.joining.is_some())
                    || self.members.iter().filter(|it| it.joining.is_some()).count() < seats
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
            && join.protocols.iter().any(|it| self.members.all_support(&it.name))
    }

    fn add(&mut self, member_id: Text, join: &Join, ticket: Ticket, step: &mut Step) {
        self.members.add(member_id, join, ticket, step);
        if let Some(gathering) = &mut self.gathering {
            gathering.has_newcomer = self.generation == 0;
        }
        self.protocol_type = Some(join.protocol_type.clone());
        self.rebalance(step);
    }

    fn rejoin(&mut self, index: usize, join: &Join, ticket: Ticket, step: &mut Step) {
        let member_id = join.identity.member_id.clone();
        let is_unchanged = self.members[index].protocols() == join.protocols;
        // It only missed an answer. A leader rejoins a stable group to have it assigned again.
        let is_repeat = match self.state {
            State::CompletingRebalance => is_unchanged,
            State::Stable => is_unchanged && !self.members.is_leader(&member_id),
            _ => false,
        };
        self.members.update(index, join);
        if is_repeat {
            self.members.renew(index, step);
            return step.joins.push((ticket, Ok(self.joined(index))));
        }
        if let Some(earlier) = self.members[index].joining.replace(ticket) {
            step.joins.push((earlier, Err(JoinRefusal { code: RebalanceInProgress, member_id })));
        }
        self.rebalance(step);
    }

    /// A static member's new process carries on in the same generation, if it can.
    fn replace(&mut self, old_id: &Text, join: &Join, ticket: Ticket, step: &mut Step) {
        let was_leader = self.members.is_leader(old_id);
        let index = self.members.replace(old_id, new_member_id(join), step);
        self.members.update(index, join);
        self.members.renew(index, step);

        let can_carry_on =
            self.state == State::Stable && self.members.elect_protocol() == self.protocol;
        let record = can_carry_on.then(|| self.record());
        let Some(record) = record.filter(|it| it.size_bytes() <= step.context.max_write_bytes)
        else {
            self.members[index].joining = Some(ticket);
            return self.rebalance(step);
        };
        step.records.push(record);
        let joined = match self.joined(index) {
            joined if !was_leader => joined,
            joined if join.can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // A stable group would ignore its assignment, so it must not learn that it leads.
            joined => Joined { leader: old_id.clone(), members: Vec::new(), ..joined },
        };
        step.joins.push((ticket, Ok(joined)));
    }

    /// The current generation, as a member is told of it.
    fn joined(&self, index: usize) -> Joined {
        let has_begun = matches!(self.state, State::CompletingRebalance | State::Stable);
        assert!(has_begun, "group {:?} tells of a generation that is over", self.id);
        let describe = |member: &Member| {
            let metadata = member.metadata(self.protocol.as_deref());
            (member.identity().clone(), metadata.cloned().unwrap_or_default())
        };
        let member_id = self.members[index].identity().member_id.clone();
        let told = if self.members.is_leader(&member_id) { self.members.len() } else { 0 };
        Joined {
            member_id,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.members.leader().cloned().unwrap_or_default(),
            skip_assignment: false,
            members: self.members.iter().take(told).map(describe).collect(),
        }
    }
}

pub fn new_member_id(join: &Join) -> Text {
    let name = join.identity.instance_id.as_ref().unwrap_or(&join.client_id);
    format!("{}-{}", &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)], join.nonce).into()
}

/// SyncGroup, Heartbeat and LeaveGroup.
impl ClassicGroup {
    fn find_in(&self, who: &Identity, generation: i32) -> Result<usize, ResponseError> {
        let index = self.members.find(who)?;
        (generation == self.generation).then_some(index).ok_or(ResponseError::IllegalGeneration)
    }

    /// Unless the sync is refused, this step or a later one answers `ticket`.
    pub fn sync(
        &mut self,
        sync: &SyncRequest,
        ticket: Ticket,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        let index = self.find_in(&sync.identity, sync.generation)?;
        let differs = |said: &Option<Text>, ours| said.is_some() && said != ours;
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.state == State::PreparingRebalance {
            return Err(RebalanceInProgress);
        }
        self.members[index].owes_sync = false;
        if self.state == State::Stable {
            self.members.renew(index, step);
            step.syncs.push((ticket, Ok(self.synced(index))));
            return Ok(());
        }
        if let Some(earlier) = self.members[index].syncing.replace(ticket) {
            step.syncs.push((earlier, Err(RebalanceInProgress)));
        }
        if self.members.is_leader(&sync.identity.member_id)
            && let Err(code) = self.assign(&sync.assignments, step)
        {
            self.refuse_syncs(code, step);
            self.rebalance(step);
        }
        Ok(())
    }

    /// Stores the leader's assignment, and gives each member its part.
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
        if record.size_bytes() > step.context.max_write_bytes {
            tracing::warn!(
                "group {:?} needs a record of {} bytes: raise max.message.bytes on __consumer_offsets",
                self.id,
                record.size_bytes()
            );
            return Err(ResponseError::UnknownServerError);
        }
        if new_bytes.saturating_sub(old_bytes) > step.context.room_bytes {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        step.records.push(record);
        self.enter(State::Stable, step);
        for (index, part) in parts.into_iter().enumerate() {
            let waiting = self.members.assign(index, part, step);
            step.syncs.extend(waiting.map(|ticket| (ticket, Ok(self.synced(index)))));
        }
        Ok(())
    }

    /// Gives up on this generation's assignment.
    fn refuse_syncs(&mut self, code: ResponseError, step: &mut Step) {
        for index in 0..self.members.len() {
            let waiting = self.members.assign(index, Bytes::new(), step);
            step.syncs.extend(waiting.map(|ticket| (ticket, Err(code))));
        }
    }

    fn synced(&self, index: usize) -> Synced {
        assert_eq!(self.state, State::Stable, "group {:?} has no assignment", self.id);
        Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members[index].assignment().clone(),
        }
    }

    pub fn heartbeat(
        &mut self,
        who: &Identity,
        generation: i32,
        step: &Step,
    ) -> Result<(), ResponseError> {
        self.members.renew(self.find_in(who, generation)?, step);
        if self.state == State::PreparingRebalance { Err(RebalanceInProgress) } else { Ok(()) }
    }

    pub fn leave(&mut self, leaving: &[Identity], step: &mut Step) -> Outcomes {
        let count = self.members.len();
        let outcomes = leaving.iter().map(|who| self.members.leave(who, step)).collect();
        if self.members.len() < count {
            self.rebalance(step);
        }
        self.complete_if_all_joined(step);
        outcomes
    }
}

/// The phases of a rebalance.
impl ClassicGroup {
    fn enter(&mut self, state: State, step: &Step) {
        let is_legal = match state {
            State::PreparingRebalance => self.state != State::PreparingRebalance,
            State::CompletingRebalance | State::Empty => self.state == State::PreparingRebalance,
            State::Stable => self.state == State::CompletingRebalance,
            State::Assigning | State::Reconciling => false,
        };
        assert!(is_legal, "group {:?} cannot go from {:?} to {state:?}", self.id, self.state);
        (self.state, self.state_changed_at_ms) = (state, Some(step.context.wall_ms));
    }

    /// Starts a rebalance unless one is waiting for joins, and ends that wait if all have joined.
    fn rebalance(&mut self, step: &mut Step) {
        if self.state == State::CompletingRebalance {
            self.refuse_syncs(RebalanceInProgress, step);
        }
        if self.state != State::PreparingRebalance {
            let timeout_ms = self.members.rebalance_timeout_ms();
            match self.state {
                State::Empty => {
                    self.gather(millis(step.config.initial_rebalance_delay), timeout_ms, step)
                }
                _ => self.phase_ends_ms = step.after(timeout_ms),
            }
            self.enter(State::PreparingRebalance, step);
        }
        self.complete_if_all_joined(step);
    }

    /// Spends `delay_ms` of `allowed_ms` waiting for more members.
    fn gather(&mut self, delay_ms: i64, allowed_ms: i64, step: &Step) {
        self.gathering =
            Some(Gathering { remaining_ms: allowed_ms - delay_ms, has_newcomer: false });
        self.phase_ends_ms = step.after(delay_ms);
    }

    fn complete_if_all_joined(&mut self, step: &mut Step) {
        if self.state == State::PreparingRebalance
            && self.gathering.is_none()
            && !self.members.has_invitations()
            && self.members.iter().all(|it| it.joining.is_some())
        {
            self.complete_joins(step);
        }
    }

    /// Acts on the deadline for joins, or for syncs.
    fn end_phase(&mut self, step: &mut Step) {
        self.phase_ends_ms = NEVER;
        match self.gathering.take() {
            Some(Gathering { remaining_ms: remaining_ms @ 1.., has_newcomer: true }) => {
                let delay_ms = millis(step.config.initial_rebalance_delay).min(remaining_ms);
                self.gather(delay_ms, remaining_ms, step);
            }
            _ if self.state == State::PreparingRebalance => self.complete_joins(step),
            _ => {
                let why = "did not ask for its assignment in time";
                if self.members.evict(|it| it.owes_sync, why, step) {
                    self.rebalance(step);
                }
            }
        }
    }

    fn complete_joins(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends.
        let is_late = |it: &Member| it.joining.is_none() && it.identity().instance_id.is_none();
        self.members.evict(is_late, "did not rejoin in time", step);
        if !self.members.elect_leader() {
            self.phase_ends_ms = step.after(self.members.rebalance_timeout_ms().max(MIN_RETRY_MS));
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol();
        let (id, generation, count) = (&self.id, self.generation, self.members.len());
        tracing::info!("group {id:?} begins generation {generation} with {count} member(s)");
        if self.members.is_empty() {
            self.enter(State::Empty, step);
            self.phase_ends_ms = NEVER;
            return step.records.push(self.record());
        }
        self.enter(State::CompletingRebalance, step);
        self.phase_ends_ms = step.after(self.members.rebalance_timeout_ms());
        for index in 0..count {
            self.members.renew(index, step);
            let member = &mut self.members[index];
            (member.is_new, member.owes_sync) = (false, true);
            step.joins.extend(member.joining.take().map(|it| (it, Ok(self.joined(index)))));
        }
    }
}

impl GroupKind for ClassicGroup {
    fn kind(&self) -> &'static str {
        "classic"
    }

    fn state(&self) -> State {
        self.state
    }

    fn protocol_type(&self) -> Option<&Text> {
        self.protocol_type.as_ref()
    }

    fn size_bytes(&self) -> usize {
        let names_bytes = self.id.len() + self.protocol_type.as_deref().map_or(0, str::len);
        GROUP_OVERHEAD_BYTES + names_bytes + self.members.size_bytes()
    }

    fn is_deserted(&self) -> bool {
        self.state == State::Empty && !self.members.has_invitations()
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        self.state_changed_at_ms
            .filter(|_| self.state == State::Empty && self.protocol_type.is_some())
    }

    fn subscriptions(&self) -> Subscriptions {
        if self.protocol_type.as_deref() != Some("consumer") {
            return Subscriptions::NotConsumers;
        }
        let mut topics = HashSet::new();
        for member in self.members.iter() {
            match member.metadata(self.protocol.as_deref()).map(|it| subscribed_topics(it)) {
                Some(Ok(subscribed)) => topics.extend(subscribed),
                _ => return Subscriptions::Unknown,
            }
        }
        Subscriptions::Known(topics)
    }

    /// A member's commit outside a transaction counts as a heartbeat.
    fn allow_commit(&mut self, commit: &Commit, step: &Step) -> Result<(), ResponseError> {
        let Commit { identity, generation, producer, .. } = commit;
        // A producer need not say which member it works for.
        let is_anonymous = producer.is_some() && *identity == Identity::default();
        if generation.is_none() && (self.state == State::Empty || is_anonymous) {
            return Ok(());
        }
        let index = self.find_in(identity, generation.unwrap_or(-1))?;
        match producer {
            Some(_) => {}
            None if self.state == State::CompletingRebalance => return Err(RebalanceInProgress),
            None => self.members.renew(index, step),
        }
        Ok(())
    }

    /// Each member gets a whole session to find its coordinator.
    fn resume(&mut self, step: &mut Step) {
        (0..self.members.len()).for_each(|index| self.members.renew(index, step));
        if self.members.len() > step.config.max_size {
            self.rebalance(step);
        }
    }

    fn wake_ms(&self) -> Option<i64> {
        Some(self.members.wake_ms().min(self.phase_ends_ms)).filter(|&it| it != NEVER)
    }

    fn tick(&mut self, step: &mut Step) {
        if self.members.expire(step) {
            self.rebalance(step);
        }
        self.complete_if_all_joined(step);
        if self.phase_ends_ms <= step.context.now_ms {
            self.end_phase(step);
        }
    }

    fn tombstones(&self) -> Vec<Record> {
        vec![Record::Group { group: self.id.clone(), value: None }]
    }

    fn assert_invariants(&self) {
        let ClassicGroup { id, state, members, .. } = self;
        let is_sound = match state {
            State::PreparingRebalance => true,
            _ if self.gathering.is_some() => false,
            State::Empty => members.is_empty(),
            // A stable group may be as a record had it. This one has come through a rebalance.
            State::CompletingRebalance => {
                self.protocol.is_some()
                    && members.leader().is_some_and(|it| members.get(it).is_some())
            }
            State::Stable => !members.is_empty(),
            State::Assigning | State::Reconciling => false,
        };
        assert!(is_sound, "group {id:?} cannot be {state:?} with {} member(s)", members.len());
        debug_assert!(members.iter().all(|member| {
            (member.joining.is_none() || *state == State::PreparingRebalance)
                && (member.syncing.is_none() || *state == State::CompletingRebalance)
        }));
        members.assert_invariants();
    }
}

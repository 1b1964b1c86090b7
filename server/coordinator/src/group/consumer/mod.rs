//! [`ConsumerGroup`]: a group under the consumer protocol (KIP-848), in which the coordinator assigns.
//!
//! There are three epochs. The group's rises whenever its `members` or their `topics` change. The
//! assignment's catches up when `assign` makes a new target assignment. Each member's follows through
//! `reconcile`, a `heartbeat` at a time, so nobody waits for the whole group.
//!
//! Members that speak the `classic` protocol can take part, which is what lets a live group move from
//! one kind to the other in `migration`.

mod assign;
mod classic;
mod embedded;
mod heartbeat;
mod matcher;
mod members;
mod migration;
mod model;
mod reconcile;
pub(super) mod record;
mod stored;
mod topics;

use std::sync::LazyLock;

use kafka_protocol::ResponseError::{self, IllegalGeneration, StaleMemberEpoch, UnknownMemberId};
use tailrace_config::Assignor;
use tailrace_metadata::{PartitionKey, Refusal};

pub use self::matcher::{Matcher, MayDescribe};
use self::members::{Member, Members, PARTITION_BYTES};
use self::model::MemberState;
pub use self::model::{
    ConsumerDescription, ConsumerHeartbeat, DescribedMember, HeartbeatAnswer, Partitions, Progress,
    by_topic,
};
pub use self::record::ConsumerRecord;
pub use self::stored::StoredConsumerGroup;
#[cfg(test)]
pub use self::{assign::Subscriber, assign::assign, model::Matches};
pub(super) use self::{
    heartbeat::WAITING_INTERVAL_MS, model::Stamp, stored::set, topics::mix, topics::names_bytes,
};
use super::kind::{GroupKind, Subscriptions};
use super::model::{Commit, Identity, State};
use super::record::Record;
use super::step::{NEVER, Step};
use crate::codec::Text;

/// An estimate of what a group takes in memory.
const GROUP_OVERHEAD_BYTES: usize = 1024;

/// No member is ever given epoch 0, with which it asks to join.
const FIRST_EPOCH: i32 = 1;

static PROTOCOL_TYPE: LazyLock<Text> = LazyLock::new(|| "consumer".into());

pub struct ConsumerGroup {
    id: Text,
    epoch: i32,
    /// Of the subscribed topics as they were in this epoch.
    topics_hash: i64,
    /// The version of the metadata that the hash was last compared with.
    seen_version: Option<u64>,
    /// The epoch that the target assignment was made for.
    assignment_epoch: i32,
    /// When that was, or 0. In an empty group, when its last member went.
    assigned_at_ms: i64,
    /// No target assignment is made earlier.
    next_assignment_ms: i64,
    members: Members,
    /// Whether the last member of its own protocol may have gone in this step.
    may_downgrade: bool,
}

pub fn no_room() -> Refusal {
    let message = "The coordinator has no memory left for groups.";
    Refusal::new(ResponseError::CoordinatorNotAvailable, message)
}

/// How it is stored and shown.
impl ConsumerGroup {
    pub fn new(id: Text) -> ConsumerGroup {
        ConsumerGroup::restore(id, StoredConsumerGroup::default())
    }

    /// It has no deadlines until it is resumed.
    pub fn restore(id: Text, stored: StoredConsumerGroup) -> ConsumerGroup {
        let first = Stamp { epoch: FIRST_EPOCH, detail: 0 };
        let (group, assignment) =
            (stored.epoch.unwrap_or(first), stored.assignment.unwrap_or(first));
        ConsumerGroup {
            id: id.clone(),
            epoch: group.epoch.max(FIRST_EPOCH),
            topics_hash: group.detail,
            seen_version: None,
            assignment_epoch: assignment.epoch.max(FIRST_EPOCH),
            assigned_at_ms: assignment.detail,
            next_assignment_ms: 0,
            members: Members::restore(id, stored),
            may_downgrade: false,
        }
    }

    /// Writes all of a group that has no records yet, and starts its deadlines.
    pub fn open(&mut self, step: &mut Step) {
        self.write_epoch(step);
        self.members.write_all(step);
        self.write_assignment_epoch(step);
        self.members.resume(step);
    }

    fn record(&self, record: ConsumerRecord) -> Record {
        Record::Consumer { group: self.id.clone(), record }
    }

    fn write_epoch(&self, step: &mut Step) {
        let stamp = Stamp { epoch: self.epoch, detail: self.topics_hash };
        step.records.push(self.record(ConsumerRecord::Epoch(Some(stamp))));
    }

    fn write_assignment_epoch(&self, step: &mut Step) {
        let stamp = Stamp { epoch: self.assignment_epoch, detail: self.assigned_at_ms };
        step.records.push(self.record(ConsumerRecord::AssignmentEpoch(Some(stamp))));
    }

    pub fn describe(&self, step: &Step) -> ConsumerDescription {
        let describe = |(id, member): (&Text, &Member)| DescribedMember {
            id: id.clone(),
            metadata: member.metadata.clone(),
            epoch: member.current.epoch,
            held: member.current.held().copied().collect(),
            target: member.target.clone(),
        };
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            assignor: self.assignor(step),
            members: self.members.iter().map(describe).collect(),
            image: step.image.clone(),
        }
    }
}

/// The group's epoch, and the target assignment.
impl ConsumerGroup {
    /// The one that most members ask for. The broker's order breaks a tie.
    fn assignor(&self, step: &Step) -> Assignor {
        let votes = |assignor: &Assignor| {
            let asked = self.members.iter().map(|(_, it)| it.metadata.assignor.as_deref());
            asked.filter(|&name| name == Some(assignor.name())).count()
        };
        let offered = step.config.consumer.assignors.iter().copied();
        offered.rev().max_by_key(votes).expect("a broker has an assignor")
    }

    /// Begins a new epoch if `has_changed`, or if a subscribed topic has come, gone or grown.
    fn review(&mut self, has_changed: bool, step: &mut Step) {
        let version = Some(step.image.version());
        if !has_changed && self.seen_version == version {
            return;
        }
        self.seen_version = version;
        let topics_hash = self.members.topics().hash(&step.image);
        if has_changed || topics_hash != self.topics_hash {
            self.epoch = self.epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
            self.topics_hash = topics_hash;
            self.write_epoch(step);
        }
    }

    /// Makes a target assignment for the group's epoch, if one is due and there is memory for it.
    fn assign(&mut self, step: &mut Step) {
        if self.assignment_epoch == self.epoch || step.context.now_ms < self.next_assignment_ms {
            return;
        }
        let interval_ms = step.config.consumer.assignment_interval_ms(step.settings_of(&self.id));
        self.next_assignment_ms = step.after(interval_ms);
        let old_count: usize = self.members.iter().map(|(_, it)| it.target.len()).sum();
        let new_count = self.members.topics().partition_count(&step.image);
        // Each partition is to be in a target, and then held.
        if 2 * PARTITION_BYTES * new_count.saturating_sub(old_count) > step.context.room_bytes {
            return;
        }
        let assignor = self.assignor(step);
        let targets = assign::assign(assignor, &self.members.subscribers(&step.image));
        self.members.set_targets(targets, step);
        (self.assignment_epoch, self.assigned_at_ms) = (self.epoch, step.context.wall_ms);
        self.write_assignment_epoch(step);
        let (id, epoch, count) = (&self.id, self.epoch, self.members.len());
        tracing::info!("group {id:?} is assigned for epoch {epoch} with {count} member(s)");
    }

    /// Their partitions are free at once.
    fn remove(&mut self, member_ids: &[Text], why: &str, step: &mut Step) {
        if member_ids.is_empty() {
            return;
        }
        for member_id in member_ids {
            tracing::info!("member {member_id:?} of group {:?} {why}", self.id);
            self.members.remove(member_id, step);
        }
        self.review(true, step);
        self.may_downgrade = true;
        if self.members.is_empty() {
            (self.assignment_epoch, self.assigned_at_ms) = (self.epoch, step.context.wall_ms);
            self.next_assignment_ms = 0;
            self.write_assignment_epoch(step);
        }
    }

    fn has_reached_target(&self, member: &Member) -> bool {
        member.current.state == MemberState::Stable && member.current.epoch == self.assignment_epoch
    }
}

/// The error for an epoch that is not the member's, in the protocol that it speaks.
fn stale(member: &Member) -> ResponseError {
    if member.metadata.classic.is_some() { IllegalGeneration } else { StaleMemberEpoch }
}

impl GroupKind for ConsumerGroup {
    fn kind(&self) -> &'static str {
        "consumer"
    }

    fn state(&self) -> State {
        if self.members.is_empty() {
            State::Empty
        } else if self.assignment_epoch != self.epoch {
            State::Assigning
        } else if self.members.iter().all(|(_, member)| self.has_reached_target(member)) {
            State::Stable
        } else {
            State::Reconciling
        }
    }

    fn protocol_type(&self) -> Option<&Text> {
        Some(&PROTOCOL_TYPE)
    }

    fn size_bytes(&self) -> usize {
        GROUP_OVERHEAD_BYTES + self.id.len() + self.members.size_bytes()
    }

    fn is_deserted(&self) -> bool {
        self.members.is_empty()
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        Some(self.assigned_at_ms).filter(|&at_ms| at_ms > 0 && self.members.is_empty())
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions::Known(self.members.topics().names().cloned().collect())
    }

    /// A member whose epoch has just risen cannot know it yet. So an older epoch is good for each
    /// partition that the member has held ever since.
    fn allow_commit(&mut self, commit: &Commit, step: &Step) -> Result<(), ResponseError> {
        let Commit { identity, generation, producer, .. } = commit;
        // A producer need not say which member it works for.
        let is_anonymous = producer.is_some() && *identity == Identity::default();
        if generation.is_none() && (self.members.is_empty() || is_anonymous) {
            return Ok(());
        }
        let member = self.members.get(&identity.member_id).ok_or(UnknownMemberId)?;
        if commit.predates_member_epochs && member.metadata.classic.is_none() {
            return Err(ResponseError::UnsupportedVersion);
        }
        let epoch = generation.unwrap_or(-1);
        let has_held = |topic: &str, index| {
            let topic = step.image.topic(topic)?.id;
            Some(member.current.held_since(&PartitionKey { topic, index })? <= epoch)
        };
        let is_allowed = epoch == member.current.epoch
            || (epoch < member.current.epoch
                && commit.offsets.iter().all(|it| has_held(&it.topic, it.partition) == Some(true)));
        if is_allowed { Ok(()) } else { Err(stale(member)) }
    }

    fn allow_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(member_id).ok_or(UnknownMemberId)?;
        if epoch == member.current.epoch { Ok(()) } else { Err(stale(member)) }
    }

    /// Each member gets a whole session to find its coordinator.
    fn resume(&mut self, step: &mut Step) {
        self.members.resume(step);
    }

    fn wake_ms(&self) -> Option<i64> {
        Some(self.members.wake_ms()).filter(|&it| it != NEVER)
    }

    fn tick(&mut self, step: &mut Step) {
        let overdue = self.members.overdue(step.context.now_ms);
        self.remove(&overdue.silent, "timed out", step);
        self.remove(&overdue.slow, "did not rebalance in time", step);
    }

    /// In the order that Kafka needs to load them.
    fn tombstones(&self) -> Vec<Record> {
        use ConsumerRecord::*;
        let own = [AssignmentEpoch(None), NoPartitionMetadata, Epoch(None)];
        self.members.tombstones().chain(own).map(|it| self.record(it)).collect()
    }

    fn assert_invariants(&self) {
        let ConsumerGroup { id, epoch, assignment_epoch, .. } = self;
        assert!(*epoch.min(assignment_epoch) >= FIRST_EPOCH, "group {id:?} has no epoch");
        self.members.assert_invariants();
    }
}

//! [`ShareGroup`]: the members of a share group (KIP-932), and the partitions that each may read.
//!
//! A partition is assigned only once it has a state at its share coordinator. `topics` lists those, and
//! `states` has them made and deleted. The group's epoch rises when its `members` or such partitions
//! change, and each member gets its part from `assign` in its next `heartbeat`.
//!
//! What becomes of the records is in the crate's `share` module.

mod assign;
mod heartbeat;
mod members;
mod model;
mod record;
mod states;
mod stored;
mod topics;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kafka_protocol::ResponseError;

use self::members::Members;
pub use self::model::{ShareDescription, ShareHeartbeat, ShareMember, StateWork};
pub use self::record::ShareRecord;
use self::states::Attempt;
pub use self::stored::StoredShareGroup;
use self::topics::StatefulTopics;
use super::consumer::{Stamp, mix};
use super::kind::{GroupKind, Subscriptions};
use super::model::{Commit, State};
use super::record::Record;
use super::step::{NEVER, Step};
use crate::codec::Text;

/// An estimate of what a group takes in memory.
const GROUP_OVERHEAD_BYTES: usize = 1024;

/// No member is ever given epoch 0, with which it asks to join.
const FIRST_EPOCH: i32 = 1;

static PROTOCOL_TYPE: LazyLock<Text> = LazyLock::new(|| "share".into());

pub struct ShareGroup {
    id: Text,
    epoch: i32,
    /// Of the partitions that could be assigned in this epoch, and of their numbers of readers.
    partitions_hash: i64,
    /// The version of the metadata that the hash was last compared with, unless `topics` has changed.
    seen_version: Option<u64>,
    members: Members,
    topics: StatefulTopics,
    attempt: Attempt,
}

impl ShareGroup {
    pub fn new(id: Text) -> ShareGroup {
        ShareGroup::restore(id, StoredShareGroup::default())
    }

    /// It has no deadlines until it is resumed.
    pub fn restore(id: Text, stored: StoredShareGroup) -> ShareGroup {
        let mut found = BTreeMap::<Text, ShareMember>::new();
        stored.metadata.into_iter().for_each(|(id, it)| found.entry(id).or_default().metadata = it);
        stored
            .assignments
            .into_iter()
            .for_each(|(id, it)| found.entry(id).or_default().assignment = it);
        let mut members = Members::default();
        found.into_iter().for_each(|(id, member)| members.put(&id, member));
        ShareGroup {
            id,
            epoch: stored.epoch.map_or(FIRST_EPOCH, |it| it.epoch.max(FIRST_EPOCH)),
            partitions_hash: stored.epoch.map_or(0, |it| it.detail),
            seen_version: None,
            members,
            topics: stored.topics.unwrap_or_default(),
            attempt: Attempt::Due(NEVER),
        }
    }

    /// Writes a group that has no records yet.
    pub fn open(&mut self, step: &mut Step) {
        self.write_epoch(step);
        self.resume(step);
    }

    fn record(&self, record: ShareRecord) -> Record {
        Record::Share { group: self.id.clone(), record }
    }

    fn write_epoch(&self, step: &mut Step) {
        let stamp = Stamp { epoch: self.epoch, detail: self.partitions_hash };
        step.records.push(self.record(ShareRecord::Epoch(Some(stamp))));
    }

    pub fn describe(&self, step: &Step) -> ShareDescription {
        ShareDescription {
            state: self.state(),
            epoch: self.epoch,
            members: self.members.iter().map(|(id, it)| (id.clone(), it.clone())).collect(),
            image: step.image.clone(),
        }
    }

    /// Asks for the states that subscribed partitions lack. Begins a new epoch if `has_changed`, or if
    /// other partitions can be assigned.
    fn review(&mut self, has_changed: bool, step: &mut Step) {
        let version = Some(step.image.version());
        if !has_changed && self.seen_version == version {
            return;
        }
        let mut readers = BTreeMap::<Text, u64>::new();
        for name in self.members.iter().flat_map(|(_, member)| member.metadata.topics.iter()) {
            *readers.entry(name.clone()).or_default() += 1;
        }
        // Where there was no room, the next heartbeat tries again.
        self.seen_version = if self.follow_topics(readers.keys(), step) { version } else { None };
        let hashes = self.topics.kept.iter().filter_map(|(id, topic)| {
            let (high, low) = id.0.as_u64_pair();
            let hash = mix(high ^ mix(low ^ mix(topic.ready.len() as u64)));
            Some(hash.wrapping_mul(*readers.get(&topic.name)?))
        });
        let partitions_hash = hashes.fold(0, u64::wrapping_add) as i64;
        if has_changed || partitions_hash != self.partitions_hash {
            self.epoch = self.epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
            self.partitions_hash = partitions_hash;
            self.write_epoch(step);
        }
    }

    fn remove(&mut self, member_ids: &[Text], why: &str, step: &mut Step) {
        for member_id in member_ids {
            tracing::info!("member {member_id:?} of group {:?} {why}", self.id);
            self.members.remove(member_id);
            step.records.extend(self.tombstones_of(member_id));
        }
        if !member_ids.is_empty() {
            self.review(true, step);
        }
    }

    fn tombstones_of(&self, member_id: &Text) -> [Record; 3] {
        use ShareRecord::*;
        let id = || member_id.clone();
        [Assignment(id(), None), NoTarget(id()), Metadata(id(), None)].map(|it| self.record(it))
    }

    fn session_end_ms(&self, step: &Step) -> i64 {
        step.after(step.config.share.session_timeout_ms(step.settings_of(&self.id)))
    }
}

impl GroupKind for ShareGroup {
    fn kind(&self) -> &'static str {
        "share"
    }

    fn state(&self) -> State {
        if self.members.is_empty() { State::Empty } else { State::Stable }
    }

    fn protocol_type(&self) -> Option<&Text> {
        Some(&PROTOCOL_TYPE)
    }

    fn size_bytes(&self) -> usize {
        GROUP_OVERHEAD_BYTES + self.id.len() + self.members.size_bytes() + self.topics.size_bytes()
    }

    /// One that has states never expires, as in Kafka.
    fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.topics.is_empty() && self.attempt != Attempt::Running
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions::NotConsumers
    }

    fn allow_commit(&mut self, _: &Commit, _: &Step) -> Result<(), ResponseError> {
        Err(ResponseError::GroupIdNotFound)
    }

    fn resume(&mut self, step: &mut Step) {
        self.members.renew_all(self.session_end_ms(step));
        self.attempt = Attempt::Due(step.context.now_ms);
    }

    fn wake_ms(&self) -> Option<i64> {
        Some(self.members.wake_ms().min(self.work_due_ms())).filter(|&it| it != NEVER)
    }

    fn tick(&mut self, step: &mut Step) {
        self.remove(&self.members.silent(step.context.now_ms), "timed out", step);
        self.start_work(step);
    }

    fn tombstones(&self) -> Vec<Record> {
        use ShareRecord::*;
        let own = [NoAssignmentEpoch, Topics(None), Epoch(None)].map(|it| self.record(it));
        self.members.iter().flat_map(|(id, _)| self.tombstones_of(id)).chain(own).collect()
    }

    fn assert_invariants(&self) {
        let ShareGroup { id, epoch, members, topics, .. } = self;
        assert!(*epoch >= FIRST_EPOCH, "group {id:?} has no epoch");
        assert_eq!(members.is_empty(), members.size_bytes() == 0, "group {id:?} is miscounted");
        debug_assert!(topics.deleting.keys().all(|topic| !topics.kept.contains_key(topic)));
    }
}

//! How a share group has its states made and deleted.
//!
//! It leaves [`StateWork`] in a step, which is begun once that step is committed. One attempt runs at
//! a time, and each follows a write of its own, so a deposed coordinator cannot keep trying.

use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, NonEmptyGroup};
use tailrace_metadata::{PartitionKey, Refusal, TopicId};

use super::ShareGroup;
use super::model::StateWork;
use super::record::ShareRecord;
use crate::codec::Text;
use crate::group::consumer::{by_topic, no_room};
use crate::group::step::{NEVER, Step};

/// The pause after an attempt that has failed.
const RETRY_MS: i64 = 250;

/// More than a record takes beside the group's id and its topics.
const RECORD_FIXED_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// The next begins no earlier.
    Due(i64),
    Running,
}

impl ShareGroup {
    fn write_topics(&mut self, step: &mut Step) {
        step.records.push(self.record(ShareRecord::Topics(Some(self.topics.clone()))));
        self.seen_version = None;
    }

    /// How much its list of topics may grow, in memory and in its one record.
    fn room_bytes(&self, step: &Step) -> usize {
        let used_bytes = RECORD_FIXED_BYTES + self.id.len() + self.topics.size_bytes();
        step.context.max_write_bytes.saturating_sub(used_bytes).min(step.context.room_bytes)
    }

    /// Forgets the topics that have been deleted.
    pub fn see_topics(&mut self, step: &mut Step) {
        let old_bytes = self.topics.size_bytes();
        self.topics.drop_deleted(&step.image);
        if self.topics.size_bytes() != old_bytes {
            self.write_topics(step);
        }
    }

    /// Lists every partition of these topics. False if there was no room for some. It is the first
    /// attempt that writes them down.
    pub(super) fn follow_topics<'a>(
        &mut self,
        names: impl Iterator<Item = &'a Text>,
        step: &Step,
    ) -> bool {
        let (mut room_bytes, mut is_complete) = (self.room_bytes(step), true);
        for topic in names.filter_map(|name| step.image.topic(name)) {
            if !self.topics.deleting.contains_key(&topic.id) {
                is_complete &=
                    self.topics.add(topic, 0..topic.partitions.len() as i32, &mut room_bytes);
            }
        }
        is_complete
    }

    pub(super) fn work_due_ms(&self) -> i64 {
        match self.attempt {
            Attempt::Due(due_ms) if self.topics.has_work() => due_ms,
            _ => NEVER,
        }
    }

    pub(super) fn start_work(&mut self, step: &mut Step) {
        if self.work_due_ms() <= step.context.now_ms {
            self.attempt = Attempt::Running;
            self.write_topics(step);
            step.state_work.push((self.id.clone(), self.topics.next_work(&step.image)));
        }
    }

    pub fn end_work(&mut self, work: &StateWork, has_succeeded: bool, step: &mut Step) {
        assert_eq!(self.attempt, Attempt::Running, "group {:?} has asked for no work", self.id);
        self.attempt = Attempt::Due(step.after(if has_succeeded { 0 } else { RETRY_MS }));
        if has_succeeded {
            self.topics.finish(work);
            self.write_topics(step);
        }
    }

    /// The partitions that have a state.
    pub fn partitions(&self) -> Vec<PartitionKey> {
        self.topics.ready().collect()
    }

    /// Whether all the states that it has asked for are made or deleted.
    pub fn is_settled(&self) -> bool {
        !self.topics.has_work() && self.attempt != Attempt::Running
    }

    fn check_is_empty(&self) -> Result<(), Refusal> {
        match self.members.is_empty() {
            true => Ok(()),
            false => Err(Refusal::new(NonEmptyGroup, "The group has members.")),
        }
    }

    /// Lists partitions whose states the caller is about to replace. They must be in order.
    pub fn prepare_reset(
        &mut self,
        partitions: &[PartitionKey],
        step: &mut Step,
    ) -> Result<(), Refusal> {
        self.check_is_empty()?;
        if !self.topics.deleting.is_empty() {
            return Err(Refusal::new(
                CoordinatorLoadInProgress,
                "The group's offsets are being deleted.",
            ));
        }
        let (mut topics, mut room_bytes) = (self.topics.clone(), self.room_bytes(step));
        for (id, indexes) in by_topic(partitions) {
            let Some(topic) = step.image.topic_by_id(id) else { continue };
            if !topics.add(topic, indexes.into_iter(), &mut room_bytes) {
                return Err(no_room());
            }
        }
        self.topics = topics;
        self.write_topics(step);
        Ok(())
    }

    /// Begins to delete its states in these topics, or in all. Returns those in which it has any.
    pub fn begin_deleting(
        &mut self,
        topics: Option<Vec<TopicId>>,
        step: &mut Step,
    ) -> Result<Vec<TopicId>, Refusal> {
        self.check_is_empty()?;
        let mut topics = topics.unwrap_or_else(|| self.topics.kept.keys().copied().collect());
        topics.retain(|&id| self.topics.begin_deleting(id));
        if !topics.is_empty() {
            self.write_topics(step);
        }
        Ok(topics)
    }
}

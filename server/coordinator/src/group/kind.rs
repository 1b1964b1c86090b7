//! [`GroupKind`]: what the table and the offsets need to know of a group's members, whatever protocol
//! they speak.

use std::collections::HashSet;

use kafka_protocol::ResponseError;

use super::model::{Commit, State};
use super::record::Record;
use super::step::Step;
use crate::codec::Text;

pub trait GroupKind {
    /// The group's type, as ListGroups gives it.
    fn kind(&self) -> &'static str;

    fn state(&self) -> State;

    fn protocol_type(&self) -> Option<&Text>;

    /// An estimate of the memory that it holds.
    fn size_bytes(&self) -> usize;

    /// Whether it has no member and expects none.
    fn is_deserted(&self) -> bool;

    /// When its last member went, if it has had one and that is known.
    fn emptied_at_ms(&self) -> Option<i64>;

    fn subscriptions(&self) -> Subscriptions;

    /// Whether its sender may commit offsets.
    fn allow_commit(&mut self, commit: &Commit, step: &Step) -> Result<(), ResponseError>;

    /// Whether one who claims to be this member, in this epoch, may fetch offsets.
    fn allow_fetch(&self, _member_id: &str, _epoch: i32) -> Result<(), ResponseError> {
        Ok(())
    }

    /// Starts the deadlines of a group that has been loaded. It has none before.
    fn resume(&mut self, step: &mut Step);

    /// When [`GroupKind::tick`] is next due.
    fn wake_ms(&self) -> Option<i64>;

    /// Acts on the deadlines that have passed.
    fn tick(&mut self, step: &mut Step);

    /// The records that delete it, and any members that it has.
    fn tombstones(&self) -> Vec<Record>;

    /// Called after every change. What is costly to check is left to debug builds.
    fn assert_invariants(&self);
}

/// The topics that a group's members read.
pub enum Subscriptions {
    Known(HashSet<Text>),
    /// They are consumers, and may read any topic.
    Unknown,
    NotConsumers,
}

impl Subscriptions {
    pub fn include(&self, topic: &str) -> bool {
        match self {
            Subscriptions::Known(topics) => topics.contains(topic),
            Subscriptions::Unknown => true,
            Subscriptions::NotConsumers => false,
        }
    }
}

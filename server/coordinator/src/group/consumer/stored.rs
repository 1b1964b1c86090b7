//! [`StoredConsumerGroup`]: what the records of one group add up to, in whatever order compaction has
//! left them.

use std::collections::BTreeMap;

use super::model::{Current, Matches, MemberMetadata, Partitions, Stamp};
use super::record::ConsumerRecord;
use crate::codec::Text;

#[derive(Default)]
pub struct StoredConsumerGroup {
    pub(super) epoch: Option<Stamp>,
    pub(super) assignment: Option<Stamp>,
    /// These three are by member id. One that is in any of them is a member.
    pub(super) metadata: BTreeMap<Text, MemberMetadata>,
    pub(super) targets: BTreeMap<Text, Partitions>,
    pub(super) currents: BTreeMap<Text, Current>,
    /// By regular expression.
    pub(super) matches: BTreeMap<Text, Matches>,
}

impl StoredConsumerGroup {
    pub fn apply(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::Epoch(value) => self.epoch = value,
            ConsumerRecord::AssignmentEpoch(value) => self.assignment = value,
            ConsumerRecord::Metadata(member_id, value) => set(&mut self.metadata, member_id, value),
            ConsumerRecord::Target(member_id, value) => set(&mut self.targets, member_id, value),
            ConsumerRecord::Current(member_id, value) => set(&mut self.currents, member_id, value),
            ConsumerRecord::Matches(pattern, value) => set(&mut self.matches, pattern, value),
            ConsumerRecord::NoPartitionMetadata => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.epoch.or(self.assignment).is_none()
            && self.metadata.is_empty()
            && self.targets.is_empty()
            && self.currents.is_empty()
            && self.matches.is_empty()
    }
}

pub fn set<T>(all: &mut BTreeMap<Text, T>, key: Text, value: Option<T>) {
    match value {
        Some(value) => all.insert(key, value),
        None => all.remove(&key),
    };
}

//! [`StoredShareGroup`]: what the records of one group add up to, in whatever order compaction has
//! left them.

use std::collections::BTreeMap;

use super::model::{ShareAssignment, ShareMetadata};
use super::record::ShareRecord;
use super::topics::StatefulTopics;
use crate::codec::Text;
use crate::group::consumer::{Stamp, set};

#[derive(Default)]
pub struct StoredShareGroup {
    pub(super) epoch: Option<Stamp>,
    /// These two are by member id. One that is in either is a member.
    pub(super) metadata: BTreeMap<Text, ShareMetadata>,
    pub(super) assignments: BTreeMap<Text, ShareAssignment>,
    pub(super) topics: Option<StatefulTopics>,
}

impl StoredShareGroup {
    pub fn apply(&mut self, record: ShareRecord) {
        match record {
            ShareRecord::Epoch(value) => self.epoch = value,
            ShareRecord::Metadata(member_id, value) => set(&mut self.metadata, member_id, value),
            ShareRecord::Assignment(member_id, value) => {
                set(&mut self.assignments, member_id, value)
            }
            ShareRecord::Topics(value) => self.topics = value,
            ShareRecord::NoAssignmentEpoch | ShareRecord::NoTarget(_) => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.epoch.is_none()
            && self.metadata.is_empty()
            && self.assignments.is_empty()
            && self.topics.is_none()
    }
}

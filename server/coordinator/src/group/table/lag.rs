//! How far each group's committed offsets are behind the ends of the logs.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_metadata::{PartitionKey, Topic};

use super::book::GroupTable;
use crate::group::model::{Committed, Text};

/// About how many offsets one call looks at, so that requests get their steps in between.
const OFFSETS_PER_CALL: usize = 8192;

/// What a group has yet to read of the partitions of a topic that it has offsets for.
#[derive(Debug)]
pub struct Lag {
    pub group: Text,
    pub topic: Text,
    /// How many of those partitions have no known range.
    pub unknown_partitions: usize,
    /// In the others.
    known_records: u64,
}

impl Lag {
    /// `None` if the group has no offset in the topic.
    pub fn of(
        group: &Text,
        topic: &Topic,
        offsets: &BTreeMap<i32, Committed>,
        ranges: &HashMap<PartitionKey, Range<Offset>, impl BuildHasher>,
    ) -> Option<Lag> {
        // A negative offset is a client's way to say that it has none.
        let mut offsets = offsets.iter().filter(|(_, it)| it.offset >= 0).peekable();
        offsets.peek()?;
        let (group, name) = (group.clone(), topic.name.as_str().into());
        let mut lag = Lag { group, topic: name, unknown_partitions: 0, known_records: 0 };
        for (&index, committed) in offsets {
            match ranges.get(&PartitionKey { topic: topic.id, index }) {
                Some(range) => {
                    let behind = range.end.0.saturating_sub(committed.offset.max(range.start.0));
                    lag.known_records = lag.known_records.saturating_add(behind.max(0) as u64);
                }
                None => lag.unknown_partitions += 1,
            }
        }
        Some(lag)
    }

    /// `None` unless it is known for every partition.
    pub fn records(&self) -> Option<u64> {
        (self.unknown_partitions == 0).then_some(self.known_records)
    }

    /// One that is unknown may be the largest. Names break ties, so that the same series are chosen
    /// from one scrape to the next.
    pub fn worst_first(&self, other: &Lag) -> Ordering {
        let size = |lag: &Lag| (lag.unknown_partitions > 0, lag.known_records);
        (size(other), &self.group, &self.topic).cmp(&(size(self), &other.group, &other.topic))
    }
}

impl GroupTable {
    /// Takes some groups off the end of `ids`, and shows `look` each one's offsets in each topic.
    pub fn map_offsets<T>(
        &self,
        ids: &mut Vec<Text>,
        look: impl Fn(&Text, &Text, &BTreeMap<i32, Committed>) -> Option<T>,
    ) -> Vec<T> {
        let (mut found, mut seen) = (Vec::new(), 0);
        while seen < OFFSETS_PER_CALL
            && let Some(group) = ids.pop()
        {
            seen += 1;
            let Some(entry) = self.entries.get(&group) else { continue };
            for (topic, offsets) in entry.offsets.by_topic() {
                seen += offsets.len();
                found.extend(look(&group, topic, offsets));
            }
        }
        found
    }
}

//! One group's committed offsets.

use std::collections::BTreeMap;

use super::model::{Committed, Text, TopicOffsets};
use super::record::Record;

/// Estimates of what the maps take for each entry.
const OFFSET_OVERHEAD_BYTES: usize = 128;
const TOPIC_OVERHEAD_BYTES: usize = 1024;

pub struct Offsets {
    group: Text,
    /// No topic is without partitions.
    topics: BTreeMap<Text, BTreeMap<i32, Committed>>,
    offsets_bytes: usize,
}

impl Offsets {
    pub fn new(group: Text) -> Offsets {
        Offsets { group, topics: BTreeMap::new(), offsets_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.offsets_bytes + self.topics.len() * TOPIC_OVERHEAD_BYTES
    }

    /// The group's id counts each time, because deleting the group writes it that often.
    fn cost_bytes(&self, committed: &Committed) -> usize {
        OFFSET_OVERHEAD_BYTES + self.group.len() + committed.metadata.len()
    }

    /// About how much more [`Offsets::set`] would keep.
    pub fn growth_bytes(&self, topic: &str, partition: i32, committed: &Committed) -> usize {
        let old_bytes = self.get(topic, partition).map_or(0, |it| self.cost_bytes(it));
        self.cost_bytes(committed).saturating_sub(old_bytes)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Text> {
        self.topics.keys()
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&Text, &BTreeMap<i32, Committed>)> {
        self.topics.iter()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    pub fn all(&self) -> Vec<TopicOffsets> {
        let list = |partitions: &BTreeMap<i32, Committed>| {
            partitions.iter().map(|(&index, it)| (index, Some(it.clone()))).collect()
        };
        self.topics.iter().map(|(topic, partitions)| (topic.clone(), list(partitions))).collect()
    }

    pub fn set(&mut self, topic: Text, partition: i32, committed: Committed) {
        self.offsets_bytes += self.cost_bytes(&committed);
        if let Some(old) = self.topics.entry(topic).or_default().insert(partition, committed) {
            self.offsets_bytes -= self.cost_bytes(&old);
        }
    }

    /// The tombstone, if there was such an offset.
    pub fn remove(&mut self, topic: &Text, partition: i32) -> Option<Record> {
        let partitions = self.topics.get_mut(topic)?;
        let old = partitions.remove(&partition)?;
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        self.offsets_bytes -= self.cost_bytes(&old);
        let (group, topic) = (self.group.clone(), topic.clone());
        Some(Record::Offset { group, topic, partition, value: None })
    }

    /// Returns the tombstones.
    pub fn remove_if(&mut self, must_go: impl Fn(&str, &Committed) -> bool) -> Vec<Record> {
        let mut going = Vec::new();
        for (topic, partitions) in &self.topics {
            let doomed = partitions.iter().filter(|(_, it)| must_go(topic, it));
            going.extend(doomed.map(|(&partition, _)| (topic.clone(), partition)));
        }
        going.iter().filter_map(|(topic, partition)| self.remove(topic, *partition)).collect()
    }
}

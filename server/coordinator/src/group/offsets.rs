//! One group's committed offsets, and those that wait for a transaction.
//!
//! Of two records for one partition, the later in the log wins, as it does when the log is compacted.

use std::collections::BTreeMap;

use super::model::{Committed, TopicOffsets};
use super::record::Record;
use crate::codec::Text;
use crate::txn::Producer;

/// Estimates of what the maps take for each entry.
const OFFSET_OVERHEAD_BYTES: usize = 128;
const TOPIC_OVERHEAD_BYTES: usize = 1024;

pub struct Offsets {
    group: Text,
    /// No topic is without partitions.
    topics: BTreeMap<Text, BTreeMap<i32, Committed>>,
    /// With their producers, in the order of the log. No list is empty.
    staged: BTreeMap<(Text, i32), Vec<(i64, Committed)>>,
    offsets_bytes: usize,
}

impl Offsets {
    pub fn new(group: Text) -> Offsets {
        Offsets { group, topics: BTreeMap::new(), staged: BTreeMap::new(), offsets_bytes: 0 }
    }

    pub fn group(&self) -> &Text {
        &self.group
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.staged.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.offsets_bytes + self.topics.len() * TOPIC_OVERHEAD_BYTES
    }

    /// The group's id counts each time, because deleting the group writes it that often.
    pub fn cost_bytes(&self, committed: &Committed) -> usize {
        OFFSET_OVERHEAD_BYTES + self.group.len() + committed.metadata.len()
    }

    fn refund(&mut self, committed: &Committed) {
        self.offsets_bytes = self.offsets_bytes.strict_sub(self.cost_bytes(committed));
    }

    /// About how much more [`Offsets::set`] would keep.
    pub fn growth_bytes(&self, topic: &str, partition: i32, committed: &Committed) -> usize {
        let old_bytes = self.get(topic, partition).map_or(0, |it| self.cost_bytes(it));
        self.cost_bytes(committed).saturating_sub(old_bytes)
    }

    /// One may come more than once.
    pub fn topics(&self) -> impl Iterator<Item = &Text> {
        self.topics.keys().chain(self.staged.keys().map(|it| &it.0))
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&Text, &BTreeMap<i32, Committed>)> {
        self.topics.iter()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    /// The partitions whose offset an open transaction may yet change.
    pub fn unstable(&self) -> impl Iterator<Item = &(Text, i32)> {
        self.staged.keys()
    }

    pub fn all(&self) -> Vec<TopicOffsets> {
        let list = |partitions: &BTreeMap<i32, Committed>| {
            partitions.iter().map(|(&index, it)| (index, Some(it.clone()))).collect()
        };
        self.topics.iter().map(|(topic, partitions)| (topic.clone(), list(partitions))).collect()
    }

    /// That of a `producer` is staged until its transaction ends.
    pub fn set(
        &mut self,
        producer: Option<Producer>,
        topic: Text,
        partition: i32,
        committed: Committed,
    ) {
        self.unstage(&topic, partition, |_, id| producer.is_none_or(|it| it.id == id));
        let Some(producer) = producer else { return self.put(topic, partition, committed) };
        self.offsets_bytes += self.cost_bytes(&committed);
        self.staged.entry((topic, partition)).or_default().push((producer.id, committed));
    }

    fn put(&mut self, topic: Text, partition: i32, committed: Committed) {
        self.offsets_bytes += self.cost_bytes(&committed);
        if let Some(old) = self.topics.entry(topic).or_default().insert(partition, committed) {
            self.refund(&old);
        }
    }

    /// Takes out the staged offsets that `goes` picks by place and producer, and returns the last of them.
    fn unstage(
        &mut self,
        topic: &Text,
        partition: i32,
        goes: impl Fn(usize, i64) -> bool,
    ) -> Option<Committed> {
        let (key, staged) = self.staged.remove_entry(&(topic.clone(), partition))?;
        let (mut kept, mut last) = (Vec::new(), None);
        for (at, (producer, committed)) in staged.into_iter().enumerate() {
            match goes(at, producer) {
                true => self.refund(last.insert(committed)),
                false => kept.push((producer, committed)),
            }
        }
        self.staged.extend((!kept.is_empty()).then_some((key, kept)));
        last
    }

    /// Ends a producer's transaction.
    pub fn decide(&mut self, producer: i64, is_commit: bool) {
        let places = self.staged.iter().filter_map(|(key, staged)| {
            Some((key.clone(), staged.iter().position(|it| it.0 == producer)?))
        });
        for ((topic, partition), own) in Vec::from_iter(places) {
            let last =
                self.unstage(&topic, partition, |at, _| at == own || (is_commit && at < own));
            if let Some(committed) = last.filter(|_| is_commit) {
                self.put(topic, partition, committed);
            }
        }
    }

    /// The tombstone, if there was such an offset, even a staged one.
    pub fn remove(&mut self, topic: &Text, partition: i32) -> Option<Record> {
        let staged = self.unstage(topic, partition, |_, _| true);
        let old = self.topics.get_mut(topic).and_then(|it| it.remove(&partition));
        if self.topics.get(topic).is_some_and(BTreeMap::is_empty) {
            self.topics.remove(topic);
        }
        old.iter().for_each(|it| self.refund(it));
        let (group, topic) = (self.group.clone(), topic.clone());
        old.or(staged).map(|_| Record::Offset { group, topic, partition, value: None })
    }

    /// Returns the tombstones. `must_go` is shown `None` for a partition with a staged offset.
    pub fn remove_if(&mut self, must_go: impl Fn(&str, Option<&Committed>) -> bool) -> Vec<Record> {
        let mut going = Vec::from_iter(self.unstable().filter(|it| must_go(&it.0, None)).cloned());
        for (topic, partitions) in &self.topics {
            let doomed = partitions.iter().filter(|(_, it)| must_go(topic, Some(it)));
            let keys = doomed.map(|(&partition, _)| (topic.clone(), partition));
            going.extend(keys.filter(|key| !self.staged.contains_key(key)));
        }
        going.iter().filter_map(|(topic, partition)| self.remove(topic, *partition)).collect()
    }
}

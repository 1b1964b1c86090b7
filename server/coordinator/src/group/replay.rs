//! Rebuilds a partition's groups from its log, a batch at a time.

use std::collections::{HashMap, HashSet};

use tailrace_engine::batch::{HEADER_BYTES, Marker};
use tailrace_engine::{Batch, BatchError, Offset};
use tailrace_metadata::FeatureLevel;

use super::classic::ClassicGroup;
use super::consumer::{ConsumerGroup, StoredConsumerGroup};
use super::entry::Entry;
use super::kind::GroupKind;
use super::membership::Membership;
use super::producers::TxnProducers;
use super::record::Record;
use super::share::{ShareGroup, StoredShareGroup};
use crate::codec::{Malformed, Text};
use crate::txn::Producer;

#[derive(Default)]
pub struct Replay {
    /// How many records could not be read, and the first of them.
    pub skipped: Option<(usize, Offset, Malformed)>,
    entries: HashMap<Text, Entry>,
    /// The groups that have a record of their own. The others exist through their offsets.
    recorded: HashSet<Text>,
    /// Apart, since each has many records, and is whole only at the end.
    consumers: HashMap<Text, StoredConsumerGroup>,
    shares: HashMap<Text, StoredShareGroup>,
    producers: TxnProducers,
}

impl Replay {
    /// A record that cannot be read is skipped, so that one group's flaw does not stop the others.
    pub fn take(&mut self, batch: Batch<'_>) -> Result<(), BatchError> {
        let header = batch.header();
        if let Some(marker) = Marker::of(header, &batch.as_bytes()[HEADER_BYTES..]) {
            for id in self.producers.end(&marker, header.max_timestamp()) {
                self.change(id, |entry| entry.offsets.decide(marker.producer_id, marker.is_commit));
            }
        }
        if header.is_control() {
            return Ok(());
        }
        let producer = Producer { id: header.producer_id(), epoch: header.producer_epoch() };
        let producer = header.is_transactional().then_some(producer);
        for record in batch.records()?.iter() {
            let record = record?;
            match Record::decode(record.key.unwrap_or_default(), record.value) {
                Ok(None) => {}
                Ok(Some(decoded)) => self.apply(decoded, producer, record.timestamp),
                Err(flaw) => self.skipped.get_or_insert((0, record.offset, flaw)).0 += 1,
            }
        }
        Ok(())
    }

    /// Below their feature level, consumer and share groups can only have come from an import. They are
    /// left as the older nodes see them, with nothing but their offsets.
    /// Returns their tombstones, without which their members would be back once the level has risen.
    pub fn drop_unserved(&mut self, level: FeatureLevel) -> Vec<Record> {
        let unserved = self.consumers.extract_if(|_, _| level < FeatureLevel::CONSUMER_GROUPS);
        let consumers =
            unserved.flat_map(|(id, stored)| ConsumerGroup::restore(id, stored).tombstones());
        let unserved = self.shares.extract_if(|_, _| level < FeatureLevel::SHARE_GROUPS);
        consumers
            .chain(unserved.flat_map(|(id, stored)| ShareGroup::restore(id, stored).tombstones()))
            .collect()
    }

    pub fn finish(mut self) -> (HashMap<Text, Entry>, TxnProducers) {
        for (id, stored) in self.consumers {
            let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry::new(id.clone()));
            entry.membership = Membership::Consumer(ConsumerGroup::restore(id, stored));
        }
        for (id, stored) in self.shares {
            let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry::new(id.clone()));
            entry.membership = Membership::Share(ShareGroup::restore(id, stored));
        }
        (self.entries, self.producers)
    }

    fn apply(&mut self, record: Record, producer: Option<Producer>, wall_ms: i64) {
        match record {
            Record::Offset { group, topic, partition, value: Some(value) } => {
                if let Some(producer) = producer {
                    self.producers.stage(producer, group.clone(), wall_ms);
                }
                self.change(group, |entry| entry.offsets.set(producer, topic, partition, value));
            }
            Record::Offset { group, topic, partition, value: None } => {
                self.change(group, |entry| _ = entry.offsets.remove(&topic, partition));
            }
            Record::Consumer { group, record } => {
                let stored = self.consumers.entry(group.clone()).or_default();
                stored.apply(record);
                if stored.is_empty() {
                    self.consumers.remove(&group);
                }
            }
            Record::Share { group, record } => {
                let stored = self.shares.entry(group.clone()).or_default();
                stored.apply(record);
                if stored.is_empty() {
                    self.shares.remove(&group);
                }
            }
            Record::Group { group, value } => {
                if value.is_some() {
                    self.consumers.remove(&group);
                }
                match value {
                    Some(_) => self.recorded.insert(group.clone()),
                    None => self.recorded.remove(&group),
                };
                let restored = ClassicGroup::restore(group.clone(), value.unwrap_or_default());
                self.change(group, |entry| entry.membership = Membership::Classic(restored));
            }
        }
    }

    fn change(&mut self, id: Text, change: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry::new(id.clone()));
        change(entry);
        if entry.offsets.is_empty() && !self.recorded.contains(&id) {
            self.entries.remove(&id);
        }
    }
}

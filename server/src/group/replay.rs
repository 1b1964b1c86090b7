//! Rebuilds a partition's groups from its log, a few batches at a time.

use std::collections::{HashMap, HashSet};

use tailrace_engine::{BatchError, Batches, Offset};

use super::classic::Group;
use super::codec::Malformed;
use super::ledger::Entry;
use super::model::Text;
use super::record::{Record, StoredGroup};

/// The key of the marker that commits a transaction: version 0, type 1.
const COMMIT_MARKER: &[u8] = &[0, 0, 0, 1];

#[derive(Default)]
pub struct Replay {
    /// Where the next read starts.
    pub next: Offset,
    /// How many records could not be read, and the first of them.
    pub skipped: Option<(usize, Offset, Malformed)>,
    entries: HashMap<Text, Entry>,
    /// The groups that have a record of their own. The others exist through their offsets.
    recorded: HashSet<Text>,
    /// Offsets that Kafka wrote in a transaction whose marker has not come yet, by producer.
    undecided: HashMap<i64, Vec<Record>>,
}

impl Replay {
    /// Takes whole batches. Compaction may have left gaps between them, and emptied some.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        for batch in Batches::new(bytes) {
            let batch = batch?;
            batch.verify_crc()?;
            let header = *batch.header();
            for record in batch.records()?.iter() {
                let record = record?;
                if header.is_control() {
                    let decided = self.undecided.remove(&header.producer_id());
                    let committed = decided.filter(|_| record.key == Some(COMMIT_MARKER));
                    committed.into_iter().flatten().for_each(|it| self.apply(it));
                    continue;
                }
                match Record::decode(record.key.unwrap_or_default(), record.value) {
                    Ok(None) => {}
                    Ok(Some(record)) if header.is_transactional() => {
                        self.undecided.entry(header.producer_id()).or_default().push(record);
                    }
                    Ok(Some(record)) => {
                        for earlier in self.undecided.values_mut() {
                            earlier.retain(|it| it.encode().0 != record.encode().0);
                        }
                        self.apply(record);
                    }
                    Err(flaw) => self.skipped.get_or_insert((0, record.offset, flaw)).0 += 1,
                }
            }
            self.next = header.last_offset().next();
        }
        Ok(())
    }

    fn apply(&mut self, record: Record) {
        let (Record::Offset { group: id, .. } | Record::Group { group: id, .. }) = &record;
        let id = id.clone();
        let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry::new(id.clone()));
        match record {
            Record::Offset { topic, partition, value: Some(value), .. } => {
                entry.offsets.set(topic, partition, value);
            }
            Record::Offset { topic, partition, .. } => _ = entry.offsets.remove(&topic, partition),
            Record::Group { group, value: Some(stored) } => {
                entry.group = Group::restore(group, stored);
                self.recorded.insert(id.clone());
            }
            Record::Group { group, value: None } => {
                entry.group = Group::restore(group, StoredGroup::default());
                self.recorded.remove(&id);
            }
        }
        if entry.offsets.is_empty() && !self.recorded.contains(&id) {
            self.entries.remove(&id);
        }
    }

    pub fn finish(self) -> HashMap<Text, Entry> {
        self.entries
    }
}

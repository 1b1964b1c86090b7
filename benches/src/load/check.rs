//! Proves that what is read is what was written.
//!
//! Producers enter each acknowledgement in [`Acknowledged`]. A [`Checker`] follows one partition from
//! where they began, and fails on a bad CRC, a gap in the offsets, a record that is lost, repeated, reordered
//! or altered, or one that is not at the offset it was acknowledged with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tailrace_engine::{BatchError, Batches, Compression};

use super::payload::{Payload, Stamp};

/// One writer's records in one partition.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
struct Tally {
    records: u64,
    /// Ties each record's offset to its send time, in constant space.
    digest: u64,
}

impl Tally {
    fn add(&mut self, offset: i64, due_ns: u64) {
        // An odd factor loses no bits.
        let term = (offset as u64).wrapping_add(1).wrapping_mul(due_ns << 1 | 1);
        self.records += 1;
        self.digest = self.digest.wrapping_add(term);
    }
}

/// Everything that a topic's brokers acknowledged, by partition and writer.
#[derive(Debug, Default, Clone)]
pub struct Acknowledged(BTreeMap<(i32, u32), Tally>);

impl Acknowledged {
    pub(super) fn acknowledge(&mut self, first: Stamp, base_offset: i64, records: u64) {
        let tally = self.0.entry((first.partition, first.writer)).or_default();
        (0..records as i64).for_each(|n| tally.add(base_offset.wrapping_add(n), first.due_ns));
    }

    /// Takes in other writers', or other partitions'.
    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn records_in(&self, partition: i32) -> u64 {
        self.writers_of(partition).map(|(_, tally)| tally.records).sum()
    }

    fn writers_of(&self, partition: i32) -> impl Iterator<Item = (u32, Tally)> {
        self.0.range((partition, 0)..=(partition, u32::MAX)).map(|(key, tally)| (key.1, *tally))
    }
}

/// Checks one partition's records, in order.
#[derive(Debug)]
pub struct Checker {
    partition: i32,
    payload: Arc<Payload>,
    first_offset: i64,
    next_offset: i64,
    seen: BTreeMap<u32, Tally>,
}

impl Checker {
    pub fn new(partition: i32, first_offset: i64, payload: Arc<Payload>) -> Self {
        Self { partition, payload, first_offset, next_offset: first_offset, seen: BTreeMap::new() }
    }

    pub fn partition(&self) -> i32 {
        self.partition
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub fn records_read(&self) -> u64 {
        (self.next_offset - self.first_offset) as u64
    }

    /// Checks the records of a fetch from `next_offset`, and shows each one's stamp to `visit`.
    pub fn check(&mut self, records: &[u8], visit: impl FnMut(Stamp)) -> Result<()> {
        self.check_batches(records, visit).with_context(|| {
            format!("bad data in partition {} at offset {}", self.partition, self.next_offset)
        })
    }

    fn check_batches(&mut self, records: &[u8], mut visit: impl FnMut(Stamp)) -> Result<()> {
        for batch in Batches::new(records) {
            let batch = match batch {
                // A broker may cut the last batch at the fetch's size limit.
                Err(BatchError::Truncated) => break,
                batch => batch?,
            };
            batch.verify_crc()?;
            let (compression, sequence) =
                (batch.header().compression()?, batch.header().base_sequence());
            let sent_as = self.payload.form().compression();
            ensure!(
                compression == sent_as.unwrap_or(Compression::None),
                "it is in {compression:?}"
            );
            for record in batch.records()?.iter() {
                let record = record?;
                let value = record.value.unwrap_or_default();
                let (mut stamp, filler) = Stamp::read(value).context("the value was altered")?;
                if sent_as.is_some() {
                    let first =
                        Stamp { partition: self.partition, index: sequence as u64, ..stamp };
                    stamp = Stamp {
                        index: first.index + stamp.index,
                        ..self.payload.form().seen(first)
                    };
                }
                self.check_record(record.offset.0, stamp, filler)?;
                visit(stamp);
            }
        }
        Ok(())
    }

    fn check_record(&mut self, offset: i64, stamp: Stamp, filler: &[u8]) -> Result<()> {
        ensure!(offset == self.next_offset, "the record there has offset {offset}");
        let Stamp { writer, partition, index, due_ns } = stamp;
        ensure!(partition == self.partition, "the record was sent to partition {partition}");
        let tally = self.seen.entry(writer).or_default();
        ensure!(index >= tally.records, "record {index} of writer {writer} is duplicated");
        ensure!(index == tally.records, "record {} of writer {writer} is lost", tally.records);
        ensure!(filler == self.payload.filler(index), "the value was altered");
        tally.add(offset, due_ns);
        self.next_offset += 1;
        Ok(())
    }

    /// Fails unless the records checked so far are exactly the acknowledged ones.
    pub fn finish(&self, acked: &Acknowledged) -> Result<()> {
        let (partition, read) = (self.partition, self.records_read());
        let acknowledged = acked.records_in(partition);
        ensure!(
            read == acknowledged,
            "partition {partition} holds {read} records, and {acknowledged} were acknowledged"
        );
        for (writer, tally) in acked.writers_of(partition) {
            ensure!(
                self.seen.get(&writer) == Some(&tally),
                "partition {partition} does not hold writer {writer}'s records as acknowledged"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::payload::Form;
    use super::super::prebuilt::Template;
    use super::*;

    const RECORDS_PER_BATCH: u64 = 4;

    /// Three acknowledged batches, and a broker's log of them that a test can damage.
    struct Log {
        payload: Arc<Payload>,
        acked: Acknowledged,
        batches: Vec<Vec<u8>>,
    }

    impl Log {
        fn new() -> Self {
            let payload =
                Arc::new(Payload::new(Form::Plain, 100, 100 * RECORDS_PER_BATCH as usize));
            let template = Template::new(&payload, 5, 7, 0).unwrap();
            let mut acked = Acknowledged::default();
            let write = |index| {
                let first = Stamp { writer: 5, partition: 2, index, due_ns: 1000 + index };
                let mut batch = template.bytes().to_vec();
                template.renew(&mut batch, first, 1);
                acked.acknowledge(first, index as i64, RECORDS_PER_BATCH);
                batch
            };
            let batches = [0, 4, 8].map(write).to_vec();
            Self { payload, acked, batches }
        }

        /// Gives the batches contiguous offsets, as a broker that hid its fault would.
        fn served(&self) -> Vec<u8> {
            let bases = (0_u64..).map(|n| (n * RECORDS_PER_BATCH).to_be_bytes());
            bases
                .zip(&self.batches)
                .flat_map(|(base, batch)| [&base, &batch[8..]].concat())
                .collect()
        }

        fn verdict(&self, served: &[u8]) -> Result<()> {
            let mut checker = Checker::new(2, 0, self.payload.clone());
            checker.check(served, |_| {})?;
            checker.finish(&self.acked)
        }

        fn complaint(&self) -> String {
            format!("{:#}", self.verdict(&self.served()).unwrap_err())
        }
    }

    #[test]
    fn faithful_log_passes_even_with_a_cut_batch_after_it() {
        let log = Log::new();
        log.verdict(&log.served()).unwrap();
        log.verdict(&[&log.served(), &log.batches[0][..90]].concat()).unwrap();
    }

    #[test]
    fn lost_record_is_caught_in_the_middle_and_at_the_end() {
        for (lost, complaint) in [(1, "record 4 of writer 5 is lost"), (2, "holds 8 records")] {
            let mut log = Log::new();
            log.batches.remove(lost);
            assert!(log.complaint().contains(complaint), "{}", log.complaint());
        }
    }

    #[test]
    fn duplicated_record_is_caught() {
        let mut log = Log::new();
        log.batches.push(log.batches[2].clone());
        assert!(log.complaint().contains("record 8 of writer 5 is duplicated"));
    }

    #[test]
    fn any_altered_byte_of_a_value_is_caught_even_under_a_correct_crc() {
        let mut log = Log::new();
        let original = log.batches[1].clone();
        // The last record ends with its 100-byte value and a header count.
        for position in original.len() - 101..original.len() - 1 {
            log.batches[1].clone_from(&original);
            log.batches[1][position] ^= 1;
            assert!(log.complaint().contains("checksum"), "{}", log.complaint());
            let crc = crc32c::crc32c(&log.batches[1][21..]);
            log.batches[1][17..21].copy_from_slice(&crc.to_be_bytes());
            assert!(!log.complaint().contains("checksum"), "{}", log.complaint());
        }
    }

    #[test]
    fn gap_in_the_offsets_is_caught() {
        let log = Log::new();
        let mut served = log.served();
        served[log.batches[0].len() + 7] += 1;
        let complaint = format!("{:#}", log.verdict(&served).unwrap_err());
        assert!(complaint.contains("at offset 4: the record there has offset 5"), "{complaint}");
    }

    #[test]
    fn record_away_from_its_acknowledged_offset_is_caught() {
        let mut log = Log::new();
        log.acked = Acknowledged::default();
        for (index, base_offset) in [(0, 0), (4, 8), (8, 4)] {
            let first = Stamp { writer: 5, partition: 2, index, due_ns: 1000 + index };
            log.acked.acknowledge(first, base_offset, RECORDS_PER_BATCH);
        }
        assert!(log.complaint().contains("as acknowledged"));
    }
}

//! What a record holds: a stamp that identifies it, then filler that a reader can predict.

use bytes::{Buf, BufMut};

pub const STAMP_BYTES: usize = 24;

/// The start of every record's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub writer: u32,
    pub partition: i32,
    /// Counts this writer's records in this partition, from 0.
    pub index: u64,
    /// When the record was meant to be sent, on the generator's clock.
    pub due_ns: u64,
}

impl Stamp {
    pub fn write(self, mut value: &mut [u8]) {
        value.put_u32(self.writer);
        value.put_i32(self.partition);
        value.put_u64(self.index);
        value.put_u64(self.due_ns);
    }

    /// The stamp and the filler after it.
    pub fn read(value: &[u8]) -> Option<(Self, &[u8])> {
        let (mut head, filler) = value.split_at_checked(STAMP_BYTES)?;
        let stamp = Self {
            writer: head.get_u32(),
            partition: head.get_i32(),
            index: head.get_u64(),
            due_ns: head.get_u64(),
        };
        Some((stamp, filler))
    }
}

/// The values of one batch before they are stamped: random, so that nothing compresses them.
#[derive(Debug)]
pub struct Payload {
    record_bytes: usize,
    values: Vec<Vec<u8>>,
}

impl Payload {
    /// As many records as fit in `batch_bytes`, and at least one.
    pub fn new(record_bytes: usize, batch_bytes: usize) -> Self {
        assert!(record_bytes >= STAMP_BYTES);
        let mut values = vec![vec![0; record_bytes]; (batch_bytes / record_bytes).max(1)];
        values.iter_mut().for_each(|value| fastrand::fill(value));
        Self { record_bytes, values }
    }

    pub fn values(&self) -> &[Vec<u8>] {
        &self.values
    }

    pub fn record_bytes(&self) -> u64 {
        self.record_bytes as u64
    }

    pub fn records_per_batch(&self) -> u64 {
        self.values.len() as u64
    }

    /// What follows the stamp in the record with this [`Stamp::index`].
    pub fn filler(&self, index: u64) -> &[u8] {
        &self.values[(index % self.records_per_batch()) as usize][STAMP_BYTES..]
    }
}

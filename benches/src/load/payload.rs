//! What a record holds: a stamp that identifies it, then filler that a reader can predict.

use bytes::{Buf, BufMut};
use serde::Serialize;
use tailrace_engine::Compression;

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

/// How records are put in a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    Plain,
    Keyed,
    Lz4,
    Zstd,
}

impl Form {
    /// The stamp of a batch's first record, as a reader will see it. Compressing each batch anew
    /// would make the generator the limit, so a compressed batch holds only its writer, and its
    /// sequence stands in for the rest.
    pub fn seen(self, first: Stamp) -> Stamp {
        match self.compression() {
            Some(_) => Stamp { due_ns: first.index, ..first },
            None => first,
        }
    }

    pub fn compression(self) -> Option<Compression> {
        match self {
            Self::Plain | Self::Keyed => None,
            Self::Lz4 => Some(Compression::Lz4),
            Self::Zstd => Some(Compression::Zstd),
        }
    }
}

/// The values of one batch before they are stamped. Those to be compressed are JSON events, and
/// the others random, so that nothing compresses them.
#[derive(Debug)]
pub struct Payload {
    form: Form,
    record_bytes: usize,
    values: Vec<Vec<u8>>,
}

impl Payload {
    /// As many records as fit in `batch_bytes`, and at least one.
    pub fn new(form: Form, record_bytes: usize, batch_bytes: usize) -> Self {
        assert!(record_bytes >= STAMP_BYTES);
        let mut values = vec![vec![0; record_bytes]; (batch_bytes / record_bytes).max(1)];
        let fill = if form.compression().is_some() { fill_with_events } else { fastrand::fill };
        values.iter_mut().for_each(|value| fill(value));
        Self { form, record_bytes, values }
    }

    pub fn form(&self) -> Form {
        self.form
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

    /// Of the values alone.
    pub fn batch_bytes(&self) -> u64 {
        self.records_per_batch() * self.record_bytes()
    }

    /// What follows the stamp in the record with this [`Stamp::index`].
    pub fn filler(&self, index: u64) -> &[u8] {
        &self.values[(index % self.records_per_batch()) as usize][STAMP_BYTES..]
    }
}

fn fill_with_events(value: &mut [u8]) {
    const ACTIONS: [&str; 5] = ["view", "click", "search", "add_to_cart", "purchase"];
    const REGIONS: [&str; 4] = ["eu-west", "eu-north", "us-east", "ap-south"];
    let event = || {
        format!(
            r#"{{"time":1700000{:06},"user":"{:08x}","action":"{}","region":"{}","item":{},"price":{:.2},"currency":"EUR"}},"#,
            fastrand::u32(..1_000_000),
            fastrand::u32(..),
            ACTIONS[fastrand::usize(..ACTIONS.len())],
            REGIONS[fastrand::usize(..REGIONS.len())],
            fastrand::u32(..100_000),
            fastrand::f32() * 100.0,
        )
    };
    let text = std::iter::repeat_with(event).flat_map(String::into_bytes);
    value.iter_mut().zip(text).for_each(|(byte, text)| *byte = text);
}

//! A segment's offset index and time index: their entries, and Kafka's rule for adding one.
//!
//! Only entries that have not reached their file yet are held here.

use bytes::{Buf, BufMut};

use super::names::Kind;
use crate::batch::BatchHeader;
use crate::types::Offset;

/// An entry of either index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The last offset of a batch.
    pub offset: Offset,
    /// In the offset index, where that batch starts. In the time index, the largest timestamp up to
    /// and including that batch.
    pub value: i64,
}

/// One of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Which {
    Offsets,
    Times,
}

impl Which {
    pub const BOTH: [Which; 2] = [Which::Offsets, Which::Times];

    pub fn kind(self) -> Kind {
        [Kind::OffsetIndex, Kind::TimeIndex][self as usize]
    }

    pub fn entry_bytes(self) -> usize {
        self.kind().entry_bytes()
    }

    /// Entry number `at` of `bytes`, for the segment at `base`.
    pub fn decode(self, bytes: &[u8], at: usize, base: Offset) -> Option<Entry> {
        let mut bytes = bytes.chunks_exact(self.entry_bytes()).nth(at)?;
        let (relative, value) = match self {
            Which::Offsets => (bytes.get_i32(), bytes.get_i32().into()),
            Which::Times => {
                let timestamp = bytes.get_i64();
                (bytes.get_i32(), timestamp)
            }
        };
        Some(Entry { offset: Offset(base.0.saturating_add(relative.into())), value })
    }
}

/// The entries of one index: first `stored` in the file, then `pending` here.
#[derive(Clone, Debug)]
pub struct Entries {
    pub kind: Kind,
    pub stored: u32,
    pub pending: Vec<u8>,
    /// [`sum_of`] those in the file. `None` if that was found with no manifest to say.
    pub stored_sum: Option<u32>,
}

/// A checksum of an index's entries from number `first` on. Those of neighbouring runs add up.
pub fn sum_of(kind: Kind, first: u32, bytes: &[u8]) -> u32 {
    let numbered = (first..).zip(bytes.chunks_exact(kind.entry_bytes()));
    numbered.fold(0, |sum, (at, entry)| {
        sum.wrapping_add(crc_fast::crc32_iscsi(entry).wrapping_mul(at << 1 | 1))
    })
}

impl Entries {
    pub fn new(kind: Kind, stored: u32) -> Entries {
        Entries { kind, stored, pending: Vec::new(), stored_sum: (stored == 0).then_some(0) }
    }

    /// Of them all.
    pub fn sum(&self) -> Option<u32> {
        Some(self.stored_sum?.wrapping_add(sum_of(self.kind, self.stored, &self.pending)))
    }

    pub fn count(&self) -> u32 {
        self.stored + (self.pending.len() / self.kind.entry_bytes()) as u32
    }

    /// Where in the file the pending entries belong.
    pub fn stored_bytes(&self) -> u64 {
        u64::from(self.stored) * self.kind.entry_bytes() as u64
    }

    /// Notes that the first `bytes` of the pending entries are in the file.
    pub fn note_stored(&mut self, bytes: usize) {
        assert!(bytes.is_multiple_of(self.kind.entry_bytes()), "entries are stored whole");
        let added = sum_of(self.kind, self.stored, &self.pending[..bytes]);
        self.stored_sum = self.stored_sum.map(|sum| sum.wrapping_add(added));
        self.stored += (bytes / self.kind.entry_bytes()) as u32;
        self.pending = self.pending.split_off(bytes);
    }
}

#[derive(Clone, Debug)]
pub struct Indexes {
    base: Offset,
    entries: [Entries; 2],
    last_indexed_position: u64,
    /// The largest timestamp and the first batch that has it. -1 means none.
    newest: Entry,
    last_indexed_timestamp: i64,
}

impl Indexes {
    pub fn empty(base: Offset) -> Indexes {
        Indexes::stored(base, [0, 0], [None, None])
    }

    /// Indexes whose files hold `counts` entries, ending in `last`, with the time index closed.
    pub fn stored(base: Offset, counts: [u32; 2], last: [Option<Entry>; 2]) -> Indexes {
        let newest = last[Which::Times as usize].unwrap_or(Entry { offset: base, value: -1 });
        Indexes {
            base,
            entries: Which::BOTH.map(|which| Entries::new(which.kind(), counts[which as usize])),
            last_indexed_position: last[Which::Offsets as usize].map_or(0, |it| it.value as u64),
            newest,
            last_indexed_timestamp: newest.value,
        }
    }

    pub fn entries(&self, which: Which) -> &Entries {
        &self.entries[which as usize]
    }

    pub fn count(&self, which: Which) -> u32 {
        self.entries(which).count()
    }

    pub fn note_stored(&mut self, which: Which, bytes: usize) {
        self.entries[which as usize].note_stored(bytes);
    }

    pub fn set_stored_sum(&mut self, which: Which, sum: Option<u32>) {
        self.entries[which as usize].stored_sum = sum;
    }

    /// For a segment whose newest batch cannot be read.
    pub fn raise_max_timestamp(&mut self, timestamp: i64) {
        self.newest.value = self.newest.value.max(timestamp);
    }

    /// Whether `more` entries, and the closing time entry, might take a file past `limit_bytes`.
    pub fn would_pass(&self, more: u64, limit_bytes: u64) -> bool {
        let size = |which: Which| {
            (u64::from(self.count(which)) + more + which as u64) * which.entry_bytes() as u64
        };
        Which::BOTH.into_iter().any(|which| size(which) > limit_bytes)
    }

    pub fn max_timestamp(&self) -> i64 {
        self.newest.value
    }

    /// Takes in the batch at `position`, whose offsets must be within `i32::MAX` of the base. One that
    /// `follows_gap` gets an offset entry beyond those of Kafka's rule.
    pub fn add(
        &mut self,
        position: u64,
        header: &BatchHeader,
        interval_bytes: u32,
        follows_gap: bool,
    ) {
        if header.max_timestamp() > self.newest.value {
            self.newest = Entry { offset: header.last_offset(), value: header.max_timestamp() };
        }
        let is_due = position.saturating_sub(self.last_indexed_position) > interval_bytes.into();
        if is_due || follows_gap {
            let pending = &mut self.entries[Which::Offsets as usize].pending;
            pending.put_i32((header.last_offset().0 - self.base.0) as i32);
            pending.put_i32(position as i32);
        }
        if is_due {
            self.last_indexed_position = position;
            self.close_time_index();
        }
    }

    /// Makes the time index end in the largest timestamp, which is where a restart looks for it.
    pub fn close_time_index(&mut self) {
        if self.newest.value > self.last_indexed_timestamp {
            let pending = &mut self.entries[Which::Times as usize].pending;
            pending.put_i64(self.newest.value);
            pending.put_i32((self.newest.offset.0 - self.base.0) as i32);
            self.last_indexed_timestamp = self.newest.value;
        }
    }
}

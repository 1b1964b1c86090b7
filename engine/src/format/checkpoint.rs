//! `tailrace.checkpoint`: how far a log is known to be on the disk. docs/reference/formats.md has the layout.
//!
//! Each log has its own, where Kafka has one file for a data directory. That makes a log's directory
//! complete by itself, and lets the checkpoint hold a position, so recovery can start inside a segment.

use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::Disk;

use super::envelope::Envelope;
use super::names;
use crate::error::Result;
use crate::types::{Mark, Offset};

const FILE: Envelope = Envelope { what: "checkpoint", magic: b"TRCP", version: 2 };

/// How far compaction has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// No key has two records below this.
    pub to: Offset,
    /// When the first of the tombstones there may go.
    pub next_horizon_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The recovery point. All before it is synced, with its indexes, epochs and producer snapshot.
    pub mark: Mark,
    /// How many entries of that segment's offset index and time index are synced.
    pub index_entries: [u32; 2],
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub cleaned: Progress,
}

impl Checkpoint {
    /// More than any index has, so that recovery rebuilds them.
    pub const UNKNOWN_ENTRIES: [u32; 2] = [u32::MAX; 2];

    pub const FIELD_BYTES: usize = 64;

    /// What is left of it in a log that has been cut to `end`.
    pub fn lowered_to(mut self, end: Mark) -> Checkpoint {
        if self.mark > end {
            (self.mark, self.index_entries) = (end, Checkpoint::UNKNOWN_ENTRIES);
        }
        self.cleaned.to = self.cleaned.to.min(end.offset);
        self.high_watermark = self.high_watermark.min(end.offset);
        self
    }

    /// Replaces the file, durably.
    pub fn write(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let bytes = FILE.seal(|bytes| self.put_fields(bytes));
        disk.replace_file(&dir.join(names::CHECKPOINT), &bytes)?;
        Ok(disk.sync_dir(dir)?)
    }

    pub fn put_fields(&self, bytes: &mut Vec<u8>) {
        bytes.put_i64(self.mark.offset.0);
        bytes.put_i64(self.mark.segment.0);
        bytes.put_u64(self.mark.position);
        self.index_entries.iter().for_each(|&count| bytes.put_u32(count));
        bytes.put_i64(self.log_start.0);
        bytes.put_i64(self.high_watermark.0);
        bytes.put_i64(self.cleaned.to.0);
        bytes.put_i64(self.cleaned.next_horizon_ms.unwrap_or(-1));
    }

    pub fn read(disk: &Disk, dir: &Path) -> Result<Option<Checkpoint>> {
        FILE.read(disk, &dir.join(names::CHECKPOINT), Checkpoint::from_fields)
    }

    pub fn from_fields(mut body: &[u8]) -> Option<Checkpoint> {
        if body.len() != Checkpoint::FIELD_BYTES {
            return None;
        }
        let (offset, segment) = (Offset(body.get_i64()), Offset(body.get_i64()));
        let checkpoint = Checkpoint {
            mark: Mark { offset, segment, position: body.get_u64() },
            index_entries: [body.get_u32(), body.get_u32()],
            log_start: Offset(body.get_i64()),
            high_watermark: Offset(body.get_i64()),
            cleaned: Progress {
                to: Offset(body.get_i64()),
                next_horizon_ms: Some(body.get_i64()).filter(|&it| it >= 0),
            },
        };
        let is_empty = checkpoint.mark.position == 0;
        (segment.0 >= 0 && offset >= segment && is_empty == (offset == segment))
            .then_some(checkpoint)
    }
}

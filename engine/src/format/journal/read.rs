//! Finds what a journal holds.
//!
//! Frames may lie anywhere in the file, so every block is looked at. That is also what tells damage
//! from a torn end: only the newest frame can be torn, and only if the header does not vouch for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use tailrace_runtime::{Disk, File, OpenMode};

use super::layout::{
    BLOCK_BYTES, Entry, FRAME_HEADER_BYTES, FRAMES_START, FrameHeader, Header, Label, VERSION,
};
use crate::batch::Batches;
use crate::error::{Error, Result};
use crate::types::{Mark, Offset};

const SCAN_BYTES: usize = 1 << 20;

/// What one journal holds.
#[derive(Debug)]
pub struct Contents {
    /// The journal.
    pub path: PathBuf,
    /// The logs that have records in it, by name. Their segments may have those too.
    pub logs: Vec<Journaled>,
    /// The places where acknowledged writes cannot be read.
    pub damage: Vec<Error>,
}

/// One log's records in a journal.
#[derive(Debug)]
pub struct Journaled {
    /// The log's directory.
    pub dir: PathBuf,
    /// In order, and never empty. Between them may lie writes that went straight to a segment.
    pub writes: Vec<Write>,
    pub(super) label: Label,
}

/// Whole batches in a journal.
#[derive(Clone, Debug)]
pub struct Write {
    /// Their offsets.
    pub offsets: Range<Offset>,
    /// The base offset of their segment.
    pub segment: Offset,
    /// Where in that segment they belong.
    pub position: u64,
    /// Where in the journal they are. A [`Scanner`](crate::format::Scanner) can walk this.
    pub stored_at: Range<u64>,
}

impl Write {
    /// The size of the batches.
    pub fn size_bytes(&self) -> u64 {
        self.stored_at.end - self.stored_at.start
    }
}

impl Journaled {
    /// From its first record to after its last.
    pub fn offsets(&self) -> Range<Offset> {
        self.writes[0].offsets.start..self.writes[self.writes.len() - 1].offsets.end
    }

    /// The size of its batches.
    pub fn size_bytes(&self) -> u64 {
        self.writes.iter().map(Write::size_bytes).sum()
    }
}

impl Contents {
    /// Reads all of the journal at `path`.
    pub fn read(disk: &Disk, path: &Path) -> Result<Contents> {
        let file = disk.open(path, OpenMode::Read)?;
        let mut reader = Reader {
            size_bytes: file.size_bytes()?,
            file,
            logs: BTreeMap::new(),
            damage: Vec::new(),
            before_damage: BTreeSet::new(),
        };
        match reader.header()? {
            Some(Header { version, .. }) if version > VERSION => {
                return Err(Error::NewerFormat { path: path.to_owned(), version });
            }
            Some(header) => reader.read_frames(&header)?,
            None => reader.note_damage(0, "neither of the journal's headers is whole".into()),
        }
        let root = path.parent().unwrap_or(path);
        let logs = reader.logs.into_iter();
        let logs =
            logs.map(|(label, writes)| Journaled { dir: root.join(label.dir()), writes, label });
        Ok(Contents { path: path.to_owned(), logs: logs.collect(), damage: reader.damage })
    }
}

struct Reader {
    file: File,
    size_bytes: u64,
    logs: BTreeMap<Label, Vec<Write>>,
    damage: Vec<Error>,
    /// The logs that have had no entry since the last damage.
    before_damage: BTreeSet<Label>,
}

impl Reader {
    /// As much of a range as the file has.
    fn read(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size_bytes.saturating_sub(position).min(len as u64) as usize];
        self.file.read_exact_at(&mut bytes, position)?;
        Ok(bytes)
    }

    fn note_damage(&mut self, position: u64, detail: String) {
        self.damage.push(Error::corrupt(self.file.path(), position, detail));
        self.before_damage = self.logs.keys().cloned().collect();
    }

    fn header(&self) -> Result<Option<Header>> {
        let blocks = self.read(0, FRAMES_START as usize)?;
        Ok(blocks.chunks(BLOCK_BYTES).filter_map(Header::decode).max_by_key(|it| it.serial))
    }

    /// The frames that count, by sequence number, with their positions.
    fn find_frames(&self, header: &Header) -> Result<BTreeMap<u64, (u64, FrameHeader)>> {
        let mut frames = BTreeMap::new();
        for start in (FRAMES_START..self.size_bytes).step_by(SCAN_BYTES) {
            let bytes = self.read(start, SCAN_BYTES)?;
            for (block, position) in bytes.chunks(BLOCK_BYTES).zip((start..).step_by(BLOCK_BYTES)) {
                let frame = FrameHeader::decode(block, header.salt);
                let frame = frame.filter(|it| it.sequence >= header.frames.start);
                frames.extend(frame.map(|it| (it.sequence, (position, it))));
            }
        }
        Ok(frames)
    }

    fn read_frames(&mut self, header: &Header) -> Result<()> {
        let frames = self.find_frames(header)?;
        let newest = frames.last_key_value().map_or(0, |(&sequence, _)| sequence);
        let durable_end = header.frames.end.max(newest);
        let (mut due, mut after) = (header.frames.start, FRAMES_START);
        for (sequence, (position, frame)) in frames {
            self.note_missing(due..sequence, after);
            let start = position + FRAME_HEADER_BYTES as u64;
            let payload = self.read(start, frame.payload_bytes)?;
            if !frame.matches(&payload) {
                self.note_missing(sequence..durable_end.min(sequence + 1), position);
            } else if self.read_entries(&payload, start).is_none() {
                self.note_damage(position, format!("write {sequence} makes no sense"));
            }
            due = sequence + 1;
            after = (start + frame.payload_bytes as u64).next_multiple_of(BLOCK_BYTES as u64);
        }
        self.note_missing(due..durable_end, after);
        Ok(())
    }

    fn note_missing(&mut self, Range { start, end }: Range<u64>, position: u64) {
        if start < end {
            let detail = format!("acknowledged writes {start} to {} cannot be read", end - 1);
            self.note_damage(position, detail);
        }
    }

    fn read_entries(&mut self, mut payload: &[u8], position: u64) -> Option<()> {
        let payload_end = position + payload.len() as u64;
        while !payload.is_empty() {
            let (label, append) = Entry::decode(&mut payload)?;
            let Some(Range { start: Mark { segment, position, offset }, end }) = append else {
                self.logs.remove(&label);
                continue;
            };
            let stored_end = payload_end - payload.len() as u64;
            let stored_at = stored_end - (end.position - position)..stored_end;
            let write = Write { offsets: offset..end.offset, segment, position, stored_at };
            if self.before_damage.remove(&label) && self.may_have_been_cut(&label, &write) {
                self.logs.remove(&label);
            }
            self.logs.entry(label).or_default().push(write);
        }
        Some(())
    }

    /// Whether a frame that was lost before `next` may have voided the log's earlier entries. What follows
    /// a truncation has another epoch than what it replaces.
    fn may_have_been_cut(&self, label: &Label, next: &Write) -> bool {
        let epochs = |write: &Write| {
            let bytes = self.read(write.stored_at.start, write.size_bytes() as usize).ok()?;
            let batches = Batches::new(&bytes).map_while(Result::ok);
            let epochs = Vec::from_iter(batches.map(|it| it.header().leader_epoch()));
            Some((*epochs.first()?, *epochs.last()?))
        };
        let last = self.logs.get(label).and_then(|writes| epochs(writes.last()?));
        last.zip(epochs(next)).is_none_or(|((_, before), (after, _))| before != after)
    }
}

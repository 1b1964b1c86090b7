//! An object's parts: batches, an index, the log's history, and the length of the batches.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use tailrace_runtime::Disk;

use crate::error::Result;
use crate::format::names::{self, Kind};
use crate::format::producers::Producers;
use crate::format::{Epochs, snapshot};
use crate::types::Offset;

const VERSION: u16 = 1;
const HISTORY_MAGIC: &[u8; 4] = b"TRHS";

/// Why bytes from the store cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// There are too few.
    #[error("the object is truncated")]
    Truncated,
    /// They are not the ones that were uploaded.
    #[error("the object has been altered: a checksum does not match")]
    Altered,
    /// A later release wrote them.
    #[error("the object has format version {0}, which is newer than this release")]
    Newer(u16),
}

/// Some bytes of an object, as they must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section {
    /// Where they start.
    pub position: u64,
    /// How many there are.
    pub size_bytes: u32,
    /// Their CRC-32C. Unlike a batch's own, it covers offsets and epochs.
    pub crc: u32,
}

impl Section {
    pub(crate) fn of(position: u64, bytes: &[u8]) -> Section {
        Section { position, size_bytes: bytes.len() as u32, crc: crc_fast::crc32_iscsi(bytes) }
    }

    /// Their positions.
    pub fn range(&self) -> Range<u64> {
        self.position..self.position + u64::from(self.size_bytes)
    }

    /// Checks what the store gave for them.
    pub fn verify(&self, bytes: &[u8]) -> Result<(), Flaw> {
        match Section::of(self.position, bytes) {
            found if found == *self => Ok(()),
            found if found.size_bytes < self.size_bytes => Err(Flaw::Truncated),
            _ => Err(Flaw::Altered),
        }
    }
}

/// What it takes to read an object. The batches end where the index starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// A [`ChunkIndex`](super::ChunkIndex).
    pub index: Section,
    /// A [`History`], straight after the index.
    pub history: Section,
}

impl Layout {
    /// With all that follows the batches.
    pub(crate) fn close(batch_bytes: u64, index: Vec<u8>, history: &History) -> (Layout, Bytes) {
        let (mut tail, history) = (index, history.encode());
        let index = Section::of(batch_bytes, &tail);
        let layout = Layout { index, history: Section::of(index.range().end, &history) };
        tail.put_slice(&history);
        tail.put_u64(batch_bytes);
        (layout, tail.into())
    }
}

/// What a log needs in order to go on from the end of an object without its records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// As in `leader-epoch-checkpoint`.
    epochs: Vec<u8>,
    /// As in a `.snapshot` file.
    producers: Vec<u8>,
}

impl History {
    pub(crate) fn of(producers: &Producers, epochs: &Epochs) -> History {
        History { epochs: epochs.encode().into_bytes(), producers: snapshot::encode(producers) }
    }

    /// Makes it, durably, the history at `offset` of the log in `dir`.
    pub(crate) fn write(&self, disk: &Disk, dir: &Path, offset: Offset) -> Result<()> {
        disk.replace_file(&Kind::Snapshot.path(dir, offset), &self.producers)?;
        disk.replace_file(&dir.join(names::EPOCHS), &self.epochs)?;
        Ok(disk.sync_dir(dir)?)
    }

    /// For a log that will never see the markers. Only decided transactions are uploaded, and the
    /// remote indexes list those that were aborted.
    #[must_use]
    pub fn without_open_transactions(self) -> History {
        let mut settled = Producers::default();
        for (id, producer) in snapshot::decode(&self.producers, 0).iter().flat_map(Producers::iter)
        {
            let mut producer = *producer;
            producer.transaction = None;
            settled.insert(id, producer);
        }
        History { producers: snapshot::encode(&settled), ..self }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = begin(HISTORY_MAGIC);
        bytes.put_u32(self.epochs.len() as u32);
        bytes.put_slice(&self.epochs);
        bytes.put_slice(&self.producers);
        bytes
    }

    /// Reads a section that has been verified.
    pub fn decode(bytes: &[u8]) -> Result<History, Flaw> {
        let mut body = body_of(HISTORY_MAGIC, bytes)?;
        let len = body.try_get_u32().map_err(|_| Flaw::Truncated)?;
        let (epochs, producers) = body.split_at_checked(len as usize).ok_or(Flaw::Truncated)?;
        Ok(History { epochs: epochs.to_vec(), producers: producers.to_vec() })
    }
}

pub(super) fn begin(magic: &[u8; 4]) -> Vec<u8> {
    [&magic[..], &VERSION.to_be_bytes()].concat()
}

pub(super) fn body_of<'a>(magic: &[u8; 4], bytes: &'a [u8]) -> Result<&'a [u8], Flaw> {
    let mut body = bytes.strip_prefix(magic).ok_or(Flaw::Altered)?;
    match body.try_get_u16().map_err(|_| Flaw::Truncated)? {
        VERSION => Ok(body),
        other => Err(Flaw::Newer(other)),
    }
}

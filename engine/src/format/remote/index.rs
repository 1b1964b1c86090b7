//! The index of a remote segment, by offset and by time.
//!
//! Kafka's own indexes have an entry for each 4 KiB, which is 5 MiB to download before the first record
//! of a large segment, and they would not fit an upload that starts inside one. This has
//! one for each request's worth, with a checksum.

use bytes::{Buf, BufMut};

use super::layout::{Flaw, Section, begin, body_of};
use crate::format::aborts::Abort;
use crate::types::Offset;

/// The most that a chunk holds, unless one batch is larger.
pub const CHUNK_BYTES: usize = 1 << 20;

const MAGIC: &[u8; 4] = b"TRIX";
/// Of a chunk, and of an aborted transaction.
const ENTRY_BYTES: usize = 24;

/// Whole batches that are downloaded, checked and cached together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Its bytes.
    pub section: Section,
    /// The last offset of its last batch.
    pub last_offset: Offset,
    /// Its largest timestamp, or -1.
    pub max_timestamp: i64,
}

/// See the module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChunkIndex {
    /// Back to back, from the start of the object.
    pub chunks: Vec<Chunk>,
    /// Every aborted transaction that overlaps the segment, wherever its marker is, by first offset.
    pub aborts: Vec<Abort>,
}

impl ChunkIndex {
    /// The size of the batches.
    pub fn size_bytes(&self) -> u64 {
        self.chunks.last().map_or(0, |it| it.section.range().end)
    }

    /// The number of the first chunk that reaches `offset`. There may be no such chunk.
    pub fn reaching(&self, offset: Offset) -> usize {
        self.chunks.partition_point(|it| it.last_offset < offset)
    }

    /// The same for a position in the object.
    pub fn holding(&self, position: u64) -> usize {
        self.chunks.partition_point(|it| it.section.range().end <= position)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = begin(MAGIC);
        bytes.put_u32(self.chunks.len() as u32);
        for chunk in &self.chunks {
            bytes.put_u32(chunk.section.size_bytes);
            bytes.put_u32(chunk.section.crc);
            bytes.put_i64(chunk.last_offset.0);
            bytes.put_i64(chunk.max_timestamp);
        }
        bytes.put_u32(self.aborts.len() as u32);
        for abort in &self.aborts {
            for field in [abort.producer_id, abort.first.0, abort.last.0] {
                bytes.put_i64(field);
            }
        }
        bytes
    }

    /// Reads a section that has been verified.
    pub fn decode(bytes: &[u8]) -> Result<ChunkIndex, Flaw> {
        let (mut body, mut index) = (body_of(MAGIC, bytes)?, ChunkIndex::default());
        for mut entry in table(&mut body)? {
            let position = index.size_bytes();
            index.chunks.push(Chunk {
                section: Section { position, size_bytes: entry.get_u32(), crc: entry.get_u32() },
                last_offset: Offset(entry.get_i64()),
                max_timestamp: entry.get_i64(),
            });
        }
        for mut entry in table(&mut body)? {
            let [producer_id, first, last] = [(); 3].map(|()| entry.get_i64());
            index.aborts.push(Abort { producer_id, first: Offset(first), last: Offset(last) });
        }
        index.chunks.shrink_to_fit();
        index.aborts.shrink_to_fit();
        Ok(index)
    }
}

/// Takes a count, and that many entries.
fn table<'a>(body: &mut &'a [u8]) -> Result<impl Iterator<Item = &'a [u8]> + use<'a>, Flaw> {
    let count = body.try_get_u32().map_err(|_| Flaw::Truncated)? as usize;
    Ok(body.split_off(..count * ENTRY_BYTES).ok_or(Flaw::Truncated)?.chunks_exact(ENTRY_BYTES))
}

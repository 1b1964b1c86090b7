//! The index of a remote segment, by offset and by time.
//!
//! Kafka's own indexes have an entry for each 4 KiB, which is 5 MiB to download before the first record
//! of a large segment. This has one for each request's worth, with a checksum.

use bytes::{Buf, BufMut};

use super::layout::{Flaw, Section, begin, body_of};
use crate::types::Offset;

/// The most that a chunk holds, unless one batch is larger.
pub const CHUNK_BYTES: usize = 1 << 20;

const MAGIC: &[u8; 4] = b"TRIX";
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
        bytes
    }

    /// Reads a section that has been verified.
    pub fn decode(bytes: &[u8]) -> Result<ChunkIndex, Flaw> {
        let (mut body, mut index) = (body_of(MAGIC, bytes)?, ChunkIndex::default());
        let count = body.try_get_u32().map_err(|_| Flaw::Truncated)? as usize;
        let entries = body.get(..count * ENTRY_BYTES).ok_or(Flaw::Truncated)?;
        index.chunks.reserve_exact(count);
        for mut entry in entries.chunks_exact(ENTRY_BYTES) {
            let position = index.size_bytes();
            index.chunks.push(Chunk {
                section: Section { position, size_bytes: entry.get_u32(), crc: entry.get_u32() },
                last_offset: Offset(entry.get_i64()),
                max_timestamp: entry.get_i64(),
            });
        }
        Ok(index)
    }
}

//! A journal's bytes, read and written apart from the engine's own code.

use bytes::{Buf, BufMut};
use crc32c::crc32c;

pub const BLOCK_BYTES: usize = 4096;
pub const HEADER_BYTES: usize = 42;
pub const FRAME_HEADER_BYTES: usize = 28;

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.put_u32(crc32c(&bytes));
    bytes
}

/// `fields` are the serial number, the first frame that counts, and the end of those vouched for.
pub fn header(version: u16, salt: u64, fields: [u64; 3]) -> Vec<u8> {
    let mut bytes = b"TRJL".to_vec();
    bytes.put_u16(version);
    bytes.put_u64(salt);
    fields.iter().for_each(|&field| bytes.put_u64(field));
    sealed(bytes)
}

/// The `fields` of the header in one of the first two blocks.
pub fn header_fields(journal: &[u8], block: usize) -> [u64; 3] {
    let mut fields = &journal[block * BLOCK_BYTES + 14..];
    [(); 3].map(|()| fields.get_u64())
}

pub fn salt_of(journal: &[u8]) -> u64 {
    (&journal[6..]).get_u64()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub position: usize,
    pub sequence: u64,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn encode(&self, salt: u64, claimed_bytes: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64(salt);
        bytes.put_u64(self.sequence);
        bytes.put_u32(claimed_bytes);
        bytes.put_u32(crc32c(&self.payload));
        [&sealed(bytes)[..], &self.payload].concat()
    }
}

/// The frames of every lap that the file still has the start of, oldest first.
pub fn frames(journal: &[u8]) -> Vec<Frame> {
    let (salt, mut frames) = (salt_of(journal), Vec::new());
    for position in (2 * BLOCK_BYTES..journal.len()).step_by(BLOCK_BYTES) {
        let mut rest = &journal[position..];
        if rest.get_u64() == salt {
            let (sequence, payload_bytes) = (rest.get_u64(), rest.get_u32() as usize);
            frames.push(Frame { position, sequence, payload: rest[8..][..payload_bytes].to_vec() });
        }
    }
    frames.sort_by_key(|frame| frame.sequence);
    frames
}

/// The entry for `batch`, which has one record, in the first segment of a log that has no topic id.
pub fn append_entry(log: &str, offset: i64, position: u32, batch: &[u8]) -> Vec<u8> {
    let mut bytes = vec![1, 0, 0, 0, 0];
    bytes.put_u16(log.len() as u16);
    bytes.put_slice(log.as_bytes());
    [0, offset, offset + 1].iter().for_each(|&offset| bytes.put_i64(offset));
    bytes.put_u32(position);
    bytes.put_u32(batch.len() as u32);
    bytes.put_i64(offset);
    bytes.put_slice(&batch[8..]);
    bytes
}

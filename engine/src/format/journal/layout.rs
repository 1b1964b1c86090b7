//! The bytes of a journal: two headers, and then frames of entries, each at the start of a block.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi;

use crate::types::{Mark, Offset};

/// Every write is of whole blocks, so none rewrites a block that has been acknowledged.
pub const BLOCK_BYTES: usize = tailrace_runtime::ALIGN_BYTES;

/// The headers' two blocks come before this.
pub const FRAMES_START: u64 = 2 * BLOCK_BYTES as u64;

pub const MAX_FRAME_BYTES: usize = 1 << 20;
pub const FRAME_HEADER_BYTES: usize = 28;

pub const VERSION: u16 = 1;
const MAGIC: &[u8; 4] = b"TRJL";
const HEADER_BYTES: usize = 42;

const FENCE: u8 = 0;
const APPEND: u8 = 1;

/// What an append has between its label and its batches.
const PLACE_BYTES: usize = 32;

/// Ends `bytes` with the checksum of what comes before.
fn seal(bytes: &mut [u8]) {
    let (content, crc) = bytes.split_at_mut(bytes.len() - 4);
    crc.copy_from_slice(&crc32_iscsi(content).to_be_bytes());
}

fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (content, crc) = bytes.split_last_chunk()?;
    (crc32_iscsi(content) == u32::from_be_bytes(*crc)).then_some(content)
}

/// Which frames count. The two blocks take turns, so a torn write leaves the header before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u16,
    /// Random, and in every frame. No client knows it, so none can send bytes that look like a frame.
    pub salt: u64,
    /// Rises with each header that is written.
    pub serial: u64,
    /// Those before this range are in synced segments. Those in it are durable, and later ones may be.
    pub frames: Range<u64>,
}

impl Header {
    pub fn position(&self) -> u64 {
        self.serial % 2 * BLOCK_BYTES as u64
    }

    pub fn encode(&self, block: &mut [u8]) {
        let mut out = &mut block[..];
        out.put_slice(MAGIC);
        out.put_u16(self.version);
        for number in [self.salt, self.serial, self.frames.start, self.frames.end] {
            out.put_u64(number);
        }
        seal(&mut block[..HEADER_BYTES]);
    }

    pub fn decode(block: &[u8]) -> Option<Header> {
        let mut body = unseal(block.get(..HEADER_BYTES)?)?.strip_prefix(MAGIC)?;
        Some(Header {
            version: body.get_u16(),
            salt: body.get_u64(),
            serial: body.get_u64(),
            frames: body.get_u64()..body.get_u64(),
        })
    }
}

/// The start of one write. A frame is written only once the one before it is durable, so its
/// sequence number vouches for all that are lower.
#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    pub sequence: u64,
    pub payload_bytes: usize,
    payload_crc: u32,
}

impl FrameHeader {
    /// Fills in the start of `frame`, the rest of which is its entries.
    pub fn encode(frame: &mut [u8], salt: u64, sequence: u64) {
        let (header, payload) = frame.split_at_mut(FRAME_HEADER_BYTES);
        let mut out = &mut header[..];
        out.put_u64(salt);
        out.put_u64(sequence);
        out.put_u32(payload.len() as u32);
        out.put_u32(crc32_iscsi(payload));
        seal(header);
    }

    pub fn decode(block: &[u8], salt: u64) -> Option<FrameHeader> {
        let header = block.get(..FRAME_HEADER_BYTES).filter(|it| it[..8] == salt.to_be_bytes())?;
        let mut body = &unseal(header)?[8..];
        let (sequence, payload_bytes) = (body.get_u64(), body.get_u32() as usize);
        let is_plausible = payload_bytes < MAX_FRAME_BYTES && sequence < u64::MAX;
        is_plausible.then(|| FrameHeader { sequence, payload_bytes, payload_crc: body.get_u32() })
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        crc32_iscsi(payload) == self.payload_crc
    }
}

/// Names a log in each of its entries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(Vec<u8>);

impl Label {
    /// `dir` starts from the journal's directory. The log has been opened, so it is
    /// shorter than the kernel's limit for a path.
    pub fn new(dir: &Path, topic: u32) -> Label {
        let (name, mut bytes) = (dir.as_os_str().as_bytes(), Vec::new());
        bytes.put_u32(topic);
        bytes.put_u16(name.len() as u16);
        bytes.put_slice(name);
        Label(bytes)
    }

    pub fn topic(&self) -> u32 {
        (&self.0[..]).get_u32()
    }

    pub fn dir(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0[6..]))
    }
}

/// An entry to be written.
pub struct Entry<'a> {
    pub label: &'a Label,
    /// Where in the log the batches belong. `None` makes it a fence, which voids the log's earlier entries.
    pub append: Option<(&'a Range<Mark>, &'a [Bytes])>,
}

fn batch_bytes(write: &Range<Mark>) -> usize {
    (write.end.position - write.start.position) as usize
}

impl Entry<'_> {
    pub fn size_bytes(&self) -> usize {
        1 + self.label.0.len()
            + self.append.map_or(0, |(write, _)| PLACE_BYTES + batch_bytes(write))
    }

    /// `out` has exactly its size.
    pub fn encode(&self, mut out: &mut [u8]) {
        out.put_u8(self.append.map_or(FENCE, |_| APPEND));
        out.put_slice(&self.label.0);
        if let Some((write, pieces)) = self.append {
            out.put_i64(write.start.segment.0);
            out.put_i64(write.start.offset.0);
            out.put_i64(write.end.offset.0);
            out.put_u32(write.start.position as u32);
            out.put_u32(batch_bytes(write) as u32);
            pieces.iter().for_each(|piece| out.put_slice(piece));
        }
        assert!(out.is_empty(), "an entry has the size that it claims");
    }

    /// Takes one from the start of `payload`: its log, and unless it is a fence, where its batches
    /// belong. They are the last bytes that it takes.
    pub fn decode(payload: &mut &[u8]) -> Option<(Label, Option<Range<Mark>>)> {
        let kind = payload.try_get_u8().ok()?;
        let name_bytes = usize::from(payload.get(4..6)?.get_u16());
        let label = Label(payload.split_off(..6 + name_bytes)?.to_vec());
        if kind != APPEND {
            return (kind == FENCE).then_some((label, None));
        }
        let mut place = payload.split_off(..PLACE_BYTES)?;
        let [segment, first, next] = [(); 3].map(|()| Offset(place.get_i64()));
        let (position, size_bytes) = (u64::from(place.get_u32()), place.get_u32());
        payload.split_off(..size_bytes as usize)?;
        let start = Mark { segment, position, offset: first };
        let end = Mark { segment, position: position + u64::from(size_bytes), offset: next };
        (Offset(0) <= segment && segment <= first && first < next)
            .then_some((label, Some(start..end)))
    }
}

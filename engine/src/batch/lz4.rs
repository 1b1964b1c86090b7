//! The LZ4 frames that Java's consumer can read, which are fewer than our decoder can.

use lz4_flex::block::{DecompressError, decompress_into};

use super::codec::codec_error;
use super::error::BatchError;

const MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];

/// In the flags, the version and a reserved bit, and the only value that they may have.
const FIXED_FLAGS: u8 = 0xc2;
const VERSION_1: u8 = 0x40;

const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// In a block's length, that it is not compressed.
const STORED: u32 = 1 << 31;

/// A block ends in this many literals, and no match starts closer than this to its largest size.
const LAST_LITERALS: usize = 5;
const MATCH_MARGIN_BYTES: usize = 12;
const MIN_MATCH_BYTES: usize = 4;

/// A frame with a sound header and independent blocks.
pub struct Frame<'a> {
    flags: u8,
    block_limit_bytes: usize,
    content_bytes: Option<u64>,
    /// From the next block on.
    rest: &'a [u8],
}

enum Block<'a> {
    Stored(&'a [u8]),
    Compressed(&'a [u8]),
}

impl<'a> Frame<'a> {
    pub fn open(input: &'a [u8]) -> Result<Frame<'a>, BatchError> {
        let Some(&[flags, block_code, ref sizes @ ..]) = input.strip_prefix(MAGIC) else {
            return Err(codec_error("the records do not start with an LZ4 frame"));
        };
        if flags & (INDEPENDENT_BLOCKS | DICTIONARY) != INDEPENDENT_BLOCKS {
            return Err(codec_error(
                "an LZ4 frame must have independent blocks, not linked ones, and no dictionary",
            ));
        }
        let size = sizes.first_chunk().filter(|_| flags & CONTENT_SIZE != 0);
        let header_bytes = if flags & CONTENT_SIZE == 0 { 7 } else { 15 };
        let (header, rest) = input.split_at_checked(header_bytes).ok_or_else(cut_short)?;
        if flags & FIXED_FLAGS != VERSION_1 || !matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70) {
            return Err(codec_error("the LZ4 frame has an unknown version, flag or block size"));
        }
        let (fields, checksum) = header[MAGIC.len()..].split_at(header_bytes - MAGIC.len() - 1);
        if checksum != [header_checksum(fields)] {
            return Err(codec_error("the LZ4 frame's header does not match its checksum"));
        }
        Ok(Frame {
            flags,
            block_limit_bytes: 256 << (2 * (block_code >> 4 & 7)),
            content_bytes: size.copied().map(u64::from_le_bytes),
            rest,
        })
    }

    /// Whether it has checksums of its content, which nothing here looks at.
    pub fn has_checksums(&self) -> bool {
        self.flags & (BLOCK_CHECKSUMS | CONTENT_CHECKSUM) != 0
    }

    /// Checks how the frame and its blocks end, for a caller that has it decoded elsewhere.
    pub fn check_ends(mut self) -> Result<(), BatchError> {
        while let Some(block) = self.next_block()? {
            if let Block::Compressed(block) = block {
                check_end(block, self.block_limit_bytes).ok_or_else(bad_end)?;
            }
        }
        Ok(())
    }

    /// Fills the empty `out`, with the checks of [`Frame::check_ends`] at less cost.
    pub fn decode(mut self, out: &mut Vec<u8>, limit_bytes: usize) -> Result<(), BatchError> {
        let mut copy = Vec::new();
        while let Some(block) = self.next_block()? {
            match block {
                Block::Stored(content) => out.extend_from_slice(content),
                Block::Compressed(block) => self.decode_block(block, &mut copy, out)?,
            }
            if out.len() > limit_bytes {
                return Err(BatchError::ExpandsTooFar(limit_bytes));
            }
        }
        if self.content_bytes.is_some_and(|stated| stated != out.len() as u64) {
            return Err(codec_error("the LZ4 frame misstates its size"));
        }
        Ok(())
    }

    /// `None` at the end mark, which must end the input: only some consumers would read on.
    fn next_block(&mut self) -> Result<Option<Block<'a>>, BatchError> {
        let (length, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        let length = u32::from_le_bytes(*length);
        let size_bytes = (length & !STORED) as usize;
        let checksum = if size_bytes == 0 { CONTENT_CHECKSUM } else { BLOCK_CHECKSUMS };
        let checksum_bytes = if self.flags & checksum == 0 { 0 } else { 4 };
        self.rest = rest.get(size_bytes + checksum_bytes..).ok_or_else(cut_short)?;
        match &rest[..size_bytes] {
            [] if self.rest.is_empty() => Ok(None),
            [] => Err(codec_error("bytes follow the LZ4 frame")),
            _ if size_bytes > self.block_limit_bytes => {
                Err(codec_error("an LZ4 block is too large"))
            }
            content if length & STORED != 0 => Ok(Some(Block::Stored(content))),
            // Java's consumer can take an empty block for the end.
            [_] => Err(codec_error("an LZ4 block is empty")),
            [token, literals @ ..] if literals.len() < LAST_LITERALS => {
                let is_whole = usize::from(token >> 4) == literals.len();
                is_whole.then_some(Some(Block::Stored(literals))).ok_or_else(bad_end)
            }
            block => Ok(Some(Block::Compressed(block))),
        }
    }

    /// Decodes a copy whose last literals are all 0xff. As a token, an offset or a length, those lead
    /// past the block's end, so success shows that they are literals without a second pass.
    fn decode_block(
        &self,
        block: &[u8],
        copy: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let (body, last) = block.split_at(block.len() - LAST_LITERALS);
        copy.clear();
        copy.reserve(block.len());
        copy.extend_from_slice(body);
        copy.resize(block.len(), 0xff);
        let (start, limit_bytes) = (out.len(), self.block_limit_bytes);
        let mut room_bytes = block.len();
        let decoded_bytes = loop {
            room_bytes = limit_bytes.min(8 * room_bytes);
            out.resize(start + room_bytes, 0);
            match decompress_into(copy, &mut out[start..]) {
                Err(DecompressError::OutputTooSmall { .. }) if room_bytes < limit_bytes => {}
                decoded => break decoded.map_err(codec_error)?,
            }
        };
        out.truncate(start + decoded_bytes - LAST_LITERALS);
        out.extend_from_slice(last);
        let is_near_limit = decoded_bytes + MATCH_MARGIN_BYTES > limit_bytes;
        if is_near_limit && may_end_in_late_match(block, &out[start..]) {
            check_end(block, limit_bytes).ok_or_else(bad_end)?;
        }
        Ok(())
    }
}

/// lz4_flex checks it only in a decoder, which allocates room for two blocks.
fn header_checksum(fields: &[u8]) -> u8 {
    (twox_hash::XxHash32::oneshot(0, fields) >> 8) as u8
}

fn cut_short() -> BatchError {
    codec_error("the LZ4 frame is cut short")
}

fn bad_end() -> BatchError {
    codec_error("an LZ4 block does not end as the format demands")
}

/// Whether `block` could end in a short match and so few literals that both fit in the margin.
fn may_end_in_late_match(block: &[u8], content: &[u8]) -> bool {
    (LAST_LITERALS..MATCH_MARGIN_BYTES - MIN_MATCH_BYTES).any(|literals| {
        let &[.., low, high, token] = &block[..block.len().saturating_sub(literals)] else {
            return false;
        };
        let before = &content[..content.len() - literals];
        let source_end = before.len().saturating_sub(u16::from_le_bytes([low, high]).into());
        usize::from(token >> 4) == literals
            && before[..source_end].last_chunk::<MIN_MATCH_BYTES>() == before.last_chunk()
    })
}

/// Walks a block's sequences. `None` if they break the format's rules for the end of a block, which
/// liblz4 relies on.
fn check_end(block: &[u8], limit_bytes: usize) -> Option<()> {
    let (mut at, mut decoded_bytes, mut last_match) = (0, 0, 0);
    loop {
        let token = *block.get(at)?;
        at += 1;
        let literals = take_length(block, &mut at, token >> 4)?;
        at += literals;
        if at >= block.len() {
            let has_margin = last_match + MATCH_MARGIN_BYTES <= limit_bytes;
            return (at == block.len() && literals >= LAST_LITERALS && has_margin).then_some(());
        }
        at += size_of::<u16>();
        last_match = decoded_bytes + literals;
        decoded_bytes = last_match + MIN_MATCH_BYTES + take_length(block, &mut at, token & 15)?;
    }
}

#[inline(always)]
fn take_length(block: &[u8], at: &mut usize, from_token: u8) -> Option<usize> {
    let (mut length, mut has_more) = (usize::from(from_token), from_token == 15);
    while has_more {
        let byte = *block.get(*at)?;
        (*at, length, has_more) = (*at + 1, length + usize::from(byte), byte == u8::MAX);
    }
    Some(length)
}

//! Decompresses a producer's batch, and fails wherever Java's consumer would. One such batch in a
//! log stops that consumer for good.
//!
//! Batches that are stored already are read by the more tolerant [`Decompressor::decompress`].

use std::io::Read;

use flate2::bufread::GzDecoder;
use flate2::{Crc, Decompress, FlushDecompress, Status};
use zstd::zstd_safe;

use super::codec::{Compression, Decompressor, codec_error};
use super::error::BatchError;
use super::lz4;

/// Java takes a stack frame for each empty gzip member in a row.
const MAX_EMPTY_MEMBERS: usize = 100;

/// Without optional fields.
const GZIP_HEADER_BYTES: usize = 10;

/// Deflate's densest code makes 258 bytes from 2 bits.
const MAX_DEFLATE_RATIO: usize = 1032;

/// The largest window that a streaming zstd decoder allows by default.
const MAX_WINDOW_BYTES: u64 = 128 << 20;

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const SINGLE_SEGMENT: u8 = 0x20;

impl Decompressor {
    pub(super) fn decompress_strictly<'a>(
        &'a mut self,
        codec: Compression,
        input: &'a [u8],
    ) -> Result<&'a [u8], BatchError> {
        match codec {
            Compression::None | Compression::Snappy => self.decompress(codec, input),
            Compression::Gzip => self.gzip_members(input),
            Compression::Lz4 => self.lz4_frame(input),
            Compression::Zstd => {
                let records = self.decompress(codec, input)?;
                if !fits_its_window(input, records.len()) {
                    check_streaming(input, records)?;
                }
                Ok(records)
            }
        }
    }

    fn lz4_frame<'a>(&'a mut self, input: &'a [u8]) -> Result<&'a [u8], BatchError> {
        let frame = lz4::Frame::open(input)?;
        if frame.has_checksums() {
            frame.check_ends()?;
            return self.decompress(Compression::Lz4, input);
        }
        let (out, limit_bytes) = self.start_output();
        frame.decode(out, limit_bytes)?;
        Ok(out)
    }

    fn gzip_members(&mut self, mut input: &[u8]) -> Result<&[u8], BatchError> {
        let (inflater, out, limit_bytes) = self.start_inflating();
        // Nearly always there is one member, which ends in its size.
        let stated_bytes = input.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize);
        let mut guess_bytes = stated_bytes.min(input.len().saturating_mul(MAX_DEFLATE_RATIO));
        let mut empty_members = 0;
        while !input.is_empty() {
            let start = out.len();
            input = skip_gzip_header(input)?;
            inflate(inflater, &mut input, out, std::mem::take(&mut guess_bytes), limit_bytes)?;
            let mut crc = Crc::new();
            crc.update(&out[start..]);
            let trailer = [crc.sum(), crc.amount()].map(u32::to_le_bytes);
            input = input
                .strip_prefix(trailer.as_flattened())
                .ok_or_else(|| codec_error("a gzip member does not match its trailer"))?;
            empty_members += usize::from(out.len() == start);
            if empty_members > MAX_EMPTY_MEMBERS {
                return Err(codec_error("too many gzip members are empty"));
            }
        }
        Ok(out)
    }
}

/// Only a header with optional fields, which clients do not write, costs a decoder.
fn skip_gzip_header(input: &[u8]) -> Result<&[u8], BatchError> {
    if let Some(([0x1f, 0x8b, 8, 0, ..], rest)) = input.split_first_chunk::<GZIP_HEADER_BYTES>() {
        return Ok(rest);
    }
    let member = GzDecoder::new(input);
    member.header().ok_or_else(|| codec_error("a gzip header is missing or damaged"))?;
    Ok(member.into_inner())
}

/// Moves one deflate stream from `input` to `out`. It takes one call with room for it all, since a
/// streaming inflater reads zeros where a distance reaches before the start, and zlib fails.
fn inflate(
    inflater: &mut Decompress,
    input: &mut &[u8],
    out: &mut Vec<u8>,
    guess_bytes: usize,
    limit_bytes: usize,
) -> Result<(), BatchError> {
    let (start, mut room_bytes) = (out.len(), guess_bytes.max(1 << 10));
    loop {
        // A spare byte tells output that is complete from output that was cut off.
        out.resize((start + room_bytes).min(limit_bytes) + 1, 0);
        inflater.reset(false);
        let status = inflater.decompress(input, &mut out[start..], FlushDecompress::Finish);
        let (status, end) = (status.map_err(codec_error)?, start + inflater.total_out() as usize);
        if end > limit_bytes {
            return Err(BatchError::ExpandsTooFar(limit_bytes));
        } else if status == Status::StreamEnd {
            out.truncate(end);
            *input = &input[inflater.total_in() as usize..];
            return Ok(());
        } else if end < out.len() {
            return Err(codec_error("a gzip member is cut short"));
        }
        room_bytes *= 4;
    }
}

/// Whether `input` is one zstd frame with an allowed window that holds all its content. A streaming
/// decoder then reads it just as ours has.
fn fits_its_window(input: &[u8], content_bytes: usize) -> bool {
    let window_bytes = match input.strip_prefix(ZSTD_MAGIC) {
        Some([flags, ..]) if flags & SINGLE_SEGMENT != 0 => content_bytes as u64,
        Some([_, window, ..]) => (8 + u64::from(window & 7)) << (7 + (window >> 3)),
        _ => return false,
    };
    (content_bytes as u64..=MAX_WINDOW_BYTES).contains(&window_bytes)
        && zstd_safe::find_frame_compressed_size(input) == Ok(input.len())
}

/// Reads `input` again as Java does, through its window. No more of that is touched than `records` fill.
fn check_streaming(input: &[u8], mut records: &[u8]) -> Result<(), BatchError> {
    let mut decoder = zstd::Decoder::with_buffer(input).map_err(codec_error)?;
    let mut chunk = [0; 16 << 10];
    loop {
        let read_bytes = decoder.read(&mut chunk).map_err(codec_error)?;
        match records.strip_prefix(&chunk[..read_bytes]) {
            Some(rest) if read_bytes > 0 => records = rest,
            Some([]) => return Ok(()),
            _ => return Err(codec_error("a zstd frame reaches beyond its window")),
        }
    }
}

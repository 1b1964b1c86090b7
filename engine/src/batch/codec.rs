//! Kafka's four codecs, with a cap on how far input may expand.

use std::io::{self, Read, Write};

use flate2::Decompress;
use zstd::zstd_safe;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use super::error::BatchError;

/// No batch may decompress to more than this.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// Java's snappy streams start with this, then two version numbers, then length-prefixed blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// gzip.
    Gzip = 1,
    /// Snappy, raw or in Java's framing.
    Snappy = 2,
    /// The LZ4 frame format.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

impl Compression {
    pub(super) fn from_code(code: u8) -> Result<Compression, BatchError> {
        use Compression::{Gzip, Lz4, Snappy, Zstd};
        let known = [Compression::None, Gzip, Snappy, Lz4, Zstd];
        known.get(usize::from(code)).copied().ok_or(BatchError::UnknownCodec(code))
    }

    pub(super) fn compress(self, input: &[u8]) -> Result<Vec<u8>, BatchError> {
        self.try_compress(input).map_err(codec_error)
    }

    fn try_compress(self, input: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Compression::None => Ok(input.to_vec()),
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(input)?;
                encoder.finish()
            }
            Compression::Snappy => {
                let mut out = [XERIAL_MAGIC, &1u32.to_be_bytes(), &1u32.to_be_bytes()].concat();
                let mut encoder = snap::raw::Encoder::new();
                for chunk in input.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(chunk)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
                Ok(out)
            }
            Compression::Lz4 => {
                use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
                let info = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
                encoder.write_all(input)?;
                Ok(encoder.finish()?)
            }
            Compression::Zstd => zstd::bulk::compress(input, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}

pub(super) fn codec_error(error: impl ToString) -> BatchError {
    BatchError::Codec(error.to_string())
}

/// Decompresses one batch after another into the same buffer.
pub struct Decompressor {
    limit_bytes: usize,
    out: Vec<u8>,
    zstd: Option<zstd_safe::DCtx<'static>>,
    inflater: Option<Decompress>,
}

impl Default for Decompressor {
    fn default() -> Decompressor {
        Decompressor::with_limit(MAX_DECOMPRESSED_BYTES)
    }
}

impl Decompressor {
    /// One that gives up with [`BatchError::ExpandsTooFar`] past `limit_bytes` of output.
    pub fn with_limit(limit_bytes: usize) -> Decompressor {
        Decompressor { limit_bytes, out: Vec::new(), zstd: None, inflater: None }
    }

    pub(super) fn decompress<'a>(
        &'a mut self,
        codec: Compression,
        input: &'a [u8],
    ) -> Result<&'a [u8], BatchError> {
        self.out.clear();
        match codec {
            Compression::None => return Ok(input),
            Compression::Gzip => self.stream(flate2::bufread::MultiGzDecoder::new(input))?,
            Compression::Snappy => self.snappy(input)?,
            Compression::Lz4 => self.lz4(input)?,
            Compression::Zstd => self.zstd(input)?,
        }
        self.check_size(self.out.len())?;
        Ok(&self.out)
    }

    /// The emptied buffer, and the most that it may be given.
    pub(super) fn start_output(&mut self) -> (&mut Vec<u8>, usize) {
        self.out.clear();
        (&mut self.out, self.limit_bytes)
    }

    /// [`Decompressor::start_output`], with an inflater that must be reset before each use.
    pub(super) fn start_inflating(&mut self) -> (&mut Decompress, &mut Vec<u8>, usize) {
        self.out.clear();
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new(false));
        (inflater, &mut self.out, self.limit_bytes)
    }

    pub(super) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub(super) fn into_output(self) -> Vec<u8> {
        self.out
    }

    fn check_size(&self, size_bytes: usize) -> Result<(), BatchError> {
        if size_bytes > self.limit_bytes {
            return Err(BatchError::ExpandsTooFar(self.limit_bytes));
        }
        Ok(())
    }

    fn stream(&mut self, decoder: impl Read) -> Result<(), BatchError> {
        decoder
            .take(self.limit_bytes as u64 + 1)
            .read_to_end(&mut self.out)
            .map_err(codec_error)?;
        self.check_size(self.out.len())
    }

    fn lz4(&mut self, mut input: &[u8]) -> Result<(), BatchError> {
        self.stream(lz4_flex::frame::FrameDecoder::new(&mut input))?;
        // Some consumers would read a second frame and others would not.
        if input.is_empty() { Ok(()) } else { Err(codec_error("bytes follow the LZ4 frame")) }
    }

    fn snappy(&mut self, input: &[u8]) -> Result<(), BatchError> {
        let Some(framed) = input.strip_prefix(XERIAL_MAGIC) else {
            return self.snappy_block(input);
        };
        let cut_short = || codec_error("a snappy block is cut short");
        let mut rest = framed.get(8..).ok_or_else(cut_short)?;
        while !rest.is_empty() {
            let (len, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
            rest = after;
            let block = rest.split_off(..u32::from_be_bytes(*len) as usize);
            self.snappy_block(block.ok_or_else(cut_short)?)?;
        }
        Ok(())
    }

    fn snappy_block(&mut self, block: &[u8]) -> Result<(), BatchError> {
        let start = self.out.len();
        let claimed = snap::raw::decompress_len(block).map_err(codec_error)?;
        self.check_size(start.saturating_add(claimed))?;
        // Snappy's densest element makes 64 bytes from 3.
        if claimed / 22 > block.len() {
            return Err(codec_error("a snappy block claims more than it can hold"));
        }
        self.out.resize(start + claimed, 0);
        snap::raw::Decoder::new().decompress(block, &mut self.out[start..]).map_err(codec_error)?;
        Ok(())
    }

    /// Decodes in one call into a buffer that grows on demand. The streaming decoder would
    /// allocate whatever window the frame asks for.
    fn zstd(&mut self, input: &[u8]) -> Result<(), BatchError> {
        const TOO_SMALL: usize =
            (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
        let context = self.zstd.get_or_insert_with(zstd_safe::DCtx::create);
        let mut room = input.len().saturating_mul(8).max(64 << 10);
        loop {
            self.out.reserve_exact(room.min(self.limit_bytes));
            match context.decompress(&mut self.out, input) {
                Ok(_) => return Ok(()),
                Err(TOO_SMALL) if self.out.capacity() >= self.limit_bytes => {
                    return Err(BatchError::ExpandsTooFar(self.limit_bytes));
                }
                Err(TOO_SMALL) => room = self.out.capacity() * 4,
                Err(code) => return Err(codec_error(zstd_safe::get_error_name(code))),
            }
        }
    }
}

//! Keeps a response's counts from sizing an allocation unless its frame has the bytes for them.
//!
//! kafka-protocol reserves memory for whatever count it reads. In flexible versions every count is
//! a varint, which it reads a byte at a time, so one check covers every API. In older versions a
//! count looks like any other number, and only the responses of a login are checked.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::buf::ByteBuf;

/// A tag is a varint too, and may be above the bytes that are left.
const ALWAYS_ALLOWED: u64 = 1 << 14;

/// The bits of five bytes, after which the decoder ends a varint whatever they say.
const VARINT_BITS: u32 = 35;

/// A frame that yields no varint above the bytes that are left in it.
pub(super) struct Guarded {
    frame: Bytes,
    /// The varint so far, and its bits. A boolean read as a part of it can only make it larger.
    partial: (u64, u32),
}

impl Guarded {
    pub fn new(frame: Bytes) -> Guarded {
        Guarded { frame, partial: (0, 0) }
    }
}

impl Buf for Guarded {
    fn remaining(&self) -> usize {
        self.frame.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.frame
    }

    fn advance(&mut self, size_bytes: usize) {
        self.frame.advance(size_bytes);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let (byte, available) = (self.frame.try_get_u8()?, self.frame.len());
        let (value, bits) = std::mem::take(&mut self.partial);
        let value = value | u64::from(byte & 0x7f) << bits;
        let goes_on = byte >= 0x80;
        if value > ALWAYS_ALLOWED.max(available as u64 + 1) || (goes_on && bits + 7 == VARINT_BITS)
        {
            return Err(TryGetError { requested: value as usize, available });
        }
        if goes_on {
            self.partial = (value, bits + 7);
        }
        Ok(byte)
    }
}

impl ByteBuf for Guarded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.frame.peek_bytes(range)
    }

    fn get_bytes(&mut self, size_bytes: usize) -> Bytes {
        self.frame.get_bytes(size_bytes)
    }
}

/// Checks the one count in a SaslHandshake, or in an ApiVersions before version 3. It follows the
/// correlation id and the error code. SaslAuthenticate has none.
pub(super) fn check_fixed_width(frame: &[u8], api_key: i16, version: i16) -> Result<(), String> {
    let has_one = api_key == ApiKey::SaslHandshake as i16
        || (api_key == ApiKey::ApiVersions as i16 && version < 3);
    match frame.get(6..).and_then(|mut rest| Some((rest.try_get_i32().ok()?, rest.len()))) {
        Some((count, left)) if has_one && i64::from(count) > left as i64 => {
            Err(format!("it claims {count} elements in {left} bytes"))
        }
        _ => Ok(()),
    }
}

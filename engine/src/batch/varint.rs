//! The zigzag varints that records are made of.

use super::error::BatchError;

const CUT_SHORT: BatchError = BatchError::Invalid("a record ends before its fields do");

pub fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline(always)]
fn take<const MAX_BYTES: usize>(input: &mut &[u8]) -> Result<i64, BatchError> {
    let mut raw = 0u64;
    for (i, &byte) in input.iter().take(MAX_BYTES).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * i);
        if byte < 0x80 {
            *input = &input[i + 1..];
            return Ok((raw >> 1) as i64 ^ -((raw & 1) as i64));
        }
    }
    Err(CUT_SHORT)
}

#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Result<i64, BatchError> {
    take::<10>(input)
}

#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Result<i32, BatchError> {
    i32::try_from(take::<5>(input)?).map_err(|_| BatchError::Invalid("a varint is out of range"))
}

/// A length and that many bytes. A negative length is null.
#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    let Ok(len) = usize::try_from(take_i32(input)?) else { return Ok(None) };
    match input.split_off(..len) {
        Some(bytes) => Ok(Some(bytes)),
        None => Err(CUT_SHORT),
    }
}

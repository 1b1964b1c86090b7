//! Record batches that are encoded once and renewed in place for each send.
//!
//! Renewing writes the stamps, the sequence, the timestamps and the CRC. It copies no payload.

use anyhow::{Context, Result};
use bytes::Bytes;
use tailrace_engine::BatchBuilder;

use super::payload::{Form, Payload, Stamp};

// Positions in a v2 batch header.
const CRC_AT: usize = 17;
const CRC_COVERS_FROM: usize = 21;
const BASE_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;
const BASE_SEQUENCE_AT: usize = 53;

/// One idempotent producer's batch, and where its values lie.
#[derive(Debug)]
pub struct Template {
    bytes: Bytes,
    value_positions: Vec<usize>,
}

impl Template {
    pub fn new(payload: &Payload, writer: u32, producer_id: i64, epoch: i16) -> Result<Self> {
        let mut builder = BatchBuilder::new().producer(producer_id, epoch, 0);
        if let Some(compression) = payload.form().compression() {
            builder = builder.compression(compression);
            for (index, mut value) in (0..).zip(payload.values().to_vec()) {
                Stamp { writer, partition: 0, index, due_ns: 0 }.write(&mut value);
                builder.push(0, None, Some(&value));
            }
            return Ok(Self { bytes: builder.build()?, value_positions: Vec::new() });
        }
        for value in payload.values() {
            let key = (payload.form() == Form::Keyed).then(|| fastrand::u128(..).to_be_bytes());
            builder.push(0, key.as_ref().map(|key| &key[..]), Some(value));
        }
        let bytes = builder.build()?;
        let value_positions = positions(&bytes, payload.values().iter().map(Vec::as_slice))?;
        Ok(Self { bytes, value_positions })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Turns the copy of this template at the start of `buffer` into the batch that opens with `first`.
    pub fn renew(&self, buffer: &mut [u8], first: Stamp, timestamp_ms: i64) {
        let batch = &mut buffer[..self.bytes.len()];
        for (index, &position) in (first.index..).zip(&self.value_positions) {
            Stamp { index, ..first }.write(&mut batch[position..]);
        }
        // Sequences wrap from i32::MAX to 0.
        let sequence = (first.index % (1 << 31)) as i32;
        batch[BASE_SEQUENCE_AT..][..4].copy_from_slice(&sequence.to_be_bytes());
        batch[BASE_TIMESTAMP_AT..][..8].copy_from_slice(&timestamp_ms.to_be_bytes());
        batch[MAX_TIMESTAMP_AT..][..8].copy_from_slice(&timestamp_ms.to_be_bytes());
        let crc = crc32c::crc32c(&batch[CRC_COVERS_FROM..]);
        batch[CRC_AT..][..4].copy_from_slice(&crc.to_be_bytes());
    }
}

/// Where each part starts in `whole`, which holds them in order. Searching keeps this module
/// ignorant of the encodings around them, and random payloads cannot match by accident.
pub fn positions<'a>(whole: &[u8], parts: impl Iterator<Item = &'a [u8]>) -> Result<Vec<usize>> {
    let mut from = 0;
    let find = |part: &[u8]| {
        let found = whole[from..].windows(part.len()).position(|window| window == part);
        let start = from + found.context("an encoder did not copy its input unchanged")?;
        from = start + part.len();
        Ok(start)
    };
    parts.map(find).collect()
}

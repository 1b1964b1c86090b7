//! Producer state in Kafka's `.snapshot` format.
//!
//! Kafka writes one entry per producer. We write one per remembered batch, oldest first, so that all
//! five are recognised after a restart. Kafka reads such a file by keeping each producer's last.

use std::collections::HashMap;

use bytes::{Buf, BufMut};

use super::producers::{Producer, Producers, Written, sequence_after};
use crate::types::Offset;

const VERSION: i16 = 1;
const ENTRY_BYTES: usize = 46;
const NO_COORDINATOR_EPOCH: i32 = -1;

pub fn encode(producers: &Producers) -> Vec<u8> {
    let mut sorted: Vec<_> = producers.iter().collect();
    sorted.sort_unstable_by_key(|&(id, _)| id);
    let mut bytes = vec![0; 10];
    for (id, producer) in sorted {
        let last_sequence = producer.next_sequence - 1;
        let none = Written {
            last_sequence,
            last_offset: Offset(-1),
            offset_delta: 0,
            timestamp_ms: producer.seen_ms,
        };
        let stand_in = producer.last_batch().is_none().then_some(&none);
        for batch in producer.batches().chain(stand_in) {
            bytes.put_i64(id);
            bytes.put_i16(producer.epoch);
            bytes.put_i32(batch.last_sequence);
            bytes.put_i64(batch.last_offset.0);
            bytes.put_i32(batch.offset_delta);
            bytes.put_i64(batch.timestamp_ms);
            bytes.put_i32(producer.coordinator_epoch.unwrap_or(NO_COORDINATOR_EPOCH));
            bytes.put_i64(producer.transaction.map_or(-1, |first| first.0));
        }
    }
    let count = (bytes.len() / ENTRY_BYTES) as i32;
    bytes[..2].copy_from_slice(&VERSION.to_be_bytes());
    bytes[6..10].copy_from_slice(&count.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[6..]);
    bytes[2..6].copy_from_slice(&crc.to_be_bytes());
    bytes
}

pub fn decode(mut bytes: &[u8], now_ms: i64) -> Option<Producers> {
    let sound = bytes.try_get_i16().ok()? == VERSION
        && bytes.try_get_u32().ok()? == crc_fast::crc32_iscsi(bytes)
        && bytes.try_get_u32().ok()? as usize * ENTRY_BYTES == bytes.len();
    if !sound {
        return None;
    }
    let mut by_id = HashMap::new();
    for mut entry in bytes.chunks_exact(ENTRY_BYTES) {
        let (id, epoch) = (entry.get_i64(), entry.get_i16());
        let batch = Written {
            last_sequence: entry.get_i32(),
            last_offset: Offset(entry.get_i64()),
            offset_delta: entry.get_i32(),
            timestamp_ms: entry.get_i64(),
        };
        let (coordinator_epoch, transaction) = (entry.get_i32(), entry.get_i64());
        let next_sequence = sequence_after(batch.last_sequence, 1);
        let producer = by_id.entry(id).or_insert(Producer::new(epoch, next_sequence, now_ms));
        if batch.last_offset.0 >= 0 {
            producer.remember(batch);
        }
        producer.coordinator_epoch =
            Some(coordinator_epoch).filter(|&it| it != NO_COORDINATOR_EPOCH);
        producer.transaction = (transaction >= 0).then_some(Offset(transaction));
    }
    let mut producers = Producers::default();
    by_id.into_iter().for_each(|(id, producer)| producers.insert(id, producer));
    Some(producers)
}

//! What a record is to transactions and to compaction, and the batch that the engine would see for it.
//!
//! Producers follow KIP-890: each transaction has its own epoch, and its marker carries the next.

use tailrace_engine::batch::Marker;
use tailrace_engine::{Batch, BatchBuilder, BatchHeader, Offset};

const KEY_RECORDS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TxnId {
    pub producer_id: i64,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Data with no producer.
    Plain,
    Data {
        txn: TxnId,
        sequence: i32,
    },
    Marker {
        txn: TxnId,
        coordinator_epoch: i32,
        is_commit: bool,
    },
    /// Where aborted data or a marker was compacted away, or a record was given up.
    Gap,
}

impl Content {
    pub fn has_key(self) -> bool {
        matches!(self, Content::Plain | Content::Data { .. })
    }

    pub fn marker(self) -> Option<Marker> {
        let Content::Marker { txn, coordinator_epoch, is_commit } = self else { return None };
        let (producer_id, producer_epoch) = (txn.producer_id, txn.epoch + 1);
        Some(Marker { producer_id, producer_epoch, coordinator_epoch, is_commit })
    }

    /// `None` if it has no producer.
    pub fn header(self, offset: Offset) -> Option<BatchHeader> {
        let batch = match self {
            Content::Data { txn, sequence } => {
                let builder = BatchBuilder::new().producer(txn.producer_id, txn.epoch, sequence);
                let mut builder = builder.transactional(false);
                builder.push(0, None, None);
                builder.build()
            }
            _ => self.marker()?.build(0),
        };
        let mut bytes = Vec::from(batch.unwrap());
        bytes[..8].copy_from_slice(&offset.0.to_be_bytes());
        Some(*Batch::parse(&bytes).unwrap().header())
    }
}

/// Data at every fourth offset is a tombstone for data at the third before it. Other keys are unique.
pub fn is_tombstone(offset: Offset) -> bool {
    offset.0 % KEY_RECORDS == KEY_RECORDS - 1
}

/// Where the tombstone for data at `offset` would be.
pub fn tombstone_of(offset: Offset) -> Option<Offset> {
    Some(Offset(offset.0 + KEY_RECORDS - 1)).filter(|&it| is_tombstone(it))
}

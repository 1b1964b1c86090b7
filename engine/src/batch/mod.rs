//! Kafka's record batch, version 2: view it, build it, and check it before it is stored.
//!
//! Nothing here does I/O, and no input makes it panic or allocate past a stated limit.

mod bad_records;
mod builder;
mod codec;
mod error;
mod header;
mod lz4;
mod marker;
mod records;
mod rewrite;
mod strict;
mod validate;
mod varint;
mod view;

#[cfg(test)]
mod tests;

pub use bad_records::{BadRecord, BadRecords, Fault, MAX_LISTED_RECORDS};
pub use builder::BatchBuilder;
pub use codec::{Compression, Decompressor, MAX_DECOMPRESSED_BYTES};
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, sequence_precedes};
pub use marker::Marker;
pub use records::{Record, Records};
pub use validate::{BatchRules, Check, ValidBatch};
pub use view::{Batch, Batches};

//! A log storage engine on io_uring.

mod batch;
mod io;
mod types;

pub use batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Compression, Record, Records,
};
pub use io::Backend;
pub use types::{LeaderEpoch, Offset};

/// What the Tailrace server builds on. It changes between releases.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::{
        BatchRules, Decompressor, HEADER_BYTES, MAX_DECOMPRESSED_BYTES, ValidBatch,
    };
}

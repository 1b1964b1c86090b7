//! The remote store, and reads of the segments in it. Uploads and deletions are `tier`'s.
//!
//! Its work runs on threads of its own at a low priority, so neither shards nor Raft wait for it.

mod access;
mod backend;
mod cache;
mod directory;
mod error;
mod reads;
mod retry;
#[cfg(feature = "tiering")]
mod s3;
mod segment;
mod service;
mod store;
mod throttle;

pub use access::{Access, PART_BYTES, take_tiering_memory};
pub use backend::{Part, Remains};
pub use error::StoreError;
pub use segment::RemoteBatches;
pub use service::Remote;
pub use store::{Operation, Traffic};

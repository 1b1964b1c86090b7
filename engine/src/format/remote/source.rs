//! Batches from a remote segment, on their way to a reader.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::types::Offset;

/// A remote segment.
pub trait Object: Send + Sync {
    /// Its batches from `position` on: at least one byte of them.
    fn read(self: Arc<Self>, position: u64) -> BoxFuture<'static, io::Result<Bytes>>;
}

/// Whole batches in the remote cache. Whoever cannot send them soon drops the copy, and reads again.
pub struct Downloaded {
    /// The copy, or as much of its start as is held.
    pub pieces: Vec<Bytes>,
    /// Where it came from.
    pub object: Arc<dyn Object>,
    /// Where in that it starts.
    pub position: u64,
    /// The size of the batches.
    pub size_bytes: usize,
    /// What a reader of all of it asks for next. `None` once it has been cut short.
    pub next_offset: Option<Offset>,
}

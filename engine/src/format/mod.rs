//! The files of a log, and the object that holds a segment in a remote store.

pub use crate::log::{Epochs, Scanner, Verified, verify};
pub use crate::tier::{
    CHUNK_BYTES, Chunk, ChunkIndex, Downloaded, Flaw, History, Layout, Object, Section,
};
pub use crate::types::Abort;

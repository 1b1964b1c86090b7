//! The object that holds one segment in a remote store. The store itself, and the record of what it
//! holds, are the broker's.
//!
//! The index and the history are at the end of that one object, so that aborting its upload leaves
//! nothing behind.

mod index;
mod layout;
mod source;

pub use index::{CHUNK_BYTES, Chunk, ChunkIndex};
pub use layout::{Flaw, History, Layout, Section};
pub use source::{Downloaded, Object};

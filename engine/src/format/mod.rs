//! The files of a log, and the object that holds a segment in a remote store. Nothing here knows of
//! an open log. `docs/reference/formats.md` has the layouts.
//!
//! | To | Use |
//! |---|---|
//! | Walk the batches of a segment file | [`Scanner`] |
//! | Check every file under a directory | [`verify()`] |
//! | See what a crash left in a journal, or complete the segments from it | [`journal`] |
//! | Read or write a `leader-epoch-checkpoint` | [`Epochs`] |
//! | Find the way in a remote object | [`Layout`], [`ChunkIndex`], [`History`] |

pub(crate) mod aborts;
pub(crate) mod checkpoint;
mod envelope;
mod epochs;
pub(crate) mod index;
pub mod journal;
pub(crate) mod manifest;
pub(crate) mod names;
pub(crate) mod placement;
#[doc(hidden)]
pub mod producers;
mod remote;
pub(crate) mod scan;
pub(crate) mod segment;
pub(crate) mod snapshot;
pub(crate) mod swap;
pub(crate) mod synced;
mod verify;

pub use aborts::Abort;
pub use epochs::Epochs;
pub use manifest::{forget_manifests, has_recovery_point};
pub use remote::{
    CHUNK_BYTES, Chunk, ChunkIndex, Downloaded, Flaw, History, Layout, Object, Section,
};
pub use scan::Scanner;
pub use verify::{Verified, verify};

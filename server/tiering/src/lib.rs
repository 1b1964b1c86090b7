//! The broker's part of tiered storage: the remote store, reads from it and uploads to it.
//!
//! ```text
//! fetches, followers --> read ----> cache --> store: a directory, or S3
//! LocalLogs <----------- archive -----------> store
//! ```
//!
//! [`Remote`] is what shards ask. The [`Archiver`] runs by itself, and reaches the broker only through
//! [`LocalLogs`]. Both work on threads of their own at a low priority, so neither shards nor Raft wait
//! for a store.
//!
//! Three things that tiering needs belong to other crates:
//!
//! | What | Where |
//! |---|---|
//! | An object's format, and a segment's export as one | `tailrace_engine::format`, `ShardLog::export` |
//! | The settings | `tailrace_config::RemoteConfig` |
//! | The list of remote segments, attempts and garbage | `tailrace_metadata::RemoteSegments` |
//!
//! That list changes only through the metadata log, so the order of entries fences a deposed leader.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod access;
mod archive;
mod cache;
mod read;
mod remote;
mod store;
mod throttle;

pub use access::{Access, take_tiering_memory};
pub use archive::{Archiver, Lags, LedPartition, LedTopic, LocalLogs, Retention, TopicLag};
pub use read::RemoteBatches;
pub use remote::Remote;
pub use store::{Operation, Traffic};

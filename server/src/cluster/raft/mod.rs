//! The adapter between the metadata state machine, openraft and redb.
//!
//! No type of either crate leaves this module, and none of openraft's is stored as it is.

mod log;
mod machine;
mod network;
mod quorum;
mod records;
mod store;
#[cfg(test)]
mod tests;
mod types;

pub use quorum::{Quorum, TIMEOUT};
pub use store::{BeforeWrite, store_exists};

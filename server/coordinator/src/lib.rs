//! The coordinators of groups, of the states of share groups, and of transactions.
//!
//! A coordinator keeps its state in an internal topic. Its `runtime` has a `runner` for each partition
//! that this broker leads, and sends each request there as a `job`. The runner loads the log into a
//! state `machine`, feeds it, writes its records, and only then lets its answers out. A new coordinator
//! is a new state machine. The broker is reached only through [`Host`] and [`txn::TxnHost`].
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

pub mod codec;
pub mod group;
mod host;
mod job;
mod machine;
mod runner;
mod runtime;
pub mod share;
#[cfg(test)]
mod tests;
pub mod txn;

pub use codec::Text;
pub use host::{Host, LedPartition, StateLog};
pub use job::Outcomes;
pub use runtime::{locate, partition_for};

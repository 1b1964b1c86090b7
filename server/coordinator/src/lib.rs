//! The coordinators of groups and of transactions.
//!
//! Each keeps its state in an internal topic, and has a task for each partition of it that this
//! broker leads. They reach the broker only through [`Host`] and [`txn::TxnHost`].
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

pub mod codec;
pub mod group;
mod host;
mod job;
mod runtime;
pub mod txn;

pub use codec::Text;
pub use host::{Host, LedPartition, OpenTopic, StateLog};
pub use job::Outcomes;
pub use runtime::locate;

//! A batch's way to its log. The connection's shard checks it, and the owner queues it and answers.
//!
//! What crosses between them is a reference to the request's buffer, never a copy.

mod acks;
mod check;

pub use acks::{Acked, append};
pub use check::{BatchChecker, BatchRefusal};

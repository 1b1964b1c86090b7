//! The requests of transactions. TxnOffsetCommit is with those of groups.

mod admin;
mod course;
mod verify;

pub use verify::verify;

//! All the groups of one partition of `__consumer_offsets`, as a plain state machine.
//!
//! A table changes at once and leaves records in the step. If those cannot be written it is ahead of
//! its log, and must be thrown away.

mod book;
mod commits;
mod lag;
mod members;
mod upkeep;

pub use book::{Bindings, Entry, GroupTable, TopicIds};
pub use lag::Lag;

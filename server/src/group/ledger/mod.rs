//! All the groups of one partition of `__consumer_offsets`, as a plain state machine.
//!
//! A ledger changes at once and leaves records in the turn. If those cannot be written it is ahead of
//! its log, and must be thrown away.

mod book;
mod commits;
mod lag;
mod members;
mod upkeep;

pub use book::{Bindings, Entry, Ledger, TopicIds};
pub use lag::Lag;

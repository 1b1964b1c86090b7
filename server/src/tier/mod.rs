//! Keeps the remote store in step with the partitions that this broker leads.
//!
//! `keeper` looks them over, and `rules` says what is to go. `upload` copies sealed segments, and
//! `collect` deletes what the ledger has given up. None of them remembers anything that matters, so
//! a crash or a new leader can come between any two steps.

mod backoff;
mod collect;
mod keeper;
mod pauses;
mod rules;
mod upload;

pub use keeper::{Keeper, Lags, TopicLag};

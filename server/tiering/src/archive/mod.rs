//! Keeps the remote store in step with the partitions that this broker leads.
//!
//! `archiver` looks them over, and `rules` says what is to go. `upload` copies sealed segments, and
//! `collect` deletes what the metadata has given up. None of them remembers anything that matters, so
//! a crash or a new leader can come between any two steps.

mod archiver;
mod collect;
mod error;
mod local;
mod parts;
mod pauses;
mod queue;
mod rules;
mod upload;

pub use archiver::{Archiver, Lags, TopicLag};
pub use local::{LedPartition, LedTopic, LocalLogs};
pub use rules::Retention;

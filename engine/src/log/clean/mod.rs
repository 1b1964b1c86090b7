//! What takes old records out of a log: retention, and compaction.

mod cleaner;
mod compaction;
mod retention;

pub use compaction::{Compactor, Schedule};
pub use retention::Retention;

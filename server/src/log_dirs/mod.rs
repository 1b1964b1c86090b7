//! The data directories, and the partitions' directories in them.

mod clean_stop;
mod condition;
mod deletion;
mod dirs;
mod journals;
mod last_run;
pub mod partition_dirs;
mod placement;

pub use condition::{Condition, LOOKS_PER_TIMEOUT};
pub use deletion::Deletions;
pub use dirs::{LogDir, LogDirs};
pub use journals::{Journals, ShardJournal};
pub use placement::{Home, Placement};

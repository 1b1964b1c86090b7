//! The data directories, and the partitions' directories in them.

mod clean_stop;
mod deletion;
mod dirs;
mod journals;
pub mod partition_dirs;
mod placement;

pub use deletion::Deletions;
pub use dirs::{LogDir, LogDirs};
pub use journals::{Journals, ShardJournal};
pub use placement::{Home, Placement};

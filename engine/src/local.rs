//! Logs as the shard that owns them sees them.

pub use crate::budget::Budget;
pub use crate::error::Untimely;
pub use crate::log::{
    Appending, Backlog, Commit, Export, Extent, Footprint, LogContext, ProducerState, Receipt,
    ShardLog, Tally, Upkeep, Watcher,
};
pub use crate::read::{Bounds, ReadPlan, ReadRequest, Source, Staged, Visibility};
pub use crate::tier::Tiered;

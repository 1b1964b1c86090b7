//! Consumer groups on the classic protocol, and their committed offsets.
//!
//! `classic` is one group's membership and `table` is all the groups of one partition of
//! `__consumer_offsets`. Both are plain state machines. A `runner` feeds a table, writes its
//! records and only then lets its answers out. The [`Coordinator`] keeps a runner for each partition
//! that this broker leads.

mod classic;

mod coordinator;
mod desk;
mod lag;
mod model;
mod offsets;
mod parties;
mod record;
mod replay;
mod runner;
mod step;
mod table;
#[cfg(test)]
mod tests;

pub use coordinator::{Coordinator, TOPIC as OFFSETS_TOPIC};
pub use lag::Lags;
pub use model::{
    Commit, Description, Identity, Join, JoinRefusal, OffsetToCommit, Protocol, SyncRequest,
    TopicOffsets,
};
pub use record::Record as GroupRecord;
pub use table::{GroupTable, Lag};

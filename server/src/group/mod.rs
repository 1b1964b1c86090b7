//! Consumer groups on the classic protocol, and their committed offsets.
//!
//! `classic` is one group's membership and `ledger` is all the groups of one partition of
//! `__consumer_offsets`. Both are plain state machines. A `runner` feeds a ledger, writes its
//! records and only then lets its answers out. The [`Coordinator`] keeps a runner for each partition
//! that this broker leads.

mod classic;

mod coordinator;
mod desk;
mod lag;
mod ledger;
mod model;
mod offsets;
mod parties;
mod record;
mod replay;
mod runner;
#[cfg(test)]
mod tests;
mod turn;

pub use coordinator::{Coordinator, TOPIC as OFFSETS_TOPIC};
pub use lag::Lags;
pub use ledger::{Lag, Ledger};
pub use model::{
    Commit, Description, Identity, Join, JoinRefusal, OffsetToCommit, Protocol, SyncRequest, Text,
    TopicOffsets,
};
pub use record::Record as GroupRecord;

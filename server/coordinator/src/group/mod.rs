//! Groups and their committed offsets, which `__consumer_offsets` holds.
//!
//! The [`Coordinator`] takes a request to its partition's `machine`, which puts a `table` of groups on
//! the runner. Each `entry` of the table has `offsets`, which every kind of group keeps in the same
//! way, and a `Membership` of one `kind`. The kinds are `classic`, `consumer` and `share`.
//! `docs/design/architecture.md` has the steps to add another.

mod bindings;
mod classic;
mod consumer;
mod coordinator;
mod entry;
mod index;
mod kind;
mod lag;
mod machine;
mod membership;
mod model;
mod offsets;
mod producers;
mod record;
mod replay;
mod share;
mod step;
mod table;
#[cfg(test)]
mod tests;

pub use consumer::{
    ConsumerDescription, ConsumerHeartbeat, DescribedMember, HeartbeatAnswer, Matcher, Partitions,
    by_topic,
};
pub use coordinator::Coordinator;
pub use lag::{Lag, Lags, ShareReading};
pub use machine::{StateWorker, TOPIC as OFFSETS_TOPIC};
pub use model::{
    COPIED_EPOCH, Commit, Committed, Description, Identity, Join, JoinRefusal, OffsetToCommit,
    Protocol, SyncRequest, TopicOffsets,
};
pub use record::Record as GroupRecord;
pub use share::{ShareDescription, ShareHeartbeat, ShareMember, StateWork};
pub use step::Step;
pub use table::GroupTable;

//! Groups and their committed offsets, which `__consumer_offsets` holds.
//!
//! The [`Coordinator`] takes a request to its partition's `machine`, which puts a `table` of groups on
//! the runner. Each `entry` of the table has `offsets`, which every kind of group keeps in the same
//! way, and a `Membership` of one `kind`. The only kind is `classic`.
//! `docs/design/architecture.md` has the steps to add another.

mod bindings;
mod classic;
mod coordinator;
mod entry;
mod index;
mod kind;
mod lag;
mod machine;
mod model;
mod offsets;
mod producers;
mod record;
mod replay;
mod step;
mod table;
#[cfg(test)]
mod tests;

pub use coordinator::Coordinator;
pub use lag::{Lag, Lags};
pub use machine::TOPIC as OFFSETS_TOPIC;
pub use model::{
    Commit, Description, Identity, Join, JoinRefusal, OffsetToCommit, Protocol, SyncRequest,
    TopicOffsets,
};
pub use record::Record as GroupRecord;
pub use table::GroupTable;

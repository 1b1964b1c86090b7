//! Groups and their committed offsets, which `__consumer_offsets` holds.
//!
//! The [`Coordinator`] takes a request to its partition's `machine`, which puts a `table` of groups on
//! the runner. Each `entry` of the table has `offsets`, which every kind of group keeps in the same
//! way, and a `Membership` of one `kind`. The only kind is `classic`.
//!
//! # Adding a kind of group
//!
//! 1. Write its state machine beside `classic`, and implement `GroupKind` for it.
//! 2. Give it a variant of `Membership`. The compiler then shows where kinds have to be told apart.
//! 3. Give its records variants of `Record`, and apply them in `replay`.
//! 4. Give each of its requests a method of [`GroupTable`], which a handler runs by [`Coordinator::call`].
//!
//! State that has a topic of its own is another `StateMachine`, on a `CoordinatorRuntime` of its own.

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

//! The adapter between the metadata state machine, openraft, redb and the other nodes.
//!
//! No type of either crate leaves this module, and none of openraft's is stored or sent as it is.
//!
//! - Storage: `store`, `disk`, `log`, `unsynced`, `machine`, `records`.
//! - Transport: `frame`, `messages`, `peers`, `links`, `network` and `session`.
//! - Membership: `join` and `forming` find the cluster, and `voters` changes who votes. Only voters
//!   are members in Raft's sense. The others `follow` by fetching from the leader's `feed`.
//! - Failures: `presence` and `lifelines` see a process die, `election` replaces a dead leader, and `doubt`
//!   restrains a voter whose store is a copy.
//! - Requests: `cluster` makes one, `forward` takes it to the leader, and `answer` serves it.
//! - Upgrades: `level` raises the feature level. `links` and `session` keep out a node that is too old.

mod answer;
mod cluster;
mod disk;
mod doubt;
mod election;
mod feed;
mod follow;
mod forming;
mod forward;
mod frame;
mod host;
mod join;
mod lead;
mod level;
mod lifelines;
mod links;
mod log;
mod machine;
mod messages;
mod network;
mod node;
mod observers;
mod patient;
mod peers;
mod presence;
mod records;
mod session;
mod store;
#[cfg(test)]
mod tests;
mod timing;
mod types;
mod unsynced;
mod voters;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cluster::Cluster;
pub use frame::Duplex;
pub use host::Setup;
pub use node::Asked;
pub use peers::Reach;
pub use store::store_exists;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

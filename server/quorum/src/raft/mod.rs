//! The adapter between the metadata state machine, openraft, redb and the other nodes.
//!
//! No type of either crate leaves this module, and none of openraft's is stored or sent as it is.
//!
//! - Storage: `store`, `log`, `unsynced`, `machine`, `records`.
//! - Transport: `frame`, `messages`, `peers`, `links`, `network` and `session`.
//! - Membership: `join` and `forming` find the cluster, and `voters` changes who votes. Only voters
//!   are members in Raft's sense. The others `follow` by fetching from the leader's `feed`.
//! - Requests: `forward` takes one to the leader, and `answer` serves it.

mod answer;
mod feed;
mod follow;
mod forming;
mod forward;
mod frame;
mod host;
mod join;
mod lead;
mod links;
mod log;
mod machine;
mod messages;
mod network;
mod node;
mod observers;
mod peers;
mod quorum;
mod records;
mod session;
mod store;
#[cfg(test)]
mod tests;
mod timing;
mod types;
mod unsynced;
mod voters;

pub use frame::Duplex;
pub use peers::Reach;
pub use quorum::{Quorum, Setup};
pub use session::Permit;
pub use store::store_exists;
pub use timing::TIMEOUT;

//! The quorum that makes the metadata durable: Raft from openraft, stored in redb.
//!
//! [`Cluster`] is a node's handle on it. `controller` runs the controller on the leader. A lone broker
//! is a quorum of one voter. [`DataDirs`] ties the store and the other data directories to their node
//! and cluster.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod changes;
mod controller;
mod data_dir;
mod default_factor;
mod error;
mod raft;
mod roster;
#[cfg(test)]
mod tests;

pub use controller::{Elections, run_controller};
pub use data_dir::{
    DataDir, DataDirError, DataDirs, IDENTITY_NAME, IMPORT_NAME, STORE_NAME, allow_journals,
    disallow_journals,
};
pub use error::ClusterError;
pub use raft::{Cluster, Duplex, Reach, Setup};
pub use roster::{Member, Roster};

//! The controller: which brokers are alive, and who leads and is in sync for each partition.
//!
//! It runs on the Raft leader. `machine` takes a call or the time and drafts decisions, through `work`
//! and the rules of `partition` and `moves`. `task` commits them, one at a time.

mod call;
mod draft;
mod machine;
mod moves;
mod partition;
mod task;
#[cfg(test)]
mod tests;
mod work;

pub use call::{
    Answer, Call, Election, Heartbeat, IsrChange, LogEnd, Proposal, Registration, ReplicaReport,
    Reply,
};
pub use task::{Elections, run_controller};
#[cfg(test)]
pub use {
    draft::{Note, Plan},
    machine::{Controller, Timing},
    partition::Policy,
};

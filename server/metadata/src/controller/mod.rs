//! The controller: which brokers are alive, and who leads and is in sync for each partition.
//!
//! It runs on the Raft leader. `machine` takes a call or the time and drafts decisions, through `work`
//! and the rules of `partition`, `sick` and `moves`. The quorum commits them, one at a time.
//!
//! The log holds the results of these rules and not the events, so a later release may change a rule and
//! still replay it.

mod call;
mod clocks;
mod draft;
mod machine;
mod moves;
mod partition;
mod sick;
#[cfg(test)]
mod tests;
mod work;

pub use call::{
    Answer, Call, Election, Heartbeat, IsrChange, LogEnd, Proposal, Registration, ReplicaReport,
    Reply, SickReport,
};
pub use draft::{Note, Plan};
pub use machine::{Controller, Timing};
pub use partition::Policy;
pub use work::Policies;

//! The state machines on virtual time, the record format, and the runner on a log that misbehaves.

mod commits;
mod consumer;
mod limits;
mod random;
mod rebalancing;
mod records;
mod rig;
mod running;
mod share;
mod static_members;

//! Share groups on running brokers. The rules are tested on virtual time, in the coordinator crate.

mod admin;
pub mod calls;
mod delivery;
mod failover;
mod reading;

//! Listeners and connections: frames in, responses out, and a bound on what any client can hold.

mod addresses;
mod admission;
mod close;
mod connection;
mod encrypted;
mod frames;
mod in_flight;
mod link;
mod listener;
mod login;
mod requests;
mod seats;
mod shared;
mod unauthenticated;
mod users;
mod watchdog;
mod writer;

pub use addresses::AddressLimits;
pub use listener::{Bound, bind_host, serve};

/// For why connections were refused. It has a lock, so each shard needs one of its own.
fn refusal_log() -> tailrace_runtime::LogLimit {
    tailrace_runtime::LogLimit::new(20, std::time::Duration::from_secs(10))
}

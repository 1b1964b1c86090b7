//! Listeners and connections: frames in, responses out, and a bound on what any client can hold.

mod addresses;
mod close;
mod connection;
mod encrypted;
mod frames;
mod keys;
mod link;
mod listener;
mod login;
mod refusals;
mod shared;
mod strangers;
mod users;
mod watchdog;
mod writer;

pub use addresses::Addresses;
pub use keys::unusable_keys;
pub use listener::{Bound, serve};

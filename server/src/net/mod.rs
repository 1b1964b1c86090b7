//! Listeners and connections: frames in, responses out, and a bound on what any client can hold.

mod connection;
mod encrypted;
mod frames;
mod link;
mod listener;
mod watchdog;
mod writer;

pub use listener::{Bound, serve};

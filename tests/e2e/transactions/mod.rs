//! Transactions, under both versions of their protocol. Real clients are in `tests/interop`.

mod admin;
pub mod calls;
mod cluster;
mod crash;
mod fencing;
mod offsets;
pub mod reader;
mod reading;
mod tiered;

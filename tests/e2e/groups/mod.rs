//! Consumer groups and their offsets. The timing rules are tested on virtual time, in the server.

mod admin;
pub mod calls;
pub mod consumer;
mod membership;
mod offsets;
mod storage;

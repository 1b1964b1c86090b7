//! Consumer groups and their offsets. The timing rules are tested on virtual time, in the server.

mod admin;
mod calls;
mod membership;
mod offsets;
mod storage;

//! Followers. A shard fetches for its own logs, with one task and one connection for each leader and lane.

mod copy;
pub mod feed;
mod fetcher;
mod session;

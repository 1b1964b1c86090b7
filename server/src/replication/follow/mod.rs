//! Followers. A shard fetches for its own logs, with one task and one connection for each leader and
//! fetch class.
//!
//! So the records that it copies never cross shards.

mod choice;
mod copy;
mod disks;
mod feed;
mod fetcher;
mod session;

pub use fetcher::Feeds;
pub use session::Session as FetchSession;

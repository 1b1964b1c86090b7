//! A fetch's way to its records. The owners answer with plans, so records never cross shards.

mod cold;
mod hot;
mod response;
mod watch;

pub use cold::{ColdReader, ColdReads, Pace};
pub use hot::{Answer, FetchLimits, Fetched, Follower, Item, Wanted};
pub use response::{Asking, fetch};
pub use watch::SessionWatch;

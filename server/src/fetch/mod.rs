//! A fetch's way to its records. The owners answer with plans, so records never cross shards.
//!
//! `response` decides when to answer, `round` asks the owners and waits, and `hot` is an owner's
//! answer. `watch` is how an owner ends a wait, and `cold` reads what is on a disk.

mod cold;
mod hot;
mod pace;
mod request;
mod response;
mod round;
mod watch;

pub use cold::{ColdReader, ColdReads};
pub use pace::Pace;
pub use request::{
    Answer, FetchLimits, Fetched, Follower, Handling, Item, Wanted, floor, plan, record_bytes,
};
pub use response::{Asking, fetch};
pub use watch::SessionWatch;

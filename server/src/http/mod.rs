//! The status page, the metrics and the health checks, served on the control runtime.
//!
//! Most figures are read from atomics. The rest are questions to shards and ledgers, which have a
//! deadline: a scrape leaves out what has not answered by then.

mod cluster;
mod devices;
mod disk;
mod health;
mod listener;
mod live;
mod page;
mod routes;
mod scrape;
mod survey;
mod tiering;

pub use listener::serve;
pub use live::report;

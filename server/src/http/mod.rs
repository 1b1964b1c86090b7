//! The status page, the metrics and the health checks, served on the control runtime.
//!
//! Most figures are read from atomics. The rest are questions to shards, ledgers and other brokers,
//! which have a deadline: a scrape leaves out what has not answered by then.

mod cluster;
mod devices;
mod disk;
mod health;
mod hosts;
mod listener;
mod live;
mod page;
mod ranges;
mod readiness;
mod rejoining;
mod routes;
mod scrape;
mod survey;
mod tiering;

pub use listener::serve;

//! The HTTP listener, on the control runtime: `metrics`, the health `probes`, the `live` status page
//! and the disk forecast.
//!
//! Most figures are read from atomics. The rest are questions to shards, coordinators and other
//! brokers, which have a deadline: an answer leaves out what has not come by then.

mod hosts;
mod lags;
mod listener;
mod live;
mod metrics;
mod probes;
mod routes;

pub use listener::serve;

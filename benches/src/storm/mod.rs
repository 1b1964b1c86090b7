//! `tailrace-bench cold-storm`: a live stream, timed while consumers replay history from the disk.
//! docs/benchmarks/cold-storm.md has the method.
//!
//! `rounds` starts the brokers and gives them turns, `trial` makes a variant's figures out of
//! `phase`s, and `verdict` holds them against the targets. `cluster` is the storm on four brokers.

mod bare;
pub mod cluster;
mod evictor;
mod figure;
mod history;
mod metrics;
mod phase;
mod plot;
mod results;
mod rounds;
mod setup;
mod text;
mod trial;
mod verdict;

pub use history::{
    BATCH_BYTES, MAX_WRITE_TIME, RECORD_BYTES, RECORDS_PER_BATCH, SETTLING_TIME, evict_all,
};
pub use metrics::page;
pub use plot::plot;
pub use results::{Check, Grade, Verdict};
pub use rounds::run;
pub use text::{render, verdict_lines};
pub use trial::quantile_ms;
pub use verdict::check;

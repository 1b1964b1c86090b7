//! `tailrace-bench cluster-storm`: a replicated live stream on three brokers, timed while consumers
//! replay history from them and a fourth copies it. docs/benchmarks/cluster-storm.md has the method.
//!
//! `nodes` starts a cluster, `course` takes it through the phases, `tally` reads the brokers' own
//! counts, and `report` holds the figures against the targets.

mod course;
mod history;
mod nodes;
mod report;
mod tally;
mod turns;

pub use report::render;
pub use turns::run;

//! The experiments, one for each command, and the course that they all take.
//!
//! An `Experiment` is its options, what it runs, its figures and its targets. It hands each run to
//! the `Report`, which has the medians, doubts, grades, tables, charts and JSON.

mod cluster_storm;
mod cold_storm;
mod compare;
mod existing;
mod experiment;
mod history;
mod options;
mod suite;
mod tiering;

pub use cluster_storm::ClusterStorm;
pub use cold_storm::ColdStorm;
pub use compare::Compare;
pub use existing::Existing;
pub use experiment::conduct;
pub use options::CommonArgs;
pub use suite::Suite;
pub use tiering::Tiering;

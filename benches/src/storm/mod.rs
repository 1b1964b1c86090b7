//! `tailrace-bench cold-storm`: a live stream, timed while consumers replay history from the disk.
//! docs/cold-storm.md has the method.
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

pub use plot::plot;
pub use rounds::run;
pub use text::render;

//! `tailrace-bench tiering`: a live stream, timed while history goes to an S3 store and is replayed
//! from it. docs/benchmarks/tiering.md has the method.
//!
//! `store` starts or finds the store and `bucket` is a plain client of it. `course` takes a broker
//! through one run, `window` times each phase, and `report` holds the figures against the targets.

mod bucket;
mod course;
mod figures;
mod history;
mod report;
mod rounds;
mod store;
mod window;

pub use report::render;
pub use rounds::run;

//! When each volume fills, set against what retention will free.
//!
//! `rates`, `course` and `volume` are the model, and know no clock or broker. In them a time is in
//! seconds from now, negative in the past, and infinite for never. `survey` turns what the shards
//! hold into their terms, `report` runs them, and `watch` does both from time to time.

mod course;
mod rates;
mod report;
mod survey;
#[cfg(test)]
mod tests;
mod volume;
mod warning;
mod watch;
mod what_if;

pub use watch::Forecaster;
pub use what_if::WhatIf;

const HOUR: f64 = 3_600.0;
const DAY: f64 = 24.0 * HOUR;
const NEVER: f64 = f64::INFINITY;

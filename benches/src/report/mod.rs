//! Turns samples into medians, spreads and ratios, as a table for people and JSON for programs.

mod doubt;
mod metric;
mod results;
mod table;

pub use results::{BrokerInfo, Report, Runs, ScenarioResult};
pub use table::{progress_line, render};

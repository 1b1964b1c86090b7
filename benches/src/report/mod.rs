//! Turns samples into medians, spreads and ratios, as a table for people and JSON for programs.

mod doubt;
mod metric;
mod results;
mod table;

pub use results::{BrokerInfo, Report, Runs, ScenarioResult, Spread};
pub use table::{align, cell, number, progress_line, render};

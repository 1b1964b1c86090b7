//! What every experiment's runs become: medians and ranges, grades, text, charts and JSON. Nothing
//! here knows what was measured.

mod chart;
mod figure;
mod grade;
mod results;
mod text;

use serde::Serialize;

pub use self::chart::{Line, Panel, draw_gains, draw_lines};
pub use self::figure::{Figure, Measured};
#[cfg(test)]
pub use self::grade::Grade;
pub use self::grade::{Bound, Check, Verdict};
pub use self::results::{BARE_LOOP, Doubt, KAFKA, Results, Run, TAILRACE};
use crate::measure::Hardware;

const FORMAT_VERSION: u32 = 3;

/// An experiment's report. Its JSON form is this structure, field for field.
#[derive(Debug, Serialize)]
pub struct Report {
    format_version: u32,
    command: String,
    pub hardware: Hardware,
    generator_cpus: String,
    pub brokers: Vec<BrokerInfo>,
    /// What else the figures depend on: sizes, rates, TLS, the store.
    pub conditions: Vec<String>,
    #[serde(rename = "scenarios")]
    pub results: Results,
    pub verdicts: Vec<Verdict>,
    warnings: Vec<String>,
    /// The parts that could not be measured. They fail the command, once the rest is published.
    pub failures: Vec<String>,
}

/// A kind of broker that the benchmark started itself.
#[derive(Debug, Serialize)]
pub struct BrokerInfo {
    pub name: &'static str,
    pub version: String,
    pub cpus: String,
    /// Where that was timed.
    pub start_s: Option<f64>,
}

impl Report {
    pub fn new(hardware: Hardware, generator_cpus: String) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            command: Vec::from_iter(std::env::args()).join(" "),
            hardware,
            generator_cpus,
            brokers: Vec::new(),
            conditions: Vec::new(),
            results: Results::default(),
            verdicts: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Takes in one run, and shows its headline figures as progress.
    pub fn add(&mut self, scenario: &str, broker: &str, run: Run) {
        let progress = run.to_string();
        let count = self.results.add(scenario, broker, run);
        eprintln!("{scenario}, {broker}, run {count}: {progress}");
    }

    /// Says it once, however often it is called.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Follows the last run, whose doubts become warnings.
    pub fn conclude(&mut self, verdicts: Vec<Verdict>) {
        self.verdicts = verdicts;
        self.warnings.extend(self.results.doubts());
    }
}

//! What both storms' reports begin with: what was run, and on what.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::cpus::Cpus;
use crate::measure::Hardware;

#[derive(Debug, Serialize)]
pub struct Setup {
    format_version: u32,
    command: String,
    hardware: Hardware,
    broker_cpus: String,
    generator_cpus: String,
    brokers: Vec<String>,
}

impl Setup {
    pub fn describe(
        format_version: u32,
        dir: &Path,
        broker_cpus: &Cpus,
        brokers: Vec<String>,
    ) -> Result<Self> {
        Ok(Self {
            format_version,
            command: std::env::args().collect::<Vec<_>>().join(" "),
            hardware: Hardware::describe(Some(dir)),
            broker_cpus: broker_cpus.to_string(),
            generator_cpus: Cpus::allowed()?.to_string(),
            brokers,
        })
    }

    /// The opening lines of a report's text.
    pub fn lines(&self, tls: Option<&str>, history_mib: u64, live_mb_per_s: u32) -> Vec<String> {
        let Self { broker_cpus, generator_cpus, .. } = self;
        let mut lines = vec![self.command.clone(), self.hardware.to_string()];
        lines.extend(self.brokers.iter().cloned());
        lines.extend(tls.map(String::from));
        lines.extend([
            format!("brokers: CPUs {broker_cpus}, load generator: CPUs {generator_cpus}"),
            format!("{history_mib} MiB of history, and a live stream of {live_mb_per_s} MB/s"),
        ]);
        lines
    }
}

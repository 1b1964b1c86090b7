//! The storm's report as data. Its JSON form is this structure, field for field.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::figure::Figure;
use super::setup::Setup;
use crate::cli::Variant;
use crate::report::Spread;

/// The width of one point of a timeline.
pub const STEP_MS: u64 = 200;
const DOUBTED_PERCENT: f64 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    Tailrace,
    Kafka,
    KafkaWithQuota,
    BareLoop,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tailrace => "Tailrace",
            Self::Kafka => "Kafka",
            Self::KafkaWithQuota => "Kafka with a quota",
            Self::BareLoop => "bare loop",
        })
    }
}

/// One run of one variant on one server.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Run {
    pub figures: BTreeMap<Figure, f64>,
    /// The produce p99 in ms of each step of the quiet phase.
    pub quiet_timeline: Vec<f64>,
    pub storm_timeline: Vec<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Runs {
    pub summary: BTreeMap<Figure, Spread>,
    pub runs: Vec<Run>,
}

#[derive(Debug, Default, Serialize)]
pub struct Results(pub BTreeMap<Variant, BTreeMap<Server, Runs>>);

impl Results {
    pub fn add(&mut self, variant: Variant, server: Server, run: Run) {
        let Runs { summary, runs } = self.0.entry(variant).or_default().entry(server).or_default();
        let figures: Vec<_> = run.figures.keys().copied().collect();
        runs.push(run);
        summary.extend(figures.into_iter().filter_map(|figure| {
            let values = runs.iter().filter_map(|run| run.figures.get(&figure).copied());
            Some((figure, Spread::of(values.collect())?))
        }));
    }

    pub fn median(&self, variant: Variant, server: Server, figure: Figure) -> Option<f64> {
        Some(self.0.get(&variant)?.get(&server)?.summary.get(&figure)?.median)
    }

    /// Where the medians may mislead.
    pub fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for (&variant, servers) in &self.0 {
            for &server in servers.keys() {
                let is_high = |figure| self.median(variant, server, figure) > Some(DOUBTED_PERCENT);
                if is_high(Figure::RepeatedPercent) && is_high(Figure::LeftInCachePercent) {
                    doubts.push(format!("{variant}, {server}: the replay reread cached history"));
                }
                if is_high(Figure::JitPercent) && server == Server::Kafka {
                    doubts.push(format!("{variant}, {server}: the JIT was still compiling"));
                }
            }
        }
        doubts
    }
}

/// In the order in which one outweighs another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Pass,
    NotMeasured,
    Fail,
}

/// One of Tailrace's medians against its bound.
#[derive(Debug, Serialize)]
pub struct Check {
    pub what: String,
    pub measured: Option<f64>,
    /// Whether the bound is the most allowed, and not the least.
    pub is_ceiling: bool,
    pub bound: Option<f64>,
    pub grade: Grade,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub target: &'static str,
    pub grade: Grade,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub setup: Setup,
    /// What every connection used, unless it was plaintext.
    pub tls: Option<&'static str>,
    pub history_mib: u64,
    pub live_mb_per_s: u32,
    pub quota_mb_per_s: u32,
    pub timeline_step_ms: u64,
    pub results: Results,
    pub verdicts: Vec<Verdict>,
    pub warnings: Vec<String>,
}

//! The report as data. Its JSON form is this structure, field for field.

use std::collections::BTreeMap;

use serde::Serialize;

use super::doubt::{DOUBTS, Doubt};
use super::metric::METRICS;
use crate::measure::{Hardware, Sample};
use crate::scenario::Workload;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    format_version: u32,
    pub command: String,
    pub hardware: Hardware,
    pub generator_cpus: String,
    pub brokers: Vec<BrokerInfo>,
    /// What the TLS scenarios used.
    pub tls: Option<&'static str>,
    pub scenarios: Vec<ScenarioResult>,
    pub warnings: Vec<String>,
}

impl Report {
    pub fn new(hardware: Hardware, generator_cpus: String) -> Self {
        let unoptimised = cfg!(debug_assertions).then(|| "this is a debug build".to_owned());
        Self {
            format_version: FORMAT_VERSION,
            command: std::env::args().collect::<Vec<_>>().join(" "),
            hardware,
            generator_cpus,
            brokers: Vec::new(),
            tls: None,
            scenarios: Vec::new(),
            warnings: unoptimised.into_iter().collect(),
        }
    }

    pub fn add(&mut self, result: ScenarioResult) {
        for runs in &result.brokers {
            let (scenario, broker) = (result.workload.scenario, &runs.broker);
            let doubts = runs.doubts(&result.workload).into_iter();
            self.warnings.extend(doubts.map(|doubt| format!("{scenario}, {broker}: {doubt}")));
        }
        self.scenarios.push(result);
    }
}

/// A broker that the benchmark started itself.
#[derive(Debug, Serialize)]
pub struct BrokerInfo {
    pub name: String,
    pub version: String,
    pub cpus: String,
    pub start_s: f64,
}

#[derive(Debug, Serialize)]
pub struct ScenarioResult {
    pub workload: Workload,
    pub brokers: Vec<Runs>,
    /// With two brokers, the first one's median over the second's, by metric.
    pub ratios: BTreeMap<&'static str, f64>,
    /// A bare loop that took turns with them.
    pub limit: Option<Runs>,
}

impl ScenarioResult {
    pub fn new(workload: Workload, brokers: Vec<Runs>) -> Self {
        let mut ratios = BTreeMap::new();
        if let [first, second] = &brokers[..] {
            ratios.extend(first.summary.iter().filter_map(|(&key, spread)| {
                Some((key, spread.median / second.summary.get(key)?.median))
            }));
        }
        Self { workload, brokers, ratios, limit: None }
    }
}

/// One broker's repeats of one scenario.
#[derive(Debug, Serialize)]
pub struct Runs {
    pub broker: String,
    pub summary: BTreeMap<&'static str, Spread>,
    pub client_bound_runs: usize,
    pub samples: Vec<Sample>,
}

impl Runs {
    pub fn new(broker: &str, samples: Vec<Sample>) -> Self {
        let summary = METRICS.iter().filter_map(|metric| {
            Some((metric.key, Spread::of(samples.iter().filter_map(metric.of).collect())?))
        });
        Self {
            broker: broker.to_owned(),
            summary: summary.collect(),
            client_bound_runs: samples.iter().filter(|sample| sample.is_client_bound()).count(),
            samples,
        }
    }

    /// Whether most of them are too doubtful to be graded.
    pub fn is_doubtful(&self, workload: &Workload) -> bool {
        let is_doubtful =
            |s: &&Sample| DOUBTS.iter().any(|it| it.is_grave && (it.applies)(workload, s));
        self.samples.iter().filter(is_doubtful).count() * 2 > self.samples.len()
    }

    fn doubts(&self, workload: &Workload) -> Vec<String> {
        let doubt = |doubt: &Doubt| {
            let count = self.samples.iter().filter(|s| (doubt.applies)(workload, s)).count();
            (count > 0).then(|| format!("{} ({count} of {} runs)", doubt.text, self.samples.len()))
        };
        DOUBTS.iter().filter_map(doubt).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::Scenario;

    fn runs(megabytes: &[u64]) -> Runs {
        let sample = |mb: &u64| Sample {
            seconds: 2.0,
            requests: 1000,
            payload_bytes: mb * 1_000_000,
            ..Sample::default()
        };
        Runs::new("broker", megabytes.iter().map(sample).collect())
    }

    #[test]
    fn ratio_is_of_medians_and_unmeasured_figures_are_left_out() {
        let brokers = vec![runs(&[1800, 200, 600]), runs(&[100, 300])];
        let result = ScenarioResult::new(Workload::standard(Scenario::Produce), brokers);
        let spread = Spread { median: 300.0, min: 100.0, max: 900.0 };
        assert_eq!(result.brokers[0].summary["mb_per_s"], spread);
        assert_eq!(result.ratios["mb_per_s"], 3.0);
        assert!(!result.brokers[0].summary.contains_key("cpu_s_per_gb"));
    }

    #[test]
    fn run_that_missed_its_conditions_is_doubted() {
        let doubts = |scenario| runs(&[1]).doubts(&Workload::standard(scenario)).concat();
        assert_eq!(doubts(Scenario::Produce), "");
        assert!(doubts(Scenario::HotFetch).contains("page cache"));
        assert!(doubts(Scenario::Latency).contains("rate"));
    }
}

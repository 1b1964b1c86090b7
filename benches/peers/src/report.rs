//! Medians, ranges and grades, as a table in Markdown.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::contender::Kind;
use crate::run::Sample;

/// The least that the engine's rate may be, over that of each of these.
const TARGETS: [(Kind, f64); 2] = [(Kind::Raft, 1.0), (Kind::BareLoop, 0.8)];

/// By the number of logs, and the contender.
#[derive(Default)]
pub struct Table(BTreeMap<(usize, Kind), Vec<Sample>>);

impl Table {
    pub fn add(&mut self, logs: usize, kind: Kind, sample: Sample) {
        self.0.entry((logs, kind)).or_default().push(sample);
    }

    fn grade(&self, logs: usize, kind: Kind, (other, least): (Kind, f64)) -> Option<String> {
        let median = |kind| Some(rates(self.0.get(&(logs, kind))?).median);
        let ratio = median(kind)? / median(other)?;
        let grade = if ratio >= least { "met" } else { "**short**" };
        matches!(kind, Kind::Log | Kind::ShardLog).then(|| format!("{ratio:.2}, {grade}"))
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "| Logs | Contender | Thousand appends/s | CPU µs for each |")?;
        for (other, least) in TARGETS {
            write!(f, " Over `{}`: at least {least} |", other.name())?;
        }
        writeln!(f, "\n|---|---|---|---|---|---|")?;
        for (&(logs, kind), samples) in &self.0 {
            let cpu_us = Spread::of(samples.iter().map(|sample| sample.cpu_us));
            write!(f, "| {logs} | `{}` | {:.0} | {cpu_us:.1} |", kind.name(), rates(samples))?;
            for target in TARGETS {
                write!(f, " {} |", self.grade(logs, kind, target).unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// In thousands.
fn rates(samples: &[Sample]) -> Spread {
    Spread::of(samples.iter().map(|sample| sample.appends_per_s / 1e3))
}

struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    /// Of one value or more.
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = f64::midpoint(values[last / 2], values[values.len() / 2]);
        Self { median, min: values[0], max: values[last] }
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { median, min, max } = self;
        let digits = f.precision().unwrap_or(0);
        write!(f, "{median:.digits$} ({min:.digits$}-{max:.digits$})")
    }
}

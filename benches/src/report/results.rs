//! Every run of an experiment, by scenario and broker, with the medians and ranges of its figures.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::figure::{ByFigure, Figure, Measured, Spread};
use crate::measure::Sample;

pub const TAILRACE: &str = "tailrace";
pub const KAFKA: &str = "kafka";
/// The name of what does only the work that no broker can avoid. It comes after the brokers.
pub const BARE_LOOP: &str = "bare loop";

/// Why a run's figures may mislead. It becomes a warning.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Doubt {
    text: &'static str,
    /// Whether it can make a broker look worse by more than the noise. A check gets no verdict if
    /// most runs of either side have such a doubt.
    is_grave: bool,
}

impl Doubt {
    pub fn grave(text: &'static str) -> Self {
        Self { text, is_grave: true }
    }

    pub fn slight(text: &'static str) -> Self {
        Self { text, is_grave: false }
    }
}

/// One run of one scenario on one broker.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Run {
    /// The counts that a workload's figures come from.
    #[serde(flatten)]
    pub sample: Option<Sample>,
    pub(super) figures: ByFigure<f64>,
    /// Seconds from the start, and the value then.
    series: ByFigure<Vec<(f64, f64)>>,
    doubts: Vec<Doubt>,
}

impl Run {
    pub fn of(figures: impl IntoIterator<Item = (Figure, f64)>) -> Self {
        Self { figures: ByFigure(Vec::from_iter(figures)), ..Self::default() }
    }

    /// `None` leaves it unmeasured.
    pub fn set(&mut self, figure: Figure, value: impl Into<Option<f64>>) {
        assert!(self.get(figure).is_none(), "{} was measured twice", figure.label);
        self.figures.0.extend(value.into().map(|value| (figure, value)));
    }

    pub fn unset(&mut self, figure: Figure) {
        self.figures.0.retain(|&(other, _)| other != figure);
    }

    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.figures.get(figure).copied()
    }

    pub fn doubt_if(&mut self, applies: bool, doubt: Doubt) {
        self.doubts.extend(applies.then_some(doubt));
    }

    pub fn set_series(&mut self, figure: Figure, points: impl IntoIterator<Item = (f64, f64)>) {
        self.series.0.push((figure, Vec::from_iter(points)));
    }
}

/// One broker's repeats of one scenario.
#[derive(Debug, Default, Serialize)]
pub(super) struct Runs {
    pub broker: String,
    pub summary: ByFigure<Spread>,
    pub client_bound_runs: usize,
    #[serde(rename = "samples")]
    pub runs: Vec<Run>,
}

impl Runs {
    fn add(&mut self, run: Run) {
        self.client_bound_runs += usize::from(run.sample.iter().any(Sample::is_client_bound));
        self.runs.push(run);
        let figures = distinct(self.runs.iter().flat_map(|run| run.figures.figures()));
        let spread =
            |figure| Some((figure, Spread::of(self.runs.iter().flat_map(|r| r.get(figure)))?));
        self.summary = ByFigure(figures.into_iter().filter_map(spread).collect());
    }

    fn measured(&self, figure: Figure) -> Measured {
        let doubted = self.runs.iter().filter(|run| run.doubts.iter().any(|doubt| doubt.is_grave));
        Measured {
            figure,
            spread: self.summary.get(figure).copied(),
            is_client_bound: self.client_bound_runs * 2 > self.runs.len(),
            is_doubtful: doubted.count() * 2 > self.runs.len(),
        }
    }
}

/// One table of a report: a workload, a variant or a phase.
#[derive(Debug, Default, Serialize)]
pub(super) struct Scenario {
    pub name: String,
    /// Its parameters, if it is a workload.
    workload: Value,
    pub brokers: Vec<Runs>,
    /// The first one's medians over the second's.
    pub ratios: ByFigure<f64>,
}

impl Scenario {
    pub fn figures(&self) -> Vec<Figure> {
        distinct(self.brokers.iter().flat_map(|runs| runs.summary.figures()))
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Results(pub(super) Vec<Scenario>);

impl Results {
    /// Returns how many runs of it that broker has now had.
    pub fn add(&mut self, scenario: &str, broker: &str, run: Run) -> usize {
        let Scenario { brokers, ratios, .. } = self.scenario(scenario);
        let new = || Runs { broker: broker.to_owned(), ..Runs::default() };
        let runs = find_or_push(brokers, |runs| runs.broker == broker, new);
        runs.add(run);
        let count = runs.runs.len();
        // Whatever the order of their turns, a ratio is of Tailrace over another.
        brokers.sort_by_key(|runs| (runs.broker != TAILRACE, runs.broker == BARE_LOOP));
        if let [first, second, ..] = &brokers[..] {
            let ratio = |&(figure, spread): &(Figure, Spread)| {
                Some((figure, spread.median / second.summary.get(figure)?.median))
            };
            ratios.0 = first.summary.0.iter().filter_map(ratio).collect();
        }
        count
    }

    pub fn describe(&mut self, scenario: &str, workload: Value) {
        self.scenario(scenario).workload = workload;
    }

    pub fn discard(&mut self, scenario: &str) {
        self.0.retain(|other| other.name != scenario);
    }

    pub fn measured(&self, scenario: &str, broker: &str, figure: Figure) -> Measured {
        self.runs(scenario, broker).map_or(Measured::of(figure, []), |runs| runs.measured(figure))
    }

    /// At each point, the median of the runs that reached it.
    pub fn series(&self, scenario: &str, broker: &str, figure: Figure) -> Vec<(f64, f64)> {
        let runs = || self.runs(scenario, broker).into_iter().flat_map(|runs| &runs.runs);
        let point = |index: usize| {
            let points = || runs().filter_map(|run| run.series.get(figure)?.get(index));
            Some((points().next()?.0, Spread::of(points().map(|&(_, value)| value))?.median))
        };
        (0..).map_while(point).collect()
    }

    pub(super) fn doubts(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for Scenario { name, brokers, .. } in &self.0 {
            for Runs { broker, runs, .. } in brokers {
                let mut counts = BTreeMap::<_, usize>::new();
                for doubt in runs.iter().flat_map(|run| &run.doubts) {
                    *counts.entry(doubt.text).or_default() += 1;
                }
                warnings.extend(counts.into_iter().map(|(text, count)| {
                    format!("{name}, {broker}: {text} ({count} of {} runs)", runs.len())
                }));
            }
        }
        warnings
    }

    fn scenario(&mut self, name: &str) -> &mut Scenario {
        let new = || Scenario { name: name.to_owned(), ..Scenario::default() };
        find_or_push(&mut self.0, |scenario| scenario.name == name, new)
    }

    fn runs(&self, scenario: &str, broker: &str) -> Option<&Runs> {
        let scenario = self.0.iter().find(|other| other.name == scenario)?;
        scenario.brokers.iter().find(|runs| runs.broker == broker)
    }
}

fn find_or_push<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl Fn() -> T) -> &mut T {
    let index = list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    });
    &mut list[index]
}

/// In the order in which they first come.
fn distinct(figures: impl Iterator<Item = Figure>) -> Vec<Figure> {
    let mut seen = Vec::new();
    for figure in figures {
        find_or_push(&mut seen, |other| *other == figure, || figure);
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Figure = Figure::new("mb_per_s", "MB/s");
    const COST: Figure = Figure::new("cpu_s", "CPU-s");

    #[test]
    fn ratio_is_of_the_brokers_medians_and_unmeasured_figures_are_left_out() {
        let mut results = Results::default();
        let runs = [("a", 900.0), (BARE_LOOP, 1.0), ("b", 50.0), ("a", 100.0), ("b", 150.0)];
        for (broker, rate) in runs.into_iter().chain([("a", 300.0)]) {
            let mut run = Run::of([(RATE, rate)]);
            run.set(COST, None);
            results.add("produce", broker, run);
        }
        let spread = Spread { median: 300.0, min: 100.0, max: 900.0 };
        assert_eq!(results.measured("produce", "a", RATE).spread, Some(spread));
        assert_eq!(results.0[0].ratios.0, [(RATE, 3.0)]);
        assert_eq!(results.0[0].figures(), [RATE]);
    }

    #[test]
    fn ratio_is_tailraces_over_kafkas_whichever_ran_first() {
        let mut results = Results::default();
        results.add("storm", KAFKA, Run::of([(RATE, 2.0)]));
        results.add("storm", TAILRACE, Run::of([(RATE, 6.0)]));
        assert_eq!(results.0[0].ratios.0, [(RATE, 3.0)]);
    }

    #[test]
    fn figure_is_doubtful_once_most_runs_have_a_grave_doubt() {
        let mut results = Results::default();
        let doubtful_after = [false, true, true].map(|is_grave| {
            let run = Run { doubts: vec![Doubt { text: "odd", is_grave }], ..Run::default() };
            results.add("produce", "a", run);
            results.measured("produce", "a", RATE).is_doubtful
        });
        assert_eq!(doubtful_after, [false, false, true]);
        assert_eq!(results.doubts(), ["produce, a: odd (3 of 3 runs)"]);
    }

    #[test]
    fn series_is_the_median_of_the_runs_that_reached_each_point() {
        let mut results = Results::default();
        for points in [&[(0.0, 1.0)][..], &[(0.0, 3.0), (1.0, 7.0)]] {
            let mut run = Run::default();
            run.set_series(RATE, points.iter().copied());
            results.add("soak", "a", run);
        }
        assert_eq!(results.series("soak", "a", RATE), [(0.0, 2.0), (1.0, 7.0)]);
    }
}

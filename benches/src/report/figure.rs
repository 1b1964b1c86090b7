//! What is measured, and its values over several runs.

use serde::{Serialize, Serializer};

/// One thing that a run measures. Each experiment declares its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Figure {
    /// Its name in JSON.
    key: &'static str,
    /// Its name in tables, with its unit.
    #[serde(skip)]
    pub label: &'static str,
    #[serde(skip)]
    pub(super) is_headline: bool,
}

impl Figure {
    pub const fn new(key: &'static str, label: &'static str) -> Self {
        Self { key, label, is_headline: false }
    }

    /// One that is also shown as each run ends.
    pub const fn headline(key: &'static str, label: &'static str) -> Self {
        Self { key, label, is_headline: true }
    }
}

/// A map that keeps the order in which tables show its figures.
#[derive(Debug, Clone, Default)]
pub(super) struct ByFigure<T>(pub Vec<(Figure, T)>);

impl<T> ByFigure<T> {
    pub fn get(&self, figure: Figure) -> Option<&T> {
        self.0.iter().find(|(other, _)| *other == figure).map(|(_, value)| value)
    }

    pub fn figures(&self) -> impl Iterator<Item = Figure> {
        self.0.iter().map(|&(figure, _)| figure)
    }
}

impl<T: Serialize> Serialize for ByFigure<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(figure, value)| (figure.key, value)))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

/// A figure's values on one side of a check.
#[derive(Debug, Clone, Copy)]
pub struct Measured {
    pub(super) figure: Figure,
    /// `None` if no run measured it.
    pub spread: Option<Spread>,
    /// Whether the client was the limit in most runs.
    pub(super) is_client_bound: bool,
    /// Whether most runs have a grave doubt.
    pub(super) is_doubtful: bool,
}

impl Measured {
    pub fn of(figure: Figure, values: impl IntoIterator<Item = f64>) -> Self {
        Self { figure, spread: Spread::of(values), is_client_bound: false, is_doubtful: false }
    }

    pub fn median(self) -> Option<f64> {
        Some(self.spread?.median)
    }

    /// Its highest run alone.
    pub fn highest(self) -> Self {
        Self { spread: Spread::of(self.spread.map(|spread| spread.max)), ..self }
    }
}

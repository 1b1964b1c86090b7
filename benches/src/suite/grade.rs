//! One figure over another, and the bound that the ratio is to keep.

use std::fmt;

use serde::Serialize;

use crate::report::Spread;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Bound {
    pub fn admits(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(least) => ratio >= least,
            Self::AtMost(most) => ratio <= most,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(f, "at least {least}"),
            Self::AtMost(most) => write!(f, "at most {most}"),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Grade {
    pub name: String,
    pub unit: &'static str,
    pub measured: Spread,
    pub yardstick: Spread,
    /// Of the medians.
    pub ratio: f64,
    pub bound: Option<Bound>,
    pub is_met: Option<bool>,
    /// Whether the client was the limit in most runs of either side.
    pub is_client_bound: bool,
    /// Whether most runs of either side have a grave warning. If so, there is no verdict.
    pub is_doubtful: bool,
}

impl Grade {
    /// `None` unless both sides were measured.
    pub fn new(
        name: impl Into<String>,
        unit: &'static str,
        sides: [Option<Spread>; 2],
        bound: Option<Bound>,
    ) -> Option<Self> {
        let (name, measured, yardstick) = (name.into(), sides[0]?, sides[1]?);
        let ratio = measured.median / yardstick.median;
        let is_met = bound.map(|bound| bound.admits(ratio));
        let (is_client_bound, is_doubtful) = (false, false);
        Some(Self {
            name,
            unit,
            measured,
            yardstick,
            ratio,
            bound,
            is_met,
            is_client_bound,
            is_doubtful,
        })
    }

    /// For a figure that is to be no more than `most` times its yardstick.
    pub fn at_most(
        name: &str,
        unit: &'static str,
        sides: [Vec<f64>; 2],
        most: f64,
    ) -> Option<Self> {
        Self::new(name, unit, sides.map(Spread::of), Some(Bound::AtMost(most)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_are_graded_in_the_bounds_direction() {
        let sides = [vec![1.0, 6.0, 90.0], vec![2.0]].map(Spread::of);
        let is_met = |bound| Grade::new("", "", sides, Some(bound)).unwrap().is_met;
        let bounds =
            [Bound::AtLeast(3.0), Bound::AtLeast(3.1), Bound::AtMost(3.0), Bound::AtMost(2.9)];
        assert_eq!(bounds.map(is_met), [true, false, true, false].map(Some));
        assert!(Grade::new("", "", [sides[0], None], None).is_none());
    }
}

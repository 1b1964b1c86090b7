//! Holds medians against their bounds. What was not measured never passes, and hides no failure.

use serde::Serialize;

use super::figure::{Figure, Measured, Spread};

/// On a median, or where there is a yardstick, on the ratio of the two medians.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// All of the range is below all of the yardstick's. Ranges that overlap decide nothing.
    WhollyBelow,
}

/// In the order in which one outweighs another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Met,
    /// Not measured, or not well enough to decide.
    Open,
    Short,
}

/// One row of a verdict.
#[derive(Debug, Serialize)]
pub struct Check {
    pub(super) what: String,
    pub(super) figure: Figure,
    pub(super) measured: Option<Spread>,
    pub(super) yardstick: Option<Spread>,
    pub(super) ratio: Option<f64>,
    /// A row with none is only shown, and has no grade.
    pub(super) bound: Option<Bound>,
    pub(super) grade: Option<Grade>,
    pub(super) remarks: Vec<&'static str>,
}

impl Check {
    /// Bounds the figure itself.
    pub fn of(what: impl ToString, measured: Measured, bound: impl Into<Option<Bound>>) -> Self {
        let unit = Measured::of(measured.figure, [1.0]);
        Self { yardstick: None, ratio: None, ..Self::ratio(what, [measured, unit], bound) }
    }

    /// Bounds the first side over the second.
    pub fn ratio(
        what: impl ToString,
        sides: [Measured; 2],
        bound: impl Into<Option<Bound>>,
    ) -> Self {
        let [measured, yardstick] = sides.map(|side| side.spread);
        let both = measured.zip(yardstick);
        let bound = bound.into();
        let is_doubtful = sides.iter().any(|side| side.is_doubtful);
        let is_client_bound = sides.iter().any(|side| side.is_client_bound);
        let remarks =
            [is_client_bound.then_some("client-bound"), is_doubtful.then_some("doubtful")];
        let grade = |bound| match both {
            Some((measured, yardstick)) if !is_doubtful => grade(measured, yardstick, bound),
            _ => Grade::Open,
        };
        Self {
            what: what.to_string(),
            figure: sides[0].figure,
            measured,
            yardstick,
            ratio: both.map(|(measured, yardstick)| measured.median / yardstick.median),
            bound,
            grade: bound.map(grade),
            remarks: remarks.into_iter().flatten().collect(),
        }
    }

    /// For a reason that could have made it pass, but not fail.
    pub fn distrust_pass(&mut self, reason: &'static str) {
        self.grade = self.grade.max(Some(Grade::Open));
        self.remarks.push(reason);
    }
}

fn grade(measured: Spread, yardstick: Spread, bound: Bound) -> Grade {
    let ratio = measured.median / yardstick.median;
    match bound {
        Bound::AtLeast(least) if ratio >= least => Grade::Met,
        Bound::AtMost(most) if ratio <= most => Grade::Met,
        Bound::WhollyBelow if measured.max < yardstick.min => Grade::Met,
        Bound::WhollyBelow if measured.min < yardstick.max => Grade::Open,
        _ => Grade::Short,
    }
}

/// A target, which has the worst grade of its checks.
#[derive(Debug, Serialize)]
pub struct Verdict {
    pub target: &'static str,
    pub grade: Option<Grade>,
    pub(super) checks: Vec<Check>,
}

impl Verdict {
    pub fn new(target: &'static str, checks: impl IntoIterator<Item = Check>) -> Self {
        let checks = Vec::from_iter(checks);
        Self { target, grade: checks.iter().filter_map(|check| check.grade).max(), checks }
    }

    pub fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    /// For runs that measure nothing.
    pub fn leave_open(&mut self) {
        let grades = self.checks.iter_mut().map(|check| &mut check.grade).chain([&mut self.grade]);
        grades.flatten().for_each(|grade| *grade = Grade::Open);
    }
}

#[cfg(test)]
mod tests {
    use super::Bound::*;
    use super::Grade::*;
    use super::*;

    fn measured(values: &[f64]) -> Measured {
        Measured::of(Figure::new("", ""), values.iter().copied())
    }

    #[test]
    fn medians_are_graded_in_the_bounds_direction() {
        let sides = [measured(&[1.0, 6.0, 90.0]), measured(&[2.0])];
        let bounds = [AtLeast(3.0), AtLeast(3.1), AtMost(3.0), AtMost(2.9)];
        let grades = bounds.map(|bound| Check::ratio("", sides, bound).grade);
        assert_eq!(grades, [Met, Short, Met, Short].map(Some));
        assert_eq!(Check::ratio("", sides, None).grade, None);
    }

    #[test]
    fn missing_or_doubtful_side_leaves_a_check_open() {
        let doubtful = Measured { is_doubtful: true, ..measured(&[1.0]) };
        for yardstick in [measured(&[]), doubtful] {
            for bound in [AtLeast(2.0), AtMost(2.0)] {
                assert_eq!(
                    Check::ratio("", [measured(&[9.0]), yardstick], bound).grade,
                    Some(Open)
                );
            }
        }
    }
}

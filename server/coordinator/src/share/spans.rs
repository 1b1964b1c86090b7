//! [`Spans`]: a value for each of some offsets, kept once for each run of offsets that share it.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Spans<T> {
    /// By first offset, each with its end. None is empty, and none overlaps another.
    runs: BTreeMap<i64, (i64, T)>,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Spans { runs: BTreeMap::new() }
    }
}

impl<T: Clone + PartialEq> Spans<T> {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    /// The offset after the last that has a value.
    pub fn end(&self) -> Option<i64> {
        self.runs.last_key_value().map(|(_, (end, _))| *end)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<i64>, &T)> {
        self.runs.iter().map(|(&first, (end, value))| (first..*end, value))
    }

    /// Cuts `range` into runs, in order, with those that have no value.
    pub fn within(&self, range: Range<i64>) -> impl Iterator<Item = (Range<i64>, Option<&T>)> {
        let Range { start: mut at, end: stop } = range;
        std::iter::from_fn(move || {
            if at >= stop {
                return None;
            }
            let (end, value) = match self.runs.range(..=at).next_back() {
                Some((_, (end, value))) if *end > at => (*end, Some(value)),
                _ => (self.runs.range(at..).next().map_or(stop, |(&first, _)| first), None),
            };
            let first = std::mem::replace(&mut at, end.min(stop));
            Some((first..at, value))
        })
    }

    /// Gives each run in `range` the value that `change` makes of its own.
    pub fn update(&mut self, range: Range<i64>, mut change: impl FnMut(Option<&T>) -> Option<T>) {
        if range.is_empty() {
            return;
        }
        self.split(range.start);
        self.split(range.end);
        let changed =
            Vec::from_iter(self.within(range.clone()).map(|(run, old)| (run, change(old))));
        for (run, value) in changed {
            match value {
                Some(value) => self.runs.insert(run.start, (run.end, value)),
                None => self.runs.remove(&run.start),
            };
            self.join(run.start);
        }
        self.join(range.end);
    }

    pub fn drop_before(&mut self, offset: i64) {
        self.split(offset);
        self.runs = self.runs.split_off(&offset);
    }

    /// Has no run cross `at`.
    fn split(&mut self, at: i64) {
        if let Some((_, (end, value))) = self.runs.range_mut(..at).next_back()
            && *end > at
        {
            let rest = (std::mem::replace(end, at), value.clone());
            self.runs.insert(at, rest);
        }
    }

    /// Makes one of the runs that meet at `at`, if they are alike.
    fn join(&mut self, at: i64) {
        let mut nearest = self.runs.range_mut(..=at).rev();
        if let (Some((&first, (end, value))), Some((_, (earlier_end, earlier)))) =
            (nearest.next(), nearest.next())
            && (first, *earlier_end) == (at, at)
            && value == earlier
        {
            *earlier_end = *end;
            self.runs.remove(&at);
        }
    }
}

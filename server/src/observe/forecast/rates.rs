//! How fast logs are written, in bytes a second.
//!
//! Segments say so as soon as a broker has started. They are read by their records' times, so that a
//! copied directory or a rebuilt replica does not look like a flood. Counts of appended bytes add what
//! segments cannot tell: bursts, and what has been deleted since.

use std::collections::VecDeque;

use super::course::Segment;
use super::{DAY, HOUR};

/// No rate is taken over less, or one batch would be a torrent.
const SHORTEST: f64 = 5.0;
/// What counts as now, for a load that has just begun.
const LATELY: f64 = 300.0;

/// Bytes that are taken to have been written evenly between two times.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    from: f64,
    to: f64,
    bytes: f64,
}

impl Stretch {
    /// The bytes after `from`, and up to `to`.
    fn within(&self, from: f64, to: f64) -> f64 {
        let until = |time: f64| match time {
            _ if time >= self.to => 1.0,
            _ if time <= self.from => 0.0,
            _ => (time - self.from) / (self.to - self.from),
        };
        self.bytes * (until(to) - until(from))
    }
}

/// What a log's segments tell of its last day.
#[derive(Clone, Debug)]
pub struct Past {
    /// How far back they tell all that was written. At most a day.
    pub span: f64,
    /// The time of the oldest record, or a guess at it.
    pub oldest: Option<f64>,
    /// Whether the records' times are too far behind their writing to give a rate.
    pub is_stale: bool,
    stretches: Vec<Stretch>,
}

impl Past {
    pub fn of(segments: &[Segment]) -> Past {
        let (mut stretches, mut since, mut previous) = (Vec::new(), None, None::<f64>);
        let filled = || segments.iter().filter(|it| it.bytes > 0.0);
        for segment in filled() {
            let floor = previous.unwrap_or(f64::MIN);
            let to = end_of(segment).max(floor);
            let first = segment.first.map(|it| if it > to { segment.opened } else { it });
            match first.or(previous).filter(|_| !segment.is_clean) {
                Some(from) => {
                    let from = from.clamp(floor, to);
                    since.get_or_insert(from);
                    let stretch = Stretch { from, to, bytes: segment.bytes };
                    stretches.extend((to > -DAY).then_some(stretch));
                }
                None => since = Some(to),
            }
            previous = Some(to);
        }
        let oldest = filled().next().map(|first| {
            // It is taken to have filled as fast as the next, and for no longer.
            let took = filled().nth(1).map_or(0.0, |next| {
                (end_of(next) - end_of(first)).max(0.0) * (first.bytes / next.bytes).min(1.0)
            });
            first.first.unwrap_or(end_of(first) - took).min(end_of(first))
        });
        let span = since.map_or(0.0, |it| (-it).min(DAY));
        let lag = filled().next_back().map_or(0.0, |it| it.written - it.newest);
        let is_stale = stretches.is_empty() || lag > LATELY.max(span / 10.0);
        Past { span, oldest, is_stale, stretches }
    }

    /// The average over `span`, which is at least its own.
    pub fn rate(&self, span: f64) -> f64 {
        let bytes = self.stretches.iter().fold(0.0, |sum, it| sum + it.within(-DAY, 0.0));
        bytes / span.max(SHORTEST)
    }
}

fn end_of(segment: &Segment) -> f64 {
    segment.newest.min(segment.written).min(0.0)
}

/// The time that a peak must last: an hour of a day's history, and as much of a shorter one.
fn peak_width(span: f64) -> f64 {
    (span * HOUR / DAY).max(SHORTEST)
}

/// The highest rate of some logs together, in the last `span`.
pub fn busiest<'a>(logs: impl Iterator<Item = &'a Past>, span: f64) -> f64 {
    let (width, mut slots) = (peak_width(span), [0.0; 24]);
    for stretch in logs.flat_map(|it| &it.stretches) {
        let [newest, oldest] = [stretch.to, stretch.from].map(|it| (-it / width) as usize);
        for (index, slot) in slots.iter_mut().enumerate().take(oldest.min(23) + 1).skip(newest) {
            *slot += stretch.within(-width * (index + 1) as f64, -width * index as f64);
        }
    }
    slots.into_iter().fold(0.0, f64::max) / width
}

/// What has been appended to one log while the broker ran, with older bytes counting for less.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The time since the first append.
    pub age: f64,
    daily_bytes: f64,
    late_bytes: f64,
}

impl Pace {
    /// Bytes count for this long on average, as in a window of a day.
    const MEMORY: f64 = DAY / 2.0;

    pub fn advance(&mut self, elapsed: f64, bytes: f64) {
        self.age += elapsed;
        self.daily_bytes = self.daily_bytes * (-elapsed / Pace::MEMORY).exp() + bytes;
        self.late_bytes = self.late_bytes * (-elapsed / LATELY).exp() + bytes;
    }

    pub fn average(&self) -> f64 {
        self.over(self.daily_bytes, Pace::MEMORY)
    }

    pub fn lately(&self) -> f64 {
        self.over(self.late_bytes, LATELY)
    }

    /// What has faded to less than a byte is nothing, so that a log can become idle.
    fn over(&self, bytes: f64, memory: f64) -> f64 {
        bytes.floor() / (memory * -(-self.age.max(SHORTEST) / memory).exp_m1())
    }
}

/// A day of one volume's appends: at most one sample a minute, or one a second of the latest.
#[derive(Debug, Default)]
pub struct Trace {
    /// The time since the trace began, and the bytes until then.
    samples: VecDeque<(f64, f64)>,
    /// The samples before this one have been thinned.
    thinned: usize,
}

impl Trace {
    pub fn advance(&mut self, elapsed: f64, bytes: f64) {
        if self.samples.is_empty() {
            self.samples.push_back((0.0, 0.0));
            self.thinned = 1;
        }
        let (time, total) = self.samples[self.samples.len() - 1];
        let now = time + elapsed;
        self.samples.push_back((now, total + bytes));
        while self.samples[self.thinned].0 < now - LATELY {
            if self.samples[self.thinned].0 - self.samples[self.thinned - 1].0 < 60.0 {
                self.samples.remove(self.thinned);
            } else {
                self.thinned += 1;
            }
        }
        while self.thinned > 1 && self.samples[1].0 < now - DAY {
            self.samples.pop_front();
            self.thinned -= 1;
        }
    }

    /// The rate of its busiest stretch, or of the last minutes if that is higher.
    pub fn peak(&self, span: f64) -> f64 {
        let width = peak_width(span);
        let rate = |&(time, total): &(f64, f64), width| (total - self.until(time - width)) / width;
        let lately = self.samples.back().map_or(0.0, |it| rate(it, width.min(LATELY)));
        self.samples.iter().map(|it| rate(it, width)).fold(lately, f64::max)
    }

    fn until(&self, time: f64) -> f64 {
        let after = self.samples.partition_point(|it| it.0 <= time).min(self.samples.len() - 1);
        let (before, after) = (self.samples[after.saturating_sub(1)], self.samples[after]);
        let stretch = Stretch { from: before.0, to: after.0, bytes: after.1 - before.1 };
        before.1 + stretch.within(f64::MIN, time)
    }

    #[cfg(test)]
    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }
}

//! When a forecast is worth a line in the log. A line that came every time would be ignored.

use tailrace_report::disk::Volume;

use super::{HOUR, NEVER};

/// A forecast must rest on a history of this share of the time that it looks ahead.
const EVIDENCE: f64 = 0.01;
/// A warning stands for at least this long, and ends only when its cause has been gone for as long.
const QUIET: f64 = 600.0;
const REPEAT_EVERY: f64 = 6.0 * HOUR;
/// It is repeated sooner if only this share of the time is left.
const WORSE: f64 = 0.25;

#[derive(Debug, PartialEq, Eq)]
pub enum Say {
    Warning,
    AllClear,
}

/// One volume's. Its times count from any fixed moment.
#[derive(Default)]
pub struct Warning {
    /// When it last warned, and how long was then left.
    warned: Option<(f64, f64)>,
    last_in_danger: f64,
}

impl Warning {
    pub fn review(&mut self, now: f64, volume: &Volume) -> Option<Say> {
        let left = volume.full_at_peak_in_seconds.unwrap_or(NEVER);
        if !volume.fills_first {
            let is_over = now - self.last_in_danger >= QUIET;
            return self.warned.take_if(|_| is_over).map(|_| Say::AllClear);
        }
        self.last_in_danger = now;
        let is_due = self.warned.is_none_or(|(at, was_left)| {
            now - at >= if left < was_left * WORSE { QUIET } else { REPEAT_EVERY }
        });
        (is_due && volume.observed_seconds >= left * EVIDENCE).then(|| {
            self.warned = Some((now, left));
            Say::Warning
        })
    }
}

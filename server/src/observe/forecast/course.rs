//! How one log's size will go, if it is written at an even rate.
//!
//! The segments that exist are released one by one, by the rules of the engine's retention. Those yet
//! to be written would make a sawtooth with no end, so the log is taken to stay at the top of it.

use tailrace_report::disk::Limit;

use super::NEVER;

/// Compaction is taken to bound a log once it has dropped this share of the records that it saw.
const SETTLED_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub bytes: f64,
    pub offsets: f64,
    /// The time of its first record, if that is known.
    pub first: Option<f64>,
    /// The time of its newest record, which a producer may have put in the future.
    pub newest: f64,
    pub opened: f64,
    pub written: f64,
    pub is_clean: bool,
    /// Retention may not take it, since its upload is overdue.
    pub is_stuck: bool,
}

/// A topic's settings. A limit that is not set is infinite.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub retention: f64,
    pub retention_bytes: f64,
    pub roll: f64,
    pub segment_bytes: f64,
    pub compaction: Option<Compaction>,
    pub awaits_upload: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub dirty_ratio: f64,
    pub min_lag: f64,
    pub max_lag: f64,
}

/// When retention is checked.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    pub next: f64,
    pub every: f64,
}

impl Checks {
    fn first_after(&self, time: f64) -> f64 {
        self.next + ((time - self.next).max(0.0) / self.every).ceil() * self.every
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release {
    pub at: f64,
    pub bytes: f64,
}

#[derive(Clone, Debug)]
pub struct Course {
    /// In bytes a second.
    pub rate: f64,
    /// When it stops growing.
    pub settles_at: f64,
    /// In order, and none of them never.
    pub releases: Vec<Release>,
    /// Infinite if it has no bound.
    pub steady_bytes: f64,
    pub limit: Limit,
}

/// `segments` ends with the active one.
pub fn course(segments: &[Segment], policy: &Policy, rate: f64, checks: Checks) -> Course {
    let retained = under_retention(segments, policy, rate, checks);
    let Some(compaction) = &policy.compaction else { return retained };
    let size: f64 = segments.iter().map(|it| it.bytes).sum();
    match compacted_bytes(segments, policy, compaction, rate) {
        Some(steady_bytes) if steady_bytes < retained.steady_bytes => Course {
            rate,
            settles_at: time_to_write(steady_bytes - size, rate),
            releases: Vec::new(),
            steady_bytes,
            limit: Limit::Compaction,
        },
        None if retained.limit == Limit::Nothing => Course { limit: Limit::Unknown, ..retained },
        _ => retained,
    }
}

fn under_retention(segments: &[Segment], policy: &Policy, rate: f64, checks: Checks) -> Course {
    let active = segments.last().copied().unwrap_or_default();
    let opened = if active.bytes > 0.0 { active.opened } else { 0.0 };
    let rolls_at = time_to_write(policy.segment_bytes - active.bytes, rate)
        .min((opened + policy.roll).max(0.0));
    let is_stuck = |it: &Segment| it.is_stuck && policy.awaits_upload;

    let size: f64 = segments.iter().map(|it| it.bytes).sum();
    let (mut releases, mut later_bytes, mut last) = (Vec::new(), size, 0.0_f64);
    for (index, segment) in segments.iter().enumerate() {
        later_bytes -= segment.bytes;
        let mut bytes = segment.bytes;
        let mut by_time = if bytes > 0.0 { segment.newest + policy.retention } else { 0.0 };
        let mut by_size = time_to_write(policy.retention_bytes - later_bytes, rate);
        let is_expired = bytes > 0.0 && by_time <= 0.0;
        if index + 1 == segments.len() && rate > 0.0 && !is_expired {
            // Its last record is yet to come, and will be as early or late as the one before.
            let skew = if bytes > 0.0 { segment.newest - segment.written } else { 0.0 };
            by_time = rolls_at + (skew + policy.retention).max(0.0);
            by_size += rolls_at;
            bytes += rate * rolls_at;
        }
        last = if is_stuck(segment) { NEVER } else { last.max(by_time.min(by_size)) };
        if bytes > 0.0 && last < NEVER {
            releases.push(Release { at: checks.first_after(last), bytes });
        }
    }

    let overhang = segment_bytes(policy, rate) + rate * checks.every;
    let by_time = written_in(policy.retention, rate) + overhang;
    let by_size = policy.retention_bytes + overhang;
    let (steady_bytes, limit) = if segments.iter().any(is_stuck) {
        (NEVER, Limit::Uploads)
    } else if by_time.min(by_size) == NEVER {
        (NEVER, Limit::Nothing)
    } else if by_time <= by_size {
        (by_time, Limit::Time)
    } else if rate > 0.0 {
        (by_size, Limit::Size)
    } else {
        (size - releases.iter().map(|it| it.bytes).sum::<f64>(), Limit::Size)
    };
    let settles_at = last.max(rolls_at + time_to_write(steady_bytes, rate));
    Course { rate, settles_at, releases, steady_bytes, limit }
}

/// The size before a pass, if the keys stay as many as they are. `None` if nothing suggests that.
fn compacted_bytes(
    segments: &[Segment],
    policy: &Policy,
    compaction: &Compaction,
    rate: f64,
) -> Option<f64> {
    let sum = |is_clean: bool| {
        let chosen = segments.iter().filter(|it| it.is_clean == is_clean);
        chosen.fold((0.0, 0.0), |sum, it| (sum.0 + it.bytes, sum.1 + it.offsets))
    };
    let ((clean_bytes, clean_offsets), (dirty_bytes, dirty_offsets)) = (sum(true), sum(false));
    if rate == 0.0 {
        return Some(clean_bytes + dirty_bytes);
    }
    // The dirty part tells how large the clean part was before any pass.
    let has_shrunk = dirty_offsets > 0.0
        && clean_bytes <= SETTLED_SHARE * clean_offsets * dirty_bytes / dirty_offsets;
    let ratio = compaction.dirty_ratio.min(0.999);
    let due_bytes = (clean_bytes * ratio / (1.0 - ratio)).min(rate * compaction.max_lag);
    let spared_bytes = segment_bytes(policy, rate) + rate * compaction.min_lag;
    // An open transaction, or passes that fail, leave more than a pass would.
    let keeps_up = dirty_bytes <= 2.0 * (due_bytes + spared_bytes);
    (clean_offsets > 0.0 && has_shrunk && keeps_up)
        .then_some(clean_bytes + due_bytes + spared_bytes)
}

fn segment_bytes(policy: &Policy, rate: f64) -> f64 {
    policy.segment_bytes.min(rate * policy.roll)
}

fn time_to_write(bytes: f64, rate: f64) -> f64 {
    if bytes <= 0.0 { 0.0 } else { bytes / rate }
}

fn written_in(time: f64, rate: f64) -> f64 {
    if time == NEVER { NEVER } else { time * rate }
}

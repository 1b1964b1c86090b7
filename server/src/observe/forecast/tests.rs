//! The model, on invented logs.

use tailrace_report::disk::{Limit, Volume};

use super::course::{Checks, Compaction, Course, Policy, Segment, course};
use super::rates::{Pace, Past, Trace, busiest};
use super::warning::{Say, Warning};
use super::{DAY, HOUR, NEVER, volume};

const GIB: f64 = (1_u64 << 30) as f64;
const CHECKS: Checks = Checks { next: 0.0, every: 300.0 };

/// The broker's defaults.
const WEEK: Policy = Policy {
    retention: 7.0 * DAY,
    retention_bytes: NEVER,
    roll: 12.0 * HOUR,
    segment_bytes: GIB,
    compaction: None,
    awaits_upload: false,
};

const COMPACTED: Policy = Policy {
    retention: NEVER,
    compaction: Some(Compaction { dirty_ratio: 0.5, min_lag: 0.0, max_lag: NEVER }),
    ..WEEK
};

fn segment(from: f64, to: f64, bytes: f64) -> Segment {
    let (first, offsets) = (Some(from), bytes / 100.0);
    Segment { bytes, offsets, first, newest: to, opened: from, written: to, ..Segment::default() }
}

/// A log that has been written at `rate` until now, in segments of `each` seconds.
fn even(count: u32, each: f64, rate: f64) -> Vec<Segment> {
    let ends = (0..count).rev().map(|index| -f64::from(index) * each);
    ends.map(|end| segment(end - each, end, rate * each)).collect()
}

fn forecast(room: f64, average: &[Course], peak: &[Course]) -> Volume {
    volume::forecast(Volume { usable_bytes: room as u64, ..Volume::default() }, average, peak)
}

fn rate_of(segments: &[Segment]) -> f64 {
    let past = Past::of(segments);
    past.rate(past.span)
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.01, "{found} is not about {expected}");
}

#[test]
fn disk_with_hours_left_and_a_release_in_two_days_warns() {
    // The last day has two busy hours, and the oldest segment closed five days ago.
    let (average, peak) = (3.37 * GIB / DAY, 5.0 * GIB / DAY);
    let busy_bytes = peak * 2.0 * HOUR;
    let log = [
        segment(-5.2 * DAY, -5.0 * DAY, GIB),
        segment(-5.0 * DAY, -DAY, (36.6 - 1.0 - 3.37) * GIB),
        segment(-DAY, -22.0 * HOUR, busy_bytes),
        segment(-22.0 * HOUR, -HOUR, (average * DAY - busy_bytes) * 21.0 / 22.0),
        segment(-HOUR, 0.0, (average * DAY - busy_bytes) / 22.0),
    ];
    let rates = [rate_of(&log), busiest([Past::of(&log)].iter(), DAY)];
    assert_near(rates[0], average);
    assert_near(rates[1], peak);

    let used: f64 = log.iter().map(|it| it.bytes).sum();
    assert_near(used, 36.6 * GIB);
    let [average, peak] = rates.map(|rate| [course(&log, &WEEK, rate, CHECKS)]);
    let volume = forecast(39.1 * GIB - used, &average, &peak);
    assert_near(volume.full_in_seconds.unwrap(), 17.8 * HOUR);
    assert_near(volume.full_at_peak_in_seconds.unwrap(), 12.0 * HOUR);
    assert_eq!(volume.next_release_in_seconds, Some(2.0 * DAY));
    assert!(volume.fills_first);
    assert_eq!(
        volume.summary,
        "Full in 18 hours at the average rate and 12 hours at the peak; retention next frees \
         1.0 GiB in 2 days, which is too late."
    );
    let volume = Volume { observed_seconds: DAY, ..volume };
    assert_eq!(Warning::default().review(0.0, &volume), Some(Say::Warning));
}

#[test]
fn log_that_retention_keeps_level_never_fills_its_disk() {
    let rate = GIB / DAY;
    let level = [course(&even(15, 12.0 * HOUR, rate), &WEEK, rate, CHECKS)];
    assert_near(level[0].steady_bytes, 7.5 * GIB);
    let volume = forecast(0.1 * GIB, &level, &level);
    assert_eq!((volume.full_in_seconds, volume.fills_first), (None, false));
    assert_eq!(volume.next_release_bytes, 1 << 29);
}

#[test]
fn small_release_does_not_hide_that_the_disk_fills() {
    let brief = Policy { retention: HOUR, roll: 600.0, ..WEEK };
    let courses = [
        course(&even(6, 600.0, 1.0), &brief, 1.0, CHECKS),
        course(&even(2, HOUR, 1e4), &WEEK, 1e4, CHECKS),
    ];
    let volume = forecast(1e4 * DAY, &courses, &courses);
    assert_eq!(volume.next_release_in_seconds, Some(600.0));
    assert_near(volume.full_in_seconds.unwrap(), DAY);
    assert!(volume.fills_first && volume.summary.ends_with("but does not keep up."), "{volume:?}");
}

#[test]
fn small_release_does_not_hide_a_peak_that_fills_the_disk_in_hours() {
    let (brief, log) =
        (Policy { retention: 6.0 * HOUR, roll: 600.0, ..WEEK }, even(36, 600.0, 1.0));
    let [average, peak] = [1.0, 10.0].map(|rate| [course(&log, &brief, rate, CHECKS)]);
    let volume = forecast(12.0 * HOUR, &average, &peak);
    assert_eq!((volume.full_in_seconds, volume.next_release_in_seconds), (None, Some(600.0)));
    assert!(volume.fills_first, "{volume:?}");
}

#[test]
fn records_that_are_stamped_long_before_they_are_written_give_no_rate() {
    let mirrored = Segment { written: 0.0, ..segment(-13.0 * HOUR, -12.0 * HOUR, 1e9) };
    assert!(Past::of(&[mirrored]).is_stale && !Past::of(&even(2, HOUR, 1.0)).is_stale);
}

#[test]
fn only_a_near_end_is_a_warning() {
    let at =
        |rate| [course(&even(1, HOUR, 1.0), &Policy { retention: NEVER, ..WEEK }, rate, CHECKS)];
    assert!(!forecast(31.0 * DAY, &at(1.0), &at(30.0)).fills_first);
    assert!(forecast(31.0 * DAY, &at(1.0), &at(32.0)).fills_first);
    assert!(forecast(29.0 * DAY, &at(1.0), &at(1.0)).fills_first);
    assert_eq!(
        forecast(1.0, &[], &[]).summary,
        "Nothing is being written; retention has nothing to free."
    );
    let full = forecast(0.0, &[], &[]);
    assert_eq!((full.full_in_seconds, full.fills_first), (Some(0.0), true));
}

/// Writes a second at a time under the engine's rules. Returns the most that the log has yet held.
fn play(log: &mut Vec<Segment>, policy: &Policy, rate: f64, every: u32, seconds: u32) -> Vec<f64> {
    let size = |log: &[Segment]| log.iter().map(|it| it.bytes).sum::<f64>();
    let mut highs = vec![size(log)];
    for second in 1..=seconds {
        let now = f64::from(second);
        let has_room = |it: &Segment| {
            it.bytes + rate <= policy.segment_bytes && now - it.opened <= policy.roll
        };
        let active = log.pop_if(|it| has_room(it)).unwrap_or(segment(now - 1.0, now, 0.0));
        log.push(segment(active.opened, now, active.bytes + rate));
        highs.push(size(log).max(highs[highs.len() - 1]));
        while second % every == 0
            && (log[0].newest < now - policy.retention || size(&log[1..]) >= policy.retention_bytes)
        {
            log.remove(0);
        }
    }
    for it in log {
        *it = segment(it.opened - f64::from(seconds), it.newest - f64::from(seconds), it.bytes);
    }
    highs
}

#[test]
fn forecast_agrees_with_a_log_that_is_played_out() {
    const RATE: f64 = 100.0;
    let checks = Checks { next: 10.0, every: 10.0 };
    let timed = Policy { retention: 2_000.0, roll: 150.0, ..WEEK };
    let sized = Policy { retention_bytes: 2e5, segment_bytes: 2e4, ..WEEK };
    let both = Policy { retention_bytes: 3e5, segment_bytes: 1e4, ..timed };
    for (policy, history, growth) in
        [timed, sized, both].into_iter().flat_map(|it| [(it, 520, 1.0), (it, 5_030, 4.0)])
    {
        let mut log = Vec::new();
        play(&mut log, &policy, RATE, 10, history);
        assert_near(rate_of(&log), RATE);
        let courses = [course(&log, &policy, RATE * growth, checks)];
        let highs = play(&mut log, &policy, RATE * growth, 10, 9_000);
        let (start, top) = (highs[0], highs[highs.len() - 1]);
        assert!((top..top * 1.03).contains(&courses[0].steady_bytes), "{top} {courses:?}");
        for share in [0.3, 0.6, 0.9, 1.2] {
            let room = (top - start) * share + 1e4 * share.floor();
            let real = highs.iter().position(|&it| it - start > room);
            let said = forecast(room, &courses, &courses).full_in_seconds;
            assert_eq!(said.is_some(), real.is_some(), "{policy:?} {share}");
            let error = said.zip(real).map_or(0.0, |(said, real)| (said - real as f64).abs());
            assert!(error <= 0.03 * said.unwrap_or(0.0) + 2.0, "{said:?} {real:?} {policy:?}");
        }
    }
}

#[test]
fn idle_log_empties_by_time_and_stays_by_size() {
    let log = even(3, DAY, 1.0);
    let timed = course(&log, &WEEK, 0.0, CHECKS);
    let days = Vec::from_iter(timed.releases.iter().map(|it| it.at / DAY));
    assert_eq!((days, timed.steady_bytes), (vec![5.0, 6.0, 7.0], 0.0));
    let sized = Policy { retention: NEVER, retention_bytes: 1.5 * DAY, ..WEEK };
    let sized = course(&log, &sized, 0.0, CHECKS);
    assert_eq!((sized.releases.len(), sized.steady_bytes), (1, 2.0 * DAY));
}

#[test]
fn record_from_the_future_holds_back_all_after_it() {
    let mut log = even(3, DAY, 1.0);
    log[0].newest = 100.0 * DAY;
    assert_near(rate_of(&log), 1.0);
    let courses = [course(&log, &WEEK, 1.0, CHECKS)];
    let volume = forecast(20.0 * DAY, &courses, &courses);
    assert_eq!(volume.next_release_in_seconds, Some(107.0 * DAY));
    assert_near(volume.full_in_seconds.unwrap(), 20.0 * DAY);
}

#[test]
fn tiered_log_grows_while_its_uploads_are_overdue() {
    let (policy, mut log) = (Policy { awaits_upload: true, ..WEEK }, even(20, DAY / 2.0, 1.0));
    assert_eq!(course(&log, &policy, 1.0, CHECKS).limit, Limit::Time);
    log[1].is_stuck = true;
    let stuck = course(&log, &policy, 1.0, CHECKS);
    assert_eq!((stuck.limit, stuck.releases.len(), stuck.settles_at), (Limit::Uploads, 1, NEVER));
}

#[test]
fn compaction_bounds_a_log_only_once_it_has_dropped_records() {
    let dirty = segment(-HOUR, 0.0, HOUR * 1e3);
    let clean = Segment { is_clean: true, ..segment(-DAY, -HOUR, 1e8) };
    assert_near(rate_of(&[clean, dirty]), 1e3);
    let of = |log: &[Segment]| course(log, &COMPACTED, 1e3, CHECKS);
    let shrunk = Segment { offsets: clean.offsets * 10.0, ..clean };
    let stalled = of(&[shrunk, segment(-HOUR, 0.0, 1e9)]);
    for unproven in [of(&[dirty]), of(&[clean, dirty]), of(&[clean]), stalled] {
        assert_eq!((unproven.limit, unproven.settles_at), (Limit::Unknown, NEVER));
    }
    let settled = of(&[shrunk, dirty]);
    assert_eq!((settled.limit, settled.steady_bytes), (Limit::Compaction, 2e8 + 12e3 * HOUR));
}

#[test]
fn rate_is_known_from_recovered_segments_that_were_all_just_copied() {
    let recovered = |it: Segment| Segment { first: None, opened: it.newest, written: 0.0, ..it };
    let log = Vec::from_iter(even(4, HOUR, 50.0).into_iter().map(recovered));
    assert_near(rate_of(&log), 50.0);
    assert_near(Past::of(&log).oldest.unwrap(), -4.0 * HOUR);
}

#[test]
fn one_batch_is_no_torrent_and_yesterday_does_not_count() {
    assert_eq!(rate_of(&[segment(-0.001, -0.001, 1e3)]), 200.0);
    assert_eq!(rate_of(&[segment(-3.0 * DAY, -2.0 * DAY, 1e9)]), 0.0);
}

#[test]
fn pace_finds_an_even_rate_and_forgets_it() {
    let mut pace = Pace::default();
    for _ in 0..1_000 {
        pace.advance(5.0, 5e3);
        assert_near(pace.average(), 1e3);
        assert_near(pace.lately(), 1e3);
    }
    pace.advance(30.0 * DAY, 0.0);
    assert_eq!(pace.average(), 0.0);
}

#[test]
fn peak_is_the_last_minutes_or_the_busiest_hour_of_a_day() {
    let mut trace = Trace::default();
    let mut write = |seconds: f64, rate: f64| {
        (0..seconds as u32).for_each(|_| trace.advance(1.0, rate));
        assert!(trace.sample_count() < 1_800);
        trace.peak(DAY)
    };
    assert_near(write(2.0 * HOUR, 10.0), 10.0);
    assert_near(write(300.0, 130.0), 130.0);
    assert_near(write(HOUR, 10.0), 20.0);
    assert_near(write(DAY + HOUR, 10.0), 10.0);
}

#[test]
fn warning_waits_for_evidence_and_is_seldom_repeated() {
    let left = |seconds: f64, observed_seconds| Volume {
        full_at_peak_in_seconds: Some(seconds),
        fills_first: true,
        observed_seconds,
        ..Volume::default()
    };
    let (mut warning, safe) = (Warning::default(), Volume::default());
    for (now, volume, expected) in [
        (0.0, &safe, None),
        (5.0, &left(DAY, 5.0), None),
        (HOUR, &left(DAY, HOUR), Some(Say::Warning)),
        (HOUR + 5.0, &safe, None),
        (HOUR + 10.0, &left(60.0, HOUR), None),
        (2.0 * HOUR, &left(DAY, HOUR), None),
        (3.0 * HOUR, &left(HOUR, HOUR), Some(Say::Warning)),
        (8.0 * HOUR, &left(HOUR, HOUR), None),
        (9.0 * HOUR, &left(HOUR, HOUR), Some(Say::Warning)),
        (10.0 * HOUR, &safe, Some(Say::AllClear)),
        (11.0 * HOUR, &safe, None),
    ] {
        assert_eq!(warning.review(now, volume), expected, "at {now}");
    }
}

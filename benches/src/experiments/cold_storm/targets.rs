//! The cold storm's figures, and the four targets that Tailrace's medians are held against.

use clap::ValueEnum;

use super::options::Variant;
use crate::report::Bound::{self, AtLeast, AtMost};
use crate::report::{BARE_LOOP, Check, Figure, KAFKA, Measured, Results, TAILRACE, Verdict};

pub const KAFKA_WITH_QUOTA: &str = "kafka with a quota";

pub const QUIET_PRODUCE_P50: Figure = Figure::new("quiet_produce_p50_ms", "produce p50 ms, quiet");
pub const STORM_PRODUCE_P50: Figure = Figure::new("storm_produce_p50_ms", "produce p50 ms, storm");
pub const QUIET_PRODUCE_P99: Figure =
    Figure::headline("quiet_produce_p99_ms", "produce p99 ms, quiet");
pub const STORM_PRODUCE_P99: Figure =
    Figure::headline("storm_produce_p99_ms", "produce p99 ms, storm");
pub const QUIET_END_TO_END_P99: Figure =
    Figure::new("quiet_end_to_end_p99_ms", "end-to-end p99 ms, quiet");
pub const STORM_END_TO_END_P99: Figure =
    Figure::new("storm_end_to_end_p99_ms", "end-to-end p99 ms, storm");
pub const HANDSHAKES: Figure = Figure::new("handshakes_per_s", "handshakes/s");
pub const REPLAY_RATE: Figure = Figure::headline("replay_mb_per_s", "replay MB/s");
pub const MANY_RATE: Figure = Figure::new("many_connections_mb_per_s", "MB/s with 30 connections");
pub const FEW_RATE: Figure = Figure::new("few_connections_mb_per_s", "MB/s with 2 connections");
pub const FASTER_OVER_SLOWER: Figure =
    Figure::new("faster_over_slower", "faster client over slower");
pub const DISK_RATE: Figure = Figure::new("disk_mb_per_s", "disk reads MB/s");
pub const REPEATED: Figure = Figure::new("repeated_percent", "% of replay read twice");
pub const LEFT_IN_CACHE: Figure = Figure::new("left_in_cache_percent", "% of replay left in cache");
pub const CACHED_TAIL: Figure = Figure::new("cached_tail_mb", "MB of tail left in cache");
pub const QUIET_DISK: Figure = Figure::new("quiet_disk_percent", "quiet disk reads, % of stream");
pub const DISK_BEYOND_REPLAY: Figure =
    Figure::new("disk_beyond_replay_mb", "disk MB fetched beyond replay");
pub const DISK_COUNTED: Figure = Figure::new("disk_counted_percent", "% of replay counted as disk");
pub const PEAK_RSS: Figure = Figure::new("peak_rss_mib", "peak RSS MiB");
pub const BROKER_CPU: Figure = Figure::new("broker_cpu_percent", "broker % of a CPU");
pub const GENERATOR_CPU: Figure = Figure::new("generator_cpu_percent", "generator % of a CPU");
pub const JIT: Figure = Figure::new("jit_percent", "JIT % of quiet broker CPU");

/// Tailrace's `tailrace.memory.bytes`.
pub const BUDGET_MIB: u64 = 128;
const RSS_BOUND: Bound = AtMost((BUDGET_MIB + 64) as f64);
/// A replay that gets nothing would leave no trace, and be perfectly fair.
const REPLAY_BOUND: Bound = AtLeast(20.0);
const DOUBTED_PERCENT: f64 = 5.0;

/// Where the medians may mislead.
pub fn doubts(results: &Results) -> Vec<String> {
    let mut doubts = Vec::new();
    for variant in Variant::value_variants().iter().map(Variant::to_string) {
        for broker in [TAILRACE, KAFKA, KAFKA_WITH_QUOTA] {
            let median = |figure| results.measured(&variant, broker, figure).median();
            let is_high = |figure| median(figure) > Some(DOUBTED_PERCENT);
            if is_high(REPEATED) && is_high(LEFT_IN_CACHE) {
                doubts.push(format!("{variant}, {broker}: the replay reread cached history"));
            }
            // Both of Kafka's storms have the same quiet phase.
            if is_high(JIT) && broker == KAFKA {
                doubts.push(format!("{variant}, {broker}: the JIT was still compiling"));
            }
        }
    }
    doubts
}

pub fn verdicts(results: &Results) -> Vec<Verdict> {
    vec![
        Verdict::new("the live stream stays fast", latency(results)),
        Verdict::new("the replay still moves", bandwidth(results)),
        Verdict::new("the replay leaves memory alone", footprint(results)),
        Verdict::new("clients share the disk evenly", fairness(results)),
    ]
}

fn ours(results: &Results, variant: Variant, figure: Figure) -> Measured {
    results.measured(&variant.to_string(), TAILRACE, figure)
}

fn latency(results: &Results) -> Vec<Check> {
    let mut checks = Vec::new();
    for variant in Variant::LATENCY {
        for figures @ [storm, _] in
            [[STORM_PRODUCE_P99, QUIET_PRODUCE_P99], [STORM_END_TO_END_P99, QUIET_END_TO_END_P99]]
        {
            let sides @ [in_storm, quiet] = figures.map(|figure| ours(results, variant, figure));
            // Twice as long, or 2 ms longer if that is more.
            let most = quiet.median().map_or(2.0, |ms| ((ms + 2.0) / ms).max(2.0));
            checks.push(Check::ratio(format!("{variant}, beside quiet"), sides, AtMost(most)));
            if variant.flushes() {
                let sides = [in_storm, results.measured(&variant.to_string(), KAFKA, storm)];
                checks.push(Check::ratio(format!("{variant}, beside Kafka"), sides, AtMost(0.2)));
            }
        }
    }
    checks
}

fn bandwidth(results: &Results) -> impl Iterator<Item = Check> {
    let idle = ours(results, Variant::Idle, REPLAY_RATE);
    let in_storm = Variant::LATENCY.map(|variant| {
        let sides = [ours(results, variant, REPLAY_RATE), idle];
        Check::ratio(format!("{variant}, beside idle"), sides, AtLeast(1.0 / 3.0))
    });
    let bare = results.measured(&Variant::Idle.to_string(), BARE_LOOP, REPLAY_RATE);
    let when_idle = Check::ratio("idle, beside the bare loop", [idle, bare], AtLeast(0.7));
    in_storm.into_iter().chain([when_idle])
}

fn footprint(results: &Results) -> impl Iterator<Item = Check> {
    let bounds = [
        (LEFT_IN_CACHE, AtMost(5.0)),
        // The filesystem reads a few blocks of its own as the files grow.
        (QUIET_DISK, AtMost(0.1)),
        (DISK_BEYOND_REPLAY, AtMost(0.0)),
        (PEAK_RSS, RSS_BOUND),
        (REPLAY_RATE, REPLAY_BOUND),
        (DISK_COUNTED, AtLeast(99.0)),
    ];
    let check =
        |variant, (figure, bound)| Check::of(variant, ours(results, variant, figure), bound);
    let checks = Variant::FOOTPRINT.map(|variant| bounds.map(|bound| check(variant, bound)));
    // The other variants share a process, so the peak after the last covers them all.
    checks.into_iter().flatten().chain([check(Variant::Fairness, (PEAK_RSS, RSS_BOUND))])
}

fn fairness(results: &Results) -> [Check; 2] {
    let of = |figure| ours(results, Variant::Fairness, figure);
    let mut evenness = Check::of(Variant::Fairness, of(FASTER_OVER_SLOWER), AtMost(1.25));
    // The kernel splits a full CPU evenly between the two clients, whatever the broker does.
    if of(GENERATOR_CPU).median() > Some(90.0) {
        evenness.distrust_pass("client-bound");
    }
    [evenness, Check::of(Variant::Fairness, of(REPLAY_RATE), REPLAY_BOUND)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Grade, Run};

    fn add(results: &mut Results, variant: Variant, broker: &str, figures: &[(Figure, f64)]) {
        results.add(&variant.to_string(), broker, Run::of(figures.iter().copied()));
    }

    fn latency_grade(quiet_ms: f64, storm_ms: f64, kafka_ms: Option<f64>) -> Grade {
        let quiet = [(QUIET_PRODUCE_P99, quiet_ms), (QUIET_END_TO_END_P99, quiet_ms)];
        let storm = |ms| [(STORM_PRODUCE_P99, ms), (STORM_END_TO_END_P99, ms)];
        let mut results = Results::default();
        for variant in Variant::LATENCY {
            add(&mut results, variant, TAILRACE, &[quiet, storm(storm_ms)].concat());
            kafka_ms.iter().for_each(|&ms| add(&mut results, variant, KAFKA, &storm(ms)));
        }
        verdicts(&results)[0].grade.unwrap()
    }

    #[test]
    fn storm_may_double_quiet_or_add_2_ms_and_must_be_a_fifth_of_kafka() {
        assert_eq!(latency_grade(0.5, 2.5, Some(100.0)), Grade::Met);
        assert_eq!(latency_grade(0.5, 2.6, Some(100.0)), Grade::Short);
        assert_eq!(latency_grade(5.0, 10.0, Some(50.0)), Grade::Met);
        assert_eq!(latency_grade(5.0, 10.0, Some(49.0)), Grade::Short);
    }

    #[test]
    fn missing_figure_never_passes_and_hides_no_failure() {
        assert!(verdicts(&Results::default()).iter().all(|v| v.grade == Some(Grade::Open)));
        assert_eq!(latency_grade(1.0, 1.0, None), Grade::Open);
        assert_eq!(latency_grade(1.0, 9.0, None), Grade::Short);
    }

    #[test]
    fn warning_goes_by_the_median_and_not_by_one_run() {
        let mut results = Results::default();
        let counts = [1.0, 1.0, 90.0, 90.0].map(|percent| {
            let figures = [REPEATED, LEFT_IN_CACHE, JIT].map(|figure| (figure, percent));
            add(&mut results, Variant::Cached, KAFKA, &figures);
            doubts(&results).len()
        });
        assert_eq!(counts, [0, 0, 0, 2]);
    }

    #[test]
    fn fairness_needs_a_replay_and_a_generator_with_time_to_spare() {
        let grade = |rate, cpu_percent| {
            let mut results = Results::default();
            let figures =
                [(FASTER_OVER_SLOWER, 1.0), (REPLAY_RATE, rate), (GENERATOR_CPU, cpu_percent)];
            add(&mut results, Variant::Fairness, TAILRACE, &figures);
            verdicts(&results)[3].grade.unwrap()
        };
        let grades = [grade(400.0, 30.0), grade(0.0, 30.0), grade(400.0, 99.0)];
        assert_eq!(grades, [Grade::Met, Grade::Short, Grade::Open]);
    }

    #[test]
    fn replay_is_held_to_a_third_of_idle_and_idle_to_70_percent_of_the_bare_loop() {
        let grade = |storm, idle, bare| {
            let mut results = Results::default();
            let mut replay =
                |variant, server, rate| add(&mut results, variant, server, &[(REPLAY_RATE, rate)]);
            Variant::LATENCY.into_iter().for_each(|variant| replay(variant, TAILRACE, storm));
            replay(Variant::Idle, TAILRACE, idle);
            replay(Variant::Idle, BARE_LOOP, bare);
            verdicts(&results)[1].grade.unwrap()
        };
        assert_eq!(grade(300.0, 900.0, 1280.0), Grade::Met);
        assert_eq!(grade(299.0, 900.0, 1280.0), Grade::Short);
        assert_eq!(grade(300.0, 900.0, 1290.0), Grade::Short);
    }
}

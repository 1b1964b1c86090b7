//! Holds Tailrace's medians against the four targets.

use super::figure::Figure::{self, *};
use super::results::{Check, Grade, Results, Server, Verdict};
use crate::cli::Variant;

/// Tailrace's `tailrace.memory.bytes`.
pub const BUDGET_MIB: u64 = 128;
const MAX_RSS_MIB: f64 = (BUDGET_MIB + 64) as f64;
/// The filesystem reads a few blocks of its own as the files grow.
const MAX_QUIET_DISK_PERCENT: f64 = 0.1;

/// A replay that gets nothing would leave no trace, and be perfectly fair.
const MIN_REPLAY_MB_PER_S: f64 = 20.0;

pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let verdict = |target, checks: Vec<Check>| {
        let grade = checks.iter().map(|check| check.grade).max().unwrap_or(Grade::NotMeasured);
        Verdict { target, grade, checks }
    };
    vec![
        verdict("the live stream stays fast", latency(results)),
        verdict("the replay still moves", bandwidth(results)),
        verdict("the replay leaves memory alone", footprint(results)),
        verdict("clients share the disk evenly", fairness(results)),
    ]
}

fn latency(results: &Results) -> Vec<Check> {
    let mut checks = Vec::new();
    for variant in Variant::LATENCY {
        for (quiet, storm) in
            [(QuietProduceP99Ms, StormProduceP99Ms), (QuietEndToEndP99Ms, StormEndToEndP99Ms)]
        {
            let measured = results.median(variant, Server::Tailrace, storm);
            let what = |against| format!("{variant}: {}, against {against}", storm.label());
            let quiet = results.median(variant, Server::Tailrace, quiet);
            let bound = quiet.map(|ms| (ms * 2.0).max(ms + 2.0));
            checks.push(check(what("quiet"), measured, true, bound));
            if variant.flushes() {
                let bound = results.median(variant, Server::Kafka, storm).map(|ms| ms / 5.0);
                checks.push(check(what("Kafka"), measured, true, bound));
            }
        }
    }
    checks
}

fn bandwidth(results: &Results) -> Vec<Check> {
    let rate = |variant, server| results.median(variant, server, ReplayMbPerS);
    let idle = rate(Variant::Idle, Server::Tailrace);
    let in_storm = Variant::LATENCY.map(|variant| {
        let what = format!("{variant}: replay MB/s, against idle");
        check(what, rate(variant, Server::Tailrace), false, idle.map(|rate| rate / 3.0))
    });
    let bound = rate(Variant::Idle, Server::BareLoop).map(|rate| rate * 0.7);
    let when_idle =
        check("idle: replay MB/s, against the bare loop".to_owned(), idle, false, bound);
    in_storm.into_iter().chain([when_idle]).collect()
}

fn footprint(results: &Results) -> Vec<Check> {
    let ceilings = [
        (LeftInCachePercent, 5.0),
        (QuietDiskPercent, MAX_QUIET_DISK_PERCENT),
        (DiskBeyondReplayMb, 0.0),
        (PeakRssMib, MAX_RSS_MIB),
    ];
    let checks = |variant| {
        let floors = [(ReplayMbPerS, MIN_REPLAY_MB_PER_S), (DiskCountedPercent, 99.0)];
        let floors = floors.map(|(figure, least)| at_least(results, variant, figure, least));
        ceilings
            .map(|(figure, most)| fixed(results, variant, figure, most))
            .into_iter()
            .chain(floors)
    };
    // The other variants share a process, so the peak after the last covers them all.
    let after_storms = fixed(results, Variant::Fairness, PeakRssMib, MAX_RSS_MIB);
    Variant::FOOTPRINT.into_iter().flat_map(checks).chain([after_storms]).collect()
}

fn fairness(results: &Results) -> Vec<Check> {
    let mut ratio = fixed(results, Variant::Fairness, FasterOverSlower, 1.25);
    // The kernel splits a full CPU evenly between the two clients, whatever the broker does.
    if results.median(Variant::Fairness, Server::Tailrace, GeneratorCpuPercent) > Some(90.0) {
        ratio.grade = ratio.grade.max(Grade::NotMeasured);
    }
    vec![ratio, at_least(results, Variant::Fairness, ReplayMbPerS, MIN_REPLAY_MB_PER_S)]
}

fn at_least(results: &Results, variant: Variant, figure: Figure, least: f64) -> Check {
    let measured = results.median(variant, Server::Tailrace, figure);
    check(format!("{variant}: {}", figure.label()), measured, false, Some(least))
}

fn fixed(results: &Results, variant: Variant, figure: Figure, most: f64) -> Check {
    let measured = results.median(variant, Server::Tailrace, figure);
    check(format!("{variant}: {}", figure.label()), measured, true, Some(most))
}

pub fn check(what: String, measured: Option<f64>, is_ceiling: bool, bound: Option<f64>) -> Check {
    let grade = match measured.zip(bound) {
        None => Grade::NotMeasured,
        Some((value, most)) if is_ceiling && value <= most => Grade::Pass,
        Some((value, least)) if !is_ceiling && value >= least => Grade::Pass,
        Some(_) => Grade::Fail,
    };
    Check { what, measured, is_ceiling, bound, grade }
}

#[cfg(test)]
mod tests {
    use super::super::results::Run;
    use super::*;

    fn run(figures: &[(Figure, f64)]) -> Run {
        Run { figures: figures.iter().copied().collect(), ..Run::default() }
    }

    fn latency_grade(quiet_ms: f64, storm_ms: f64, kafka_ms: Option<f64>) -> Grade {
        let quiet = [(QuietProduceP99Ms, quiet_ms), (QuietEndToEndP99Ms, quiet_ms)];
        let storm = |ms| [(StormProduceP99Ms, ms), (StormEndToEndP99Ms, ms)];
        let mut results = Results::default();
        for variant in Variant::LATENCY {
            results.add(variant, Server::Tailrace, run(&[quiet, storm(storm_ms)].concat()));
            kafka_ms.iter().for_each(|&ms| results.add(variant, Server::Kafka, run(&storm(ms))));
        }
        verdicts(&results)[0].grade
    }

    #[test]
    fn storm_may_double_quiet_or_add_2_ms_and_must_be_a_fifth_of_kafka() {
        assert_eq!(latency_grade(0.5, 2.5, Some(100.0)), Grade::Pass);
        assert_eq!(latency_grade(0.5, 2.6, Some(100.0)), Grade::Fail);
        assert_eq!(latency_grade(5.0, 10.0, Some(50.0)), Grade::Pass);
        assert_eq!(latency_grade(5.0, 10.0, Some(49.0)), Grade::Fail);
    }

    #[test]
    fn missing_figure_never_passes_and_hides_no_failure() {
        assert!(verdicts(&Results::default()).iter().all(|v| v.grade == Grade::NotMeasured));
        assert_eq!(latency_grade(1.0, 1.0, None), Grade::NotMeasured);
        assert_eq!(latency_grade(1.0, 9.0, None), Grade::Fail);
    }

    #[test]
    fn fairness_needs_a_replay_and_a_generator_with_time_to_spare() {
        let grade = |rate, cpu_percent| {
            let mut results = Results::default();
            let figures =
                [(FasterOverSlower, 1.0), (ReplayMbPerS, rate), (GeneratorCpuPercent, cpu_percent)];
            results.add(Variant::Fairness, Server::Tailrace, run(&figures));
            verdicts(&results)[3].grade
        };
        let grades = [grade(400.0, 30.0), grade(0.0, 30.0), grade(400.0, 99.0)];
        assert_eq!(grades, [Grade::Pass, Grade::Fail, Grade::NotMeasured]);
    }

    #[test]
    fn replay_is_held_to_a_third_of_idle_and_idle_to_70_percent_of_the_bare_loop() {
        let grade = |storm, idle, bare| {
            let mut results = Results::default();
            let mut add =
                |variant, server, rate| results.add(variant, server, run(&[(ReplayMbPerS, rate)]));
            Variant::LATENCY.into_iter().for_each(|variant| add(variant, Server::Tailrace, storm));
            add(Variant::Idle, Server::Tailrace, idle);
            add(Variant::Idle, Server::BareLoop, bare);
            verdicts(&results)[1].grade
        };
        assert_eq!(grade(300.0, 900.0, 1280.0), Grade::Pass);
        assert_eq!(grade(299.0, 900.0, 1280.0), Grade::Fail);
        assert_eq!(grade(300.0, 900.0, 1290.0), Grade::Fail);
    }
}

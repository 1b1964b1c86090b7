//! The cluster storm's phases and figures, and the five targets that Tailrace's are held against.

use crate::report::Bound::{AtMost, WhollyBelow};
use crate::report::{Check, Figure, KAFKA, Measured, Results, TAILRACE, Verdict};

pub const QUIET: &str = "quiet";
/// Until the replay and the rebuild had both finished.
pub const STORM: &str = "storm";
/// From the start of the quiet phase to the end of the hold.
pub const WHOLE: &str = "whole run";

pub const SECONDS: Figure = Figure::new("seconds", "seconds");
pub const PRODUCE_P50: Figure = Figure::new("produce_p50_ms", "acks=all p50 ms");
pub const PRODUCE_P99: Figure = Figure::headline("produce_p99_ms", "acks=all p99 ms");
pub const COMMIT_P99: Figure = Figure::new("commit_p99_ms", "write to commit p99 ms");
/// The other end of a bucket, where the broker counts in those.
pub const COMMIT_P99_FLOOR: Figure = Figure::new("commit_p99_floor_ms", "  at least");
pub const IN_SYNC_P99: Figure =
    Figure::new("in_sync_fetch_p99_ms", "in-sync follower fetch p99 ms");
pub const IN_SYNC_FETCHES: Figure = Figure::new("in_sync_fetches", "  fetches");
/// With the rebuild's.
pub const FOLLOWER_P99: Figure =
    Figure::new("follower_fetch_p99_ms", "any follower's fetch p99 ms");
pub const FOLLOWER_FETCHES: Figure = Figure::new("follower_fetches", "  fetches");
/// Of one CPU, by all four brokers.
pub const BROKER_CPU: Figure = Figure::new("broker_cpu_percent", "brokers' CPU %");
pub const JIT: Figure = Figure::new("jit_percent", "  JIT's share %");
pub const DISK: Figure = Figure::new("disk_mib", "read from disk, MiB");
pub const CATCH_UP_DISK: Figure = Figure::new("catch_up_disk_mib", "  admitted to catch_up");

pub const REPLAY: Figure = Figure::headline("replay_s", "replay s");
pub const REBUILD: Figure = Figure::headline("rebuild_s", "rebuild s");
pub const UNFINISHED: Figure = Figure::new("unfinished", "replays and rebuilds unfinished");
pub const HELD: Figure = Figure::new("held_s", "storm and hold s");
pub const PASSES: Figure = Figure::new("passes", "whole replays");
pub const ISR_SHRINKS: Figure = Figure::new("isr_shrinks", "ISR shrinks");
/// At once, as Metadata showed. This also sees a fenced broker.
pub const MOST_MISSING: Figure = Figure::new("most_missing", "most replicas out of an ISR");
pub const IN_SYNC_DISK: Figure = Figure::new("in_sync_disk_bytes", "bytes admitted to in_sync");

pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let none = |figure| Check::of(WHOLE, results.measured(WHOLE, TAILRACE, figure), AtMost(0.0));
    // The figure is known to lie between the values of `ends`.
    let lower = |ends: &[Figure]| {
        let range = |broker| {
            let values =
                ends.iter().filter_map(|&end| results.measured(STORM, broker, end).median());
            Measured::of(ends[0], values)
        };
        Check::ratio("storm, beside Kafka", [TAILRACE, KAFKA].map(range), WhollyBelow)
    };
    let followers = [lower(&[IN_SYNC_P99]), lower(&[COMMIT_P99, COMMIT_P99_FLOOR])];
    vec![
        Verdict::new("no ISR shrinks", [none(ISR_SHRINKS), none(MOST_MISSING)]),
        Verdict::new("in-sync followers read no disk", [none(IN_SYNC_DISK)]),
        Verdict::new("the replay and the rebuild finish", [none(UNFINISHED)]),
        Verdict::new("followers in sync are served sooner than Kafka's", followers),
        Verdict::new("acks=all is answered sooner than by Kafka", [lower(&[PRODUCE_P99])]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Grade::{self, *};
    use crate::report::Run;

    const GOOD: [(Figure, f64); 4] =
        [(ISR_SHRINKS, 0.0), (MOST_MISSING, 0.0), (IN_SYNC_DISK, 0.0), (UNFINISHED, 0.0)];

    fn storm(low: f64, high: f64, fetch_ms: f64) -> Run {
        Run::of([
            (PRODUCE_P99, high),
            (IN_SYNC_P99, fetch_ms),
            (COMMIT_P99, high),
            (COMMIT_P99_FLOOR, low),
        ])
    }

    fn grades(ours: Run, whole: &[(Figure, f64)]) -> Vec<Grade> {
        let mut results = Results::default();
        results.add(STORM, "tailrace", ours);
        results.add(STORM, "kafka", storm(9.0, 11.0, 11.0));
        results.add(WHOLE, "tailrace", Run::of(whole.iter().copied()));
        verdicts(&results).iter().map(|verdict| verdict.grade.unwrap()).collect()
    }

    #[test]
    fn range_passes_only_when_all_of_it_is_below_kafkas() {
        assert_eq!(grades(storm(2.5, 5.0, 5.0), &GOOD), [Met; 5]);
        assert_eq!(grades(storm(5.0, 10.0, 10.0), &GOOD)[3..], [Open, Met]);
        assert_eq!(grades(storm(25.0, 50.0, 50.0), &GOOD)[3..], [Short, Short]);
        assert_eq!(grades(storm(2.5, 5.0, 11.2), &GOOD)[3..], [Short, Met]);
    }

    #[test]
    fn lost_replica_disk_read_or_unfinished_rebuild_fails_and_a_missing_count_never_passes() {
        let bad = [(ISR_SHRINKS, 0.0), (MOST_MISSING, 1.0), (IN_SYNC_DISK, 1.0), (UNFINISHED, 1.0)];
        assert_eq!(grades(storm(1.0, 2.0, 2.0), &bad)[..3], [Short; 3]);
        let blind = [(MOST_MISSING, 0.0), (UNFINISHED, 0.0)];
        assert_eq!(grades(storm(1.0, 2.0, 2.0), &blind)[..2], [Open; 2]);
    }
}

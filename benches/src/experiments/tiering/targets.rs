//! Tiering's phases and figures, and the three targets that they are held against.

use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Check, Figure, Results, TAILRACE, Verdict};

pub const QUIET_BEFORE_UPLOAD: &str = "quiet, before the upload";
pub const UPLOAD: &str = "upload";
pub const FIRST_FETCH: &str = "first remote fetch";
pub const QUIET_BEFORE_REPLAY: &str = "quiet, before the replay";
pub const REPLAY: &str = "replay";
pub const DOWNLOAD: &str = "plain download";
pub const REPLAY_ALONE: &str = "replay alone";
pub const DOWNLOAD_ALONE: &str = "plain download alone";

pub const PRODUCE_P50: Figure = Figure::new("produce_p50_ms", "produce p50 ms");
pub const PRODUCE_P99: Figure = Figure::headline("produce_p99_ms", "produce p99 ms");
pub const END_TO_END_P99: Figure = Figure::new("end_to_end_p99_ms", "end-to-end p99 ms");
pub const RATE: Figure = Figure::headline("mb_per_s", "MB/s");
pub const MS: Figure = Figure::headline("ms", "ms");
pub const STORE_REQUESTS: Figure = Figure::headline("store_requests", "requests to the store");
pub const DOWNLOADED_MB: Figure = Figure::new("downloaded_mb", "MB from the store");
pub const DOWNLOADED: Figure = Figure::new("downloaded_percent", "% of history downloaded");
pub const BROKER_CPU: Figure = Figure::new("broker_cpu_percent", "broker % of a CPU");
pub const GENERATOR_CPU: Figure = Figure::new("generator_cpu_percent", "generator % of a CPU");
pub const STORE_CPU: Figure = Figure::new("store_cpu_percent", "MinIO % of a CPU");

pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let of = |phase, figure| results.measured(phase, TAILRACE, figure);
    let beside = |phases @ [phase, yardstick]: [&'static str; 2], figure, bound| {
        let sides = phases.map(|side| of(side, figure));
        Check::ratio(format!("{phase}, beside {yardstick}"), sides, bound)
    };
    let latency = [[UPLOAD, QUIET_BEFORE_UPLOAD], [REPLAY, QUIET_BEFORE_REPLAY]]
        .map(|phases| [PRODUCE_P99, END_TO_END_P99].map(|p99| beside(phases, p99, AtMost(2.0))));
    let requests =
        Check::of("the worst run", of(FIRST_FETCH, STORE_REQUESTS).highest(), AtMost(5.0));
    let bandwidth =
        [[REPLAY, DOWNLOAD], [REPLAY_ALONE, DOWNLOAD_ALONE]].map(|phases @ [replay, _]| {
            // A replay from the broker's cache would say nothing of the store.
            [
                beside(phases, RATE, AtLeast(0.7)),
                Check::of(replay, of(replay, DOWNLOADED), AtLeast(95.0)),
            ]
        });
    vec![
        Verdict::new("the live stream stays fast", latency.into_iter().flatten()),
        Verdict::new("the first fetch is short", [requests]),
        Verdict::new("the replay keeps up with a download", bandwidth.into_iter().flatten()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Grade::{self, *};
    use crate::report::Run;

    fn grades(results: &Results) -> Vec<Grade> {
        verdicts(results).iter().map(|verdict| verdict.grade.unwrap()).collect()
    }

    fn results(p99_ms: f64, requests: f64, mb_per_s: f64, downloaded_percent: f64) -> Results {
        let mut results = Results::default();
        let mut add = |phases: &[&str], ms, mb_per_s| {
            let figures = [
                (PRODUCE_P99, ms),
                (END_TO_END_P99, ms),
                (RATE, mb_per_s),
                (STORE_REQUESTS, requests),
                (DOWNLOADED, downloaded_percent),
            ];
            for phase in phases {
                results.add(phase, TAILRACE, Run::of(figures));
            }
        };
        add(&[QUIET_BEFORE_UPLOAD, QUIET_BEFORE_REPLAY], 1.0, 0.0);
        add(&[DOWNLOAD, DOWNLOAD_ALONE], 9.0, 1000.0);
        add(&[UPLOAD, FIRST_FETCH, REPLAY, REPLAY_ALONE], p99_ms, mb_per_s);
        results
    }

    #[test]
    fn each_target_passes_at_its_bound_and_fails_beyond_it() {
        assert_eq!(grades(&results(2.0, 5.0, 700.0, 100.0)), [Met; 3]);
        assert_eq!(grades(&results(2.1, 6.0, 699.0, 100.0)), [Short; 3]);
        assert_eq!(grades(&Results::default()), [Open; 3]);
    }

    #[test]
    fn replay_from_the_cache_does_not_pass() {
        assert_eq!(grades(&results(1.0, 2.0, 5000.0, 50.0)), [Met, Met, Short]);
    }
}

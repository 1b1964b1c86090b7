//! `tailrace-bench tiering`: a live stream, timed while history goes to an S3 store and is replayed
//! from it. docs/benchmarks/tiering.md has the method.
//!
//! `store` starts or finds the store and `bucket` is a plain client of it. `course` takes a broker
//! through the phases of one run, and `targets` holds the figures against their bounds.

mod bucket;
mod course;
mod options;
mod store;
mod targets;

use anyhow::{Result, ensure};

pub use self::options::Tiering;
use self::store::Store;
use super::experiment::{Experiment, Placement, Rig};
use super::options::LiveArgs;
use crate::broker::Launch;
use crate::measure::ensure_space;
use crate::report::Verdict;

/// The user's settings win over these.
const SETTINGS: [&str; 3] = [
    // The read cache must be far smaller than the history.
    "tailrace.memory.bytes=268435456",
    "log.retention.check.interval.ms=1000",
    // The scrubber would read the history during the first quiet phase.
    "tailrace.scrub.bytes.per.second=0",
];
/// Room for this long of the live stream.
const LIVE_S: u64 = 120;

impl Experiment for Tiering {
    fn placement(&self) -> Placement<'_> {
        Placement::Apart(&self.host)
    }

    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>> {
        let Self {
            repeats, segments, segment_mib, live: LiveArgs { live_rate, quiet, .. }, ..
        } = *self;
        ensure!(quiet < self.limit, "--quiet must be shorter than --limit");
        let tailrace = Launch { has_metrics: true, ..self.host.tailrace(&rig.cpus, &SETTINGS)? };
        rig.introduce(&tailrace)?;
        let history_bytes = (segment_mib << 20) * segments as u64;
        let live_bytes = u64::from(live_rate) * 1_000_000 * LIVE_S;
        ensure_space(&self.host.work_dir, history_bytes + live_bytes, "--segments")?;
        let is_usual =
            segment_mib == 1024 && live_rate == 20 && self.host.tailrace_override.is_empty();
        if repeats < 3 || !is_usual {
            rig.report.warn("the targets are for 3 runs, 1 GiB segments, 20 MB/s and no override");
        }
        let sizes = format!(
            "{segments} x {segment_mib} MiB of history, and a live stream of {live_rate} MB/s"
        );
        for round in 1..=repeats {
            // MinIO would keep an earlier run's deleted objects for minutes.
            let store = &Store::open(&self.store, &rig.all_cpus, history_bytes).await?;
            rig.report.conditions = vec![store.description.clone(), sizes.clone()];
            course::run(self, store, &mut rig.report, &store.serve(&tailrace), round % 2 == 0)
                .await?;
        }
        Ok(targets::verdicts(&rig.report.results))
    }
}

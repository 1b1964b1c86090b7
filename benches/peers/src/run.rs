//! One run of one contender, in a directory of its own.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::MmapOptions;
use rustix::fs::syncfs;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

use crate::bare_loop::BareLoop;
use crate::contender::{Contender, Kind};
use crate::engine::{OnShard, ThroughHandles};
use crate::options::Options;
use crate::raft::{Callers, Raft};

/// More than a run of the usual length writes.
const WARM_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub appends_per_s: f64,
    /// Of the process, for each append.
    pub cpu_us: f64,
}

pub fn measure(kind: Kind, logs: usize, options: &Options) -> Result<Sample> {
    let scratch = TempDir::with_prefix_in("tailrace-peers-", &options.work_dir)
        .with_context(|| format!("cannot make a directory in {}", options.work_dir.display()))?;
    let dir = scratch.path();
    let mut contender: Box<dyn Contender> = match kind {
        Kind::Log => Box::new(ThroughHandles::open(dir, logs, options.cpu)?),
        Kind::ShardLog => Box::new(OnShard::open(dir, logs, options.cpu)?),
        Kind::Raft => Box::new(Raft::open(dir, logs, Callers::Threads)?),
        Kind::RaftGathered => Box::new(Raft::open(dir, logs, Callers::One)?),
        Kind::BareLoop => Box::new(BareLoop::open(dir, logs)?),
    };
    let filesystem = File::open(dir)?;
    // The more logs there are, the further the journal grows. The others' files are written ahead.
    let warm_up = options.warm_up * (1 + 3 * logs.min(1000) as u32 / 1000);
    let warm_up_appends = contender.append_until(Instant::now() + warm_up)?;
    // A virtual machine's free pages may be the host's, and dear to fault in again.
    drop(MmapOptions::new().len(WARM_BYTES).populate().map_anon()?);
    syncfs(&filesystem)?;

    let cpu_before = cpu_time()?;
    let started = Instant::now();
    let appends = contender.append_until(started + options.length)?;
    syncfs(&filesystem)?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu_s = (cpu_time()? - cpu_before).as_secs_f64();

    let acknowledged = warm_up_appends + appends;
    let held = contender.close()?;
    ensure!(held == acknowledged, "{} holds {held} appends of {acknowledged}", kind.name());
    Ok(Sample { appends_per_s: appends as f64 / seconds, cpu_us: cpu_s * 1e6 / appends as f64 })
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

//! Takes the pulse of each directory on every shard, and keeps what the broker knows of its own health.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_engine::local::Beat;
use tailrace_metadata::Ailment;
use tailrace_quorum::Cluster;
use tailrace_report::sickness::{Damaged, Sickness, Stalled};
use tailrace_runtime::{BlockingPool, Disk, OpenMode, ShardHandle};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::tell;
use crate::catalog::Catalog;
use crate::log_dirs::{Condition, LOOKS_PER_TIMEOUT, LogDir, LogDirs};
use crate::shard::{Shard, on_every_shard};

const PROBE_NAME: &str = "tailrace.probe";

/// An idle directory is written to after this many rounds. Otherwise, if all disks were slow, those of
/// followers would look well for want of anything to write.
const PROBE_AFTER: u32 = 2;

/// With nobody to take over, a lone broker is in less of a hurry: its rounds count for this many
/// looks, and it probes after this many.
const ALONE: (u32, u32) = (5, 20);

/// Runs until it is dropped.
pub async fn watch_replicas(
    cluster: &Cluster,
    shards: &ShardHandle<Shard>,
    dirs: &LogDirs,
    catalogs: watch::Receiver<Catalog>,
) {
    let timeout = catalogs.borrow().settings.broker().disk_stall_timeout;
    let (looks, probe_after) = if cluster.is_alone() { ALONE } else { (1, PROBE_AFTER) };
    let mut watched = Vec::from_iter(dirs.iter().map(|dir| Watched::new(dir, looks, probe_after)));
    // Before the controller is told anything, or it would hear that a damaged replica is well.
    round(shards, dirs, &mut watched).await;
    let rounds = async {
        loop {
            sleep((timeout / LOOKS_PER_TIMEOUT * looks).max(Duration::from_millis(1))).await;
            round(shards, dirs, &mut watched).await;
        }
    };
    tokio::join!(
        rounds,
        tell::ailments(cluster, shards, dirs.sickness(), catalogs.clone()),
        tell::clock(cluster, shards, catalogs),
    );
}

async fn round(shards: &ShardHandle<Shard>, dirs: &LogDirs, watched: &mut [Watched<'_>]) {
    let refusing: Arc<[bool]> = watched.iter().map(|it| it.condition.refuses_appends()).collect();
    let Some(seen) = on_every_shard(shards, |shard| look(shard, refusing)).await else { return };
    for (at, dir) in watched.iter_mut().enumerate() {
        dir.take_in(seen.iter().map(|(beats, _)| beats[at]));
    }
    let stalled = dirs.iter().filter_map(|dir| {
        let is_hung = dir.ailment()? == Ailment::Hung;
        Some(Stalled { dir: dir.path.display().to_string(), is_hung })
    });
    let now = Sickness::new(stalled.collect(), seen.into_iter().flat_map(|it| it.1).collect());
    dirs.set_sickness(now);
}

async fn look(shard: Rc<Shard>, refusing: Arc<[bool]>) -> (Vec<Beat>, Vec<Damaged>) {
    let beats = shard.dirs.iter().zip(&*refusing).map(|(dir, &is_refusing)| {
        let beat = shard.logs.pulse(&dir.disk);
        shard.logs.refuse_appends(&dir.disk, is_refusing && beat.stuck_for > 0);
        beat
    });
    (beats.collect(), shard.repairs.review().await)
}

struct Watched<'a> {
    dir: &'a LogDir,
    condition: Condition,
    looks_per_round: u32,
    probe_after: u32,
    /// Since the last write, or for as long as the probe has lasted.
    rounds: u32,
    probe: JoinSet<()>,
}

impl<'a> Watched<'a> {
    fn new(dir: &'a LogDir, looks_per_round: u32, probe_after: u32) -> Watched<'a> {
        let (condition, probe) = Default::default();
        Watched { dir, condition, looks_per_round, probe_after, rounds: 0, probe }
    }

    fn take_in(&mut self, beats: impl Iterator<Item = Beat> + Clone) {
        let dir = self.dir;
        self.rounds += 1;
        let has_probed = self.probe.try_join_next().is_some();
        let probing_for = if self.probe.is_empty() { 0 } else { self.rounds };
        if self.probe.is_empty() && beats.clone().any(|it| it.was_busy) {
            self.rounds = 0;
        } else if has_probed {
            self.rounds = 1;
        } else if self.probe.is_empty() && self.rounds >= self.probe_after && dir.is_online() {
            let (disk, root) = (dir.disk.clone(), dir.path.clone());
            // What fails takes the directory offline, or shows in its space.
            self.probe.spawn(async move {
                _ = disk.run(BlockingPool::Sync, move |disk| probe(disk, &root)).await
            });
            self.rounds = 0;
        }
        let stuck_for = beats.map(|it| it.stuck_for).fold(probing_for, u32::max);
        let looks = self.looks_per_round;
        self.condition.look(looks, stuck_for.saturating_mul(looks), dir.disk.has_room());
        dir.set_ailment(self.condition.ailment().filter(|_| dir.is_online()));
    }
}

fn probe(disk: &Disk, root: &Path) -> tailrace_runtime::Result<()> {
    // Without room a write can fail late, in its sync, which would take the directory offline.
    disk.refresh_space()?;
    if !disk.has_room() {
        return Ok(());
    }
    let file = disk.open(&root.join(PROBE_NAME), OpenMode::Create)?;
    file.write_all_at(b"\n", 0)?;
    file.sync()
}

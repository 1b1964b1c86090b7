//! One life of a process with several shards: a replay, work on every log, and some end.

use std::cell::Cell;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tailrace_engine::local::JournalDir;
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::Disk;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::layout::BLOCK_BYTES;
use super::shard::{Shard, Sizes};
use super::simulation::{Coverage, Event};
use super::worker::{Subject, Worker, tolerate};
use crate::rig::{self, ROOT};

/// Far more than the pauses of any life add up to.
const HANG_AFTER: Duration = Duration::from_hours(3);

/// What is drawn for a life before it begins.
pub struct Plan {
    pub shards: usize,
    pub sizes: Sizes,
    pub faults: Faults,
    /// Whether the faults begin before the logs are open.
    pub has_early_faults: bool,
    /// Whether another process keeps the disk all but full.
    pub is_crowded: bool,
    /// Each log's writer takes fewer than this many.
    pub steps: u8,
    /// It is killed at the acknowledgement after this many.
    pub acknowledgements: u32,
    pub stops_cleanly: bool,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Plan {
        let sizes = Sizes {
            max_bytes: [0, 24, 24, 32, 32, 48, 64, 64, 160, 256][rng.usize(..10)] << 10,
            memory_bytes: [9, 12, 24, 128][rng.usize(..4)] << 10,
            open_files: [1, 3, 32][rng.usize(..3)],
        };
        let mut chance = |usual: f64| [0.0, 0.0, 0.0, usual / 4.0, usual][rng.usize(..5)];
        let faults = Faults {
            short: chance(0.3),
            io_error: chance(0.02),
            no_space: chance(0.2),
            failed_sync: chance(0.01),
            early_writeback: chance(0.8),
            lost_on_close: chance(1.0),
            stop_after_calls: rng.bool().then(|| rng.u64(..300)),
            ..Faults::default()
        };
        Plan {
            shards: rng.usize(1..=3),
            sizes,
            faults,
            has_early_faults: rng.u8(..6) == 0,
            is_crowded: rng.u8(..8) == 0,
            steps: [3, 10, 24][rng.usize(..3)],
            acknowledgements: if rng.u8(..3) == 0 { rng.u32(..30) } else { u32::MAX },
            stops_cleanly: rng.u8(..6) == 0,
        }
    }

    /// It only opens every log, and stops.
    pub fn audit() -> Plan {
        Plan {
            shards: 1,
            sizes: Sizes::USUAL,
            faults: Faults::default(),
            has_early_faults: false,
            is_crowded: false,
            steps: 1,
            acknowledgements: u32::MAX,
            stops_cleanly: true,
        }
    }
}

/// How a life ended.
pub struct Ending {
    /// Every log and journal was closed.
    pub is_clean: bool,
    /// The room that each shard's journal counted on.
    pub journal_bytes: Vec<u64>,
}

pub struct Life<'a> {
    pub shards: Vec<Shard>,
    pub steps: u8,
    plan: &'a Plan,
    machine: &'a FaultyDisk,
    coverage: &'a Coverage,
    acknowledgements_left: Cell<u32>,
    killed: Notify,
}

impl Life<'_> {
    /// On a `disk` of `machine` that has been replayed. The machine is stopped when this returns.
    pub fn live(
        (machine, disk): (&FaultyDisk, &Disk),
        plan: &Plan,
        subjects: &[Subject],
        coverage: &Coverage,
        rng: Rng,
    ) -> Ending {
        rig::run(async {
            let dir = JournalDir::recover(disk, Path::new(ROOT), &[]).unwrap();
            let life = Life {
                shards: (0..plan.shards).map(|_| Shard::new(disk, &dir, plan.sizes)).collect(),
                steps: plan.steps,
                plan,
                machine,
                coverage,
                acknowledgements_left: Cell::new(plan.acknowledgements),
                killed: Notify::new(),
            };
            let workers = Vec::from_iter(subjects.iter().map(|it| Worker::new(&life, it)));
            let is_clean = tokio::select! {
                biased;
                () = life.killed.notified() => false,
                ended = timeout(HANG_AFTER, life.work(&workers, rng)) => ended.expect("it hangs"),
            };
            if disk.check().is_err() && !machine.has_stopped() {
                life.count(Event::WentOffline);
            }
            machine.stop();
            workers.iter().for_each(Worker::note_start);
            let journal_bytes = life.shards.iter().map(|it| it.stats.size_bytes.get()).collect();
            life.shards.iter().for_each(|shard| life.check_journal(shard));
            Ending { is_clean, journal_bytes }
        })
    }

    async fn work(&self, workers: &[Worker<'_>], mut rng: Rng) -> bool {
        let faults = || self.machine.set_faults(self.plan.faults.clone());
        if self.plan.is_crowded && rng.bool() {
            self.shards[0].disk.keep_reserve(Path::new(ROOT), Some(8000)).unwrap();
        }
        if self.plan.has_early_faults {
            faults();
        }
        let opened = join_all(workers.iter().map(|worker| worker.open(rng.fork()))).await;
        if !self.plan.has_early_faults {
            assert!(opened.iter().all(Option::is_some), "a log did not open on a sound disk");
            faults();
        }
        join_all(workers.iter().map(|worker| worker.work(rng.fork()))).await;
        if !self.plan.stops_cleanly {
            return false;
        }
        let logs = join_all(workers.iter().map(Worker::close)).await;
        let journals = join_all(self.shards.iter().map(|it| it.context.close_journals())).await;
        logs.into_iter().chain(journals.into_iter().map(tolerate)).all(|closed| closed.is_some())
    }

    pub fn count(&self, event: Event) {
        self.coverage.count(event);
    }

    /// Lets other tasks run. Now and then that is for long enough that the journal's timers fire.
    pub async fn pause(&self, rng: &mut Rng) {
        if self.machine.has_stopped() {
            self.killed.notify_one();
            return pending().await;
        }
        match rng.u8(..) {
            0 if !self.plan.is_crowded => sleep(Duration::from_secs(61)).await,
            0..6 => sleep(Duration::from_millis(rng.u64(900..2200))).await,
            6..30 => sleep(Duration::from_millis(rng.u64(..40))).await,
            _ => {
                for _ in 0..rng.u8(..4) {
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    pub fn vary_free_space(&self, rng: &mut Rng) {
        if self.plan.is_crowded {
            self.machine.leave_free([0, rng.u64(..12_000), 200_000][rng.usize(..3)]);
            self.count(Event::CrowdedDisk);
        }
    }

    pub fn note_acknowledged(&self, shard: usize) {
        let (stats, sizes) = (&self.shards[shard].stats, self.plan.sizes);
        assert!(stats.unwritten_bytes() <= sizes.memory_bytes as u64);
        self.count(Event::Acknowledged);
        match self.acknowledgements_left.get() {
            0 => self.machine.stop(),
            left => self.acknowledgements_left.set(left - 1),
        }
        // The headers take two blocks, and an append needs room for three frames at least.
        let needed_bytes = stats.used_bytes.get() + 5 * BLOCK_BYTES as u64;
        if stats.size_bytes.get() > 0 && needed_bytes > sizes.max_bytes {
            self.count(Event::FullJournal);
        }
    }

    fn check_journal(&self, Shard { stats, .. }: &Shard) {
        let size_bytes = stats.size_bytes.get();
        assert!(size_bytes <= self.plan.sizes.max_bytes);
        self.coverage.add(Event::Journaled, stats.appends.get());
        if size_bytes > 0 && (stats.writes.get() + 2) * BLOCK_BYTES as u64 > size_bytes {
            self.count(Event::Wrap);
        }
    }
}

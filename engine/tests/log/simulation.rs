//! Seeded lives of one log on the faulty disk: producers that pipeline and retry, a reader, flushes and
//! truncations, ended by a clean stop, a kill or a power cut.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join_all, join3};
use tailrace_engine::format::verify;
use tailrace_engine::local::{Commit, ShardLog};
use tailrace_engine::{Batch, Durability, Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::IoOwner;

use crate::rig::{self, RECORDS_PER_BATCH, Rig, Stored, nth_batch, valid};

const SEEDS: u64 = 1000;
const LIVES: i32 = 6;
const PRODUCERS: i64 = 3;
const START_MS: i64 = 1_800_000_000_000;

/// A truncation is a small part of a life, so some lives are made to stop within about this much of one.
const TRUNCATION_CALLS: u64 = 60;

/// What the log has promised.
#[derive(Default)]
struct Model {
    /// Every batch that was acknowledged or read, by offset.
    seen: RefCell<BTreeMap<i64, Stored>>,
    /// Those below this were synced.
    synced: Cell<i64>,
    /// Nothing from here on may be there, because it was truncated.
    cut: Cell<Option<i64>>,
}

impl Model {
    fn see(&self, stored: Stored) {
        let earlier = self.seen.borrow_mut().insert(stored.offset, stored);
        assert!(
            earlier.is_none_or(|it| it == stored),
            "one offset held {earlier:?} and {stored:?}"
        );
    }

    fn end(&self) -> i64 {
        self.seen.borrow().last_key_value().map_or(0, |(offset, _)| offset + RECORDS_PER_BATCH)
    }

    fn forget_from(&self, offset: i64) {
        self.seen.borrow_mut().split_off(&offset);
        self.synced.set(self.synced.get().min(offset));
    }
}

/// How often each thing happened, to show that the runs reach it.
#[derive(Default, Debug)]
struct Coverage {
    duplicates: AtomicU32,
    failed_appends: AtomicU32,
    went_offline: AtomicU32,
    failed_opens: AtomicU32,
    lost_unsynced: AtomicU32,
    truncations: AtomicU32,
}

fn count(counter: &AtomicU32) {
    counter.fetch_add(1, Ordering::Relaxed);
}

struct Life<'a> {
    machine: &'a FaultyDisk,
    log: Rc<ShardLog>,
    config: &'a LogConfig,
    epoch: LeaderEpoch,
    model: &'a Model,
    coverage: &'a Coverage,
}

async fn pause(rng: &mut Rng) {
    match rng.u8(..10) {
        0 => tokio::time::sleep(Duration::from_millis(rng.u64(..40))).await,
        yields => {
            for _ in 0..yields {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Life<'_> {
    /// Starts up to five batches back, as a producer does that has missed its answers.
    async fn produce(&self, producer: i64, mut rng: Rng) {
        let mut stored =
            self.model.seen.borrow().values().filter(|it| it.producer == producer).count() as i64;
        let mut next = (stored - rng.i64(0..=5)).max(0);
        for _ in 0..rng.u8(1..10) {
            let mut in_flight = Vec::new();
            for number in next..next + rng.i64(1..=5) {
                in_flight.push((
                    number,
                    self.log.append(valid(nth_batch(producer, number)), self.epoch),
                ));
                pause(&mut rng).await;
            }
            for (number, appending) in in_flight {
                match appending.await {
                    Ok(appended) => {
                        assert!(number <= stored, "a batch overtook one that failed");
                        next += i64::from(number == next);
                        stored = stored.max(number + 1);
                        self.model.see(Stored { offset: appended.base_offset.0, producer, number });
                        self.note_visible(appended.last_offset.0 + 1);
                        appended.is_duplicate.then(|| count(&self.coverage.duplicates));
                    }
                    Err(Error::OutOfOrderSequence { .. }) => {
                        assert!(number > next, "the batch that was due was refused")
                    }
                    Err(Error::Offline(_)) => return count(&self.coverage.went_offline),
                    Err(Error::Closed) => return,
                    Err(_) => count(&self.coverage.failed_appends),
                }
            }
        }
    }

    fn note_visible(&self, end: i64) {
        let unsynced = match self.config.durability {
            Durability::Synced => 0,
            Durability::Buffered => {
                self.config.flush_messages.map_or(i64::MAX, |limit| limit as i64 - 1)
            }
        };
        self.model.synced.update(|synced| synced.max(end - unsynced));
    }

    async fn read_and_flush(&self, mut rng: Rng) {
        for _ in 0..rng.u8(..30) {
            pause(&mut rng).await;
            let end = self.log.bounds().high_watermark.0;
            if rng.u8(..10) == 0 && self.log.flush().await.is_ok() {
                self.model.synced.update(|synced| synced.max(end));
            }
            let offset = if rng.bool() { rng.i64(0..=end) } else { (end - rng.i64(0..9)).max(0) };
            match rig::read(&self.log, offset, rng.usize(..2000)).await {
                Ok(bytes) => {
                    let batches = rig::identify(&bytes);
                    let first = batches.first().map(|it| it.offset);
                    assert!(
                        first == Some(offset - offset % RECORDS_PER_BATCH)
                            || first.is_none() && offset == end
                    );
                    batches.into_iter().for_each(|stored| self.model.see(stored));
                }
                Err(Error::Io { .. } | Error::Offline(_) | Error::Closed) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    async fn close_at_any_moment(&self, mut rng: Rng) {
        if rng.u8(..5) == 0 {
            for _ in 0..rng.u8(..40) {
                pause(&mut rng).await;
            }
            if self.log.close().await.is_ok() {
                self.model.synced.set(self.log.bounds().end.0);
            }
        }
    }

    async fn work(&self, mut rng: Rng) {
        let producers: Vec<_> =
            (0..PRODUCERS).map(|producer| self.produce(producer, rng.fork())).collect();
        join3(
            join_all(producers),
            self.read_and_flush(rng.fork()),
            self.close_at_any_moment(rng.fork()),
        )
        .await;
        if rng.u8(..4) == 0 && self.log.check().is_ok() {
            let offset = rng.i64(0..=self.model.end());
            let boundary = offset - offset % RECORDS_PER_BATCH;
            self.model.forget_from(boundary);
            if rng.bool() {
                self.machine.stop_after(rng.u64(..TRUNCATION_CALLS));
            }
            if self.log.truncate_to(Offset(offset)).await.is_ok() {
                assert_eq!(self.log.bounds().end.0, boundary);
                self.model.cut.set(Some(boundary));
                count(&self.coverage.truncations);
            }
        }
        if rng.u8(..4) == 0 && self.log.close().await.is_ok() {
            self.model.synced.set(self.model.end());
        }
    }

    /// Holds a recovered log to the model, and then makes it the model.
    async fn audit(&self, rig: &Rig, may_have_lost: bool) {
        let found = rig::read_all(&self.log).await.unwrap();
        let mut numbers = [0; PRODUCERS as usize];
        for (at, stored) in (0..).zip(&found) {
            let due = &mut numbers[stored.producer as usize];
            assert_eq!(
                (stored.offset, stored.number),
                (at * RECORDS_PER_BATCH, *due),
                "a gap or a duplicate"
            );
            *due += 1;
        }
        let end = self.log.bounds().end.0;
        assert_eq!(end, found.len() as i64 * RECORDS_PER_BATCH);
        assert!(end >= self.model.synced.get(), "synced records were lost");
        assert!(self.model.cut.take().is_none_or(|cut| end <= cut), "truncated records came back");
        if end < self.model.end() {
            assert!(may_have_lost, "acknowledged records did not survive a kill");
            count(&self.coverage.lost_unsynced);
        }
        self.model.forget_from(end);
        found.iter().for_each(|&stored| self.model.see(stored));
        self.model.synced.set(end);

        let newest = |it: &Stored| {
            Batch::parse(&nth_batch(it.producer, it.number)).unwrap().header().max_timestamp()
        };
        assert_eq!(self.log.max_timestamp(), found.iter().map(newest).max());
        if let Some(time) = found.get(found.len() / 2).map(newest) {
            let offset =
                self.log.find_time(time, IoOwner::EMBEDDER).await.unwrap().unwrap().offset.0;
            let first = found.iter().find(|it| newest(it) >= time).unwrap();
            assert_eq!(offset - offset % RECORDS_PER_BATCH, first.offset);
        }
        let problems = verify(&rig.disk, Path::new(rig::DIR)).unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
    }
}

/// Returns what the log holds in the end.
fn simulate(seed: u64, skip_syncs_of: Option<&'static str>, coverage: &Coverage) -> Vec<Stored> {
    let (mut rng, disk, model) = (Rng::with_seed(seed), rig::formatted(seed), Model::default());
    // Half of the runs are buffered, and half of the rest have a journal.
    let has_journal = seed % 4 == 3;
    let mut config = if seed % 4 < 2 { rig::buffered() } else { LogConfig::default() };
    config.segment_bytes = rng.u64(300..6000);
    config.index_interval_bytes = rng.u32(..600);
    config.flush_messages = [None, Some(1), Some(9)][rng.usize(..3)];
    config.flush_interval = rng.bool().then(|| Duration::from_millis(rng.u64(1..50)));
    config.checkpoint_interval = Duration::from_millis(rng.u64(5..100));
    let no_faults = Faults { skip_syncs_of, ..Faults::default() };
    let mut may_have_lost = false;

    for epoch in 0..=LIVES {
        let mut chance = |usual: f64| [0.0, 0.0, usual / 4.0, usual][rng.usize(..4)];
        let (short, io_error, no_space, failed_sync) =
            (chance(0.3), chance(0.02), chance(0.05), chance(0.02));
        let stop_after_calls = rng.bool().then(|| rng.u64(..400));
        let faults = Faults {
            short,
            io_error,
            no_space,
            failed_sync,
            stop_after_calls,
            ..no_faults.clone()
        };
        let view = disk.simulated();
        rig::run(async {
            disk.set_faults(if epoch < LIVES && rng.bool() {
                faults.clone()
            } else {
                no_faults.clone()
            });
            let open = async {
                let rig = Rig::recover(view.clone(), has_journal)?;
                let context = rig.context();
                context.simulate_clock(START_MS + i64::from(epoch) * 1000);
                let dir = Path::new(rig::DIR);
                let log =
                    ShardLog::open(&context, &rig.disk, dir, config.clone(), Commit::OnAppend);
                log.await.map(|log| (rig, log))
            };
            let (rig, log) = match open.await {
                Ok(opened) => opened,
                Err(error) => {
                    assert!(
                        epoch < LIVES && matches!(error, Error::Io { .. } | Error::Offline(_)),
                        "{error}"
                    );
                    return count(&coverage.failed_opens);
                }
            };
            if rig.disk.check().is_err() {
                return;
            }
            disk.set_faults(no_faults.clone());
            let life = Life {
                machine: &disk,
                log,
                config: &config,
                epoch: LeaderEpoch(epoch),
                model: &model,
                coverage,
            };
            life.audit(&rig, std::mem::take(&mut may_have_lost)).await;
            disk.set_faults(faults);
            let killed = async {
                tokio::time::sleep(Duration::from_millis(rng.u64(..400))).await;
                pause(&mut rng).await;
            };
            tokio::select! {
                biased;
                () = life.work(Rng::with_seed(seed << 8 | epoch as u64)) => {}
                () = killed => {}
            }
        });
        may_have_lost |= view.check().is_err() && failed_sync > 0.0;
        if rng.bool() {
            disk.power_cut();
            may_have_lost = true;
        }
    }
    model.seen.take().into_values().collect()
}

/// A truncation's copy needs its sync only for the few calls until the log is recovered, which
/// seeded runs seldom hit. So this cuts the power at each call in turn.
fn cut_truncation_anywhere(skip_syncs_of: Option<&'static str>) {
    const KEPT: i64 = 3;
    for (calls, seed) in (0..).flat_map(|calls| (0..8).map(move |seed| (calls, seed))) {
        let disk = rig::formatted(seed);
        disk.set_faults(Faults { skip_syncs_of, ..Faults::default() });
        let has_ended = rig::run(async {
            let log = Rig::new(disk.simulated()).open(&LogConfig::default()).await.unwrap();
            for number in 0..2 * KEPT {
                log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
            }
            disk.stop_after(calls);
            log.truncate_to(Offset(KEPT * RECORDS_PER_BATCH)).await.is_ok()
        });
        disk.power_cut();
        disk.set_faults(Faults::default());
        let found = rig::run(async {
            let log = Rig::new(disk.simulated()).open(&LogConfig::default()).await.unwrap();
            rig::read_all(&log).await.unwrap().len() as i64
        });
        assert!(found == KEPT || found > KEPT && !has_ended, "{found} batches after {calls} calls");
        if has_ended {
            return;
        }
    }
}

#[test]
fn power_cut_at_any_call_of_a_truncation_keeps_what_comes_before_it_thanks_to_a_sync() {
    cut_truncation_anywhere(None);
    assert!(catch_unwind(|| cut_truncation_anywhere(Some(".log.tmp"))).is_err());
}

#[test]
fn seed_gives_the_same_run_each_time() {
    for seed in 0..20 {
        let run = || simulate(seed, None, &Coverage::default());
        assert_eq!(run(), run(), "seed {seed}");
    }
}

#[test]
fn seeded_faults_lose_nothing_synced_and_serve_nothing_corrupt() {
    let seeds = std::env::var("TAILRACE_SEEDS").map_or(SEEDS, |it| it.parse().unwrap());
    let coverage = Coverage::default();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| {
        for seed in (first as u64..seeds).step_by(threads) {
            assert!(catch_unwind(|| simulate(seed, None, &coverage)).is_ok(), "seed {seed} failed");
        }
    };
    thread::scope(|scope| (0..threads).for_each(|first| drop(scope.spawn(move || share(first)))));
    println!("{coverage:?}");
    let Coverage {
        duplicates,
        failed_appends,
        went_offline,
        failed_opens,
        lost_unsynced,
        truncations,
    } = coverage;
    for times in
        [duplicates, failed_appends, went_offline, failed_opens, lost_unsynced, truncations]
    {
        assert!(times.into_inner() >= 50);
    }
}

#[test]
fn leaving_out_a_sync_makes_the_runs_fail() {
    for synced in [".log", ".index", ".timeindex", ".checkpoint.tmp", "/log-0", "/data"] {
        let fails =
            |seed| catch_unwind(|| simulate(seed, Some(synced), &Coverage::default())).is_err();
        assert!((0..SEEDS).any(fails), "no run missed the sync of {synced}");
    }
}

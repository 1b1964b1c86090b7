//! Retention by time, by size and on request, on a simulated clock.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::format::verify;
use tailrace_engine::local::{
    Commit, LogContext, ReadRequest, ShardLog, Source, Upkeep, Visibility,
};
use tailrace_engine::{BatchBuilder, Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::IoOwner;
use tokio::time::sleep;

use crate::damage::files_of;
use crate::reading::without_copy;
use crate::rig::{self, DIR, Rig, identify, nth_batch, small_segments, valid};

const EPOCH: LeaderEpoch = LeaderEpoch(0);
const START_MS: i64 = 1_800_000_000_000;
const HOUR: Duration = Duration::from_hours(1);

/// A log that is looked after every five minutes, which is the broker's default.
async fn kept(rig: &Rig, config: &LogConfig, now_ms: i64) -> (Rc<LogContext>, Rc<ShardLog>) {
    let context = rig.context();
    context.simulate_clock(now_ms);
    context.start_upkeep(Upkeep {
        check_interval: HOUR / 12,
        cleaner_backoff: HOUR,
        cleaner_map_bytes: 1 << 20,
    });
    let log =
        ShardLog::open(&context, &rig.disk, Path::new(DIR), config.clone(), Commit::OnAppend).await;
    (context, log.unwrap())
}

async fn append_at(log: &Rc<ShardLog>, timestamp_ms: i64) {
    let mut batch = BatchBuilder::new();
    batch.push(timestamp_ms, None, Some(b"value"));
    log.append(valid(batch.build().unwrap()), EPOCH).await.unwrap();
}

async fn fill(log: &Rc<ShardLog>, batches: i64) {
    for number in 0..batches {
        log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
    }
}

/// What a zero-copy fetch holds until its last byte is sent.
async fn start_sending(log: &Rc<ShardLog>, offset: i64) -> Source {
    let request = ReadRequest {
        offset: Offset(offset),
        max_bytes: 1000,
        at_least_one: true,
        will_copy: false,
        visibility: Visibility::HighWatermark,
    };
    without_copy(log.read_cold(request, IoOwner::EMBEDDER).await.unwrap().source)
}

fn segment_bases(rig: &Rig) -> Vec<i64> {
    files_of(&rig.disk).keys().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect()
}

/// The broker derives this roll time, a fourteenth of the retention, when none is set.
#[test]
fn slow_topic_with_seven_days_holds_nothing_past_7_6_and_drops_nothing_before_7() {
    const DAY_MS: i64 = 24 * 3_600_000;
    let mut config = LogConfig::default();
    config.retention = Some(HOUR * 24 * 7);
    config.segment_span = HOUR * 24 * 7 / 14;
    let (rig, mut rng) = (Rig::new(FaultyDisk::new(1).simulated()), fastrand::Rng::with_seed(1));
    let (mut now_ms, mut written, mut oldest_held_ms) = (START_MS, Vec::new(), 0);
    // Six runs of five days, each ended by a kill. Nothing is written in the last two.
    for run in 0..6 {
        rig::run(async {
            let (context, log) = kept(&rig, &config, now_ms).await;
            for _ in 0..5 * 24 * 6 {
                if run < 4 && rng.u8(..6) == 0 {
                    written.push(context.now_ms());
                    append_at(&log, context.now_ms()).await;
                }
                sleep(HOUR / 6).await;
                now_ms = context.now_ms();
                let start = log.bounds().start.0 as usize;
                assert_eq!(segment_bases(&rig)[0], start as i64, "the files are gone too");
                assert!(
                    written[..start].iter().all(|at| now_ms - at >= 7 * DAY_MS),
                    "deleted early"
                );
                oldest_held_ms = oldest_held_ms.max(written.get(start).map_or(0, |at| now_ms - at));
            }
        });
    }
    assert!(
        (7 * DAY_MS..=76 * DAY_MS / 10).contains(&oldest_held_ms),
        "held for {oldest_held_ms} ms"
    );
    assert_eq!(
        segment_bases(&rig),
        [written.len() as i64],
        "all has expired, and earliest equals latest"
    );
}

#[test]
fn changed_roll_time_applies_to_the_open_segment_with_no_append() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let mut config = LogConfig::default();
        let (_context, log) = kept(&rig, &config, START_MS).await;
        append_at(&log, START_MS).await;
        sleep(HOUR * 3).await;
        assert_eq!(segment_bases(&rig), [0]);
        config.segment_span = HOUR;
        log.reconfigure(config);
        sleep(HOUR * 3).await;
        assert_eq!(segment_bases(&rig), [0, 1], "an empty segment is not rolled again");
    });
}

#[test]
fn records_with_no_timestamp_expire_by_when_they_were_written() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    let mut config = LogConfig::default();
    config.retention = Some(HOUR * 2);
    rig::run(async {
        let (_context, log) = kept(&rig, &config, START_MS).await;
        append_at(&log, -1).await;
        sleep(HOUR).await;
        assert_eq!(log.bounds().start, Offset(0));
        sleep(HOUR * 2).await;
        assert_eq!(log.bounds().start, Offset(1));
    });
}

#[test]
fn size_limit_keeps_at_least_that_much_and_a_fetch_in_progress_finishes() {
    let (rig, mut config) = (Rig::new(FaultyDisk::new(1).simulated()), small_segments());
    config.retention_bytes = Some(5000);
    rig::run(async {
        let log = rig.open(&config).await.unwrap();
        fill(&log, 100).await;
        let sending = start_sending(&log, 0).await;
        log.enforce_retention().await.unwrap();

        assert!((5000..5000 + config.segment_bytes).contains(&log.size_bytes()));
        assert_eq!(identify(&log.load(sending).await.unwrap())[0].number, 0);
        assert!(matches!(rig::read(&log, 0, 100).await, Err(Error::OffsetOutOfRange { .. })));
        assert_eq!(rig::read_all(&log).await.unwrap()[0].offset, log.bounds().start.0);
    });
}

#[test]
fn deleted_segments_shed_their_pages_first_unless_a_fetch_is_sending_them() {
    // With 3, the fetches' files have left the cache by the time of the deletion.
    for (max_open_files, is_cut) in [(1000, false), (3, false), (1000, true), (3, true)] {
        let (disk, mut config) = (FaultyDisk::new(1), small_segments());
        let rig = Rig::new(disk.simulated());
        config.retention_bytes = Some(1);
        rig::run(async {
            let context = LogContext::new(rig.io.clone(), &rig.budget, max_open_files);
            let log = ShardLog::open(&context, &rig.disk, Path::new(DIR), config, Commit::ByCaller);
            let log = log.await.unwrap();
            fill(&log, 200).await;
            log.commit_through(Offset(300));
            sleep(HOUR).await;
            let bases = segment_bases(&rig);
            let sending = start_sending(&log, bases[0]).await;
            let finished = start_sending(&log, bases[1]).await;
            for &base in &bases[2..6] {
                start_sending(&log, base).await;
            }
            if is_cut {
                log.truncate_to(Offset(300)).await.unwrap();
            }
            drop(finished);
            log.enforce_retention().await.unwrap();

            let deleted = &bases[..bases.partition_point(|&it| it < log.bounds().start.0)];
            let path = |base| Path::new(DIR).join(format!("{base:020}.log"));
            let (shed, allowances): (Vec<_>, Vec<_>) = disk.shed_files().into_iter().unzip();
            assert_eq!(shed, Vec::from_iter(deleted[1..].iter().map(path)));
            assert_eq!(allowances[..3], [100, 50, 25].map(Duration::from_millis));
            assert_eq!(identify(&log.load(sending).await.unwrap())[0].number, 0);
        });
    }
}

#[test]
fn nothing_past_the_high_watermark_is_deleted() {
    let (rig, mut config) = (Rig::new(FaultyDisk::new(1).simulated()), small_segments());
    config.retention_bytes = Some(0);
    rig::run(async {
        let log = rig.open_as(&config, Commit::ByCaller).await.unwrap();
        fill(&log, 60).await;
        log.commit_through(Offset(60));
        assert!(matches!(log.delete_before(Offset(61)).await, Err(Error::OffsetOutOfRange { .. })));
        log.enforce_retention().await.unwrap();
        assert!((1..=60).contains(&log.bounds().start.0));
    });
}

#[test]
fn deletion_survives_a_power_cut_at_any_step() {
    for calls in 0..160 {
        let (disk, config) = (rig::formatted(calls), small_segments());
        let start = || Rig::recover(disk.simulated(), calls % 4 >= 2).unwrap();
        let rig = start();
        let deleted_to = [75, 120][calls as usize % 2];
        let was_confirmed = rig::run(async {
            let log = rig.open(&config).await.unwrap();
            fill(&log, 60).await;
            disk.set_faults(Faults { stop_after_calls: Some(calls), ..Faults::default() });
            let result = log.delete_before(Offset(deleted_to)).await;
            sleep(HOUR).await;
            result.is_ok()
        });
        assert!(was_confirmed || disk.has_stopped());
        disk.power_cut();
        disk.set_faults(Faults::default());
        let rig = start();
        rig::run(async {
            let log = rig.open(&config).await.unwrap();
            let start = log.bounds().start.0;
            assert!(start == deleted_to || start == 0 && !was_confirmed, "it starts at {start}");
            let first = rig::read(&log, start, 1).await.unwrap();
            assert!(identify(&first).iter().map(|it| it.number).eq((start / 2..60).take(1)));
            assert!(log.append(valid(nth_batch(0, 59)), EPOCH).await.unwrap().is_duplicate);
            assert_eq!(log.bounds().end, Offset(120));
        });
        assert!(verify(&rig.disk, Path::new(DIR)).unwrap().problems.is_empty());
    }
}

#[test]
fn deletion_that_fails_is_finished_later_and_leaves_no_hole() {
    for seed in 0..40 {
        let (disk, mut config) = (rig::formatted(seed), small_segments());
        let rig = Rig::recover(disk.simulated(), seed % 2 == 1).unwrap();
        config.retention_bytes = Some(3000);
        rig::run(async {
            let log = rig.open(&config).await.unwrap();
            fill(&log, 100).await;
            // A fault that met a write of the journal would take the directory offline.
            sleep(HOUR).await;
            let all = segment_bases(&rig);
            for io_error in [0.1, 0.1, 0.0] {
                disk.set_faults(Faults { io_error, ..Faults::default() });
                assert!(log.enforce_retention().await.is_ok() || io_error > 0.0);
                disk.set_faults(Faults::default());
                assert!(all.ends_with(&segment_bases(&rig)));
            }
            assert!(log.bounds().start.0 > 0 && segment_bases(&rig)[0] == log.bounds().start.0);
        });
    }
}

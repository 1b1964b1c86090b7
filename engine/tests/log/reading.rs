//! Reads: limits, and the memory tail.

use std::path::Path;
use std::time::Duration;

use tailrace_engine::local::{Budget, ReadRequest, Source};
use tailrace_engine::{Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::{IoOwner, OpenMode};

use crate::rig::{self, DIR, RECORDS_PER_BATCH, Rig, identify, nth_batch, valid};

/// What is left of a plan whose reader is too slow for the cold lane to keep its copy.
pub fn without_copy(source: Source) -> Source {
    let Source::Staged(staged) = source else { panic!("the read was not cold") };
    Source::File(staged.place())
}

#[test]
fn read_gives_the_whole_batches_that_fit_from_the_tail_and_from_the_file() {
    const BATCHES: i64 = 1500;
    for (keeps_tail, interval_bytes) in [(true, 4096), (false, 4096), (false, 0), (false, 1 << 30)]
    {
        let rig = Rig { budget: Budget::new(8 << 20), ..Rig::new(FaultyDisk::new(1).simulated()) };
        let mut config = LogConfig::default();
        config.index_interval_bytes = interval_bytes;
        rig::run(async {
            let mut log = rig.open(&config).await.unwrap();
            rig::read(&log, 0, 0).await.unwrap();
            for number in 0..BATCHES {
                log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
            }
            if !keeps_tail {
                log.close().await.unwrap();
                log = rig.open(&config).await.unwrap();
            }
            let mut rng = fastrand::Rng::with_seed(1);
            for max_bytes in [0, 100, 1000, 20_000, 70_000].repeat(8) {
                let offset = rng.i64(0..BATCHES * RECORDS_PER_BATCH);
                let bytes = rig::read(&log, offset, max_bytes).await.unwrap();
                let batches = identify(&bytes);
                assert!(
                    (offset / RECORDS_PER_BATCH..)
                        .zip(&batches)
                        .all(|(number, it)| it.number == number)
                );
                assert!(bytes.len() <= max_bytes || batches.len() == 1);
                let next = batches.last().unwrap().number + 1;
                let slack_bytes = if max_bytes > 64 << 10 { 4096 } else { 0 };
                assert!(
                    next == BATCHES
                        || bytes.len() + nth_batch(0, next).len() + slack_bytes > max_bytes
                );
            }
            let past_end = rig::read(&log, BATCHES * RECORDS_PER_BATCH + 1, 100).await;
            assert!(matches!(past_end, Err(Error::OffsetOutOfRange { .. })));
        });
    }
}

#[test]
fn reader_that_keeps_up_needs_no_disk_and_the_tail_stays_in_its_budget() {
    let disk = FaultyDisk::new(1);
    let rig = Rig::new(disk.simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        log.append(valid(nth_batch(0, 0)), LeaderEpoch(0)).await.unwrap();
        assert_eq!(rig.budget.tail.used_bytes(), 0, "nobody reads this log yet");

        rig::read(&log, 0, 1000).await.unwrap();
        for number in 1..500 {
            log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
        }
        disk.set_faults(Faults { io_error: 1.0, ..Faults::default() });
        let latest = rig::read(&log, 490 * RECORDS_PER_BATCH, 1 << 20).await.unwrap();
        assert_eq!(identify(&latest).len(), 10);
        assert!(rig::read(&log, 100, 1000).await.is_err(), "older batches have given way");

        disk.set_faults(Faults::default());
        tokio::time::sleep(Duration::from_secs(120)).await;
        assert_eq!(rig.budget.tail.used_bytes(), 0, "an idle log holds nothing");
    });
}

#[test]
fn copy_that_was_dropped_is_read_again_only_if_the_disk_gives_the_same() {
    let rig = Rig { budget: Budget::new(64 << 20), ..Rig::new(FaultyDisk::new(1).simulated()) };
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        for number in 0..1000 {
            log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
        }
        let request = ReadRequest::new(Offset(20), 1 << 20);
        let plan = async || {
            let mut plan = log.read_cold(request, IoOwner::EMBEDDER).await.unwrap();
            plan.source = without_copy(plan.source);
            plan.trim(150_001);
            plan.source
        };
        let whole = log.read(request, IoOwner::EMBEDDER).await.unwrap();
        assert_eq!(log.load(plan().await).await.unwrap(), whole[..150_001]);

        let (source, path) = (plan().await, Path::new(DIR).join("00000000000000000000.log"));
        rig.disk.open(&path, OpenMode::Write).unwrap().write_all_at(b"!!", 140_000).unwrap();
        assert!(matches!(log.load(source).await, Err(Error::Io { .. })));
    });
}

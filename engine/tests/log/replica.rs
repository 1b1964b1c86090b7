//! What replication and transactions ask of a log: a high watermark that lags, appends that keep
//! their offsets, truncation, and a last stable offset.

use std::path::Path;

use bytes::Bytes;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::{Commit, ReadRequest, ShardLog, Visibility};
use tailrace_engine::{Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::FaultyDisk;
use tailrace_runtime::IoOwner;

use crate::reading::without_copy;
use crate::rig::{self, Rig, identify, nth_batch, small_segments, valid};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

fn request(visibility: Visibility) -> ReadRequest {
    ReadRequest {
        offset: Offset(0),
        max_bytes: 1 << 20,
        at_least_one: true,
        will_copy: false,
        visibility,
    }
}

async fn visible_batches(log: &ShardLog, visibility: Visibility) -> usize {
    let bytes = log.read(request(visibility), IoOwner::EMBEDDER).await.unwrap();
    tailrace_engine::Batches::new(&bytes).count()
}

fn from_leader(number: i64, offset: i64, epoch: i32) -> ValidBatch {
    let mut bytes = nth_batch(0, number).to_vec();
    bytes[..8].copy_from_slice(&offset.to_be_bytes());
    bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
    ValidBatch::take_replicated(&mut bytes.into()).unwrap()
}

fn in_transaction(batch: Bytes) -> ValidBatch {
    let mut bytes = batch.to_vec();
    bytes[22] |= 0x10;
    let crc = crc32c::crc32c(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    valid(bytes.into())
}

#[test]
fn damaged_offset_does_not_raise_the_high_watermark() {
    // The first uncommitted batch is at offset 2.
    for damaged_offset in [0_i64, 5, 1 << 40] {
        let rig = Rig::new(FaultyDisk::new(1).simulated());
        rig::run(async {
            let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
            for number in 0..3 {
                log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
            }
            log.commit_through(Offset(2));
            log.close().await.unwrap();
            let path = Path::new(rig::DIR).join("00000000000000000000.log");
            let mut content = rig.disk.read_file(&path).unwrap().unwrap();
            content[nth_batch(0, 0).len()..][..8].copy_from_slice(&damaged_offset.to_be_bytes());
            rig.disk.replace_file(&path, &content).unwrap();

            let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
            assert_eq!((log.bounds().high_watermark, log.bounds().end), (Offset(2), Offset(6)));
            log.commit_through(Offset(6));
            assert_eq!(log.bounds().high_watermark, Offset(6));
        });
    }
}

#[test]
fn consumers_stop_at_a_high_watermark_that_survives_a_restart() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
        for number in 0..4 {
            log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
        }
        assert_eq!(visible_batches(&log, Visibility::HighWatermark).await, 0);
        log.commit_through(Offset(5));
        log.close().await.unwrap();

        let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
        assert_eq!(log.bounds().high_watermark, Offset(4));
        assert_eq!(visible_batches(&log, Visibility::HighWatermark).await, 2);
        assert_eq!(visible_batches(&log, Visibility::LogEnd).await, 4);
    });
}

#[test]
fn follower_keeps_offsets_epochs_and_gaps_across_a_power_cut() {
    for seed in 0..20 {
        let disk = rig::formatted(seed);
        let start = || Rig::recover(disk.simulated(), seed % 2 == 1).unwrap();
        rig::run(async {
            let log = start().open(&small_segments()).await.unwrap();
            for (number, offset, epoch) in [(0, 0, 1), (1, 10, 1), (2, 12, 4)] {
                log.append_as_follower(from_leader(number, offset, epoch)).await.unwrap();
            }
            let overlap = log.append_as_follower(from_leader(3, 13, 4)).await;
            assert!(matches!(overlap, Err(Error::OffsetOutOfRange { .. })));
        });
        disk.power_cut();
        rig::run(async {
            let log = start().open(&small_segments()).await.unwrap();
            assert!(rig::read_all(&log).await.unwrap().iter().map(|it| it.offset).eq([0, 10, 12]));
            assert_eq!(identify(&rig::read(&log, 5, 1).await.unwrap())[0].offset, 10);
            assert_eq!(log.end_of_epoch(LeaderEpoch(3)), Some((LeaderEpoch(1), Offset(12))));
            assert!(log.append(valid(nth_batch(0, 1)), LeaderEpoch(5)).await.unwrap().is_duplicate);
        });
    }
}

#[test]
fn truncation_leaves_bytes_that_a_consumer_may_be_receiving() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        for number in 0..4 {
            log.append(valid(nth_batch(0, number)), LeaderEpoch(number as i32)).await.unwrap();
        }
        let sending =
            log.read_cold(request(Visibility::HighWatermark), IoOwner::EMBEDDER).await.unwrap();
        let sending = without_copy(sending.source);
        log.truncate_to(Offset(3)).await.unwrap();
        assert_eq!((log.bounds().high_watermark, log.latest_epoch()), (Offset(2), Some(EPOCH)));
        log.append(valid(nth_batch(1, 0)), LeaderEpoch(5)).await.unwrap();
        assert!(!log.append(valid(nth_batch(0, 1)), LeaderEpoch(5)).await.unwrap().is_duplicate);

        assert!(rig::read_all(&log).await.unwrap().iter().map(|it| it.producer).eq([0, 1, 0]));
        assert!(identify(&log.load(sending).await.unwrap()).iter().map(|it| it.number).eq(0..4));
    });
}

#[test]
fn last_stable_offset_waits_for_a_committed_marker() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
        for batch in
            [valid(nth_batch(0, 0)), in_transaction(nth_batch(1, 0)), valid(nth_batch(0, 1))]
        {
            log.append(batch, EPOCH).await.unwrap();
        }
        log.commit_through(Offset(6));
        log.close().await.unwrap();

        let log = rig.open_as(&LogConfig::default(), Commit::ByCaller).await.unwrap();
        log.append(crate::transactions::marker(1, 0, true), EPOCH).await.unwrap();
        assert_eq!(visible_batches(&log, Visibility::LastStable).await, 1);
        log.commit_through(Offset(7));
        assert_eq!(visible_batches(&log, Visibility::LastStable).await, 4);
    });
}

#[test]
fn restarted_log_forgets_its_records_epochs_and_producers() {
    for (offset, has_journal) in [(3, false), (1000, false), (3, true), (1000, true)] {
        let disk = rig::formatted(1);
        let start = || Rig::recover(disk.simulated(), has_journal).unwrap();
        rig::run(async {
            let log = start().open_as(&small_segments(), Commit::ByCaller).await.unwrap();
            for number in 0..40 {
                log.append(valid(nth_batch(0, number)), LeaderEpoch(7)).await.unwrap();
            }
            log.restart_at(Offset(offset)).await.unwrap();
            let bounds = log.bounds();
            assert_eq!([bounds.start, bounds.high_watermark, bounds.end], [Offset(offset); 3]);
            assert_eq!(log.latest_epoch(), None);
            log.append_as_follower(from_leader(0, offset, 2)).await.unwrap();
        });
        rig::run(async {
            let log = start().open(&small_segments()).await.unwrap();
            assert!(rig::read_all(&log).await.unwrap().iter().map(|it| it.offset).eq([offset]));
            assert!(
                !log.append(valid(nth_batch(0, 1)), LeaderEpoch(2)).await.unwrap().is_duplicate
            );
        });
    }
}

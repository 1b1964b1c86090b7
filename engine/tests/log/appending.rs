//! Appends: grouping, syncs, idempotence, rolling, and failures.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::local::{Commit, LogContext, ShardLog};
use tailrace_engine::{BatchBuilder, Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::{Faults, FaultyDisk};

use crate::rig::{self, DIR, Rig, nth_batch, valid};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

fn segment_count(rig: &Rig) -> usize {
    rig.disk.list(Path::new(DIR)).unwrap().iter().filter(|it| it.name.ends_with(".log")).count()
}

#[test]
fn waiting_appends_share_one_sync_and_are_hidden_until_it() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        let appends: Vec<_> =
            (0..64).map(|producer| log.append(valid(nth_batch(producer, 0)), EPOCH)).collect();
        while rig.io.counters().syncs.get() == 0 {
            assert_eq!(log.bounds().end, Offset(0));
            tokio::task::yield_now().await;
        }
        assert!(join_all(appends).await.iter().all(Result::is_ok));
        assert_eq!(rig.io.counters().syncs.get(), 1);
    });
}

#[test]
fn logs_that_wait_for_a_slot_to_write_take_later_batches_along() {
    const LOGS: usize = 300;
    let (rig, config) = (Rig::new(rig::formatted(1).simulated()), LogConfig::default());
    rig::run(async {
        let (context, mut logs) =
            (LogContext::new(rig.io.clone(), &rig.budget, 2 * LOGS), Vec::new());
        for dir in (0..LOGS).map(|it| format!("/data/log-{it}")) {
            let log =
                ShardLog::open(&context, &rig.disk, dir.as_ref(), config.clone(), Commit::OnAppend);
            logs.push(log.await.unwrap());
        }
        let append = |number| {
            Vec::from_iter(logs.iter().map(|it| it.append(valid(nth_batch(0, number)), EPOCH)))
        };
        // These open the files.
        join_all(append(0)).await;
        let (first, before) = (append(1), rig.io.counters().syncs.get());
        // The writers start in order, and most of them find no slot.
        tokio::task::spawn_local(async {}).await.unwrap();
        for (offset, appends) in [(2, first), (4, append(2))] {
            for appended in join_all(appends).await {
                assert_eq!(appended.unwrap().base_offset, Offset(offset));
            }
        }
        let writes = (rig.io.counters().syncs.get() - before) as usize;
        assert!(writes < LOGS * 3 / 2, "{writes}");
    });
}

#[test]
fn disk_whose_writes_hang_holds_up_no_other() {
    const LOGS: usize = 100;
    let (hung, rig) = (rig::formatted(1), Rig::new(rig::formatted(2).threaded()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let (context, mut logs) =
            (LogContext::new(rig.io.clone(), &rig.budget, 2 * LOGS), Vec::new());
        let disks = std::iter::repeat_n(hung.threaded(), LOGS).chain([rig.disk.clone()]);
        for (disk, dir) in disks.zip((0..).map(|it| format!("/data/log-{it}"))) {
            let config = LogConfig::default();
            let log = ShardLog::open(&context, &disk, dir.as_ref(), config, Commit::OnAppend);
            logs.push(log.await.unwrap());
        }
        let append = |number| {
            Vec::from_iter(logs.iter().map(|it| it.append(valid(nth_batch(0, number)), EPOCH)))
        };
        // These open the files.
        join_all(append(0)).await;
        hung.set_faults(Faults { stall_writes_of: Some(".log"), ..Faults::default() });
        let mut appends = append(1);
        let healthy = tokio::time::timeout(Duration::from_secs(30), appends.pop().unwrap()).await;
        let is_hung = logs[..LOGS].iter().all(|log| log.bounds().end == Offset(2));
        hung.set_faults(Faults::default());
        assert!(is_hung);
        assert_eq!(healthy.expect("it waited for the other disk").unwrap().base_offset, Offset(2));
        for appended in join_all(appends).await {
            assert_eq!(appended.unwrap().base_offset, Offset(2));
        }
    });
}

#[test]
fn cut_below_the_checkpoint_is_followed_by_a_new_one() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        for number in 0..3 {
            log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
        }
        log.close().await.unwrap();
        let log = rig.open(&LogConfig::default()).await.unwrap();
        log.truncate_to(Offset(4)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    });
    // Without it, every recovery would walk the segment for its producers and indexes.
    let files = crate::damage::files_of(&rig.disk);
    assert!(files.contains_key("00000000000000000004.snapshot"), "{:?}", files.keys());
}

#[test]
fn producer_that_repeats_within_one_write_is_checked_against_its_own_batches() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        let sent = [(1, 0), (2, 0), (1, 1), (1, 0), (2, 2), (1, 2), (2, 1), (1, 2)];
        let appends =
            sent.map(|(producer, number)| log.append(valid(nth_batch(producer, number)), EPOCH));
        let outcomes = join_all(appends).await.into_iter().map(|outcome| match outcome {
            Ok(it) => format!("{}{}", it.base_offset, if it.is_duplicate { " again" } else { "" }),
            Err(Error::OutOfOrderSequence { expected, .. }) => format!("expected {expected}"),
            Err(error) => panic!("{error}"),
        });
        let expected = ["0", "2", "4", "0 again", "expected 2", "6", "8", "6 again"];
        assert_eq!(Vec::from_iter(outcomes), expected);
    });
}

#[test]
fn checkpoint_moves_soon_by_the_timer_or_after_recovery_only_if_much_lies_past_it() {
    let record = |size_bytes| {
        let mut batch = BatchBuilder::new();
        batch.push(1, None, Some(&vec![7; size_bytes]));
        valid(batch.build().unwrap())
    };
    for (size_bytes, is_much) in [(100 << 10, false), (1 << 20, true)] {
        for is_killed in [false, true] {
            let rig = Rig::new(FaultyDisk::new(1).simulated());
            let checkpoint = || crate::damage::files_of(&rig.disk)["tailrace.checkpoint"].clone();
            let rest = || tokio::time::sleep(Duration::from_secs(240));
            let before = rig::run(async {
                let log = rig.open(&LogConfig::default()).await.unwrap();
                let before = checkpoint();
                log.append(record(size_bytes), EPOCH).await.unwrap();
                if !is_killed {
                    rest().await;
                }
                before
            });
            if is_killed {
                assert_eq!(checkpoint(), before);
                rig::run(async {
                    let log = rig.open(&LogConfig::default()).await.unwrap();
                    assert_eq!(log.bounds().end, Offset(1));
                    rest().await;
                });
            }
            assert_eq!(checkpoint() != before, is_much, "{size_bytes} bytes, killed: {is_killed}");
            rig::run(async {
                let _log = rig.open(&LogConfig::default()).await.unwrap();
                tokio::time::sleep(Duration::from_secs(601)).await;
            });
            assert_ne!(checkpoint(), before, "{size_bytes} bytes, ten intervals after a recovery");
        }
    }
}

#[test]
fn slow_log_is_synced_within_one_and_a_half_intervals_of_its_first_write() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&rig::buffered()).await.unwrap();
        let synced_after = async |size_bytes, wait_s| {
            let mut batch = BatchBuilder::new();
            batch.push(1, None, Some(&vec![7; size_bytes]));
            log.append(valid(batch.build().unwrap()), EPOCH).await.unwrap();
            let (before, started) = (rig.io.counters().syncs.get(), tokio::time::Instant::now());
            while rig.io.counters().syncs.get() == before && started.elapsed().as_secs() < wait_s {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            started.elapsed().as_secs()
        };
        let period_s = synced_after(1 << 20, 100).await;
        assert!((30..=90).contains(&period_s), "{period_s}");
        // The time that it takes to gather enough is not added to that.
        assert_eq!(synced_after(1, 25).await, 25);
        assert_eq!(synced_after(1 << 20, 100).await, period_s - 25);
    });
}

#[test]
fn flush_interval_syncs_once_after_its_delay() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    let mut config = rig::buffered();
    config.flush_interval = Some(Duration::from_millis(100));
    rig::run(async {
        let log = rig.open(&config).await.unwrap();
        for number in 0..3 {
            log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        assert_eq!(rig.io.counters().syncs.get(), 0);
        tokio::time::sleep(Duration::from_millis(15)).await;
        assert_eq!(rig.io.counters().syncs.get(), 1);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(rig.io.counters().syncs.get(), 1);
    });
}

#[test]
fn failed_write_leaves_no_trace_and_fails_what_was_queued_behind_it() {
    let disk = FaultyDisk::new(1);
    let rig = Rig::new(disk.simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        let append = |number| log.append(valid(nth_batch(7, number)), EPOCH);
        disk.set_faults(Faults { no_space: 1.0, ..Faults::default() });
        // The duplicate shares its original's fate.
        let results = join_all([append(0), append(0), append(1)]).await;
        assert!(results.iter().all(|it| matches!(it, Err(Error::Io { .. }))), "{results:?}");
        assert!(crate::damage::files_of(&rig.disk)["00000000000000000000.log"].is_empty());

        disk.set_faults(Faults::default());
        assert!(matches!(append(2).await, Err(Error::OutOfOrderSequence { expected: 0, .. })));
        assert_eq!(append(0).await.unwrap().base_offset, Offset(0));
    });
}

#[test]
fn failed_sync_takes_the_directory_offline_for_good() {
    let disk = FaultyDisk::new(1);
    let rig = Rig::new(disk.simulated());
    rig::run(async {
        let log = rig.open(&rig::buffered()).await.unwrap();
        log.append(valid(nth_batch(0, 0)), EPOCH).await.unwrap();
        disk.set_faults(Faults { failed_sync: 1.0, ..Faults::default() });
        assert!(matches!(log.flush().await, Err(Error::Offline(_))));
        disk.set_faults(Faults::default());
        assert!(matches!(log.flush().await, Err(Error::Offline(_))));
        assert!(matches!(log.append(valid(nth_batch(0, 1)), EPOCH).await, Err(Error::Offline(_))));
        assert!(matches!(rig::read(&log, 0, 1000).await, Err(Error::Offline(_))));
    });
}

#[test]
fn last_five_batches_are_recognised_after_a_clean_stop_and_the_sixth_is_not() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        join_all((0..6).map(|number| log.append(valid(nth_batch(0, number)), EPOCH))).await;
        log.close().await.unwrap();
        let log = rig.open(&LogConfig::default()).await.unwrap();
        for number in 1..6 {
            let retry = log.append(valid(nth_batch(0, number)), EPOCH).await.unwrap();
            assert_eq!((retry.is_duplicate, retry.base_offset), (true, Offset(2 * number)));
        }
        let too_old = log.append(valid(nth_batch(0, 0)), EPOCH).await;
        assert!(matches!(too_old, Err(Error::OutOfOrderSequence { .. })));
    });
}

#[test]
fn segment_rolls_by_time_span_and_by_index_size() {
    let segments_after = |configure: fn(&mut LogConfig)| {
        let (rig, mut config) = (Rig::new(FaultyDisk::new(1).simulated()), LogConfig::default());
        configure(&mut config);
        rig::run(async {
            let log = rig.open(&config).await.unwrap();
            for time_ms in (1..=12).map(|step| step * 1000) {
                let mut batch = BatchBuilder::new();
                batch.push(time_ms, None, None);
                log.append(valid(batch.build().unwrap()), EPOCH).await.unwrap();
            }
        });
        segment_count(&rig)
    };
    assert_eq!(segments_after(|_| {}), 1);
    assert_eq!(segments_after(|it| it.segment_span = Duration::from_secs(2)), 4);
    assert_eq!(segments_after(|it| (it.index_interval_bytes, it.segment_index_bytes) = (0, 72)), 2);
}

#[test]
fn discarded_log_changes_no_file_again() {
    for seed in 0..200 {
        let rig = Rig::recover(rig::formatted(seed).simulated(), seed % 2 == 1).unwrap();
        rig::run(async {
            let log = rig.open(&rig::small_segments()).await.unwrap();
            let appends: Vec<_> =
                (0..40).map(|number| log.append(valid(nth_batch(0, number)), EPOCH)).collect();
            for _ in 0..seed / 3 {
                tokio::task::yield_now().await;
            }
            log.discard().await;
            let files = crate::damage::files_of(&rig.disk);
            assert!(
                join_all(appends).await.iter().all(|it| matches!(it, Ok(_) | Err(Error::Closed)))
            );
            tokio::time::sleep(Duration::from_secs(3600)).await;
            assert_eq!(crate::damage::files_of(&rig.disk), files);
        });
    }
}

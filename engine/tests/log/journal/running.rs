//! A journal in use: what it saves, its bounds, and a disk that fails, fills or hangs under it.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::format::journal::inspect;
use tailrace_engine::format::verify;
use tailrace_engine::local::{Budget, Commit, JournalDir, LogContext, ReadRequest, ShardLog};
use tailrace_engine::{Error, LogConfig, Offset, Result};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::{Disk, Io, OpenMode};
use tokio::time::{sleep, timeout};

use super::shard::{JOURNAL, Shard, Sizes, append, counts_after_restart, dir_of, read_all};
use crate::rig::{self, ROOT};

fn file_bytes(disk: &Disk, path: &Path) -> u64 {
    disk.open(path, OpenMode::Read).unwrap().size_bytes().unwrap()
}

/// What the logs hold and their only segments do not.
fn lag_bytes(disk: &Disk, logs: &[Rc<ShardLog>]) -> u64 {
    let written = |number| file_bytes(disk, &dir_of(number).join("00000000000000000000.log"));
    logs.iter().enumerate().map(|(number, log)| log.size_bytes() - written(number)).sum()
}

fn counts(logs: &[Rc<ShardLog>]) -> Vec<usize> {
    logs.iter().map(|log| log.bounds().end.0 as usize).collect()
}

async fn append_to_all(logs: &[Rc<ShardLog>], value_bytes: usize) -> Result<()> {
    join_all(logs.iter().map(|log| append(log, value_bytes))).await.into_iter().collect()
}

fn assert_survives_a_power_cut(machine: &FaultyDisk, counts: &[usize]) {
    machine.power_cut();
    machine.set_faults(Faults::default());
    assert_eq!(counts_after_restart(machine.simulated(), counts.len()), counts);
}

#[test]
fn one_journal_write_serves_many_logs_and_nothing_is_seen_before_it() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        let logs = shard.logs(50, &LogConfig::default()).await;
        sleep(Duration::from_secs(70)).await;
        let (stats, syncs) = (&shard.stats, &shard.context.counters().syncs);
        let before = [stats.writes.get(), stats.appends.get(), syncs.get()];
        let watch = async {
            while stats.writes.get() == before[0] {
                assert_eq!(counts(&logs), [1; 50]);
                tokio::task::yield_now().await;
            }
        };
        tokio::join!(append_to_all(&logs, 50), watch).0.unwrap();
        let after = [stats.writes.get(), stats.appends.get(), syncs.get()];
        assert_eq!(after, [before[0] + 1, before[1] + 50, before[2]]);
    });
    assert_survives_a_power_cut(&machine, &[2; 50]);
}

#[test]
fn large_write_goes_to_its_segment_only_and_is_as_durable() {
    let machine = rig::formatted(1);
    rig::run(async {
        let sizes = Sizes { max_bytes: 4 << 20, memory_bytes: 4 << 20, ..Sizes::USUAL };
        let shard = Shard::start(machine.simulated(), sizes);
        let logs = shard.logs(1, &LogConfig::default()).await;
        append(&logs[0], 100 << 10).await.unwrap();
        append(&logs[0], 128 << 10).await.unwrap();
        assert_eq!((shard.stats.appends.get(), lag_bytes(&shard.disk, &logs)), (1, 0));
    });
    assert_survives_a_power_cut(&machine, &[3]);
}

#[test]
fn failed_journal_write_or_sync_takes_the_directory_offline() {
    let none = Faults::default;
    for faults in [
        Faults { io_error: 1.0, ..none() },
        Faults { no_space: 1.0, ..none() },
        Faults { failed_sync: 1.0, ..none() },
    ] {
        let machine = rig::formatted(1);
        rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::USUAL);
            let logs = shard.logs(2, &LogConfig::default()).await;
            append_to_all(&logs, 100).await.unwrap();
            sleep(Duration::from_millis(10)).await;
            machine.set_faults(faults);
            let error = append(&logs[0], 100).await.unwrap_err();
            assert!(matches!(error, Error::Offline(_)) && error.to_string().contains(JOURNAL));
            machine.set_faults(none());
            assert_eq!(counts(&logs), [2, 2]);
            assert!(matches!(append(&logs[1], 100).await, Err(Error::Offline(_))));
            assert!(matches!(logs[1].close().await, Err(Error::Offline(_))));
            assert!(shard.context.close_journals().await.is_err());
        });
        machine.power_cut();
        assert!(matches!(counts_after_restart(machine.simulated(), 2)[..], [2 | 3, 2]));
    }
}

#[test]
fn full_disk_refuses_an_append_before_it_is_acknowledged() {
    const FLOOR_BYTES: u64 = 10_000;
    let machine = rig::formatted(1);
    machine.leave_free(1 << 20);
    let acknowledged = rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        shard.disk.keep_reserve(Path::new(ROOT), Some(FLOOR_BYTES)).unwrap();
        let logs = shard.logs(4, &LogConfig::default()).await;
        // Less than may wait in memory, where the filesystem does not see it.
        machine.leave_free(60_000);
        shard.disk.refresh_space().unwrap();
        let mut appended = Ok(());
        while appended.is_ok() {
            appended = append_to_all(&logs, 1000).await;
        }
        assert!(matches!(appended, Err(Error::DiskFull(_))), "{appended:?}");
        assert!(lag_bytes(&shard.disk, &logs) > 0);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(lag_bytes(&shard.disk, &logs), 0);
        assert!(shard.disk.refresh_space().unwrap().usable_bytes >= FLOOR_BYTES / 2);
        counts(&logs)
    });
    assert_survives_a_power_cut(&machine, &acknowledged);
}

#[test]
fn nothing_is_lost_when_another_process_takes_the_room_of_acknowledged_records() {
    for gets_room_again in [false, true] {
        let machine = rig::formatted(1);
        let acknowledged = rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::USUAL);
            let logs = shard.logs(2, &LogConfig::default()).await;
            append_to_all(&logs, 3000).await.unwrap();
            machine.leave_free(0);
            // The journal's space would have been freed by now.
            sleep(Duration::from_secs(70)).await;
            assert!(lag_bytes(&shard.disk, &logs) > 6000);
            assert!(matches!(append(&logs[0], 10).await, Err(Error::Io { .. })));
            assert_eq!(read_all(&logs[0]).await.unwrap().len(), 2, "memory serves what is stuck");
            if gets_room_again {
                machine.leave_free(1 << 20);
                sleep(Duration::from_secs(2)).await;
                assert_eq!(lag_bytes(&shard.disk, &logs), 0);
                append_to_all(&logs, 10).await.unwrap();
            }
            counts(&logs)
        });
        if !gets_room_again {
            let disk = machine.simulated();
            assert!(JournalDir::recover(&disk, Path::new(ROOT), &[]).is_err());
        }
        assert_survives_a_power_cut(&machine, &acknowledged);
    }
}

#[test]
fn replay_on_a_full_disk_takes_the_ballasts_room() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        shard.disk.keep_reserve(Path::new(ROOT), Some(20_000)).unwrap();
        append_to_all(&shard.logs(2, &LogConfig::default()).await, 3000).await.unwrap();
    });
    machine.leave_free(0);
    let (disk, root) = (machine.simulated(), Path::new(ROOT));
    assert_eq!(verify(&disk, root).unwrap().records, 2);
    JournalDir::recover(&disk, root, &[]).unwrap();
    assert_eq!(verify(&disk, root).unwrap().records, 4);
}

#[test]
fn hot_read_does_not_wait_for_a_write_behind_that_hangs() {
    let machine = rig::formatted(1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let shard = Shard::start(machine.threaded(), Sizes::ROOMY);
        let log = &shard.logs(1, &LogConfig::default()).await[0];
        machine.set_faults(Faults { stall_writes_of: Some(".log"), ..Faults::default() });
        append(log, 100).await.unwrap();
        let read = log.read_hot(ReadRequest::new(Offset(1), 1 << 20));
        let plan = timeout(Duration::from_secs(60), read).await;
        machine.set_faults(Faults::default());
        assert!(matches!(plan, Ok(Ok(None))), "it is left to the cold lane");
        assert_eq!(read_all(log).await.unwrap().len(), 2);
    });
}

#[test]
fn journal_and_unwritten_bytes_stay_within_their_bounds() {
    let (machine, mut rng) = (rig::formatted(1), fastrand::Rng::with_seed(1));
    let sizes = Sizes { max_bytes: 128 << 10, memory_bytes: 64 << 10, ..Sizes::USUAL };
    let acknowledged = rig::run(async {
        let shard = Shard::start(machine.simulated(), sizes);
        let (logs, stats) = (shard.logs(8, &LogConfig::default()).await, &shard.stats);
        let mut most_bytes = 0;
        for _ in 0..150 {
            append_to_all(&logs, rng.usize(..1500)).await.unwrap();
            assert!(file_bytes(&shard.disk, Path::new(JOURNAL)) <= sizes.max_bytes);
            most_bytes = most_bytes.max(stats.unwritten_bytes()).max(lag_bytes(&shard.disk, &logs));
        }
        let memory_bytes = sizes.memory_bytes as u64;
        assert!((memory_bytes / 2..=memory_bytes).contains(&most_bytes), "{most_bytes}");
        assert!(stats.appended_bytes.get() > 3 * sizes.max_bytes, "it has wrapped");
        counts(&logs)
    });
    assert_survives_a_power_cut(&machine, &acknowledged);
}

#[test]
fn segments_are_written_within_a_second_and_synced_within_a_minute() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let logs = shard.logs(3, &LogConfig::default()).await;
        assert!(shard.stats.size_bytes.get() < Sizes::ROOMY.max_bytes / 2, "it starts small");
        append_to_all(&logs, 100).await.unwrap();
        assert!(lag_bytes(&shard.disk, &logs) > 300);
        let verified = verify(&shard.disk, Path::new(ROOT)).unwrap();
        assert_eq!((verified.records, verified.journaled[0].logs.len()), (3, 3));

        sleep(Duration::from_millis(1010)).await;
        assert_eq!((lag_bytes(&shard.disk, &logs), shard.stats.unwritten_bytes()), (0, 0));
        sleep(Duration::from_secs(61)).await;
        assert_eq!(shard.stats.used_bytes.get(), 0);
        assert!(inspect(&shard.disk, Path::new(ROOT)).unwrap()[0].logs.is_empty());
    });
    assert_survives_a_power_cut(&machine, &[2; 3]);
}

#[test]
fn clean_stop_leaves_complete_segments_and_no_journal() {
    for seed in 0..10 {
        let (machine, config) = (rig::formatted(seed), rig::small_segments());
        rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::USUAL);
            let logs = shard.logs(3, &config).await;
            for _ in 0..9 {
                append_to_all(&logs, 400).await.unwrap();
            }
            // The last log is not closed first.
            for log in &logs[..2] {
                log.close().await.unwrap();
            }
            shard.context.close_journals().await.unwrap();
        });
        machine.power_cut();
        let verified = verify(&machine.simulated(), Path::new(ROOT)).unwrap();
        assert!(verified.journaled.is_empty() && verified.problems.is_empty(), "{verified:?}");
        assert_eq!(verified.records, 30);
    }
}

#[test]
fn failed_writeback_of_a_segment_that_left_the_file_cache_is_never_lost() {
    for config in [rig::buffered(), LogConfig::default()] {
        for failed_sync in [0.0, 1.0] {
            let machine = rig::formatted(1);
            rig::run(async {
                let shard =
                    Shard::start(machine.simulated(), Sizes { open_files: 2, ..Sizes::USUAL });
                let mut logs = Vec::new();
                for number in 0..8 {
                    logs.push(shard.open(number, &config).await.unwrap());
                }
                machine.set_faults(Faults { lost_on_close: 1.0, ..Faults::default() });
                for _ in 0..3 {
                    append_to_all(&logs, 2000).await.unwrap();
                }
                machine.set_faults(Faults { lost_on_close: 1.0, failed_sync, ..Faults::default() });
                // Each file is written to, and pushed out by the others.
                for log in &logs {
                    let _ = append(log, 2000).await;
                }
                sleep(Duration::from_secs(2)).await;
                machine.set_faults(Faults::default());
                for log in &logs {
                    assert_eq!(log.close().await.is_err(), failed_sync > 0.0);
                }
            });
            if failed_sync == 0.0 {
                assert_survives_a_power_cut(&machine, &[4; 8]);
            }
        }
    }
}

#[test]
fn directory_that_hangs_holds_up_no_other() {
    const LOGS: usize = 40;
    for hung_files in ["journal", ".log"] {
        let machines = [rig::formatted(1), rig::formatted(2)];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, async {
            let budget = Budget::new(1 << 20);
            let context = LogContext::new(Io::without_ring(Default::default()), &budget, 1000);
            let mut dirs = Vec::new();
            for disk in machines.iter().map(FaultyDisk::threaded) {
                let dir = JournalDir::recover(&disk, Path::new(ROOT), &[]).unwrap();
                let sizes = Sizes { memory_bytes: budget.journal_bytes() / 2, ..Sizes::USUAL };
                let (stats, mut logs) = (context.add_journal(&dir, sizes.journal()), Vec::new());
                for dir in (0..LOGS).map(dir_of) {
                    let config = LogConfig::default();
                    let log = ShardLog::open(&context, &disk, &dir, config, Commit::OnAppend);
                    logs.push(log.await.unwrap());
                }
                while stats.appends.get() == 0 {
                    append(&logs[0], 10).await.unwrap();
                }
                dirs.push((logs, stats));
            }
            let load = async |logs: &[Rc<ShardLog>]| {
                for _ in 0..5 {
                    append_to_all(logs, 1500).await.unwrap();
                }
            };
            machines[0]
                .set_faults(Faults { stall_writes_of: Some(hung_files), ..Faults::default() });
            let [(hung, _), (sound, stats)] = &dirs[..] else { unreachable!() };
            let sound = async {
                let before = stats.appends.get();
                let ended = timeout(Duration::from_secs(60), load(sound)).await;
                let is_hung = counts(hung).iter().any(|&count| count < 5);
                machines[0].set_faults(Faults::default());
                assert!(ended.is_ok() && is_hung, "it waited for the other directory");
                assert!(stats.appends.get() > before);
            };
            tokio::join!(load(hung), sound);
        });
    }
}

//! A journal's marker is there whenever the journal holds records, and never without the journal.

use std::path::Path;
use std::time::Duration;

use tailrace_engine::LogConfig;
use tailrace_engine::format::journal::{OnDamage, inspect, replay};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tokio::time::sleep;

use super::shard::{JOURNAL, MARKER, Shard, Sizes, append, counts_after_restart};
use crate::rig::{self, ROOT};

/// Each of two changes of names survives a power cut or not, so this many see every outcome.
const CUTS_AT_EACH_CALL: u64 = 24;

/// Makes a journal, uses it and stops cleanly, as far as `calls` go. Returns whether they were enough.
fn brief_life(machine: &FaultyDisk, calls: u64) -> bool {
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        let log = shard.open(0, &LogConfig::default()).await.unwrap();
        machine.set_faults(Faults { stop_after_calls: Some(calls), ..Faults::default() });
        for _ in 0..2 {
            append(&log, 100).await?;
            sleep(Duration::from_millis(10)).await;
        }
        log.close().await?;
        shard.context.close_journals().await
    })
    .is_ok()
}

/// Cuts the power at every call of such a life, on disks that `prepare` has seen.
pub fn cut_anywhere(prepare: impl Fn(&FaultyDisk)) {
    let mut held = 0;
    for calls in 0.. {
        let mut has_ended = true;
        for seed in 0..CUTS_AT_EACH_CALL {
            let machine = rig::formatted(seed);
            prepare(&machine);
            has_ended &= brief_life(&machine, calls);
            machine.power_cut();
            machine.set_faults(Faults::default());
            let (disk, root) = (machine.simulated(), Path::new(ROOT));
            if inspect(&disk, root).unwrap().iter().any(|journal| !journal.logs.is_empty()) {
                assert!(
                    disk.read_file(Path::new(MARKER)).unwrap().is_some(),
                    "after {calls} calls"
                );
                held += 1;
            }
            replay(&disk, root, &[], OnDamage::Refuse).unwrap();
        }
        if has_ended {
            break;
        }
    }
    assert!(held > 0);
}

#[test]
fn power_cut_at_any_call_leaves_no_records_unmarked_and_no_marker_alone() {
    cut_anywhere(|_| {});
}

#[test]
fn journal_that_is_removed_while_in_use_loses_nothing() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let log = &shard.logs(1, &LogConfig::default()).await[0];
        append(log, 100).await.unwrap();
        shard.disk.remove_file(Path::new(JOURNAL)).unwrap();
        for _ in 0..20 {
            append(log, 100).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    });
    machine.power_cut();
    assert_eq!(counts_after_restart(machine.simulated(), 1), [22]);
}

#[test]
fn idle_journal_that_is_removed_is_given_up_too() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let _logs = shard.logs(1, &LogConfig::default()).await;
        sleep(Duration::from_secs(600)).await;
        shard.disk.remove_file(Path::new(JOURNAL)).unwrap();
        sleep(Duration::from_secs(61)).await;
    });
    machine.power_cut();
    assert_eq!(counts_after_restart(machine.simulated(), 1), [1]);
}

#[test]
fn journal_that_is_removed_from_a_full_disk_is_given_up_once_there_is_room() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let logs = shard.logs(2, &LogConfig::default()).await;
        for log in &logs {
            append(log, 5000).await.unwrap();
        }
        shard.disk.remove_file(Path::new(JOURNAL)).unwrap();
        machine.leave_free(0);
        sleep(Duration::from_secs(5)).await;
        assert!(shard.disk.read_file(Path::new(MARKER)).unwrap().is_some());
        logs[1].discard().await;
        shard.disk.check().expect("deleting a log is the way to make room");
        machine.set_faults(Faults::default());
        sleep(Duration::from_secs(2)).await;
    });
    machine.power_cut();
    assert_eq!(counts_after_restart(machine.simulated(), 1), [2]);
}

#[test]
fn journal_that_was_dropped_unclosed_leaves_the_next_ones_files_alone() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        shard.logs(1, &LogConfig::default()).await[0].close().await.unwrap();
        sleep(Duration::from_secs(70)).await;
        let disk = shard.disk.clone();
        drop(shard);
        // As the next journal's would be for a moment, if that were removed while in use.
        disk.remove_file(Path::new(JOURNAL)).unwrap();
        sleep(Duration::from_secs(70)).await;
        assert!(disk.read_file(Path::new(MARKER)).unwrap().is_some());
    });
}

//! What a replay makes of a journal that is torn, damaged, old, forged or meant for another log.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_engine::format::journal::{OnDamage, inspect, replay};
use tailrace_engine::format::verify;
use tailrace_engine::local::JournalDir;
use tailrace_engine::{Error, LeaderEpoch, LogConfig, Offset};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tokio::time::sleep;

use super::layout::{self, BLOCK_BYTES, FRAME_HEADER_BYTES, Frame, HEADER_BYTES};
use super::shard::{
    Files, JOURNAL, MARKER, Shard, Sizes, append, batch, batch_of, counts_after_restart, dir_of,
    disk_with, files_under,
};
use crate::rig::{self, ROOT, valid};

const FIRST_SEGMENT: &str = "00000000000000000000.log";

fn files_of(machine: &FaultyDisk) -> Files {
    files_under(&machine.simulated(), Path::new(ROOT))
}

fn journal_of(files: &mut Files) -> &mut Vec<u8> {
    files.get_mut(Path::new(JOURNAL)).unwrap()
}

/// Two logs of five records, killed after `rest`. They take turns, so each frame has one record.
fn killed_after(rest: Duration) -> Files {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let logs = shard.logs(2, &LogConfig::default()).await;
        for log in logs.iter().cycle().take(8) {
            append(log, 5000).await.unwrap();
        }
        sleep(rest).await;
    });
    files_of(&machine)
}

fn assert_refused(files: &Files) {
    let (disk, root) = (disk_with(files), Path::new(ROOT));
    let is_named = |it: &Error| matches!(it, Error::Corrupt { path, .. } if path == JOURNAL);
    assert!(JournalDir::recover(&disk, root, &[]).is_err_and(|error| is_named(&error)));
    assert!(inspect(&disk, root).unwrap()[0].damage.iter().any(is_named));
    assert!(verify(&disk, root).unwrap().problems.iter().any(is_named));
    assert!(files_under(&disk, root) == *files, "something was changed");
}

/// `files` with each kind of damage to `frame`.
fn damaged_at(files: &Files, frame: &Frame) -> Vec<Files> {
    let edited = |edit: &dyn Fn(&mut [u8])| {
        let mut files = files.clone();
        edit(&mut journal_of(&mut files)[frame.position..]);
        files
    };
    // The salt, the sequence number, the length, both checksums, and both ends of the entries.
    let places = [0, 15, 19, 20, 27, 28, FRAME_HEADER_BYTES + frame.payload.len() - 1];
    let flipped = places.map(|at| edited(&|bytes| bytes[at] ^= 1));
    flipped.into_iter().chain([edited(&|bytes| bytes[..BLOCK_BYTES].fill(0))]).collect()
}

#[test]
fn torn_last_write_loses_only_what_was_not_acknowledged() {
    let (mut whole, mut torn) = (0, 0);
    for seed in 0..40 {
        let machine = rig::formatted(seed);
        rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::USUAL);
            let log = &shard.logs(1, &LogConfig::default()).await[0];
            append(log, 100).await.unwrap();
            sleep(Duration::from_millis(10)).await;
            // The write is made, and its sync is not.
            machine.set_faults(Faults { stop_after_calls: Some(1), ..Faults::default() });
            assert!(matches!(append(log, 9000).await, Err(Error::Offline(_))));
        });
        machine.power_cut();
        machine.set_faults(Faults::default());
        let frames = layout::frames(journal_of(&mut files_of(&machine)));
        match counts_after_restart(machine.simulated(), 1)[0] {
            2 => torn += usize::from(frames.len() == 2),
            3 => whole += 1,
            count => panic!("seed {seed} left {count} records"),
        }
    }
    assert!(whole > 0 && torn > 0, "{whole} were whole, and {torn} torn");
}

#[test]
fn damage_in_any_frame_but_the_last_is_reported_and_changes_nothing() {
    let mut files = killed_after(Duration::ZERO);
    let mut frames = layout::frames(journal_of(&mut files));
    let last = frames.pop().unwrap();
    assert!(frames.len() >= 7);
    frames.iter().flat_map(|frame| damaged_at(&files, frame)).for_each(|it| assert_refused(&it));
    for torn in damaged_at(&files, &last) {
        assert_eq!(counts_after_restart(disk_with(&torn), 2), [5, 4]);
    }
    assert_eq!(counts_after_restart(disk_with(&files), 2), [5, 5]);
}

#[test]
fn damage_to_the_last_frame_of_an_idle_journal_is_reported_too() {
    let mut files = killed_after(Duration::from_secs(3));
    let last = layout::frames(journal_of(&mut files)).pop().unwrap();
    damaged_at(&files, &last).iter().for_each(assert_refused);
    journal_of(&mut files).truncate(last.position);
    assert_refused(&files);
}

#[test]
fn journal_with_no_whole_header_is_reported() {
    let mut files = killed_after(Duration::ZERO);
    journal_of(&mut files)[..2 * BLOCK_BYTES].fill(0);
    assert_refused(&files);
    journal_of(&mut files).clear();
    assert_refused(&files);
}

#[test]
fn journal_that_was_removed_is_reported_until_its_records_are_given_up() {
    let mut files = killed_after(Duration::ZERO);
    files.remove(Path::new(JOURNAL)).unwrap();
    assert_refused(&files);
    let disk = disk_with(&files);
    assert_eq!(replay(&disk, Path::new(ROOT), &[], OnDamage::Skip).unwrap().problems.len(), 1);
    assert!(counts_after_restart(disk, 2).iter().all(|count| (1..5).contains(count)));
}

#[test]
fn skipping_a_lost_fence_does_not_put_a_record_that_was_cut_in_the_place_of_another() {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
        let log = &shard.logs(1, &LogConfig::default()).await[0];
        log.append(valid(batch(77, 100)), LeaderEpoch(0)).await.unwrap();
        log.truncate_to(Offset(1)).await.unwrap();
        for id in [1, 2] {
            log.append(valid(batch(id, 100)), LeaderEpoch(1)).await.unwrap();
        }
    });
    let mut files = files_of(&machine);
    let frames = layout::frames(journal_of(&mut files));
    let [.., _cut, fence, other, _last] = &frames[..] else { panic!("{} frames", frames.len()) };
    [fence, other].iter().for_each(|lost| journal_of(&mut files)[lost.position] ^= 1);
    let disk = disk_with(&files);
    replay(&disk, Path::new(ROOT), &[], OnDamage::Skip).unwrap();
    assert_eq!(counts_after_restart(disk, 1), [1]);
}

#[test]
fn newer_journal_is_refused_untouched_even_by_a_replay_that_skips_damage() {
    let mut files = killed_after(Duration::ZERO);
    let journal = journal_of(&mut files);
    let header = layout::header(2, layout::salt_of(journal), [9, 0, 0]);
    journal[..HEADER_BYTES].copy_from_slice(&header);
    let (disk, root) = (disk_with(&files), Path::new(ROOT));
    let refused = replay(&disk, root, &[], OnDamage::Skip);
    assert!(matches!(refused, Err(Error::NewerFormat { version: 2, .. })));
    assert!(files_under(&disk, root) == files);
}

#[test]
fn replay_that_skips_damage_ends_only_the_log_that_needed_it() {
    let mut files = killed_after(Duration::ZERO);
    let frames = layout::frames(journal_of(&mut files));
    // The first log's record at offset 3.
    journal_of(&mut files)[frames[frames.len() - 4].position + 100] ^= 1;
    let disk = disk_with(&files);
    let replayed = replay(&disk, Path::new(ROOT), &[], OnDamage::Skip).unwrap();
    let problems = Vec::from_iter(replayed.problems.iter().map(Error::to_string));
    assert!(problems.len() == 2 && problems[1].contains("offsets 4 to 4"), "{problems:?}");
    assert_eq!(counts_after_restart(disk, 2), [3, 5]);
}

/// A log that is cut to three records once the journal has freed its entries, and so needs no fence.
fn killed_after_a_lap_and_a_cut() -> Files {
    let machine = rig::formatted(1);
    rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        let log = &shard.logs(1, &LogConfig::default()).await[0];
        for _ in 0..9 {
            append(log, 100).await.unwrap();
        }
        sleep(Duration::from_secs(70)).await;
        log.truncate_to(Offset(3)).await.unwrap();
    });
    let mut files = files_of(&machine);
    assert!(layout::frames(journal_of(&mut files)).len() >= 9, "the old lap is still there");
    files
}

#[test]
fn old_lap_is_never_replayed() {
    let disk = disk_with(&killed_after_a_lap_and_a_cut());
    assert!(inspect(&disk, Path::new(ROOT)).unwrap()[0].logs.is_empty());
    assert_eq!(counts_after_restart(disk, 1), [3]);
}

#[test]
fn damage_to_one_header_does_not_bring_back_an_old_lap() {
    for block in 0..2 {
        let mut files = killed_after_a_lap_and_a_cut();
        journal_of(&mut files)[block * BLOCK_BYTES + 20] ^= 1;
        assert_eq!(counts_after_restart(disk_with(&files), 1), [3], "header {block}");
    }
}

#[test]
fn frame_forged_inside_a_record_is_never_replayed() {
    // Returns the files, and how long the log is. The journal's only frame holds `value`.
    let killed_after = |value: &[u8]| {
        let machine = rig::formatted(1);
        let size_bytes = rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::USUAL);
            let log = &shard.logs(1, &LogConfig::default()).await[0];
            log.append(valid(batch_of(1, value)), LeaderEpoch(0)).await.unwrap();
            log.size_bytes()
        });
        (files_of(&machine), size_bytes)
    };
    // The forger has seen an earlier journal of the same shard, and so knows all but the new salt.
    let mut value = vec![0xee; 6000];
    let (mut seen, size_bytes) = killed_after(&value);
    let seen = journal_of(&mut seen);
    let value_start = seen.windows(16).position(|it| it == &value[..16]).unwrap();
    let position = value_start.next_multiple_of(BLOCK_BYTES);
    let payload = layout::append_entry("log-0", 2, size_bytes as u32, &batch(2, 10));
    let frame = Frame { position, sequence: 1, payload };
    let with_salt = |salt| frame.encode(salt, frame.payload.len() as u32);
    let forged = with_salt(layout::salt_of(seen));
    value[position - value_start..][..forged.len()].copy_from_slice(&forged);

    let (mut files, _) = killed_after(&value);
    assert!(journal_of(&mut files)[position..].starts_with(&forged));
    assert_eq!(counts_after_restart(disk_with(&files), 1), [2]);

    // With the right salt it would have been taken.
    let journal = journal_of(&mut files);
    let salted = with_salt(layout::salt_of(journal));
    journal[position + BLOCK_BYTES..][..salted.len()].copy_from_slice(&salted);
    assert_eq!(counts_after_restart(disk_with(&files), 1), [3]);
}

#[test]
fn log_that_was_moved_is_completed_where_it_is_now() {
    let (mut files, other) = (killed_after(Duration::ZERO), PathBuf::from("/other"));
    let moved = Vec::from_iter(files.extract_if(.., |path, _| path.starts_with(dir_of(1))));
    files.extend(
        moved.into_iter().map(|(path, it)| (other.join(path.strip_prefix(ROOT).unwrap()), it)),
    );
    let disk = disk_with(&files);
    let replayed = replay(&disk, Path::new(ROOT), std::slice::from_ref(&other), OnDamage::Refuse);
    assert!(replayed.unwrap().problems.is_empty());
    assert_eq!(verify(&disk, &other).unwrap().records, 5);
}

#[test]
fn log_of_another_topic_or_with_other_records_is_left_alone() {
    let mut files = killed_after(Duration::ZERO);
    files.insert(dir_of(0).join("partition.metadata"), b"version: 0\ntopic_id: other".to_vec());
    let mut other = batch(77, 300).to_vec();
    other[7] = 1;
    files.get_mut(&dir_of(1).join(FIRST_SEGMENT)).unwrap().extend(other);
    let (disk, root) = (disk_with(&files), Path::new(ROOT));
    assert!(matches!(replay(&disk, root, &[], OnDamage::Refuse), Err(Error::Corrupt { .. })));
    assert!(files_under(&disk, root) == files, "the journal has the only copy of its records");
    assert_eq!(replay(&disk, root, &[], OnDamage::Skip).unwrap().problems.len(), 2);
    files.retain(|path, _| path != JOURNAL && path != MARKER);
    assert!(files_under(&disk, root) == files);
}

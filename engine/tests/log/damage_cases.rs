//! What recovery does with each kind of damage, and a seeded search for more.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tailrace_engine::format::verify;
use tailrace_engine::{Error, LeaderEpoch, Offset};
use tailrace_runtime::OpenMode;

use crate::damage::{BATCHES, Files, SAMPLE, SYNCED_BATCHES, disk_with, files_of, recover_from};
use crate::rig::{self, DIR, RECORDS_PER_BATCH, Rig, small_segments};

const FIRST_LOG: &str = "00000000000000000000.log";

fn last_log(files: &Files) -> String {
    files.keys().rfind(|name| name.ends_with(".log")).unwrap().clone()
}

/// How many batches the log ends after, and its files then.
fn recovered(files: &Files) -> (i64, Files) {
    let rig = Rig::new(disk_with(files));
    let end = rig::run(async { rig.open(&small_segments()).await.unwrap().bounds().end });
    (end.0 / RECORDS_PER_BATCH, files_of(&rig.disk))
}

#[test]
fn torn_tail_is_cut_at_last_whole_batch() {
    let mut files = SAMPLE.1.clone();
    files.get_mut(&last_log(&SAMPLE.1)).unwrap().pop();
    assert_eq!(recovered(&files).0, BATCHES - 1);
}

#[test]
fn bad_batch_past_the_checkpoint_takes_later_segments_with_it() {
    let (synced, mut files) = SAMPLE.clone();
    let active = last_log(&synced);
    files.get_mut(&active).unwrap()[synced[&active].len() + 70] ^= 1;
    let (batches, after) = recovered(&files);
    assert_eq!((batches, last_log(&after)), (SYNCED_BATCHES, active));
}

#[test]
fn damage_before_the_checkpoint_is_kept_and_verify_names_it() {
    let mut files = SAMPLE.1.clone();
    files.get_mut(FIRST_LOG).unwrap()[70] ^= 1;
    let (batches, after) = recovered(&files);
    assert_eq!((batches, &after[FIRST_LOG]), (BATCHES, &files[FIRST_LOG]));
    let problems = verify(&disk_with(&after), Path::new(DIR)).unwrap().problems;
    assert!(
        matches!(&problems[..], [Error::Corrupt { path, position: 0, .. }] if path.ends_with(FIRST_LOG))
    );
}

#[test]
fn recovery_reads_no_synced_segment() {
    // Had it read them, it would have found no batches, and built empty indexes and no producers.
    let mut files = SAMPLE.1.clone();
    for (name, content) in SAMPLE.0.iter().filter(|(name, _)| name.ends_with(".log")) {
        files.get_mut(name).unwrap()[..content.len()].fill(0);
    }
    let without_logs = |(batches, mut files): (i64, Files)| {
        files.retain(|name, _| !name.ends_with(".log"));
        (batches, files)
    };
    assert_eq!(without_logs(recovered(&files)), without_logs(recovered(&SAMPLE.1)));
}

#[test]
fn indexes_and_epochs_are_rebuilt_from_the_log() {
    let mut files = SAMPLE.0.clone();
    files.retain(|name, _| name.ends_with(".log") || name == "tailrace.checkpoint");
    let rig = Rig::new(disk_with(&files));
    let log = rig::run(rig.open(&small_segments())).unwrap();
    assert_eq!(
        log.end_of_epoch(LeaderEpoch(1)),
        Some((LeaderEpoch(1), Offset(20 * RECORDS_PER_BATCH)))
    );
    let after = files_of(&rig.disk);
    assert!(
        SAMPLE
            .0
            .iter()
            .filter(|(name, _)| name.ends_with("index"))
            .all(|(name, it)| after[name] == *it)
    );
}

#[test]
fn zero_padded_indexes_and_foreign_files_do_no_harm() {
    let mut files = SAMPLE.1.clone();
    files.remove("tailrace.checkpoint");
    files
        .iter_mut()
        .filter(|(name, _)| name.ends_with("index"))
        .for_each(|(_, it)| it.extend([0; 240]));
    files.insert("00000000000000000000.wm".into(), b"foreign".to_vec());
    assert!(verify(&disk_with(&files), Path::new(DIR)).unwrap().problems.is_empty());
    let (batches, after) = recovered(&files);
    assert_eq!((batches, &after["00000000000000000000.wm"][..]), (BATCHES, &b"foreign"[..]));
}

#[test]
fn newer_checkpoint_format_is_refused_untouched() {
    let mut files = SAMPLE.1.clone();
    let checkpoint = files.get_mut("tailrace.checkpoint").unwrap();
    checkpoint.truncate(checkpoint.len() - 4);
    checkpoint[5] = 99;
    checkpoint.extend(crc32c::crc32c(checkpoint).to_be_bytes());
    let rig = Rig::new(disk_with(&files));
    let result = rig::run(rig.open(&small_segments()));
    assert!(matches!(result, Err(Error::NewerFormat { version: 99, .. })));
    assert_eq!(files_of(&rig.disk), files);
}

#[test]
fn index_that_is_lost_while_open_only_costs_a_walk() {
    let rig = Rig::new(disk_with(&SAMPLE.0));
    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        rig.disk
            .open(&Path::new(DIR).join("00000000000000000000.index"), OpenMode::Replace)
            .unwrap();
        assert_eq!(rig::read_all(&log).await.unwrap().len() as i64, SYNCED_BATCHES);
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn recovery_keeps_its_promises_under_any_damage(edits in prop::collection::vec(any::<[u8; 5]>(), 0..6)) {
        recover_from(edits.as_flattened());
    }
}

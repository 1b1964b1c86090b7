//! A batch whose offset has changed, which no checksum covers, in logs with gaps and without.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tailrace_engine::batch::ValidBatch;
use tailrace_engine::format::verify;
use tailrace_engine::local::ShardLog;
use tailrace_engine::{BatchBuilder, Batches, CompactionConfig, LeaderEpoch, LogConfig, Offset};
use tailrace_runtime::{IoOwner, OpenMode};

use crate::damage::{Files, disk_with, files_of};
use crate::rig::{self, DIR, Rig, valid};

const FIRST_LOG: &str = "00000000000000000000.log";
const FIRST_INDEX: &str = "00000000000000000000.index";
const END: i64 = 80;

fn config() -> LogConfig {
    let mut config = LogConfig::default();
    (config.segment_bytes, config.index_interval_bytes) = (3000, 400);
    config.compaction = Some(CompactionConfig::default());
    config
}

/// Each record's value and time are its offset. A batch has two, and compaction keeps or drops both.
fn sample(is_compacted: bool) -> Files {
    let rig = Rig::new(rig::formatted(0).simulated());
    rig::run(async {
        let log = rig.open(&config()).await.unwrap();
        for base in (0..END).step_by(2) {
            let mut builder = BatchBuilder::new();
            for offset in [base, base + 1] {
                let is_kept = [6, 8, 10, 20, 30, 32, 50].contains(&base);
                let key = if is_kept { offset } else { -1 };
                builder.push(offset + 1, Some(&key.to_be_bytes()), Some(&offset.to_be_bytes()));
            }
            log.append(valid(builder.build().unwrap()), LeaderEpoch(0)).await.unwrap();
        }
        if is_compacted {
            tokio::time::sleep(Duration::from_secs(1)).await;
            log.compact(1 << 20).await.unwrap();
        }
        log.close().await.unwrap();
    });
    files_of(&rig.disk)
}

/// Where each batch of the first segment starts, by its base offset.
fn positions(files: &Files) -> BTreeMap<i64, usize> {
    let (content, mut position) = (&files[FIRST_LOG], 0);
    let batches = Batches::new(content).map(Result::unwrap).map(|batch| {
        position += batch.as_bytes().len();
        (batch.header().base_offset().0, position - batch.as_bytes().len())
    });
    batches.collect()
}

fn moved(files: &Files, position: usize, offset: i64) -> Rig {
    let mut files = files.clone();
    files.get_mut(FIRST_LOG).unwrap()[position..][..8].copy_from_slice(&offset.to_be_bytes());
    Rig::new(disk_with(&files))
}

/// The offsets that one read gives from `from` on, each checked against its record.
async fn read(log: &ShardLog, from: i64, max_bytes: usize) -> Option<Vec<i64>> {
    let (bytes, mut offsets) = (rig::read(log, from, max_bytes).await.ok()?, Vec::new());
    for batch in Batches::new(&bytes).map(Result::unwrap) {
        for record in batch.records().unwrap().iter().map(Result::unwrap) {
            assert_eq!(record.value.unwrap(), record.offset.0.to_be_bytes(), "a record has moved");
            offsets.extend(Some(record.offset.0).filter(|&it| it >= from));
        }
    }
    Some(offsets)
}

/// Wherever it starts, a read gives what the `sound` log does, or less of it, or fails.
async fn assert_not_misled(log: &ShardLog, sound: &ShardLog, what: &str) {
    for from in 0..END {
        let expected = read(sound, from, 10_000).await.unwrap();
        for max_bytes in [1, 10_000] {
            let found = read(log, from, max_bytes).await.unwrap_or_default();
            assert!(expected.starts_with(&found), "{what}: from {from} it gives {found:?}");
        }
        let by_time = async |log: &ShardLog| log.find_time(from + 1, IoOwner::EMBEDDER).await.ok();
        let found = by_time(log).await;
        assert!(
            found.is_none() || found == by_time(sound).await,
            "{what}: at time {from} it gives {found:?}"
        );
    }
}

#[test]
fn batch_that_has_moved_is_not_served_and_is_repaired() {
    for is_compacted in [true, false] {
        let files = sample(is_compacted);
        let all = positions(&files);
        assert_eq!(all.len() < 10, is_compacted);
        let steps = all.iter().take(9).flat_map(|it| [-4, -1, 1, 2, 4, 32].map(|step| (it, step)));
        for ((&base, &position), step) in steps {
            let what = format!("{base} has moved by {step}");
            let (rig, sound) = (moved(&files, position, base + step), Rig::new(disk_with(&files)));
            rig::run(async {
                let log = rig.open(&config()).await.unwrap();
                let sound = sound.open(&config()).await.unwrap();
                assert_not_misled(&log, &sound, &what).await;
                log.scrub(u64::MAX).await;
                let [hole] = &log.holes()[..] else { panic!("{what}: {:?}", log.holes()) };
                let inside = all.keys().filter(|&&it| hole.contains(&Offset(it)));
                assert!(inside.eq([&base]), "{what}: {hole:?}");

                let mut patch = log.patch(hole).unwrap();
                while !patch.wanted().is_empty() {
                    let mut bytes = rig::read(&sound, patch.wanted().start.0, 1).await.unwrap();
                    patch.add(&[ValidBatch::take_replicated(&mut bytes).unwrap()]).await.unwrap();
                }
                patch.finish().await.unwrap();
                assert_eq!(log.holes(), [], "{what}");
            });
            assert_eq!(files_of(&rig.disk)[FIRST_LOG], files[FIRST_LOG], "{what}");
        }
    }
}

#[test]
fn batch_that_has_moved_is_neither_compacted_nor_uploaded() {
    let files = sample(true);
    let rig = moved(&files, positions(&files)[&20], 22);
    rig::run(async {
        let log = rig.open(&config()).await.unwrap();
        let mut export = log.export(Offset(0)).await.unwrap().unwrap();
        assert!(export.next_chunk().await.is_err());
        assert!(log.compact(1 << 20).await.is_err());
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(log.holes(), [Offset(12)..Offset(30)]);
    });
}

#[test]
fn damaged_index_of_a_log_with_gaps_is_rebuilt_and_blames_no_batch() {
    let files = sample(true);
    assert!(verify(&disk_with(&files), Path::new(DIR)).unwrap().problems.is_empty());
    for byte in 0..files[FIRST_INDEX].len() {
        let mut damaged = files.clone();
        damaged.get_mut(FIRST_INDEX).unwrap()[byte] ^= 2;
        let (rig, sound) = (Rig::new(disk_with(&damaged)), Rig::new(disk_with(&files)));
        rig::run(async {
            let log = rig.open(&config()).await.unwrap();
            let sound = sound.open(&config()).await.unwrap();
            assert_not_misled(&log, &sound, &format!("byte {byte}")).await;
            tokio::time::sleep(Duration::from_secs(10)).await;
            assert_eq!(log.holes(), [], "byte {byte}");
            assert_eq!(read(&log, 0, 10_000).await, read(&sound, 0, 10_000).await, "byte {byte}");
        });
    }
}

#[test]
fn gaps_that_another_program_indexed_are_served_and_the_next_pass_indexes_them() {
    let mut files = sample(true);
    let own_index = files.insert(FIRST_INDEX.into(), Vec::new()).unwrap();
    files.retain(|name, _| !name.starts_with("tailrace."));
    let rig = Rig::new(disk_with(&files));
    rig::run(async {
        let log = rig.open(&config()).await.unwrap();
        log.scrub(u64::MAX).await;
        assert_eq!(read(&log, 0, 10_000).await.unwrap()[..8], [6, 7, 8, 9, 10, 11, 20, 21]);
        log.compact(1 << 20).await.unwrap();
    });
    assert_eq!(files_of(&rig.disk)[FIRST_INDEX], own_index);
}

#[test]
fn batch_that_moves_between_two_reads_or_before_a_truncation_is_not_served() {
    for (is_compacted, truncates) in [(false, false), (true, false), (true, true)] {
        let files = sample(is_compacted);
        let rig = Rig::new(disk_with(&files));
        rig::run(async {
            let log = rig.open(&config()).await.unwrap();
            assert_eq!(read(&log, 8, 1).await.unwrap(), [8, 9]);
            let file = rig.disk.open(&Path::new(DIR).join(FIRST_LOG), OpenMode::Write).unwrap();
            file.write_all_at(&12i64.to_be_bytes(), positions(&files)[&10] as u64).unwrap();
            if truncates {
                log.truncate_to(Offset(32)).await.unwrap();
            }
            assert_eq!(read(&log, 10, 10_000).await, None);
        });
    }
}

#[test]
fn truncation_makes_no_gap_of_a_batch_that_has_moved() {
    let files = sample(false);
    let rig = moved(&files, positions(&files)[&10], 14);
    rig::run(async {
        let log = rig.open(&config()).await.unwrap();
        log.truncate_to(Offset(12)).await.unwrap();
        log.scrub(u64::MAX).await;
        assert_eq!((log.holes(), log.bounds().end), (vec![Offset(10)..Offset(12)], Offset(12)));
    });
}

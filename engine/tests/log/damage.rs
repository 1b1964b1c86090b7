//! Recovery from arbitrary damage. The `recovery` fuzz target runs this file too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use tailrace_engine::format::verify;
use tailrace_engine::{Error, LeaderEpoch};
use tailrace_faulty_disk::FaultyDisk;
use tailrace_runtime::{Disk, IoOwner};

use crate::rig::{self, DIR, RECORDS_PER_BATCH, Rig, nth_batch, small_segments, valid};

pub type Files = BTreeMap<String, Vec<u8>>;

/// The sample's checkpoint is after this many batches, part-way through a segment.
pub const SYNCED_BATCHES: i64 = 26;
pub const BATCHES: i64 = 48;

pub fn files_of(disk: &Disk) -> Files {
    let content = |name: &str| disk.read_file(&Path::new(DIR).join(name)).unwrap().unwrap();
    disk.list(Path::new(DIR))
        .unwrap()
        .into_iter()
        .map(|it| (it.name.clone(), content(&it.name)))
        .collect()
}

pub fn disk_with(files: &Files) -> Disk {
    let disk = rig::formatted(0).simulated();
    disk.create_dir(Path::new(DIR)).unwrap();
    files.iter().for_each(|(name, content)| {
        disk.replace_file(&Path::new(DIR).join(name), content).unwrap()
    });
    disk
}

/// A log's files at its last checkpoint, and after a kill with several segments past it.
pub static SAMPLE: LazyLock<(Files, Files)> = LazyLock::new(|| {
    let rig = Rig::new(FaultyDisk::new(0).simulated());
    let append = async |numbers: std::ops::Range<i64>| {
        let log = rig.open(&small_segments()).await.unwrap();
        for number in numbers {
            log.append(valid(nth_batch(0, number)), LeaderEpoch(number as i32 / 10)).await.unwrap();
        }
        log.close().await.unwrap();
        files_of(&rig.disk)
    };
    let (synced, later) = rig::run(async {
        (append(0..SYNCED_BATCHES).await, append(SYNCED_BATCHES..BATCHES).await)
    });
    let mut killed = synced.clone();
    killed.extend(
        later.into_iter().filter(|(name, _)| name.ends_with(".log") || name.ends_with("index")),
    );
    (synced, killed)
});

/// Each five bytes of `edits` choose a file, a place in it, and what to do there.
fn damaged(edits: &[u8]) -> Files {
    let mut files = SAMPLE.1.clone();
    for &[file, action, high, low, value] in edits.as_chunks().0 {
        let Some(name) = files.keys().nth(usize::from(file) % files.len().max(1)).cloned() else {
            break;
        };
        let mut content = files.remove(&name).unwrap();
        let at = usize::from(u16::from_be_bytes([high, low])) % (content.len() + 1);
        match action % 8 {
            0 => continue,
            1 => content.truncate(at),
            2 => content.extend(std::iter::repeat_n(value, usize::from(low))),
            3 => content[at..].iter_mut().take(value.into()).for_each(|byte| *byte = 0),
            4 => content.extend_from_within(at..(at + usize::from(value)).min(content.len())),
            _ => content.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= value),
        }
        files.insert(name, content);
    }
    files
}

/// Panics if recovery does, or if it breaks a promise that still holds after these edits.
pub fn recover_from(edits: &[u8]) {
    let ((synced, killed), files) = (&*SAMPLE, damaged(edits));
    let logs = |files: &'static Files| files.iter().filter(|(name, _)| name.ends_with(".log"));
    let starts_with = |name: &String, content: &Vec<u8>| {
        files.get(name).is_some_and(|it| it.starts_with(content))
    };
    let logs_are_whole = logs(killed).all(|(name, content)| files.get(name) == Some(content));
    let has_checkpoint = files.get("tailrace.checkpoint") == synced.get("tailrace.checkpoint");
    let active = logs(synced).next_back().unwrap().0;
    let synced_is_whole = has_checkpoint
        && logs(synced).all(|(name, content)| {
            starts_with(name, content) && (name == active || files[name] == *content)
        });

    let rig = Rig::new(disk_with(&files));
    verify(&rig.disk, Path::new(DIR)).unwrap();
    let end = rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        let end = log.bounds().end.0;
        if has_checkpoint {
            assert!(
                end >= SYNCED_BATCHES * RECORDS_PER_BATCH,
                "a synced offset would be given out again"
            );
            let after = files_of(&rig.disk);
            for (name, content) in logs(synced) {
                let kept = files.get(name).map_or(&[][..], |it| &it[..it.len().min(content.len())]);
                assert!(
                    kept.is_empty() || after[name].starts_with(kept),
                    "synced bytes of {name} were cut"
                );
            }
        }
        if synced_is_whole || logs_are_whole {
            let found = rig::read_all(&log).await.unwrap();
            assert!(
                (0..)
                    .zip(&found)
                    .all(|(at, it)| (it.offset, it.number) == (at * RECORDS_PER_BATCH, at))
            );
            assert_eq!(found.len() as i64 * RECORDS_PER_BATCH, end);
            assert!(!logs_are_whole || found.len() as i64 == BATCHES);
            let retry =
                log.append(valid(nth_batch(0, found.len() as i64 - 5)), LeaderEpoch(9)).await;
            assert!(retry.unwrap().is_duplicate);
        }
        for offset in (0..BATCHES * RECORDS_PER_BATCH).step_by(7) {
            let results = [
                rig::read(&log, offset, 500).await.err(),
                log.find_time(offset * 5, IoOwner::EMBEDDER).await.err(),
            ];
            let is_expected =
                |it: &Error| matches!(it, Error::Corrupt { .. } | Error::OffsetOutOfRange { .. });
            assert!(results.iter().flatten().all(is_expected), "{results:?}");
        }
        let appended = log.append(valid(nth_batch(1, 0)), LeaderEpoch(9)).await.unwrap();
        assert_eq!(appended.base_offset.0, end);
        end + RECORDS_PER_BATCH
    });
    rig::run(async { assert_eq!(rig.open(&small_segments()).await.unwrap().bounds().end.0, end) });
}

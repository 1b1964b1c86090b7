//! Damage past the checkpoint, found after a crash: what was synced is no torn end.

use std::ops::Range;
use std::time::Duration;

use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::{Commit, ReadRequest, ShardLog, Visibility};
use tailrace_engine::{BatchBuilder, LeaderEpoch, LogConfig, Offset};
use tailrace_runtime::IoOwner;

use crate::damage::{Files, SAMPLE, disk_with, files_of};
use crate::rig::{self, RECORDS_PER_BATCH, Rig, nth_batch, small_segments, valid};
use crate::transactions::marker;

const FIRST_LOG: &str = "00000000000000000000.log";
const SYNCED: &str = "tailrace.synced";
const NOTED_WITHIN: Duration = Duration::from_secs(11);

/// The files of a log that was killed a little after it had taken `batches`.
fn killed(batches: impl IntoIterator<Item = ValidBatch>) -> Files {
    let rig = Rig::new(rig::formatted(0).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        for batch in batches {
            log.append(batch, LeaderEpoch(0)).await.unwrap();
        }
        tokio::time::sleep(NOTED_WITHIN).await;
    });
    files_of(&rig.disk)
}

fn numbered(numbers: Range<i64>) -> impl Iterator<Item = ValidBatch> {
    numbers.map(|number| valid(nth_batch(1, number)))
}

fn start_of(number: i64) -> usize {
    (0..number).map(|it| nth_batch(1, it).len()).sum()
}

fn offsets_of(numbers: Range<i64>) -> Range<Offset> {
    Offset(numbers.start * RECORDS_PER_BATCH)..Offset(numbers.end * RECORDS_PER_BATCH)
}

/// The end and the holes of the log, which are the same after another crash and after a clean stop.
fn recovered(files: &Files) -> (i64, Vec<Range<Offset>>) {
    let rig = Rig::new(disk_with(files));
    let life = |stops_cleanly| {
        rig::run(async {
            let log = rig.open(&small_segments()).await.unwrap();
            let (end, holes) = (log.bounds().end.0, log.holes());
            for offset in (0..end).step_by(RECORDS_PER_BATCH as usize) {
                let is_lost = holes.iter().any(|it| it.contains(&Offset(offset)));
                let found = rig::read(&log, offset, 1).await.map(|it| rig::identify(&it)[0].number);
                assert_eq!(found.ok(), (!is_lost).then_some(offset / RECORDS_PER_BATCH));
            }
            if stops_cleanly {
                log.close().await.unwrap();
            }
            (end / RECORDS_PER_BATCH, holes)
        })
    };
    let first = life(false);
    assert_eq!([life(true), life(false)], [first.clone(), first.clone()]);
    first
}

#[test]
fn any_altered_byte_costs_only_its_batch() {
    let files = killed(numbered(0..5));
    for number in [0, 2, 4] {
        // Its epoch has no witness until the checkpoint.
        for at in (0..12).chain(16..nth_batch(1, number).len().min(80)) {
            let mut files = files.clone();
            files.get_mut(FIRST_LOG).unwrap()[start_of(number) + at] ^= 0x10;
            assert_eq!(recovered(&files), (5, vec![offsets_of(number..number + 1)]), "byte {at}");
        }
    }
}

#[test]
fn zeros_and_a_short_or_missing_file_are_holes() {
    let files = killed(numbered(0..8));
    let edited = |edit: &dyn Fn(&mut Vec<u8>)| {
        let mut files = files.clone();
        edit(files.get_mut(FIRST_LOG).unwrap());
        recovered(&files)
    };
    assert_eq!(edited(&|it| it[start_of(2)..start_of(4) + 9].fill(0)), (8, vec![offsets_of(2..5)]));
    assert_eq!(edited(&|it| it.truncate(start_of(6))), (8, vec![offsets_of(6..8)]));
    let mut files = files.clone();
    files.remove(FIRST_LOG);
    assert_eq!(recovered(&files), (8, vec![offsets_of(0..8)]));
}

#[test]
fn damage_in_a_segment_that_has_rolled_keeps_the_later_ones() {
    let rig = Rig::new(disk_with(&SAMPLE.1));
    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        log.append(valid(nth_batch(0, 48)), LeaderEpoch(9)).await.unwrap();
        tokio::time::sleep(NOTED_WITHIN).await;
    });
    // As if no checkpoint had been stored since the sample's.
    let mut files = SAMPLE.1.clone();
    files.extend(
        files_of(&rig.disk).into_iter().filter(|it| it.0.ends_with(".log") || it.0 == SYNCED),
    );
    let logs = Vec::from_iter(files.keys().filter(|it| it.ends_with(".log")).cloned());
    let [.., damaged, next] = &logs[..] else { panic!("{logs:?}") };
    *files.get_mut(damaged).unwrap().last_mut().unwrap() ^= 1;
    let next = next[..20].parse::<i64>().unwrap() / RECORDS_PER_BATCH;
    assert_eq!(recovered(&files), (49, vec![offsets_of(next - 1..next)]));
}

#[test]
fn batch_in_a_value_is_not_taken_for_the_next() {
    let mut inner = nth_batch(1, 7).to_vec();
    inner[7] = 3;
    let mut outer = BatchBuilder::new();
    for _ in 0..RECORDS_PER_BATCH {
        outer.push(1, None, Some(&inner));
    }
    let outer = [valid(outer.build().unwrap())];
    let mut files = killed(numbered(0..1).chain(outer).chain([valid(nth_batch(2, 2))]));
    files.get_mut(FIRST_LOG).unwrap()[start_of(1)..][..20].fill(0);
    assert_eq!(recovered(&files), (3, vec![offsets_of(1..2)]));
}

#[test]
fn what_follows_the_synced_mark_is_a_torn_end() {
    let mut files = killed(numbered(0..6));
    files.insert(SYNCED.into(), killed(numbered(0..3))[SYNCED].clone());
    files.get_mut(FIRST_LOG).unwrap()[start_of(3) + 70] ^= 1;
    assert_eq!(recovered(&files), (3, vec![]));
}

#[test]
fn mark_does_not_outlive_a_truncation_or_the_coming_of_another_replica() {
    let rig = Rig::new(disk_with(&killed(numbered(0..6))));
    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        log.truncate_to(offsets_of(0..4).end).await.unwrap();
    });
    assert_eq!(recovered(&files_of(&rig.disk)), (4, vec![]));

    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        log.append(valid(nth_batch(1, 4)), LeaderEpoch(0)).await.unwrap();
        for (commit, has_mark) in [(Commit::OnAppend, true), (Commit::ByCaller, false)] {
            log.set_commit(commit);
            tokio::time::sleep(NOTED_WITHIN).await;
            assert_eq!(files_of(&rig.disk).contains_key(SYNCED), has_mark);
        }
    });
}

#[test]
fn offsets_up_to_the_mark_are_not_given_out_again_when_the_checkpoint_is_in_a_lost_file() {
    let rig = Rig::new(disk_with(&killed(numbered(0..3))));
    rig::run(async {
        rig.open(&LogConfig::default()).await.unwrap().close().await.unwrap();
        let log = rig.open(&LogConfig::default()).await.unwrap();
        log.append(valid(nth_batch(1, 3)), LeaderEpoch(0)).await.unwrap();
        tokio::time::sleep(NOTED_WITHIN).await;
    });
    let mut files = files_of(&rig.disk);
    files.remove(FIRST_LOG);
    assert_eq!(recovered(&files), (4, vec![offsets_of(0..4)]));
}

fn in_transaction(producer: i64, sequence: i32) -> ValidBatch {
    let mut builder = BatchBuilder::new().producer(producer, 0, sequence).transactional(false);
    builder.push(1, None, Some(b"a value that is not a marker's size"));
    valid(builder.build().unwrap())
}

/// Each as its producer and first offset.
async fn aborts(log: &ShardLog) -> Vec<(i64, i64)> {
    let visibility = Visibility::LastStable;
    let request = ReadRequest { visibility, ..ReadRequest::new(Offset(0), 10_000) };
    let plan = log.read_cold(request, IoOwner::EMBEDDER).await.unwrap();
    plan.aborts.iter().map(|it| (it.producer_id, it.first.0)).collect()
}

#[test]
fn abort_that_is_lost_does_not_become_a_commit() {
    let batches = || {
        let first = [in_transaction(1, 0), in_transaction(2, 0), marker(1, 0, false)];
        first.into_iter().chain([in_transaction(1, 1), marker(1, 0, true), marker(2, 0, true)])
    };
    let start_of = |count| batches().take(count).map(|it| it.header().size_bytes()).sum::<usize>();
    for damaged in [2, 3] {
        let mut files = killed(batches());
        files.get_mut(FIRST_LOG).unwrap()[start_of(damaged) + 70] ^= 1;
        let rig = Rig::new(disk_with(&files));
        rig::run(async {
            let log = rig.open(&small_segments()).await.unwrap();
            let hole = Offset(damaged as i64)..Offset(damaged as i64 + 1);
            assert_eq!((log.holes(), log.bounds().last_stable), (vec![hole.clone()], Offset(6)));
            assert_eq!(aborts(&log).await, [(1, 0)], "batch {damaged}");
            log.patch(&hole).unwrap().give_up().await.unwrap();
            assert_eq!(
                (log.holes(), aborts(&log).await),
                (vec![], vec![(1, 0)]),
                "batch {damaged}"
            );
        });
    }
}

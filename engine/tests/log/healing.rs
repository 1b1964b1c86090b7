//! Damage to any file of a log with transactions: no reader is misled, and another copy makes it good.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use tailrace_engine::batch::{HEADER_BYTES, Marker, ValidBatch};
use tailrace_engine::format::verify;
use tailrace_engine::local::{Commit, ReadRequest, ShardLog, Visibility};
use tailrace_engine::{BatchBuilder, Batches, Error, LeaderEpoch, LogConfig, Offset, Result};
use tailrace_runtime::{Disk, IoOwner, OpenMode};

use crate::damage::{Files, disk_with, files_of};
use crate::rig::{self, DIR, Rig, small_segments, valid};
use crate::transactions::marker;

const FIRST_LOG: &str = "00000000000000000000.log";

/// The values that a `read_committed` consumer gets, by offset.
type Seen = BTreeMap<i64, Vec<u8>>;

struct Sample {
    files: Files,
    committed: Seen,
    end: i64,
}

/// Three producers' transactions, of which a third abort, in several segments and epochs. Each batch's
/// time is its offset in seconds.
static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (rig, mut rng) = (Rig::new(rig::formatted(0).simulated()), fastrand::Rng::with_seed(1));
    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        let (mut committed, mut open, mut sequences) =
            (Seen::new(), [(); 3].map(|()| Seen::new()), [0; 3]);
        for step in 0..125 {
            let (at, epoch) = (
                if step < 122 { rng.usize(..3) } else { step - 122 },
                LeaderEpoch(step as i32 / 30),
            );
            let offset = log.bounds().end.0;
            if step >= 122 || rng.u8(..3) == 0 {
                let (records, is_commit) =
                    (std::mem::take(&mut open[at]), rng.u8(..3) > 0 && step < 122);
                log.append(marker(at as i64, 0, is_commit), epoch).await.unwrap();
                committed.extend(records.into_iter().filter(|_| is_commit));
                continue;
            }
            let mut builder =
                BatchBuilder::new().producer(at as i64, 0, sequences[at]).transactional(false);
            for record in offset..offset + rng.i64(1..4) {
                let value = format!("value {record}").into_bytes();
                builder.push(1000 * (offset + 1), None, Some(&value));
                open[at].insert(record, value);
                sequences[at] += 1;
            }
            log.append(valid(builder.build().unwrap()), epoch).await.unwrap();
        }
        let end = log.bounds().end.0;
        log.close().await.unwrap();
        Sample { files: files_of(&rig.disk), committed, end }
    })
});

/// What a consumer has seen from `from` on, as Java's does it, and where it stopped.
async fn consume(log: &ShardLog, mut from: i64) -> (Seen, i64) {
    let mut seen = Seen::new();
    while from < SAMPLE.end {
        let request = ReadRequest {
            visibility: Visibility::LastStable,
            ..ReadRequest::new(Offset(from), 500)
        };
        let plan = match log.read_cold(request, IoOwner::EMBEDDER).await {
            Err(Error::Corrupt { .. } | Error::Io { .. }) => break,
            plan => plan.unwrap(),
        };
        let (mut aborts, mut aborting) = (plan.aborts, BTreeSet::new());
        let bytes = log.load(plan.source).await.unwrap();
        assert!(!bytes.is_empty(), "a reader at {from} gets neither records nor an error");
        for batch in Batches::new(&bytes).map(Result::unwrap) {
            let header = *batch.header();
            aborting.extend(
                aborts
                    .extract_if(.., |it| it.first <= header.last_offset())
                    .map(|it| it.producer_id),
            );
            match Marker::of(&header, &batch.as_bytes()[HEADER_BYTES..]) {
                Some(marker) if !marker.is_commit => _ = aborting.remove(&marker.producer_id),
                None if !aborting.contains(&header.producer_id()) => {
                    let records = batch.records().unwrap();
                    let records =
                        records.iter().map(Result::unwrap).filter(|it| it.offset.0 >= from);
                    seen.extend(records.map(|it| (it.offset.0, it.value.unwrap().to_vec())));
                }
                _ => {}
            }
            from = header.last_offset().0 + 1;
        }
    }
    (seen, from)
}

fn committed_in(offsets: Range<i64>) -> Seen {
    SAMPLE.committed.range(offsets).map(|(&offset, value)| (offset, value.clone())).collect()
}

/// Wherever it starts, a consumer gets what was committed, up to an error.
async fn assert_not_misled(log: &ShardLog, what: &str) {
    assert_eq!((log.bounds().start.0, log.bounds().end.0), (0, SAMPLE.end), "{what}");
    for from in (0..SAMPLE.end).step_by(13) {
        let (seen, stop) = consume(log, from).await;
        assert_eq!(seen, committed_in(from..stop), "from {from}, {what}");
    }
}

/// Removes, cuts short, lengthens or alters one file, and says how.
fn damage(disk: &Disk, rng: &mut fastrand::Rng, may_remove: bool) -> String {
    let of_logs = rng.bool();
    let names = Vec::from_iter(
        SAMPLE.files.iter().filter(|it| !it.1.is_empty() && it.0.ends_with(".log") == of_logs),
    );
    let (name, content) = rng.choice(names).unwrap();
    let (path, at) = (Path::new(DIR).join(name), rng.usize(..content.len()));
    let file = disk.open(&path, OpenMode::Write).unwrap();
    match rng.u8(..8) {
        0 if may_remove => disk.remove_file(&path).map(|()| format!("{name} is removed")),
        1 => file.cut_to(at as u64).map(|()| format!("{name} is cut to {at}")),
        2 if may_remove => {
            file.write_all_at(&[7; 70], content.len() as u64).map(|()| format!("{name} grows"))
        }
        3 => file
            .write_all_at(&vec![0; 300.min(content.len() - at)], at as u64)
            .map(|()| format!("{name} has zeros at {at}")),
        kind => {
            // Every other flip in a segment is in an offset, which no checksum covers.
            let starts = Batches::new(content)
                .map_while(Result::ok)
                .map(|it| it.as_bytes().as_ptr().addr() - content.as_ptr().addr());
            let at = rng
                .choice(Vec::from_iter(starts))
                .filter(|_| of_logs && kind > 5)
                .map_or(at, |start| start + 7);
            let flipped = [content[at] ^ 1 << rng.u8(..8)];
            file.write_all_at(&flipped, at as u64)
                .map(|()| format!("{name} has {flipped:?} at {at}"))
        }
    }
    .unwrap()
}

async fn open(rig: &Rig) -> Rc<ShardLog> {
    rig.open(&small_segments()).await.unwrap()
}

/// Fills what it can of each hole from `source`.
async fn repair(log: &ShardLog, source: &ShardLog) {
    for hole in log.holes() {
        let mut patch = log.patch(&hole).unwrap();
        while !patch.wanted().is_empty() {
            let from = patch.wanted().start;
            if let Some(theirs) = source.holes().into_iter().find(|it| it.contains(&from)) {
                patch.skip_to(theirs.end);
                continue;
            }
            let mut bytes = rig::read(source, from.0, 300).await.unwrap();
            let batches = std::iter::from_fn(|| ValidBatch::take_replicated(&mut bytes).ok());
            patch.add(&Vec::from_iter(batches)).await.unwrap();
        }
        patch.finish().await.unwrap();
    }
}

fn seeds() -> Range<u64> {
    0..std::env::var("TAILRACE_SEEDS").map_or(400, |it| it.parse().unwrap())
}

#[test]
fn damage_to_any_file_misleads_no_reader_and_is_repaired_from_another_copy() {
    for seed in seeds() {
        let (rig, sound) = (Rig::new(disk_with(&SAMPLE.files)), Rig::new(disk_with(&SAMPLE.files)));
        let (mut rng, is_open) = (fastrand::Rng::with_seed(seed), seed % 3 == 0);
        rig::run(async {
            let early = if is_open { Some(open(&rig).await) } else { None };
            let what = format!("seed {seed}: {}", damage(&rig.disk, &mut rng, !is_open));
            let mut log = match early {
                Some(log) => log,
                None => open(&rig).await,
            };
            assert_not_misled(&log, &what).await;
            log.scrub(u64::MAX).await;
            assert_not_misled(&log, &what).await;

            let holes = log.holes();
            log.close().await.unwrap();
            log = open(&rig).await;
            assert_eq!(log.holes(), holes, "after a restart, {what}");

            repair(&log, &*open(&sound).await).await;
            assert_eq!(log.holes(), [], "{what}");
            assert_eq!(consume(&log, 0).await, (SAMPLE.committed.clone(), SAMPLE.end), "{what}");
            assert_eq!(
                log.end_of_epoch(LeaderEpoch(2)),
                open(&sound).await.end_of_epoch(LeaderEpoch(2)),
                "{what}"
            );
            log.close().await.unwrap();
            assert_eq!(open(&rig).await.holes(), [], "{what}");
        });
    }
}

#[test]
fn giving_up_a_hole_shows_no_aborted_record_and_keeps_what_lies_outside_it() {
    for seed in seeds() {
        let (rig, mut rng) = (Rig::new(disk_with(&SAMPLE.files)), fastrand::Rng::with_seed(seed));
        let what = format!("seed {seed}: {}", damage(&rig.disk, &mut rng, true));
        rig::run(async {
            let log = open(&rig).await;
            log.scrub(u64::MAX).await;
            let (holes, mut expected) = (log.holes(), SAMPLE.committed.clone());
            for hole in &holes {
                log.patch(hole).unwrap().give_up().await.unwrap();
                expected.retain(|&offset, _| !hole.contains(&Offset(offset)));
            }
            assert_eq!(consume(&log, 0).await, (expected.clone(), SAMPLE.end), "{what}: {holes:?}");

            // A new replica works out the same from the batches alone.
            let other = Rig::new(rig::formatted(0).simulated());
            let copy = open(&other).await;
            while copy.bounds().end.0 < SAMPLE.end {
                let mut bytes = rig::read(&log, copy.bounds().end.0, 1000).await.unwrap();
                while let Ok(batch) = ValidBatch::take_replicated(&mut bytes) {
                    copy.append_as_follower(batch).await.unwrap();
                }
            }
            assert_eq!(consume(&copy, 0).await, (expected, SAMPLE.end), "the copy, {what}");
        });
    }
}

fn overwrite(disk: &Disk, name: &str, position: u64, bytes: &[u8]) {
    let file = disk.open(&Path::new(DIR).join(name), OpenMode::Write).unwrap();
    file.write_all_at(bytes, position).unwrap();
    file.sync().unwrap();
}

#[test]
fn batch_with_any_other_epoch_than_its_own_is_not_served() {
    let (name, content) = SAMPLE.files.iter().filter(|it| it.0.ends_with(".log")).nth(2).unwrap();
    let header = *Batches::new(content).next().unwrap().unwrap().header();
    assert!((1..4).contains(&header.leader_epoch().0));
    for epoch in (-1..6).filter(|&it| it != header.leader_epoch().0) {
        let (rig, sound) = (Rig::new(disk_with(&SAMPLE.files)), Rig::new(disk_with(&SAMPLE.files)));
        overwrite(&rig.disk, name, 12, &epoch.to_be_bytes());
        rig::run(async {
            let log = open(&rig).await;
            assert_eq!(consume(&log, 0).await.1, header.base_offset().0, "epoch {epoch}");
            log.scrub(u64::MAX).await;
            assert_eq!(log.holes(), [header.base_offset()..header.last_offset().next()]);
            repair(&log, &*open(&sound).await).await;
            assert_eq!(consume(&log, 0).await, (SAMPLE.committed.clone(), SAMPLE.end));
        });
    }
}

#[test]
fn batches_that_were_written_with_falling_epochs_are_no_damage() {
    let rig = Rig::new(rig::formatted(0).simulated());
    rig::run(async {
        let mut log = open(&rig).await;
        for (number, epoch) in (0..).zip([3, 5, 4, -1, 5, 7]) {
            log.append(valid(rig::nth_batch(1, number)), LeaderEpoch(epoch)).await.unwrap();
        }
        log.close().await.unwrap();
        log = open(&rig).await;
        log.scrub(u64::MAX).await;
        assert_eq!((log.holes(), rig::read_all(&log).await.unwrap().len()), (vec![], 6));
    });
}

#[test]
fn damage_in_a_log_that_is_seldom_written_is_no_torn_end_after_a_crash() {
    for is_found_before in [false, true] {
        let (rig, config) = (Rig::new(rig::formatted(0).simulated()), LogConfig::default());
        rig::run(async {
            let log = rig.open(&config).await.unwrap();
            for number in 0..3 {
                log.append(valid(rig::nth_batch(1, number)), LeaderEpoch(0)).await.unwrap();
            }
            if !is_found_before {
                tokio::time::sleep(config.checkpoint_interval * 10 + Duration::from_secs(1)).await;
            }
            overwrite(&rig.disk, FIRST_LOG, HEADER_BYTES as u64, b"!!");
            if is_found_before {
                log.scrub(u64::MAX).await;
            }
        });
        let rig = Rig::new(disk_with(&files_of(&rig.disk)));
        rig::run(async {
            let log = rig.open(&config).await.unwrap();
            log.scrub(u64::MAX).await;
            assert_eq!((log.holes(), log.bounds().end), (vec![Offset(0)..Offset(2)], Offset(6)));
        });
    }
}

fn without_first_segment() -> Files {
    let mut files = SAMPLE.files.clone();
    files.retain(|name, _| !name.starts_with("00000000000000000000."));
    files
}

#[test]
fn oldest_segment_that_has_gone_is_a_hole_and_does_not_move_the_start() {
    let rig = Rig::new(disk_with(&without_first_segment()));
    let problems = verify(&rig.disk, Path::new(DIR)).unwrap().problems;
    assert!(problems.iter().any(|it| it.to_string().contains(FIRST_LOG)), "{problems:?}");
    rig::run(async {
        let log = open(&rig).await;
        assert_eq!((log.bounds().start, log.holes()[0].start), (Offset(0), Offset(0)));
        assert_eq!(consume(&log, 0).await, (Seen::new(), 0));

        // Its aborts went with it, so a transaction that it began counts only if the rest is known.
        let hole = log.holes().remove(0);
        log.patch(&hole).unwrap().give_up().await.unwrap();
        assert_eq!(consume(&log, 0).await, (committed_in(hole.end.0..SAMPLE.end), SAMPLE.end));
    });
}

#[test]
fn two_damaged_copies_make_each_other_whole() {
    let mut files = SAMPLE.files.clone();
    files.get_mut(FIRST_LOG).unwrap()[700] ^= 1;
    let (empty, flipped) =
        (Rig::new(disk_with(&without_first_segment())), Rig::new(disk_with(&files)));
    let sound = Rig::new(disk_with(&SAMPLE.files));
    rig::run(async {
        let (log, source) = (open(&empty).await, open(&flipped).await);
        source.scrub(u64::MAX).await;
        repair(&log, &source).await;
        assert_eq!(log.holes(), source.holes());
        assert_not_misled(&log, "half repaired").await;
        repair(&log, &*open(&sound).await).await;
        repair(&source, &log).await;
        for log in [log, source] {
            assert_eq!(consume(&log, 0).await, (SAMPLE.committed.clone(), SAMPLE.end));
            log.close().await.unwrap();
        }
    });
    for rig in [empty, flipped] {
        assert_eq!(files_of(&rig.disk)[FIRST_LOG], SAMPLE.files[FIRST_LOG]);
        assert!(verify(&rig.disk, Path::new(DIR)).unwrap().problems.is_empty());
    }
}

#[test]
fn hole_stays_as_wide_as_it_was_when_another_in_its_segment_is_filled() {
    let mut files = SAMPLE.files.clone();
    let segment = files.get_mut(FIRST_LOG).unwrap();
    segment[100] ^= 1;
    segment[900..1100].fill(0);
    let rig = Rig::new(disk_with(&files));
    rig::run(async {
        let log = open(&rig).await;
        log.scrub(u64::MAX).await;
        let holes = log.holes();
        log.patch(&holes[0]).unwrap().give_up().await.unwrap();
        assert!(
            holes.len() == 2 && log.holes() == holes[1..],
            "{holes:?}, and then {:?}",
            log.holes()
        );
    });
}

#[test]
fn hole_outlasts_the_loss_of_the_manifest() {
    let rig = Rig::new(disk_with(&without_first_segment()));
    let holes = rig::run(async { open(&rig).await.holes() });
    rig.disk.remove_file(&Path::new(DIR).join("tailrace.manifest")).unwrap();
    assert_eq!(rig::run(async { open(&rig).await.holes() }), holes);
}

#[test]
fn txnindex_of_the_open_segment_that_is_cut_short_is_named_and_rebuilt() {
    let mut files = SAMPLE.files.clone();
    let name = files.keys().rfind(|it| it.ends_with(".log")).unwrap().replace(".log", ".txnindex");
    let content = files.get_mut(&name).unwrap();
    content.truncate(content.len() - 34);
    let rig = Rig::new(disk_with(&files));
    let problems = verify(&rig.disk, Path::new(DIR)).unwrap().problems;
    assert!(
        matches!(&problems[..], [Error::Corrupt { path, .. }] if path.ends_with(&name)),
        "{problems:?}"
    );
    let seen = rig::run(async { consume(&*open(&rig).await, 0).await });
    assert_eq!(seen, (SAMPLE.committed.clone(), SAMPLE.end));
    assert_eq!(files_of(&rig.disk)[&name], SAMPLE.files[&name]);
}

fn keeping(age: Duration) -> LogConfig {
    let mut config = small_segments();
    config.retention = Some(age);
    config
}

#[test]
fn no_bit_of_a_time_index_has_retention_delete_early_or_a_look_up_go_wrong() {
    let name = FIRST_LOG.replace(".log", ".timeindex");
    for bit in 0..SAMPLE.files[&name].len() * 8 {
        let mut files = SAMPLE.files.clone();
        files.get_mut(&name).unwrap()[bit / 8] ^= 1 << (bit % 8);
        let (rig, sound) = (Rig::new(disk_with(&files)), Rig::new(disk_with(&SAMPLE.files)));
        rig::run(async {
            let (log, sound) =
                (rig.open(&keeping(Duration::from_secs(1))).await.unwrap(), open(&sound).await);
            for time_ms in (0..40_000).step_by(3000) {
                let find =
                    async |log: &ShardLog| log.find_time(time_ms, IoOwner::EMBEDDER).await.unwrap();
                assert_eq!(find(&log).await, find(&sound).await, "bit {bit}");
            }
            let newest_ms = sound.footprint().unwrap().extents[0].newest_ms;
            log.context().simulate_clock(newest_ms);
            log.enforce_retention().await.unwrap();
            assert_eq!(log.bounds().start, Offset(0), "bit {bit}");
        });
    }
}

#[test]
fn replica_that_does_not_decide_the_start_deletes_only_what_lies_before_it() {
    let rig = Rig::new(disk_with(&SAMPLE.files));
    rig::run(async {
        let log = rig.open_as(&keeping(Duration::from_secs(1)), Commit::OnAppend).await.unwrap();
        let size_bytes = log.size_bytes();
        log.set_decides_start(false);
        log.enforce_retention().await.unwrap();
        assert_eq!(log.size_bytes(), size_bytes);
        log.delete_before(Offset(100)).await.unwrap();
        log.enforce_retention().await.unwrap();
        assert!(log.size_bytes() < size_bytes && log.bounds().start == Offset(100));

        log.set_decides_start(true);
        log.context().agree_on_time(Some(1));
        log.enforce_retention().await.unwrap();
        assert_eq!(log.bounds().start, Offset(100));
        log.context().agree_on_time(Some(log.context().now_ms()));
        log.enforce_retention().await.unwrap();
        assert_eq!(log.size_bytes(), 0);
    });
}

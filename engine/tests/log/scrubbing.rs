//! The scrubber against damage anywhere in a log.

use std::path::Path;

use tailrace_engine::{Batches, Error, LeaderEpoch};
use tailrace_runtime::{Disk, OpenMode};

use crate::rig::{self, DIR, RECORDS_PER_BATCH, Rig, identify, nth_batch, small_segments, valid};

const BATCHES: i64 = 60;

/// Changes one byte of one batch, or zeroes a run from there. Returns the batches that it touched.
fn damage(disk: &Disk, rng: &mut fastrand::Rng) -> Vec<i64> {
    let mut logs = disk.list(Path::new(DIR)).unwrap();
    logs.retain(|it| it.name.ends_with(".log") && it.size_bytes > 0);
    let path = Path::new(DIR).join(&rng.choice(&logs).unwrap().name);
    let before = disk.read_file(&path).unwrap().unwrap();
    let batches: Vec<_> = Batches::new(&before).map(Result::unwrap).collect();
    let starts: Vec<usize> =
        batches.iter().map(|it| it.as_bytes().as_ptr().addr() - before.as_ptr().addr()).collect();
    let (at, mut after) = (rng.usize(..batches.len()), before.clone());
    let within = [rng.usize(..16), rng.usize(16..61), rng.usize(16..batches[at].as_bytes().len())];
    let position = starts[at] + rng.choice(within).unwrap();
    if rng.u8(..4) == 0 {
        after[position..(position + 400).min(before.len())].fill(0);
    } else {
        after[position] ^= 1 << rng.u8(..8);
    }
    disk.open(&path, OpenMode::Write).unwrap().write_all_at(&after, 0).unwrap();
    let touched = batches
        .iter()
        .zip(starts)
        .filter(|(it, start)| !after[*start..].starts_with(it.as_bytes()));
    touched.map(|(it, _)| it.header().base_offset().0 / RECORDS_PER_BATCH).collect()
}

#[test]
fn after_a_scrub_no_damaged_batch_is_served_and_little_else_is_refused() {
    for seed in 0..500 {
        let rig = Rig::new(rig::formatted(seed).simulated());
        rig::run(async {
            let log = rig.open(&small_segments()).await.unwrap();
            for number in 0..BATCHES {
                log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
            }
            log.scrub(u64::MAX).await;
            assert_eq!(rig.io.counters().damaged_ranges.get(), 0);
            assert_eq!(rig.io.counters().scrubbed_bytes.get(), log.size_bytes());

            let touched = damage(&rig.disk, &mut fastrand::Rng::with_seed(seed));
            log.scrub(u64::MAX).await;
            let mut refused = Vec::new();
            for number in 0..BATCHES {
                match rig::read(&log, number * RECORDS_PER_BATCH, 1000).await {
                    Err(Error::Corrupt { .. }) => refused.push(number),
                    read => {
                        let batches = identify(&read.unwrap());
                        assert_eq!(batches[0].number, number, "seed {seed}");
                        let is_in_place =
                            |it: &rig::Stored| it.offset == it.number * RECORDS_PER_BATCH;
                        assert!(batches.iter().all(is_in_place), "seed {seed}");
                    }
                }
            }
            // A batch whose length is lost takes those up to the next index entry with it.
            let is_near =
                |number: &i64| (touched[0]..=touched[touched.len() - 1] + 4).contains(number);
            assert!(
                touched.iter().all(|it| refused.contains(it)) && refused.iter().all(is_near),
                "seed {seed}: {touched:?} were damaged, and {refused:?} refused"
            );
        });
    }
}

#[test]
fn scrubbing_keeps_to_its_rate() {
    let rig = Rig::new(rig::formatted(1).simulated());
    rig::run(async {
        let log = rig.open(&small_segments()).await.unwrap();
        for number in 0..BATCHES {
            log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.unwrap();
        }
        let started = tokio::time::Instant::now();
        log.scrub(100).await;
        assert!(started.elapsed().as_secs().abs_diff(log.size_bytes() / 100) <= 1);
    });
}

//! Many random histories, with every safeguard and without one.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use crate::audit::{Audit, Breach, Situation};
use crate::faults::history;
use crate::setup::Flaw;

const SEEDS: u64 = 2000;

const THREADS: u64 = 2;

/// The situations of each history, once each.
fn run(seeds: impl Iterator<Item = u64>) -> Vec<Situation> {
    let situations = |seed| {
        let failure = match catch_unwind(|| history(seed, None, false)) {
            Ok(Audit { breach: None, situations, .. }) => return situations.into_keys(),
            Ok(Audit { breach: Some((breach, detail)), .. }) => format!("{breach:?}: {detail}"),
            Err(_) => "an assertion".to_owned(),
        };
        println!("the history of seed {seed}:");
        let _ = catch_unwind(|| history(seed, None, true));
        panic!("seed {seed} fails with {failure}")
    };
    seeds.flat_map(situations).collect()
}

#[test]
fn random_histories_lose_nothing_and_converge() {
    let asked = std::env::var("TAILRACE_SEEDS").map(|it| it.parse().expect("TAILRACE_SEEDS"));
    let seeds = asked.unwrap_or(SEEDS).max(SEEDS);
    let mut histories_with = BTreeMap::<_, u64>::new();
    std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || run((first..seeds).step_by(THREADS as usize)));
        for thread in (0..THREADS).map(share).collect::<Vec<_>>() {
            for situation in thread.join().expect("a history failed") {
                *histories_with.entry(situation).or_default() += 1;
            }
        }
    });
    println!("of {seeds} histories: {histories_with:#?}");
    for situation in Situation::ALL {
        assert!(histories_with.contains_key(situation), "no history had {situation:?}");
    }
}

/// Each once showed a fault that the default seeds do not reach.
#[test]
fn rare_histories_lose_nothing() {
    run([5554, 133_478, 203_456, 215_607, 239_822, 249_621, 302_744, 459_816, 472_975].into_iter());
}

#[track_caller]
fn assert_found(flaw: Flaw, breach: Breach) {
    let has_it = |seed| history(seed, Some(flaw), false).breach.is_some_and(|it| it.0 == breach);
    let seed = (0..SEEDS).position(has_it);
    println!("{flaw:?} first causes {breach:?} with seed {seed:?}");
    assert!(seed.is_some());
}

#[test]
fn truncating_to_the_high_watermark_loses_records() {
    assert_found(Flaw::TruncatesToWatermark, Breach::Loss);
}

#[test]
fn not_truncating_by_epoch_loses_records_and_splits_logs() {
    assert_found(Flaw::IgnoresEpochs, Breach::Loss);
    assert_found(Flaw::IgnoresEpochs, Breach::Divergence);
}

#[test]
fn committing_below_min_isr_loses_records() {
    assert_found(Flaw::IgnoresMinIsr, Breach::Loss);
}

#[test]
fn passing_a_crash_off_as_a_clean_stop_loses_records() {
    assert_found(Flaw::ClaimsCleanStop, Breach::Loss);
}

#[test]
fn consumer_without_epochs_misses_truncation() {
    assert_found(Flaw::ConsumerIgnoresEpochs, Breach::UnnoticedTruncation);
}

#[test]
fn seed_decides_the_whole_history() {
    let [first, second] = [(); 2].map(|()| history(1, None, false));
    assert_eq!(first.situations, second.situations);
    for (first, second) in first.partitions.iter().zip(&second.partitions) {
        assert_eq!(first.committed.values, second.committed.values);
    }
}

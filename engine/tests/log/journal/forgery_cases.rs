//! The seeds of the `journal` fuzz target, and a short search from them.

use std::path::Path;

use super::forgery::{Outcome, SAMPLE, replay_forged, sample_input};

#[test]
fn journal_that_is_sealed_again_replays_as_the_engines_own() {
    assert_eq!(replay_forged(&sample_input(usize::MAX)), Outcome::Genuine(SAMPLE.counts.clone()));
    let Outcome::Genuine(without) = replay_forged(&sample_input(0)) else { panic!() };
    assert!(without.iter().zip(&SAMPLE.counts).all(|(without, with)| without < with));
}

#[test]
fn replay_keeps_its_promises_whatever_a_sealed_journal_holds() {
    let (mut rng, mut forged, mut shortened) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..400 {
        let mut input = sample_input(usize::MAX);
        for _ in 0..rng.u8(1..4) {
            let within = [100, input.len()][rng.usize(..2)];
            input[rng.usize(..within)] ^= 1 << rng.u8(..8);
        }
        match replay_forged(&input) {
            Outcome::Forged => forged += 1,
            Outcome::Genuine(counts) => shortened += usize::from(counts != SAMPLE.counts),
            Outcome::Failed => {}
        }
    }
    assert!(forged > 40 && shortened > 4, "{forged} were forged, and {shortened} cut short");
}

#[test]
#[ignore = "fuzz/seed runs it"]
fn seed_the_fuzz_corpus() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/corpus/journal");
    std::fs::create_dir_all(&dir).unwrap();
    for frames in 0..12 {
        std::fs::write(dir.join(format!("frames-{frames}")), sample_input(frames)).unwrap();
    }
}

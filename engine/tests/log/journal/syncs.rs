//! Takes out each sync that the journal relies on, one at a time, and expects the simulation to notice.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::path::Path;

use tailrace_engine::LogConfig;
use tailrace_engine::format::journal::{OnDamage, replay};
use tailrace_faulty_disk::{FaultyDisk, SyncSite};

use super::marker;
use super::shard::{Shard, Sizes, append, counts_after_restart};
use super::simulation::{Coverage, passes, simulate};
use crate::damage::files_of;
use crate::rig::{self, DIR, ROOT};

/// At least this many runs look for the lines that sync, and more while a listed one is missing.
const SEEDS_TO_FIND: u64 = 20;
const SEEDS_TO_FAIL: u64 = 2000;

/// The source file, what it syncs, and why, in the order of files and lines.
const SYNCS: [(&str, &str, &str); 15] = [
    ("io/disk.rs", "tailrace.journal..tmp", "a new journal, before it gets its name"),
    ("io/durable.rs", "tailrace.journal.", "a frame"),
    ("io/shard_io.rs", ".log", "an append that passes the journal by"),
    ("format/journal/files.rs", "data", "a new journal's name, before its marker"),
    ("format/journal/files.rs", "data", "its marker"),
    ("format/journal/files.rs", "data", "the removal of markers, before their journals"),
    ("format/journal/files.rs", "data", "the removal of journals"),
    ("format/journal/replay.rs", "log-", "the names of segments that a replay made"),
    ("format/journal/replay.rs", ".log", "a replayed segment"),
    ("src/journal/file.rs", "tailrace.journal.", "growth"),
    ("src/journal/file.rs", "tailrace.journal.", "a header"),
    ("flush/writer.rs", ".log", "the cut of a failed write, where a replay may write"),
    ("flush/writer.rs", ".log", "a segment, before the journal's space is freed"),
    ("flush/writer.rs", "log-", "its name"),
    ("resources/open_files.rs", ".log", "a segment that leaves the cache of files"),
];

/// Has a replay make a segment whose name was lost, and then cuts the power. Random runs seldom do both.
fn cut_after_a_replay(prepare: impl Fn(&FaultyDisk)) {
    let (mut config, dir) = (LogConfig::default(), Path::new(DIR));
    config.segment_bytes = 200;
    for seed in 0..20 {
        let machine = rig::formatted(seed);
        prepare(&machine);
        let before_roll = rig::run(async {
            let shard = Shard::start(machine.simulated(), Sizes::ROOMY);
            let (log, files) = (&shard.logs(1, &config).await[0], files_of(&shard.disk));
            append(log, 100).await.map(|()| files).unwrap()
        });
        let disk = machine.simulated();
        files_of(&disk).keys().for_each(|name| disk.remove_file(&dir.join(name)).unwrap());
        before_roll.iter().for_each(|(name, it)| disk.replace_file(&dir.join(name), it).unwrap());
        disk.sync_dir(dir).unwrap();
        replay(&disk, Path::new(ROOT), &[], OnDamage::Refuse).unwrap();
        machine.power_cut();
        assert_eq!(counts_after_restart(machine.simulated(), 1), [2]);
    }
}

#[test]
fn segment_that_a_replay_makes_outlasts_another_power_cut() {
    cut_after_a_replay(|_| {});
}

#[test]
fn leaving_out_any_one_sync_makes_the_runs_fail() {
    let (coverage, mut sites) = (Coverage::default(), BTreeSet::new());
    let is_listed = |site: &SyncSite, (file, target, _): &(&str, &str, &str)| {
        site.file.ends_with(file) && site.target == *target
    };
    for seed in 0..SEEDS_TO_FAIL {
        if seed >= SEEDS_TO_FIND && sites.len() >= SYNCS.len() {
            break;
        }
        let machine = rig::formatted(seed);
        simulate(seed, &machine, &coverage);
        sites.extend(machine.sync_sites());
        sites.retain(|site| {
            let is_the_journals = site.target.contains("journal")
                || site.file.contains("src/journal")
                || site.file.contains("format/journal");
            is_the_journals || SYNCS.iter().any(|sync| is_listed(site, sync))
        });
    }
    let is_complete = sites.len() == SYNCS.len()
        && sites.iter().zip(&SYNCS).all(|(site, sync)| is_listed(site, sync));
    assert!(is_complete, "the table must list these: {sites:#?}");

    let mut unnoticed = Vec::new();
    for (site, (_, _, purpose)) in sites.into_iter().zip(SYNCS) {
        let is_about_names = site.file.ends_with("journal/files.rs");
        let skip = |machine: &FaultyDisk| machine.skip_syncs_at(site.clone());
        if is_about_names && catch_unwind(|| marker::cut_anywhere(skip)).is_err() {
            println!("a cut at some call misses the sync of {purpose}");
            continue;
        }
        let is_replays = site.file.ends_with("journal/replay.rs");
        if is_replays && catch_unwind(|| cut_after_a_replay(skip)).is_err() {
            println!("a cut after a replay misses the sync of {purpose}");
            continue;
        }
        let fails = |&seed: &u64| {
            let machine = rig::formatted(seed);
            skip(&machine);
            !passes(seed, &machine, &coverage) && passes(seed, &rig::formatted(seed), &coverage)
        };
        match (0..SEEDS_TO_FAIL).find(fails) {
            Some(seed) => println!("seed {seed} misses the sync of {purpose}"),
            None => unnoticed.push(purpose),
        }
    }
    assert!(unnoticed.is_empty(), "no run missed the sync of {unnoticed:?}");
}

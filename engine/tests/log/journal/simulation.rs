//! Seeded lives of several logs over several shards' journals. Nothing that was acknowledged or read
//! under `Synced` is lost, and nothing that was refused, cut or deleted comes back.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use tailrace_engine::format::journal::{self, Contents, Journaled, OnDamage};
use tailrace_engine::format::verify;
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::{Disk, OpenMode};

use super::life::{Ending, Life, Plan};
use super::shard::{Files, dir_of};
use super::worker::{Subject, tolerate};
use crate::rig::{self, ROOT};

pub const SEEDS: u64 = 400;
const LIVES: usize = 5;

/// Something that the runs must go on reaching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Acknowledged,
    Journaled,
    Read,
    LargeWrite,
    RefusedAppend,
    Wrap,
    FullJournal,
    CrowdedDisk,
    WentOffline,
    Truncation,
    Restart,
    Deletion,
    Retention,
    Compaction,
    Move,
    MadeAgain,
    Switch,
    LostBuffered,
    CleanStop,
    /// A power cut lost all or part of a write to a journal.
    TornJournal,
    /// A segment lacked what the journal held.
    ReplayMattered,
    /// One such replay was followed by another number of shards.
    ShardsChanged,
    CutDuringReplay,
    /// The last.
    CutAfterReplay,
}

#[derive(Default)]
pub struct Coverage(Mutex<BTreeMap<Event, u64>>);

impl Coverage {
    pub fn add(&self, event: Event, times: u64) {
        *self.0.lock().unwrap().entry(event).or_default() += times;
    }

    pub fn count(&self, event: Event) {
        self.add(event, 1);
    }
}

struct Run<'a> {
    machine: &'a FaultyDisk,
    subjects: Vec<Subject>,
    coverage: &'a Coverage,
    rng: Rng,
}

/// Whether the segment lacks the log's last write.
fn is_behind(disk: &Disk, contents: &Contents, log: &Journaled) -> bool {
    let write = &log.writes[log.writes.len() - 1];
    let read = |path: &Path, position| {
        let mut bytes = vec![0; write.size_bytes() as usize];
        disk.open(path, OpenMode::Read).ok()?.read_exact_at(&mut bytes, position).ok()?;
        Some(bytes)
    };
    let segment = log.dir.join(format!("{:020}.log", write.segment.0));
    read(&segment, write.position) != read(&contents.path, write.stored_at.start)
}

impl Run<'_> {
    fn sound_disk(&self) -> Disk {
        self.machine.set_faults(Faults::default());
        self.machine.simulated()
    }

    fn journals(&self) -> Files {
        let disk = self.sound_disk();
        let mut entries = disk.list(Path::new(ROOT)).unwrap();
        entries.retain(|entry| journal::is_journal(&entry.name));
        let paths = entries.into_iter().map(|entry| Path::new(ROOT).join(entry.name));
        paths.map(|path| (path.clone(), disk.read_file(&path).unwrap().unwrap())).collect()
    }

    fn lose_unsynced(&self) {
        self.subjects.iter().for_each(|it| it.model.borrow_mut().lose_unsynced());
    }

    fn power_cut(&self) {
        self.machine.power_cut();
        self.lose_unsynced();
    }

    /// `None` if the faults kept it from ending.
    fn try_replay(&self, faults: Faults) -> Option<()> {
        let disk = self.machine.simulated();
        self.machine.set_faults(faults);
        let replayed = tolerate(journal::replay(&disk, Path::new(ROOT), &[], OnDamage::Refuse))?;
        assert!(replayed.problems.is_empty(), "{:?}", replayed.problems);
        Some(())
    }

    /// Replays through any number of crashes. Returns whether the segments needed it.
    fn replay(&mut self) -> bool {
        let disk = self.sound_disk();
        let journals = journal::inspect(&disk, Path::new(ROOT)).unwrap();
        let matters = journals.iter().any(|it| it.logs.iter().any(|log| is_behind(&disk, it, log)));
        while !journals.is_empty() && self.rng.u8(..5) < 2 {
            let stop_after_calls = Some(self.rng.u64(..70));
            let faults = Faults { stop_after_calls, ..Plan::draw(&mut self.rng).faults };
            let has_ended = self.try_replay(faults).is_some();
            self.lose_unsynced();
            if self.rng.bool() {
                self.power_cut();
                let event = if has_ended { Event::CutAfterReplay } else { Event::CutDuringReplay };
                self.coverage.add(event, matters.into());
            }
        }
        self.try_replay(Faults::default()).expect("a replay failed on a sound disk");
        if self.rng.u8(..3) == 0 {
            self.power_cut();
            self.coverage.add(Event::CutAfterReplay, matters.into());
        }
        self.coverage.add(Event::ReplayMattered, matters.into());
        matters
    }

    fn live(&mut self, plan: &Plan) -> Ending {
        let (disk, rng) = (self.sound_disk(), self.rng.fork());
        let ending = Life::live((self.machine, &disk), plan, &self.subjects, self.coverage, rng);
        if plan.faults.failed_sync + plan.faults.lost_on_close > 0.0 {
            self.lose_unsynced();
        }
        if self.rng.u8(..3) > 0 {
            let before = self.journals();
            self.power_cut();
            self.check_journals(&before, &ending);
        }
        ending
    }

    /// After a power cut.
    fn check_journals(&self, before: &Files, ending: &Ending) {
        let after = self.journals();
        assert!(!ending.is_clean || after.is_empty(), "a journal outlived a clean stop");
        self.coverage.add(Event::CleanStop, ending.is_clean.into());
        for (path, content) in &after {
            let shard: usize = path.extension().unwrap().to_str().unwrap().parse().unwrap();
            let counted_bytes = ending.journal_bytes.get(shard).copied().unwrap_or_default();
            assert!(content.len() as u64 >= counted_bytes, "a journal's room was not durable");
            let is_torn =
                before.get(path).is_some_and(|it| it.len() == content.len() && it != content);
            self.coverage.add(Event::TornJournal, is_torn.into());
        }
    }
}

/// `machine` is newly formatted.
pub fn simulate(seed: u64, machine: &FaultyDisk, coverage: &Coverage) {
    let mut rng = Rng::with_seed(seed);
    let subjects = (0..rng.usize(2..=4)).map(|number| Subject::new(number, &mut rng)).collect();
    let (mut run, mut shards) = (Run { machine, subjects, coverage, rng }, 0);
    for _ in 0..LIVES {
        let plan = Plan::draw(&mut run.rng);
        if run.replay() && plan.shards != shards {
            coverage.count(Event::ShardsChanged);
        }
        run.live(&plan);
        shards = plan.shards;
    }
    run.replay();
    assert!(run.live(&Plan::audit()).is_clean);
    for subject in &run.subjects {
        let problems = verify(&run.sound_disk(), &dir_of(subject.number)).unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
    }
}

pub fn passes(seed: u64, machine: &FaultyDisk, coverage: &Coverage) -> bool {
    catch_unwind(AssertUnwindSafe(|| simulate(seed, machine, coverage))).is_ok()
}

#[test]
fn seeded_faults_lose_nothing_acknowledged_and_bring_back_nothing_removed() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let coverage = Coverage::default();
    if let Some(seed) = number("TAILRACE_SEED") {
        return simulate(seed, &rig::formatted(seed), &coverage);
    }
    let seeds = number("TAILRACE_SEEDS").unwrap_or(SEEDS);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| {
        let seeds = (first as u64..seeds).step_by(threads);
        Vec::from_iter(
            seeds.filter(|&seed| !passes(seed, &rig::formatted(seed), &coverage)).take(5),
        )
    };
    let failed: Vec<u64> = thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "seeds {failed:?} failed: TAILRACE_SEED runs one");

    let counts = coverage.0.into_inner().unwrap();
    println!("{counts:?}");
    assert_eq!(counts.len(), Event::CutAfterReplay as usize + 1, "something was never reached");
    for (event, times) in counts {
        assert!(times >= seeds / 40, "{event:?} was reached {times} times");
    }
}

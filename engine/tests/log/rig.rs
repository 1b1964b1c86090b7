//! Runs a log on the faulty disk, on one thread and a simulated clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;

use bytes::Bytes;
use tailrace_engine::batch::{BatchRules, Decompressor, ValidBatch};
use tailrace_engine::local::{
    Budget, Commit, JournalConfig, JournalDir, LogContext, ReadRequest, ShardLog, Visibility,
};
use tailrace_engine::{BatchBuilder, Batches, Durability, LogConfig, Offset, Result};
use tailrace_faulty_disk::FaultyDisk;
use tailrace_runtime::{Disk, Io, IoOwner};

pub const ROOT: &str = "/data";
pub const DIR: &str = "/data/log-0";

/// Runs one life of a process. Whatever is unfinished when `main` returns is cut off, as by kill -9.
pub fn run<T>(main: impl Future<Output = T>) -> T {
    thread_local! {
        /// Tokio catches a task's panic, and so would hide a broken assertion of the engine.
        static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            usual(panic);
        }));
    });
    HAS_PANICKED.set(false);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let output = tokio::task::LocalSet::new().block_on(&runtime.unwrap(), main);
    assert!(!HAS_PANICKED.get(), "a task has panicked");
    output
}

/// A disk that has the directory above [`DIR`].
pub fn formatted(seed: u64) -> FaultyDisk {
    let disk = FaultyDisk::new(seed);
    disk.simulated().create_dir(Path::new(ROOT)).unwrap();
    disk
}

/// One shard, with caches so small that everything is evicted all the time.
pub struct Rig {
    pub disk: Disk,
    pub io: Io,
    pub budget: Budget,
    pub journal: Option<JournalDir>,
}

impl Rig {
    pub fn new(disk: Disk) -> Rig {
        let io = Io::without_ring(Default::default());
        Rig { disk, io, budget: Budget::new(64 << 10), journal: None }
    }

    /// On a [`formatted`] disk. With `has_journal` it replays, and then has a journal that soon wraps.
    pub fn recover(disk: Disk, has_journal: bool) -> Result<Rig> {
        let journal = has_journal.then(|| JournalDir::recover(&disk, Path::new(ROOT), &[]));
        Ok(Rig { journal: journal.transpose()?, ..Rig::new(disk) })
    }

    pub fn context(&self) -> Rc<LogContext> {
        let context = LogContext::new(self.io.clone(), &self.budget, 3);
        if let Some(dir) = &self.journal {
            let (max_bytes, memory_bytes) = (64 << 10, self.budget.journal_bytes());
            context.add_journal(
                dir,
                JournalConfig { max_bytes, memory_bytes, serves_every_disk: false },
            );
        }
        context
    }

    pub async fn open_as(&self, config: &LogConfig, commit: Commit) -> Result<Rc<ShardLog>> {
        ShardLog::open(&self.context(), &self.disk, Path::new(DIR), config.clone(), commit).await
    }

    pub async fn open(&self, config: &LogConfig) -> Result<Rc<ShardLog>> {
        self.open_as(config, Commit::OnAppend).await
    }
}

pub fn buffered() -> LogConfig {
    let mut config = LogConfig::default();
    config.durability = Durability::Buffered;
    config
}

pub fn small_segments() -> LogConfig {
    let mut config = LogConfig::default();
    (config.segment_bytes, config.index_interval_bytes) = (2000, 300);
    config
}

pub const RECORDS_PER_BATCH: i64 = 2;

/// A producer's `number`th batch. It is the same every time, and differs from every other.
pub fn nth_batch(producer: i64, number: i64) -> Bytes {
    thread_local! {
        /// Every batch that is read back is compared with its original.
        static MADE: RefCell<BTreeMap<(i64, i64), Bytes>> = RefCell::default();
    }
    MADE.with_borrow_mut(|made| {
        made.entry((producer, number)).or_insert_with(|| make_batch(producer, number)).clone()
    })
}

fn make_batch(producer: i64, number: i64) -> Bytes {
    let mut rng = fastrand::Rng::with_seed((producer << 32 | number) as u64);
    let mut builder =
        BatchBuilder::new().producer(producer, 0, (number * RECORDS_PER_BATCH) as i32);
    for _ in 0..RECORDS_PER_BATCH {
        let len = if rng.u8(..20) == 0 { 1100 } else { rng.usize(..80) };
        let value: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
        builder.push(1 + number * 10 + rng.i64(0..50), None, Some(&value));
    }
    builder.build().unwrap()
}

pub fn valid(bytes: Bytes) -> ValidBatch {
    BatchRules::default().validate(&bytes, 0, &mut Decompressor::default()).unwrap()
}

/// A batch as it was read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub producer: i64,
    pub number: i64,
}

pub async fn read(log: &ShardLog, offset: i64, max_bytes: usize) -> Result<Bytes> {
    let visibility = Visibility::HighWatermark;
    let request = ReadRequest {
        offset: Offset(offset),
        max_bytes,
        at_least_one: true,
        will_copy: false,
        visibility,
    };
    log.read(request, IoOwner::EMBEDDER).await
}

/// Panics unless `bytes` are whole batches made by [`nth_batch`].
pub fn identify(bytes: &[u8]) -> Vec<Stored> {
    let identify = |batch: tailrace_engine::Batch<'_>| {
        let header = batch.header();
        let (producer, number) =
            (header.producer_id(), i64::from(header.base_sequence()) / RECORDS_PER_BATCH);
        assert!(
            batch.as_bytes()[16..] == nth_batch(producer, number)[16..],
            "a corrupt batch was served"
        );
        Stored { offset: header.base_offset().0, producer, number }
    };
    Batches::new(bytes).map(|batch| identify(batch.expect("part of a batch was served"))).collect()
}

pub async fn read_all(log: &ShardLog) -> Result<Vec<Stored>> {
    let mut all: Vec<Stored> = Vec::new();
    loop {
        let next = all.last().map_or(log.bounds().start.0, |last| last.offset + RECORDS_PER_BATCH);
        match identify(&read(log, next, 700).await?) {
            batches if batches.is_empty() => return Ok(all),
            batches => all.extend(batches),
        }
    }
}

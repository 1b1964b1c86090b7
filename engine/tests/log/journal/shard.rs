//! A shard with a journal on the faulty disk, and records that say which they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use tailrace_engine::local::{
    Budget, Commit, JournalConfig, JournalDir, JournalStats, LogContext, ShardLog,
};
use tailrace_engine::{BatchBuilder, Batches, LeaderEpoch, LogConfig, Result};
use tailrace_runtime::{Disk, Io, OpenMode};

use crate::rig::{self, ROOT, valid};

/// The first shard's.
pub const JOURNAL: &str = "/data/tailrace.journal.0";
pub const MARKER: &str = "/data/tailrace.replay-due.0";

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub max_bytes: u64,
    pub memory_bytes: usize,
    pub open_files: usize,
}

impl Sizes {
    /// Its frames have 16 KiB, and it starts with room for 16 blocks.
    pub const USUAL: Sizes =
        Sizes { max_bytes: 256 << 10, memory_bytes: 256 << 10, open_files: 64 };

    /// A few appends do not fill this one before it has grown.
    pub const ROOMY: Sizes = Sizes { max_bytes: 2 << 20, memory_bytes: 1 << 20, ..Sizes::USUAL };

    pub fn journal(self) -> JournalConfig {
        let Sizes { max_bytes, memory_bytes, .. } = self;
        JournalConfig { max_bytes, memory_bytes, serves_every_disk: false }
    }
}

pub struct Shard {
    pub context: Rc<LogContext>,
    pub stats: Arc<JournalStats>,
    pub disk: Disk,
}

pub fn dir_of(log: usize) -> PathBuf {
    Path::new(ROOT).join(format!("log-{log}"))
}

impl Shard {
    pub fn new(disk: &Disk, dir: &JournalDir, sizes: Sizes) -> Shard {
        let budget = Budget::new(6 * sizes.memory_bytes as u64);
        let context = LogContext::new(Io::without_ring(Arc::default()), &budget, sizes.open_files);
        Shard { stats: context.add_journal(dir, sizes.journal()), context, disk: disk.clone() }
    }

    /// Replays, and starts the only shard.
    pub fn start(disk: Disk, sizes: Sizes) -> Shard {
        Shard::new(&disk, &JournalDir::recover(&disk, Path::new(ROOT), &[]).unwrap(), sizes)
    }

    pub async fn open(&self, log: usize, config: &LogConfig) -> Result<Rc<ShardLog>> {
        let dir = dir_of(log);
        ShardLog::open(&self.context, &self.disk, &dir, config.clone(), Commit::OnAppend).await
    }

    /// Gives each log one record, which is synced in its segment. By then the journal has its file.
    pub async fn logs(&self, count: usize, config: &LogConfig) -> Vec<Rc<ShardLog>> {
        let mut logs = Vec::new();
        for number in 0..count {
            let log = logs.push_mut(self.open(number, config).await.unwrap());
            append(log, 100).await.unwrap();
            log.flush().await.unwrap();
        }
        while self.stats.size_bytes.get() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        logs
    }
}

/// Whether compaction may take this record. It shares its key with others.
pub fn is_disposable(id: u64) -> bool {
    id.is_multiple_of(2)
}

/// A batch of one record. Its timestamp is `id`.
pub fn batch_of(id: u64, value: &[u8]) -> Bytes {
    let (mut batch, key) = (BatchBuilder::new(), if is_disposable(id) { 0 } else { id });
    batch.push(id as i64, Some(&key.to_be_bytes()), Some(value));
    batch.build().unwrap()
}

/// The same with a value that has no zeros, so that the loss of any part shows.
pub fn batch(id: u64, value_bytes: usize) -> Bytes {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = fastrand::Rng::with_seed(1);
        Vec::from_iter((0..1000).map(|_| rng.u8(1..))).repeat(300)
    });
    batch_of(id, &NOISE[id as usize % 1000..][..value_bytes])
}

/// Appends a record whose id is its offset, if no other append is in flight.
pub async fn append(log: &ShardLog, value_bytes: usize) -> Result<()> {
    let batch = batch(log.bounds().end.0 as u64, value_bytes);
    log.append(valid(batch), LeaderEpoch(0)).await.map(drop)
}

/// Ids by offset.
pub type Records = BTreeMap<i64, u64>;

/// Also returns the offset to read from next. It panics unless all of `bytes` are sound batches.
pub fn identify(bytes: &[u8]) -> (Records, Option<i64>) {
    let (mut records, mut next) = (Records::new(), None);
    for batch in Batches::new(bytes) {
        let batch = batch.expect("part of a batch was served");
        batch.verify_crc().expect("a corrupt batch was served");
        let header = batch.header();
        assert!(next <= Some(header.base_offset().0), "the offsets went back");
        next = Some(header.last_offset().0 + 1);
        if header.record_count() > 0 {
            records.insert(header.base_offset().0, header.max_timestamp() as u64);
        }
    }
    (records, next)
}

pub async fn read_all(log: &ShardLog) -> Result<Records> {
    let (mut all, mut offset) = (Records::new(), log.bounds().start.0);
    while let (records, Some(next)) = identify(&rig::read(log, offset, 1 << 20).await?) {
        all.extend(records);
        offset = next;
    }
    Ok(all)
}

/// Starts again, and counts the records of logs that only [`append`] has written.
pub fn counts_after_restart(disk: Disk, logs: usize) -> Vec<usize> {
    rig::run(async {
        let (shard, mut counts) = (Shard::start(disk, Sizes::USUAL), Vec::new());
        for number in 0..logs {
            let log = shard.open(number, &LogConfig::default()).await.unwrap();
            let records = read_all(&log).await.unwrap();
            assert!(
                (0..).zip(&records).all(|(due, it)| it == (&due, &(due as u64))),
                "{records:?}"
            );
            counts.push(records.len());
        }
        counts
    })
}

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Every file under `dir`.
pub fn files_under(disk: &Disk, dir: &Path) -> Files {
    let mut files = Files::new();
    for entry in disk.list(dir).unwrap() {
        let path = dir.join(entry.name);
        match entry.is_dir {
            true => files.extend(files_under(disk, &path)),
            false => _ = files.insert(path.clone(), disk.read_file(&path).unwrap().unwrap()),
        }
    }
    files
}

pub fn disk_with(files: &Files) -> Disk {
    let (disk, mut made) = (rig::formatted(0).simulated(), None);
    for (path, content) in files {
        if made.replace(path.parent()) != Some(path.parent()) {
            disk.create_dir(path.parent().unwrap()).unwrap();
        }
        disk.open(path, OpenMode::Create).unwrap().write_all_at(content, 0).unwrap();
    }
    disk
}

//! The engine as a library: shards behind handles that any thread or executor can use.

mod journals;
mod replies;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use journals::Journals;
use replies::Replies;
use rustc_hash::FxHashMap;
use tailrace_runtime::{
    Backend, BlockingPool, Devices, Disk, IoOwner, ShardHandle, ShardOptions, ShardParts, Shards,
    block_on, now_ms,
};
use tokio::sync::{Notify, OnceCell, Semaphore, oneshot};

use crate::batch::{BatchError, BatchRules, Batches, Decompressor};
use crate::error::{Error, Result};
use crate::local::{
    Budget, Commit, JournalConfig, LogContext, ReadRequest, ShardLog, Upkeep, Visibility, Watcher,
};
use crate::log::append::Appended;
use crate::log::config::LogConfig;
use crate::log::read::timed::TimedOffset;
use crate::types::Offset;

/// Appends that one log has in flight. More wait, in order.
const APPENDS_IN_FLIGHT: usize = 1024;

/// The key map of a compaction pass: about 900,000 keys.
const CLEANER_MAP_BYTES: usize = 32 << 20;

/// Chooses what an [`Engine`] may use.
#[derive(Clone, Debug, Default)]
pub struct EngineBuilder {
    cores: Option<Vec<usize>>,
    backend: Backend,
    memory_bytes: Option<u64>,
    upkeep_interval: Option<Duration>,
    journal_dir: Option<PathBuf>,
}

impl EngineBuilder {
    /// Runs one shard pinned to each of these CPUs. Without this there is one shard for each CPU
    /// that the process may use, and none is pinned.
    #[must_use]
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> EngineBuilder {
        EngineBuilder { cores: Some(cores.into_iter().collect()), ..self }
    }

    /// Chooses between io_uring and epoll.
    #[must_use]
    pub fn backend(self, backend: Backend) -> EngineBuilder {
        EngineBuilder { backend, ..self }
    }

    /// Sets the memory budget. By default it is derived from the cgroup's limit or from RAM.
    #[must_use]
    pub fn memory_bytes(self, bytes: u64) -> EngineBuilder {
        EngineBuilder { memory_bytes: Some(bytes), ..self }
    }

    /// Sets how often logs are checked for retention and compaction. The default is 15 seconds.
    #[must_use]
    pub fn upkeep_interval(self, interval: Duration) -> EngineBuilder {
        EngineBuilder { upkeep_interval: Some(interval), ..self }
    }

    /// Gives each shard a journal of up to 512 MiB in `dir`, so that one write makes the appends to all
    /// of its logs durable. Without this, each log is synced by itself, which is as safe and slower.
    ///
    /// The directory is made if it is missing, and is locked. It may be the one above the logs.
    /// After a crash it holds records that the logs lack, until an engine starts on it or opens one
    /// of those logs.
    #[must_use]
    pub fn journal_dir(self, dir: impl Into<PathBuf>) -> EngineBuilder {
        EngineBuilder { journal_dir: Some(dir.into()), ..self }
    }

    /// Replays what a crash left in the journals, and starts the shards.
    pub fn start(self) -> Result<Engine> {
        let EngineBuilder { cores, backend, memory_bytes, upkeep_interval, journal_dir } = self;
        let interval = upkeep_interval.unwrap_or(Duration::from_secs(15));
        let upkeep = Upkeep {
            check_interval: interval,
            cleaner_backoff: interval,
            cleaner_map_bytes: CLEANER_MAP_BYTES,
        };
        let pin = cores.is_some();
        let cores = tailrace_runtime::choose_cores(cores.as_deref())?;
        let options = ShardOptions { cores: cores.clone(), pin, backend, memory_bytes };
        let (threads, devices) = (Disk::real(&cores), Arc::<Devices>::default());
        let own = journal_dir.map(|dir| {
            let (disk, dir) = (threads.sibling(), absolute(&dir)?);
            prepare(&disk, &devices, &dir)?;
            Ok::<_, Error>((disk, dir))
        });
        let journals = Arc::new(Journals::recover(own.transpose()?)?);
        let journal_dir = journals.own().cloned();
        let shards = Shards::start(&options, move |parts: ShardParts<Shard>| {
            let budget = Budget::new(parts.memory_bytes);
            let context = LogContext::new(parts.io, &budget, parts.max_open_files);
            if let Some(dir) = &journal_dir {
                let (max_bytes, memory_bytes) = (JournalConfig::MAX_BYTES, budget.journal_bytes());
                let config = JournalConfig { max_bytes, memory_bytes, serves_every_disk: true };
                context.add_journal(dir, config);
            }
            context.start_upkeep(upkeep);
            Shard { context, logs: RefCell::default(), replies: Rc::default() }
        })?;
        Ok(Engine {
            shards: shards.handle().clone(),
            running: Some(shards),
            threads,
            disks: Mutex::default(),
            devices,
            journals,
            opened: AtomicUsize::new(0),
        })
    }
}

/// A set of shards that run logs.
///
/// Its async methods, and those of [`Log`], work on any executor. Dropping it is
/// [`Engine::shutdown`] without the result.
pub struct Engine {
    shards: ShardHandle<Shard>,
    /// `None` once stopped.
    running: Option<Shards<Shard>>,
    threads: Disk,
    /// One for each directory that holds logs, so that each goes offline by itself.
    disks: Mutex<HashMap<PathBuf, Disk>>,
    devices: Arc<Devices>,
    journals: Arc<Journals>,
    opened: AtomicUsize,
}

struct Shard {
    context: Rc<LogContext>,
    logs: RefCell<FxHashMap<usize, Rc<OpenLog>>>,
    replies: Rc<Replies>,
}

struct OpenLog {
    log: Rc<ShardLog>,
    dir: PathBuf,
    _lock: Box<dyn Send + Sync>,
    closed: OnceCell<Result<()>>,
}

impl Shard {
    fn log(&self, id: usize) -> Option<Rc<ShardLog>> {
        self.logs.borrow().get(&id).map(|open| open.log.clone())
    }

    /// A log stays listed until it is synced, so that a shutdown waits for a close in progress.
    async fn close(&self, id: usize) -> Result<()> {
        let open = self.logs.borrow().get(&id).cloned().ok_or(Error::Closed)?;
        let close = async || match open.log.close().await {
            // A call on the shard has closed it, and had the result.
            Err(Error::Closed) => Ok(()),
            Err(error) => Err(error),
            Ok(()) => {
                let dir = open.dir.clone();
                let release = move |disk: &Disk| Journals::release(disk, &dir);
                open.log.disk().run(BlockingPool::Recovery, release).await
            }
        };
        let result = open.closed.get_or_init(close).await.clone();
        self.logs.borrow_mut().remove(&id);
        result
    }
}

impl Engine {
    /// Starts with the defaults.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Opens the log in `dir`, recovering it if need be, or creates it. Logs go round the shards.
    ///
    /// `dir` may be a partition of a stopped Kafka broker. Opening one adds files to it, and may
    /// replace its indexes and snapshots. If Kafka then writes to it again, delete its
    /// `tailrace.checkpoint` before opening it here.
    pub async fn open_log(&self, dir: impl AsRef<Path>, config: LogConfig) -> Result<Log> {
        let dir = absolute(dir.as_ref())?;
        let (disk, shards) = (self.disk_of(dir.parent().unwrap_or(&dir)), self.shards.clone());
        let id = self.opened.fetch_add(1, Ordering::Relaxed);
        let ((received, is_received), devices) = (oneshot::channel(), self.devices.clone());
        let journals = self.journals.clone();
        let open = async move |shard: Rc<Shard>| -> Result<()> {
            let path = dir.clone();
            let lock = move |disk: &Disk| {
                prepare(disk, &devices, &path)?;
                let lock = disk.lock_dir(&path)?;
                journals.adopt(disk, &path).map(|()| lock)
            };
            let _lock = disk.run(BlockingPool::Recovery, lock).await?;
            let log = ShardLog::open(&shard.context, &disk, &dir, config, Commit::OnAppend).await?;
            let open = Rc::new(OpenLog { log, dir, _lock, closed: OnceCell::new() });
            shard.logs.borrow_mut().insert(id, open);
            // If the caller has given up, nobody else could close the log.
            tokio::task::spawn_local(async move {
                if is_received.await.is_err() {
                    let _ = shard.close(id).await;
                }
            });
            Ok(())
        };
        shards.run(id % shards.shard_count(), open).await??;
        let _ = received.send(());
        let slots = Arc::new(Semaphore::new(APPENDS_IN_FLIGHT));
        Ok(Log { shards, id, slots: Arc::new(tokio::sync::Mutex::new(slots)) })
    }

    /// How many shards it runs.
    pub fn shard_count(&self) -> usize {
        self.shards.shard_count()
    }

    /// Runs `call` on one of the shards, which are numbered from 0. It must not block. Once the shard
    /// has it, it runs to its end even if this future is dropped.
    ///
    /// A log that it opens with [`ShardLog::open`] is the caller's to close.
    pub async fn on_shard<T, F>(
        &self,
        shard: usize,
        call: impl FnOnce(Rc<LogContext>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        if shard >= self.shard_count() {
            return Err(Error::Setup(format!("there is no shard {shard}")));
        }
        Ok(self.shards.run(shard, |shard: Rc<Shard>| call(shard.context.clone())).await?)
    }

    /// The disk for [`ShardLog::open`] of the logs in `dir`, which is made, durably, if it is missing.
    /// Those logs go offline together.
    pub async fn disk(&self, dir: impl AsRef<Path>) -> Result<Disk> {
        let (dir, devices) = (absolute(dir.as_ref())?, self.devices.clone());
        let disk = self.disk_of(&dir);
        disk.run(BlockingPool::Recovery, move |disk| prepare(disk, &devices, &dir)).await?;
        Ok(disk)
    }

    fn disk_of(&self, dir: &Path) -> Disk {
        let mut disks = self.disks.lock().unwrap_or_else(PoisonError::into_inner);
        disks.entry(dir.to_owned()).or_insert_with(|| self.threads.sibling()).clone()
    }

    /// Closes every log and ends every thread. It blocks until all that was appended is synced.
    pub fn shutdown(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        let Some(running) = self.running.take() else { return Ok(()) };
        let close_all = async |shard: Rc<Shard>| {
            let ids: Vec<usize> = shard.logs.borrow().keys().copied().collect();
            let mut result = Ok(());
            for id in ids {
                if shard.logs.borrow().contains_key(&id) {
                    result = result.and(shard.close(id).await);
                }
            }
            result.and(shard.context.close_journals().await)
        };
        let close = |shard| block_on(self.shards.run(shard, close_all))?;
        let results: Vec<_> = (0..self.shard_count()).map(close).collect();
        drop(running);
        self.threads.stop();
        results.into_iter().collect()
    }
}

fn absolute(dir: &Path) -> Result<PathBuf> {
    std::path::absolute(dir).map_err(|cause| Error::io("open", dir, cause))
}

fn prepare(disk: &Disk, devices: &Devices, dir: &Path) -> tailrace_runtime::Result<()> {
    disk.create_dir(dir)?;
    disk.find_device(devices, dir);
    disk.sync_ancestors(dir)
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}

/// A handle to an open log. The log stays open until [`Log::close`] or the end of its engine.
#[derive(Clone)]
pub struct Log {
    shards: ShardHandle<Shard>,
    id: usize,
    /// An append holds the lock, which is fair, until the shard has it.
    slots: Arc<tokio::sync::Mutex<Arc<Semaphore>>>,
}

impl Log {
    /// Runs `call` on the log's shard, where all of [`local`](crate::local) is at hand. It must not
    /// block. Once the shard has it, it runs to its end even if this future is dropped.
    pub async fn on_shard<T, F>(
        &self,
        call: impl FnOnce(Rc<ShardLog>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let id = self.id;
        let start = move |shard: Rc<Shard>| {
            let task = shard.log(id).map(call);
            async move { Ok(task.ok_or(Error::Closed)?.await) }
        };
        let result = self.shards.submit(id % self.shards.shard_count(), start).await?;
        result.await.map_err(|_| Error::Closed)?
    }

    /// Checks one batch, as [`BatchBuilder`](crate::BatchBuilder) or a Kafka producer makes it, and
    /// gives it the next offsets.
    ///
    /// On `Ok` the batch can be read, and survives a power cut unless [`LogConfig::durability`] has
    /// been lowered. On an error nothing
    /// was stored, except that after [`Error::Offline`] the batch may be there when the log is next
    /// opened. Appends in flight together share writes and syncs, and are stored in the order in which
    /// they were first polled.
    pub async fn append(&self, batch: Bytes) -> Result<Appended> {
        let batch =
            BatchRules::default().validate(&batch, now_ms(), &mut Decompressor::default())?;
        if batch.header().is_transactional() {
            return Err(BatchError::Invalid("a transaction needs a broker to end it").into());
        }
        let slots = self.slots.lock().await;
        let slot = slots.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let (id, (reply, outcome)) = (self.id, oneshot::channel());
        let append = move |shard: &Rc<Shard>| {
            if let Some(log) = shard.log(id) {
                let caller = shard.replies.caller(reply, slot);
                log.append_to_tally(batch, log.latest_epoch().unwrap_or_default(), (caller, 0));
            }
        };
        self.shards.send(id % self.shards.shard_count(), append).await?;
        drop(slots);
        outcome.await.map_err(|_| Error::Closed)?
    }

    /// Whole batches, starting with the one that holds `offset`: up to `max_bytes` of them, but at
    /// least one. A read that needs the disk gives 4 MiB at most, and yields the disk to appends. At the
    /// end of the log the result is empty. [`Batches`] reads it.
    ///
    /// Checksums are verified. The result stops before a damaged batch, and a read that starts at one
    /// fails.
    pub async fn read(&self, offset: Offset, max_bytes: usize) -> Result<Bytes> {
        let request = ReadRequest { will_copy: true, ..ReadRequest::new(offset, max_bytes) };
        let bytes =
            self.on_shard(async move |log| log.read(request, IoOwner::EMBEDDER).await).await??;
        let mut sound_bytes = 0;
        for batch in Batches::new(&bytes) {
            match batch.and_then(|batch| batch.verify_crc().map(|()| batch.as_bytes().len())) {
                Ok(size_bytes) => sound_bytes += size_bytes,
                Err(damage) if sound_bytes == 0 => return Err(damage.into()),
                Err(_) => break,
            }
        }
        Ok(bytes.slice(..sound_bytes))
    }

    /// Waits until the log has reached `offset`, so that a read from it returns a record.
    pub async fn wait_for(&self, offset: Offset) -> Result<()> {
        let (mut caller, _waiting) = oneshot::channel::<()>();
        self.on_shard(async move |log| {
            let grown = Rc::new(Notify::new());
            let watcher = Rc::new(Waiting(Rc::downgrade(&grown)));
            log.watch(Visibility::HighWatermark, log.bounds().high_watermark, watcher);
            loop {
                log.check()?;
                if log.bounds().high_watermark > offset {
                    return Ok(());
                }
                tokio::select! {
                    () = grown.notified() => {}
                    () = log.disk().offline() => {}
                    () = caller.closed() => return Ok(()),
                }
            }
        })
        .await?
    }

    /// From the first offset kept to the one that the next record will get.
    pub async fn offsets(&self) -> Result<Range<Offset>> {
        self.on_shard(async |log| log.check().map(|()| log.bounds().start..log.bounds().end))
            .await?
    }

    /// The first record whose timestamp is at least `timestamp_ms`.
    pub async fn find_time(&self, timestamp_ms: i64) -> Result<Option<TimedOffset>> {
        self.on_shard(async move |log| log.find_time(timestamp_ms, IoOwner::EMBEDDER).await).await?
    }

    /// Makes `offset` the start of the log, durably, unless it starts later already. Returns the start.
    pub async fn delete_before(&self, offset: Offset) -> Result<Offset> {
        self.on_shard(async move |log| log.delete_before(offset).await).await?
    }

    /// Puts every append that has returned in its segment, and syncs that.
    pub async fn flush(&self) -> Result<()> {
        self.on_shard(async |log| log.flush().await).await?
    }

    /// Syncs the log and releases its directory. Every handle then gives [`Error::Closed`].
    pub async fn close(&self) -> Result<()> {
        let id = self.id;
        let close = async move |shard: Rc<Shard>| shard.close(id).await;
        self.shards.run(id % self.shards.shard_count(), close).await?
    }
}

/// Watches for as long as its call lasts.
struct Waiting(Weak<Notify>);

impl Watcher for Waiting {
    fn grew(&self, _bytes: u64) {
        self.0.upgrade().inspect(|grown| grown.notify_one());
    }

    fn is_waiting(&self) -> bool {
        self.0.strong_count() > 0
    }
}

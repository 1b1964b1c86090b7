//! What a broker with a remote store has: the store, its threads, its memory and its throttles.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tailrace_config::RemoteConfig;
use tailrace_runtime::{Alarm, Backoff, LogLimit, ShardOptions, lower_thread_priority};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

use crate::cache::Cache;
use crate::store::Store;
use crate::throttle::Throttle;

/// The least that S3 takes. Some stores want all but the last of one size.
pub(crate) const PART_BYTES: usize = 5 << 20;

/// Two parts, and a cache with room to read ahead.
const MIN_MEMORY_BYTES: u64 = 32 << 20;

const MAX_PARTS: usize = 16;

/// Calls to a `file://` store that block at once.
const BLOCKING_THREADS: usize = 16;

/// A call to a mount that has hung is left behind after this.
const STOP_WITHIN: Duration = Duration::from_secs(5);

pub struct Access {
    /// The longest time between looks for work.
    pub(crate) task_interval: Duration,
    /// The pauses after failures, before the first.
    pub(crate) backoff: Backoff,
    pub(crate) store: Store,
    pub(crate) runtime: Handle,
    pub(crate) copy_throttle: Throttle,
    pub(crate) fetch_throttle: Throttle,
    /// One permit for each part that may be in memory.
    pub(crate) parts: Arc<Semaphore>,
    pub(crate) part_count: usize,
    pub(crate) complaints: LogLimit,
    pub(crate) cache: Cache,
}

/// They end when this is dropped, which must be outside any runtime.
pub struct Threads(Option<Runtime>);

/// Returns tiering's memory: a quarter of the budget, or its least, of which the shards give up no
/// more than half of theirs.
pub fn take_tiering_memory(shards: &mut ShardOptions) -> u64 {
    let budget_bytes = shards.budget_bytes();
    let own_bytes = (budget_bytes / 4).max(MIN_MEMORY_BYTES);
    if budget_bytes >= MIN_MEMORY_BYTES {
        shards.memory_bytes = Some(budget_bytes - own_bytes.min(budget_bytes / 2));
    }
    own_bytes
}

impl Access {
    /// Takes its memory out of the shards' budget. It blocks, and sends nothing to the store.
    pub fn start(
        config: &RemoteConfig,
        shards: &mut ShardOptions,
    ) -> io::Result<(Arc<Access>, Threads)> {
        let own_bytes = take_tiering_memory(shards);
        let part_count = (own_bytes as usize / 3 / PART_BYTES).min(MAX_PARTS);
        let alarm = Alarm::current();
        let runtime = Builder::new_multi_thread()
            .worker_threads((shards.cores.len() / 4).clamp(2, 8))
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name("remote")
            .on_thread_start(move || {
                alarm.join();
                lower_thread_priority();
            })
            .enable_all()
            .build()?;
        let access = Access {
            task_interval: config.task_interval,
            backoff: Backoff::new(config.backoff, config.max_backoff),
            store: Store::new(config),
            runtime: runtime.handle().clone(),
            copy_throttle: Throttle::default(),
            fetch_throttle: Throttle::default(),
            parts: Arc::new(Semaphore::new(part_count)),
            part_count,
            complaints: LogLimit::default(),
            cache: Cache::new(own_bytes as usize - part_count * PART_BYTES),
        };
        Ok((Arc::new(access), Threads(Some(runtime))))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|it| it.shutdown_timeout(STOP_WITHIN));
    }
}

//! The task behind one partition of `__consumer_offsets`.
//!
//! It loads the log and then works in steps: take the waiting requests, write their records as one,
//! and answer. Requests that come during a write share the next. After a failed write the log alone
//! says what happened, so the task loads it again.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};
use tailrace_engine::Offset;
use tailrace_runtime::now_ms;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::desk::{Desk, Job};
use super::record::{pack_with, room_in_batch};
use super::replay::Replay;
use super::step::{Rules, Step};
use super::table::{Bindings, GroupTable, TopicIds};
use crate::job::{QUEUE_JOBS, read_all, refusing};

/// Requests wait this long for a load before they are told to try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// The pause before a load that follows a failure starts at the first, and doubles up to the second.
/// It is short because no request is served during it, and a full disk fails every commit.
const RETRY_PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// What a runner needs of the broker.
pub trait Host: Send + Sync {
    /// Finishes when the batches are committed, or when no more of them can be.
    fn append(&self, batches: Vec<Bytes>)
    -> impl Future<Output = Result<(), ResponseError>> + Send;

    /// Whole batches from `offset` on. There are none only at the end of the log.
    fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
    ) -> impl Future<Output = Result<Bytes, ResponseError>> + Send;

    fn metadata(&self) -> Metadata;
}

pub struct Metadata {
    pub version: u64,
    pub max_batch_bytes: usize,
    pub topic_ids: TopicIds,
}

/// The memory that all of a broker's groups share.
pub struct Memory {
    pub limit_bytes: usize,
    pub used_bytes: AtomicUsize,
}

pub struct Runner<H> {
    pub host: H,
    pub partition: i32,
    pub rules: Rules,
    pub commit_timeout: Duration,
    pub memory: Arc<Memory>,
    /// The runner stops when the senders are gone.
    pub jobs: mpsc::Receiver<Job>,
}

/// What a runner carries from one load to the next.
struct Progress {
    started: Instant,
    charged_bytes: usize,
    pause: Duration,
    bindings: Bindings,
}

impl<H: Host> Runner<H> {
    pub async fn run(mut self) {
        let mut progress = Progress {
            started: Instant::now(),
            charged_bytes: 0,
            pause: RETRY_PAUSE.0,
            bindings: Bindings::new(),
        };
        while let Some(failure) = self.load_and_serve(&mut progress).await {
            if progress.pause == RETRY_PAUSE.0 || progress.pause == RETRY_PAUSE.1 {
                let partition = self.partition;
                tracing::warn!(
                    "loading the groups of __consumer_offsets-{partition} again: {failure}"
                );
            }
            let pause = sleep(progress.pause);
            progress.pause = (2 * progress.pause).min(RETRY_PAUSE.1);
            if refusing(&mut self.jobs, CoordinatorNotAvailable, pause).await.is_none() {
                break;
            }
        }
        self.charge(0, &mut progress);
    }

    /// Returns what failed, or `None` when it is time to stop.
    async fn load_and_serve(&mut self, progress: &mut Progress) -> Option<String> {
        let loaded = {
            let mut loading = pin!(load(&self.host, self.partition));
            match timeout(LOAD_PATIENCE, &mut loading).await {
                Ok(loaded) => loaded,
                Err(_) => {
                    refusing(&mut self.jobs, ResponseError::CoordinatorLoadInProgress, loading)
                        .await?
                }
            }
        };
        let state = match loaded {
            Ok(replay) => replay.finish(),
            Err(failure) => return Some(failure),
        };
        let mut step = Step::new(self.rules);
        self.begin(&mut step, progress);
        let mut table = GroupTable::open(state, self.host.metadata().topic_ids, &mut step);
        table.rebind(&progress.bindings);
        self.charge(table.size_bytes(), progress);
        self.serve(Desk::new(table, step), progress).await
    }

    async fn serve(&mut self, mut desk: Desk, progress: &mut Progress) -> Option<String> {
        let (mut jobs, mut seen_version) = (Vec::<Job>::new(), None);
        while !self.jobs.is_closed() {
            self.begin(&mut desk.step, progress);
            let metadata = self.host.metadata();
            desk.step.max_write_bytes = room_in_batch(metadata.max_batch_bytes);
            if seen_version.replace(metadata.version) != Some(metadata.version) {
                desk.table.see_topics(metadata.topic_ids, &mut desk.step);
            }
            // Requests go first, so that a heartbeat that waited for a write still counts.
            jobs.drain(..).for_each(|job| job(Ok(&mut desk)));
            desk.table.tick(&mut desk.step);
            self.charge(desk.table.size_bytes(), progress);
            if !desk.step.records.is_empty() || !desk.step.writes.is_empty() {
                desk = match self.write(desk, progress).await {
                    Ok(desk) => desk,
                    Err(failure) => return failure,
                };
                progress.pause = RETRY_PAUSE.0;
            }
            desk.table.confirm();
            desk.release();

            let wake = desk.table.wake_ms().map(|it| Duration::from_millis(it.unsigned_abs()));
            let receiving = self.jobs.recv_many(&mut jobs, QUEUE_JOBS);
            match wake.and_then(|wake| progress.started.checked_add(wake)) {
                Some(wake) => _ = timeout_at(wake, receiving).await,
                None => _ = receiving.await,
            }
        }
        desk.close(NotCoordinator);
        None
    }

    /// Gives the desk back if its records were committed.
    async fn write(
        &mut self,
        mut desk: Desk,
        progress: &mut Progress,
    ) -> Result<Desk, Option<String>> {
        let records = std::mem::take(&mut desk.step.records);
        let writes = std::mem::take(&mut desk.step.writes);
        let batches = pack_with(&records, &writes, desk.step.wall_ms, desk.step.max_write_bytes);
        let batches = batches.map_err(|error| format!("cannot make a batch: {error}"))?;
        let mut appending = pin!(self.host.append(batches));
        let outcome = timeout(self.commit_timeout, &mut appending).await;
        if outcome != Ok(Ok(())) {
            progress.bindings = desk.table.bindings();
        }
        match outcome {
            Ok(Ok(())) => Ok(desk),
            Ok(Err(code)) => {
                desk.close(NotCoordinator);
                Err(Some(format!("a write failed with {code}")))
            }
            Err(_) => {
                desk.close(CoordinatorNotAvailable);
                // A load that began now could miss records that are still on their way.
                let ended = refusing(&mut self.jobs, CoordinatorNotAvailable, appending).await;
                Err(ended.map(|_| "a write took longer than offsets.commit.timeout.ms".into()))
            }
        }
    }

    fn begin(&self, step: &mut Step, progress: &Progress) {
        step.now_ms = progress.started.elapsed().as_millis() as i64;
        step.wall_ms = now_ms();
        step.room_bytes =
            self.memory.limit_bytes.saturating_sub(self.memory.used_bytes.load(Relaxed));
    }

    fn charge(&self, size_bytes: usize, progress: &mut Progress) {
        let change = size_bytes.wrapping_sub(progress.charged_bytes);
        let before = self.memory.used_bytes.fetch_add(change, Relaxed);
        progress.charged_bytes = size_bytes;
        let nearly_full = self.memory.limit_bytes / 10 * 9;
        if before < nearly_full && before.wrapping_add(change) >= nearly_full {
            tracing::warn!(
                "groups and offsets hold 90% of their {} bytes; at the limit new ones are refused",
                self.memory.limit_bytes
            );
        }
    }
}

async fn load(host: &impl Host, partition: i32) -> Result<Replay, String> {
    let mut replay = Replay::default();
    read_all(|offset, max_bytes| host.read(offset, max_bytes), |batch| replay.take(batch)).await?;
    if let Some((count, offset, flaw)) = replay.skipped {
        tracing::warn!(
            "skipped {count} record(s) of __consumer_offsets-{partition}, first at offset {offset}: {flaw}"
        );
    }
    Ok(replay)
}

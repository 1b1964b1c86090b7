//! The task behind one partition of an internal topic.
//!
//! It loads the log and then works in steps: take the waiting requests, write their records as one,
//! and answer. Requests that come during a write share the next. After a failed write the log alone
//! says what happened, so the task loads it again.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator,
};
use tailrace_engine::batch::HEADER_BYTES;
use tailrace_engine::{Batches, Offset};
use tailrace_runtime::{Backoff, LogLimit, Time};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::host::{LedPartition, StateLog};
use crate::job::{Job, Pending};
use crate::machine::{Context, FollowUps, StateMachine};

/// How many requests may queue, and so how many one step takes.
const QUEUE_JOBS: usize = 256;

/// Requests wait this long for a load before they are told to try again.
const LOAD_WITHIN: Duration = Duration::from_secs(1);

const READ_BYTES: usize = 1 << 20;

/// What all the runners of one coordinator share.
pub struct Limits {
    /// Requests wait this long for a write before they are told to try again.
    pub write_timeout: Duration,
    memory_bytes: usize,
    used_bytes: AtomicUsize,
    /// Apart, since one about memory is due at every step and would crowd out the others.
    memory_warnings: LogLimit,
    failures: LogLimit,
}

impl Limits {
    pub fn new(write_timeout: Duration, memory_bytes: usize) -> Limits {
        let (used_bytes, memory_warnings, failures) = Default::default();
        Limits { write_timeout, memory_bytes, used_bytes, memory_warnings, failures }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// Why a state machine is not served any longer.
enum Halt {
    /// The queue has closed.
    Stopped,
    Failed(String),
}

pub struct Runner<M: StateMachine> {
    partition: LedPartition,
    setup: M::Setup,
    limits: Arc<Limits>,
    jobs: mpsc::Receiver<Job<M>>,
    pending: Pending,
    started: Instant,
    backoff: Backoff,
    /// Its share of the memory in use.
    charged_bytes: usize,
}

impl<M: StateMachine> Runner<M> {
    /// With its queue. It stops when the senders are gone.
    pub fn new(
        partition: LedPartition,
        setup: M::Setup,
        limits: Arc<Limits>,
    ) -> (Runner<M>, mpsc::Sender<Job<M>>) {
        let (queue, jobs) = mpsc::channel(QUEUE_JOBS);
        let runner = Runner {
            partition,
            setup,
            limits,
            jobs,
            pending: Pending::default(),
            started: Instant::now(),
            backoff: M::BACKOFF,
            charged_bytes: 0,
        };
        (runner, queue)
    }

    pub async fn run(mut self) {
        while let Err(Halt::Failed(why)) = self.load_and_serve().await {
            let index = self.partition.key.index;
            self.limits.failures.warn(format_args!("loading {}-{index} again: {why}", M::TOPIC));
            let pause = sleep(self.backoff.fail());
            if refusing(&mut self.jobs, CoordinatorNotAvailable, pause).await.is_err() {
                break;
            }
        }
        self.charge(0);
    }

    async fn load_and_serve(&mut self) -> Result<Infallible, Halt> {
        let loaded = {
            let mut loading = pin!(load::<M>(&*self.partition.log));
            match timeout(LOAD_WITHIN, &mut loading).await {
                Ok(loaded) => loaded,
                Err(_) => refusing(&mut self.jobs, CoordinatorLoadInProgress, loading).await?,
            }
        };
        let replay = loaded.map_err(Halt::Failed)?;
        let mut machine = M::open(&self.setup, &self.partition, replay, self.context());
        self.charge(machine.size_bytes());
        let halted = self.serve(&mut machine).await;
        self.pending.release(Err(NotCoordinator));
        machine.refuse_waiting(NotCoordinator);
        machine.close(&mut self.setup);
        halted
    }

    async fn serve(&mut self, machine: &mut M) -> Result<Infallible, Halt> {
        assert!(self.pending.is_empty(), "an answer has outlived its state machine");
        let mut tasks = FollowUps::<M>::new();
        let mut finished = None;
        let mut jobs = Vec::<Job<M>>::new();
        machine.follow_up(&mut tasks);
        while !self.jobs.is_closed() {
            machine.begin(self.context());
            while let Some(task) = finished.take().or_else(|| tasks.try_join_next()) {
                task.map_err(|error| Halt::Failed(error.to_string()))?(machine);
            }
            // Requests go before deadlines, so that a heartbeat that waited for a write still counts.
            jobs.drain(..).for_each(|job| job(Ok((machine, &mut self.pending))));
            machine.tick();
            self.charge(machine.size_bytes());
            self.write(machine).await?;
            self.pending.release(Ok(()));
            machine.committed();
            machine.follow_up(&mut tasks);

            let sleep_ms = machine.sleep_ms(self.context());
            let pause = Duration::from_millis(sleep_ms.unwrap_or(0).max(0) as u64);
            tokio::select! {
                _ = self.jobs.recv_many(&mut jobs, QUEUE_JOBS) => {}
                Some(task) = tasks.join_next() => finished = Some(task),
                () = sleep(pause), if sleep_ms.is_some() => {}
            }
        }
        Err(Halt::Stopped)
    }

    /// Returns once the step's records, if it has any, are committed.
    async fn write(&mut self, machine: &mut M) -> Result<(), Halt> {
        let batches = machine.take_batches();
        let batches = batches.map_err(|it| Halt::Failed(format!("cannot make a batch: {it}")))?;
        if batches.is_empty() {
            return Ok(());
        }
        let limit = self.limits.write_timeout;
        let mut appending = self.partition.log.append(batches);
        let written = match timeout(limit, &mut appending).await {
            Ok(written) => written,
            Err(_) => {
                self.pending.release(Err(CoordinatorNotAvailable));
                if !M::OUTLASTS_SLOW_WRITE {
                    machine.refuse_waiting(CoordinatorNotAvailable);
                }
                // A load that began now could miss records that are still on their way.
                let written = refusing(&mut self.jobs, CoordinatorNotAvailable, appending).await?;
                if !M::OUTLASTS_SLOW_WRITE {
                    return Err(Halt::Failed(format!("a write took longer than {limit:?}")));
                }
                written
            }
        };
        written.map_err(|code| Halt::Failed(format!("a write failed with {code}")))?;
        self.backoff.reset();
        Ok(())
    }

    fn context(&self) -> Context {
        let Time { wall_ms, sure_ms } = self.partition.log.time();
        Context {
            now_ms: self.started.elapsed().as_millis() as i64,
            wall_ms,
            doubt_ms: wall_ms - sure_ms,
            max_write_bytes: self.partition.log.max_batch_bytes().saturating_sub(HEADER_BYTES),
            room_bytes: self.limits.memory_bytes.saturating_sub(self.limits.used_bytes()),
        }
    }

    fn charge(&mut self, size_bytes: usize) {
        let Limits { memory_bytes, used_bytes, memory_warnings, .. } = &*self.limits;
        let old_bytes = std::mem::replace(&mut self.charged_bytes, size_bytes);
        let before = used_bytes.fetch_add(size_bytes.wrapping_sub(old_bytes), Relaxed);
        if before.strict_sub(old_bytes) + size_bytes > memory_bytes / 10 * 9 {
            memory_warnings.warn(format_args!(
                "{} hold 90% of their {memory_bytes} bytes; at the limit new ones are refused",
                M::CONTENTS
            ));
        }
    }
}

/// Turns requests away until `work` is done.
async fn refusing<M, T>(
    jobs: &mut mpsc::Receiver<Job<M>>,
    code: ResponseError,
    work: impl Future<Output = T>,
) -> Result<T, Halt> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            job = jobs.recv() => job.ok_or(Halt::Stopped)?(Err(code)),
        }
    }
}

/// Replays every batch of a log, with its checksum checked.
async fn load<M: StateMachine>(log: &dyn StateLog) -> Result<M::Replay, String> {
    let mut replay = M::Replay::default();
    let mut next = Offset(0);
    loop {
        let from = next;
        let bytes = log.read(from, READ_BYTES).await;
        let bytes = bytes.map_err(|code| format!("a read at offset {from} failed with {code}"))?;
        if bytes.is_empty() {
            return Ok(replay);
        }
        for batch in Batches::new(&bytes) {
            let replayed = batch.and_then(|batch| {
                batch.verify_crc()?;
                M::replay(&mut replay, batch)?;
                Ok(batch.header().last_offset().next())
            });
            next = replayed.map_err(|error| format!("at offset {next}: {error}"))?;
        }
        if next <= from {
            return Err(format!("the batch at offset {from} ends before it"));
        }
    }
}

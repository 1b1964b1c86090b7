//! A runner on a log that misbehaves as a test tells it to.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError::{self, KafkaStorageError};
use tailrace_engine::{Batch, LeaderEpoch, Offset};
use tailrace_metadata::{PartitionKey, TopicId};
use tokio::sync::{mpsc, oneshot};

use crate::host::{LedPartition, StateLog};
use crate::job::{Job, job};
use crate::machine::StateMachine;
use crate::runner::{Limits, Runner};

pub type Answer<T> = oneshot::Receiver<Result<T, ResponseError>>;

/// An append, whose fate the test decides.
pub struct Write {
    pub batches: Vec<Bytes>,
    outcome: oneshot::Sender<Result<(), ResponseError>>,
}

struct Log {
    stored: Arc<Mutex<Vec<Bytes>>>,
    writes: mpsc::UnboundedSender<Write>,
    /// Reads wait while a test holds this.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl StateLog for Log {
    fn append(&self, batches: Vec<Bytes>) -> BoxFuture<'_, Result<(), ResponseError>> {
        let (outcome, decided) = oneshot::channel();
        let _ = self.writes.send(Write { batches, outcome });
        Box::pin(async { decided.await.unwrap_or(Err(KafkaStorageError)) })
    }

    fn read(&self, offset: Offset, _: usize) -> BoxFuture<'_, Result<Bytes, ResponseError>> {
        Box::pin(async move {
            let _reading = self.reading.lock().await;
            let reaches = |it: &&Bytes| Batch::parse(it).unwrap().header().last_offset() >= offset;
            Ok(self.stored.lock().unwrap().iter().find(reaches).cloned().unwrap_or_default())
        })
    }

    fn max_batch_bytes(&self) -> usize {
        1 << 20
    }

    fn time(&self) -> tailrace_runtime::Time {
        let wall_ms = tailrace_runtime::now_ms();
        tailrace_runtime::Time { wall_ms, sure_ms: wall_ms }
    }
}

pub struct Bench<M> {
    pub jobs: mpsc::Sender<Job<M>>,
    writes: mpsc::UnboundedReceiver<Write>,
    stored: Arc<Mutex<Vec<Bytes>>>,
    pub reading: Arc<tokio::sync::Mutex<()>>,
    pub limits: Arc<Limits>,
    pub task: tokio::task::JoinHandle<()>,
}

impl<M: StateMachine> Bench<M> {
    pub fn new(setup: M::Setup, write_timeout: Duration) -> Bench<M> {
        let (sender, writes) = mpsc::unbounded_channel();
        let log = Log { stored: Arc::default(), writes: sender, reading: Arc::default() };
        let (stored, reading) = (log.stored.clone(), log.reading.clone());
        let key = PartitionKey { topic: TopicId(uuid::Uuid::nil()), index: 0 };
        let led = LedPartition { key, epoch: LeaderEpoch(0), log: Box::new(log) };
        let limits = Arc::new(Limits::new(write_timeout, 1 << 30));
        let (runner, jobs) = Runner::new(led, setup, limits.clone());
        Bench { jobs, writes, stored, reading, limits, task: tokio::spawn(runner.run()) }
    }

    pub fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut M) -> Result<T, ResponseError> + Send + 'static,
    ) -> Answer<T> {
        let (job, answer) = job(work);
        assert!(self.jobs.try_send(job).is_ok());
        answer
    }

    pub async fn next_write(&mut self) -> Write {
        tokio::time::timeout(PATIENCE, self.writes.recv()).await.unwrap().unwrap()
    }

    pub fn store(&self, write: Write, outcome: Result<(), ResponseError>) {
        let mut stored = self.stored.lock().unwrap();
        let base_offset = 100 * stored.len() as i64;
        stored.push([&base_offset.to_be_bytes(), &write.batches[0][8..]].concat().into());
        write.outcome.send(outcome).unwrap();
    }
}

pub const PATIENCE: Duration = Duration::from_secs(60);

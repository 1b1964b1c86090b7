//! Keeps a runner for each partition of an internal topic that this broker leads, and takes calls to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use futures_util::future::join_all;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};
use tailrace_config::keys;
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{Image, NewTopic, NodeId, PartitionKey};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::host::{Host, LedPartition, until};
use crate::job::{Job, job};
use crate::machine::StateMachine;
use crate::runner::{Limits, Runner};

/// Its methods run on the control runtime.
pub struct CoordinatorRuntime<M: StateMachine> {
    topic: NewTopic,
    limits: Arc<Limits>,
    host: Arc<dyn Host>,
    setup: M::Setup,
    /// Held while the topic is created, so that a crowd of new clients asks for it once.
    creating: tokio::sync::Mutex<()>,
    runners: Mutex<Runners<M>>,
}

struct Runners<M> {
    /// The version of the metadata that they match.
    version: Option<u64>,
    partition_count: usize,
    by_partition: HashMap<i32, RunnerHandle<M>>,
    /// The task that watches the metadata. `None` once stopped.
    watcher: Option<JoinHandle<()>>,
}

struct RunnerHandle<M> {
    key: PartitionKey,
    epoch: LeaderEpoch,
    queue: mpsc::Sender<Job<M>>,
    task: JoinHandle<()>,
}

impl<M: StateMachine> CoordinatorRuntime<M> {
    /// `topic` is given the configs that every such topic has.
    pub(crate) fn new(
        mut topic: NewTopic,
        limits: Limits,
        host: Arc<dyn Host>,
        setup: M::Setup,
    ) -> Arc<Self> {
        topic.configs.insert(keys::CLEANUP_POLICY.name().into(), "compact".into());
        topic.configs.insert(keys::COMPRESSION_TYPE.name().into(), "producer".into());
        let runners = Runners {
            version: None,
            partition_count: 0,
            by_partition: HashMap::new(),
            watcher: None,
        };
        let runtime = Arc::new(CoordinatorRuntime {
            topic,
            limits: Arc::new(limits),
            host,
            setup,
            creating: Default::default(),
            runners: Mutex::new(runners),
        });
        // Locked first, or the watcher could find itself missing and take that for a stop.
        let mut runners = runtime.runners();
        runners.watcher = Some(tokio::spawn(runtime.clone().watch()));
        drop(runners);
        runtime
    }

    /// Answers every waiting request, and refuses later ones.
    pub async fn stop(&self) {
        let tasks: Vec<_> = {
            let mut runners = self.runners();
            let watcher = runners.watcher.take().inspect(JoinHandle::abort);
            runners.by_partition.drain().map(|(_, runner)| runner.task).chain(watcher).collect()
        };
        join_all(tasks).await;
    }

    /// Has each runner take a step whenever the metadata has changed.
    async fn watch(self: Arc<Self>) {
        let mut changes = self.host.changes();
        while changes.next().await.is_some() {
            for runner in self.runners().by_partition.values() {
                // One whose queue is full will take a step anyway.
                let _ = runner.queue.try_send(Box::new(|_| ()));
            }
        }
    }

    /// The runners, brought up to the metadata first, so that no client knows more than they do.
    fn runners(&self) -> MutexGuard<'_, Runners<M>> {
        let mut runners = self.runners.lock().unwrap_or_else(PoisonError::into_inner);
        // Read before the topic, so that a change in between is seen by the next call.
        let version = Some(self.host.image().version());
        if runners.watcher.is_none() || runners.version == version {
            return runners;
        }
        runners.version = version;
        runners.partition_count = self.host.partition_count(M::TOPIC).unwrap_or(0);
        let mut earlier = std::mem::take(&mut runners.by_partition);
        for led in self.host.led_partitions(M::TOPIC) {
            let runner = match earlier.remove(&led.key.index) {
                Some(runner) if (runner.key, runner.epoch) == (led.key, led.epoch) => runner,
                old => self.spawn(led, old.map(|it| it.task)),
            };
            runners.by_partition.insert(runner.key.index, runner);
        }
        runners
    }

    fn spawn(&self, led: LedPartition, predecessor: Option<JoinHandle<()>>) -> RunnerHandle<M> {
        let LedPartition { key, epoch, .. } = led;
        let (runner, queue) = Runner::new(led, self.setup.clone(), self.limits.clone());
        let task = tokio::spawn(async move {
            // Its last write must be in the log before that is loaded.
            join_all(predecessor).await;
            runner.run().await;
        });
        RunnerHandle { key, epoch, queue, task }
    }

    /// Creates the topic unless it exists, and waits until this broker has opened it.
    pub async fn ensure_topic(&self) -> Result<(), ResponseError> {
        let is_open = || self.host.partition_count(M::TOPIC).is_some();
        let create = async { self.create_topic().await && until(&*self.host, is_open).await };
        if is_open() || timeout(self.limits.write_timeout, create).await == Ok(true) {
            return Ok(());
        }
        Err(CoordinatorNotAvailable)
    }

    /// Whether it exists afterwards.
    async fn create_topic(&self) -> bool {
        let _creating = self.creating.lock().await;
        let created = self.host.create_topic(self.topic.clone(), self.limits.write_timeout).await;
        created.inspect_err(|why| tracing::warn!("cannot create {}: {why}", M::TOPIC)).is_ok()
    }

    /// The partitions that this broker leads.
    pub fn partitions(&self) -> Vec<i32> {
        self.runners().by_partition.keys().copied().collect()
    }

    /// The partition that holds an id, once the topic exists.
    pub fn partition_of(&self, id: &str) -> Result<i32, ResponseError> {
        partition_for(id, self.runners().partition_count).ok_or(NotCoordinator)
    }

    /// Runs `work` on a partition's state, and returns once all that it saw is committed.
    pub(crate) async fn call_partition<T: Send + 'static>(
        &self,
        partition: i32,
        work: impl FnOnce(&mut M) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let (job, answer) = job(work);
        let queue = self.runners().by_partition.get(&partition).map(|it| it.queue.clone());
        // The sender goes before the wait for the answer, or it would keep the runner from stopping.
        queue.ok_or(NotCoordinator)?.send(job).await.map_err(|_| NotCoordinator)?;
        answer.await.map_err(|_| NotCoordinator)?
    }

    /// What `look` finds in each partition that this broker leads.
    pub(crate) async fn inspect_each<T: Send + 'static>(
        &self,
        look: impl FnOnce(&M) -> T + Clone + Send + 'static,
    ) -> Vec<Result<T, ResponseError>> {
        let ask = |partition| {
            let look = look.clone();
            self.call_partition(partition, |machine| Ok(look(machine)))
        };
        join_all(self.partitions().into_iter().map(ask)).await
    }

    /// How many ids this broker coordinates, and the bytes of the texts in a listing of them. Only
    /// the partitions that answer are counted.
    pub async fn extent(&self) -> (usize, usize) {
        let measure =
            |machine: &M| machine.listed_bytes().fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it));
        let each = self.inspect_each(measure).await.into_iter().flatten();
        each.fold((0, 0), |sum, (count, bytes)| (sum.0 + count, sum.1 + bytes))
    }
}

/// The broker that coordinates an id.
pub fn locate(image: &Image, topic: &str, id: &str) -> Option<NodeId> {
    let partitions = &image.topic(topic)?.partitions;
    partitions.get(partition_for(id, partitions.len())? as usize)?.leader
}

/// As Kafka places it: by Java's hash of the id, whose most negative value counts as 0.
pub fn partition_for(id: &str, partition_count: usize) -> Option<i32> {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = id.encode_utf16().fold(0, step).checked_abs().unwrap_or(0);
    hash.checked_rem(i32::try_from(partition_count).ok()?)
}

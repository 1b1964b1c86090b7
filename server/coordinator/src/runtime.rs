//! Keeps a task for each partition of an internal topic that this broker leads, and finds an id's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};
use tailrace_config::keys;
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{Image, NewTopic, NodeId, TopicId};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::job::{Job, QUEUE_JOBS};
use crate::host::{Host, LedPartition, until};

/// How the topic is made.
pub struct Stock {
    pub topic: &'static str,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Beside those that every such topic has.
    pub configs: Vec<(&'static str, String)>,
    /// How long a client waits for it.
    pub patience: Duration,
}

type Run<D> = dyn Fn(LedPartition, mpsc::Receiver<Job<D>>) -> BoxFuture<'static, ()> + Send + Sync;

/// Its methods run on the control runtime.
pub struct Posts<D> {
    stock: Stock,
    host: Arc<dyn Host>,
    run: Box<Run<D>>,
    /// Held while the topic is created, so that a crowd of new clients asks for it once.
    creating: tokio::sync::Mutex<()>,
    roster: Mutex<Roster<D>>,
}

struct Roster<D> {
    /// The version of the metadata that it matches.
    version: Option<u64>,
    partition_count: usize,
    posts: HashMap<i32, Post<D>>,
    /// `None` once stopped.
    follower: Option<JoinHandle<()>>,
}

struct Post<D> {
    term: (TopicId, LeaderEpoch),
    jobs: mpsc::Sender<Job<D>>,
    task: JoinHandle<()>,
}

impl<D: 'static> Posts<D> {
    /// `run` is a partition's task, which must end once its queue is closed. It gets an empty job
    /// whenever the metadata has changed.
    pub fn start(
        stock: Stock,
        host: Arc<dyn Host>,
        run: impl Fn(LedPartition, mpsc::Receiver<Job<D>>) -> BoxFuture<'static, ()>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Posts<D>> {
        let roster = Mutex::new(Roster {
            version: None,
            partition_count: 0,
            posts: HashMap::new(),
            follower: None,
        });
        let (run, creating) = (Box::new(run), tokio::sync::Mutex::new(()));
        let posts = Arc::new(Posts { stock, host, run, creating, roster });
        let mut roster = posts.roster();
        roster.follower = Some(tokio::spawn(posts.clone().follow()));
        drop(roster);
        posts
    }

    /// Answers every waiting request, and refuses later ones.
    pub async fn stop(&self) {
        let tasks: Vec<_> = {
            let mut roster = self.roster();
            let follower = roster.follower.take().inspect(JoinHandle::abort);
            roster.posts.drain().map(|(_, post)| post.task).chain(follower).collect()
        };
        join_all(tasks).await;
    }

    async fn follow(self: Arc<Self>) {
        let mut changes = self.host.changes();
        while changes.next().await.is_some() {
            // A full queue will have a turn anyway.
            self.roster().posts.values().for_each(|post| _ = post.jobs.try_send(Box::new(|_| ())));
        }
    }

    /// The roster, brought up to the catalog first, so that no client knows more than it does.
    fn roster(&self) -> MutexGuard<'_, Roster<D>> {
        let mut roster = self.roster.lock().unwrap_or_else(PoisonError::into_inner);
        let version = Some(self.host.image().version());
        if roster.follower.is_none() || roster.version == version {
            return roster;
        }
        let topic = self.host.topic(self.stock.topic);
        roster.version = version;
        roster.partition_count = topic.as_ref().map_or(0, |it| it.partition_count);
        let mut old_posts = std::mem::take(&mut roster.posts);
        for place in topic.into_iter().flat_map(|it| it.led) {
            let index = place.key.index;
            let post = match old_posts.remove(&place.key.index) {
                Some(post) if post.term == (place.key.topic, place.epoch) => post,
                old => self.open(place, old.map(|it| it.task)),
            };
            roster.posts.insert(index, post);
        }
        roster
    }

    fn open(&self, place: LedPartition, predecessor: Option<JoinHandle<()>>) -> Post<D> {
        let (jobs, queue) = mpsc::channel(QUEUE_JOBS);
        let term = (place.key.topic, place.epoch);
        let running = (self.run)(place, queue);
        let task = tokio::spawn(async move {
            // Its last write must be in the log before that is loaded.
            join_all(predecessor).await;
            running.await;
        });
        Post { term, jobs, task }
    }

    /// Creates the topic unless it exists, and waits until this broker has opened it.
    pub async fn ensure_topic(&self) -> Result<(), ResponseError> {
        let is_open = || self.host.is_open(self.stock.topic);
        if is_open() {
            return Ok(());
        }
        let create = async {
            self.create_topic().await?;
            until(&*self.host, is_open).await.then_some(()).ok_or(CoordinatorNotAvailable)
        };
        tokio::time::timeout(self.stock.patience, create)
            .await
            .unwrap_or(Err(CoordinatorNotAvailable))
    }

    async fn create_topic(&self) -> Result<(), ResponseError> {
        let _creating = self.creating.lock().await;
        let Stock { topic: name, partitions, replication_factor, configs, patience } = &self.stock;
        let usual = [
            (keys::CLEANUP_POLICY.name(), "compact".to_owned()),
            (keys::COMPRESSION_TYPE.name(), "producer".to_owned()),
        ];
        let configs = usual.into_iter().chain(configs.iter().cloned());
        let topic = NewTopic {
            name: (*name).to_owned(),
            partitions: *partitions,
            replication_factor: *replication_factor,
            assignments: Vec::new(),
            configs: BTreeMap::from_iter(configs.map(|(key, value)| (key.to_owned(), value))),
        };
        self.host.create_topic(topic, *patience).await.map_err(|refusal| {
            tracing::warn!("cannot create {name}: {refusal}");
            CoordinatorNotAvailable
        })
    }

    /// Each partition that this broker leads, with its queue.
    pub fn queues(&self) -> Vec<(i32, mpsc::Sender<Job<D>>)> {
        self.roster().posts.iter().map(|(&index, it)| (index, it.jobs.clone())).collect()
    }

    pub fn queue(&self, partition: i32) -> Result<mpsc::Sender<Job<D>>, ResponseError> {
        self.roster().posts.get(&partition).map(|it| it.jobs.clone()).ok_or(NotCoordinator)
    }

    pub fn partition_of(&self, id: &str) -> Result<i32, ResponseError> {
        partition_for(id, self.roster().partition_count).ok_or(NotCoordinator)
    }

    pub fn queue_for(&self, id: &str) -> Result<mpsc::Sender<Job<D>>, ResponseError> {
        self.queue(self.partition_of(id)?)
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

//! [`Coordinator`]: finds a group's partition, and keeps a runner for each one that this broker leads.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};
use tailrace_engine::internal::ShardHandle;
use tailrace_engine::{LeaderEpoch, Offset};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use super::desk::{self, Job};
use super::ledger::Ledger;
use super::model::{Join, JoinResult, Listing, SyncRequest, SyncResult, Text};
use super::runner::{Host, Memory, Metadata, QUEUE_JOBS, Runner};
use super::turn::{Rules, Turn};
use crate::cluster::{Cluster, NewTopic, NodeId, TopicId};
use crate::config::Settings;
use crate::partition::{Catalog, InternalLog, Partitions, TopicRef};

const TOPIC: &str = "__consumer_offsets";

/// Groups may hold this much memory, or a quarter of `tailrace.memory.bytes` if that is more.
const MIN_MEMORY_BYTES: usize = 256 << 20;

/// This broker's group coordinator. Its methods run on the control runtime.
#[derive(Clone)]
pub struct Coordinator(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    cluster: Cluster,
    catalogs: watch::Receiver<Catalog>,
    shards: ShardHandle<Partitions>,
    memory: Arc<Memory>,
    /// Held while the topic is created, so that a crowd of new clients asks for it once.
    creating: tokio::sync::Mutex<()>,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Roster {
    /// The version of the metadata that it matches.
    version: Option<u64>,
    partition_count: usize,
    posts: HashMap<i32, Post>,
    follower: Option<JoinHandle<()>>,
    is_stopped: bool,
}

struct Post {
    term: (TopicId, LeaderEpoch),
    jobs: mpsc::Sender<Job>,
    task: JoinHandle<()>,
}

impl Coordinator {
    pub fn start(
        settings: Arc<Settings>,
        cluster: Cluster,
        catalogs: watch::Receiver<Catalog>,
        shards: ShardHandle<Partitions>,
    ) -> Coordinator {
        let share_bytes = settings.broker().memory_bytes.map_or(0, |it| (it / 4) as usize);
        let limit_bytes = share_bytes.max(MIN_MEMORY_BYTES);
        let memory = Arc::new(Memory { limit_bytes, used_bytes: 0.into() });
        let (creating, roster) = Default::default();
        let shared = Shared { settings, cluster, catalogs, shards, memory, creating, roster };
        let coordinator = Coordinator(Arc::new(shared));
        let follower = tokio::spawn(coordinator.clone().follow());
        coordinator.roster().follower = Some(follower);
        coordinator
    }

    /// Answers every waiting request, and refuses later ones.
    pub async fn stop(&self) {
        let tasks: Vec<_> = {
            let mut roster = self.roster();
            roster.is_stopped = true;
            let follower = roster.follower.take().inspect(JoinHandle::abort);
            roster.posts.drain().map(|(_, post)| post.task).chain(follower).collect()
        };
        join_all(tasks).await;
    }

    async fn follow(self) {
        let mut catalogs = self.0.catalogs.clone();
        while catalogs.changed().await.is_ok() {
            // A turn looks for deleted topics. A full queue will have one anyway.
            self.roster().posts.values().for_each(|post| _ = post.jobs.try_send(Box::new(|_| ())));
        }
    }

    /// The roster, brought up to the catalog first, so that no client knows more than it does.
    fn roster(&self) -> MutexGuard<'_, Roster> {
        let mut roster = self.0.roster.lock().unwrap_or_else(PoisonError::into_inner);
        let version = Some(self.0.catalogs.borrow().image.version());
        if roster.is_stopped || roster.version == version {
            return roster;
        }
        let catalog = self.0.catalogs.borrow().clone();
        let topic = catalog.topic(&topic_ref()).ok();
        roster.version = Some(catalog.image.version());
        roster.partition_count = topic.map_or(0, |it| it.meta.partitions.len());
        let mut old_posts = std::mem::take(&mut roster.posts);
        for place in topic.iter().flat_map(|it| it.places()) {
            let (index, term) = (place.key.index, (place.key.topic, place.epoch));
            let post = match old_posts.remove(&index) {
                Some(post) if post.term == term => post,
                old => {
                    let log = InternalLog::new(self.0.shards.clone(), place);
                    self.open_post(index, term, log, old.map(|it| it.task))
                }
            };
            roster.posts.insert(index, post);
        }
        roster
    }

    fn open_post(
        &self,
        partition: i32,
        term: (TopicId, LeaderEpoch),
        log: InternalLog,
        predecessor: Option<JoinHandle<()>>,
    ) -> Post {
        let config = &self.0.settings.broker().groups;
        let (jobs, queue) = mpsc::channel(QUEUE_JOBS);
        let runner = Runner {
            host: Led { log, catalogs: self.0.catalogs.clone() },
            partition,
            rules: Rules::from(config),
            commit_timeout: config.commit_timeout,
            memory: self.0.memory.clone(),
            jobs: queue,
        };
        let task = tokio::spawn(async move {
            // Its last write must be in the log before that is loaded.
            join_all(predecessor).await;
            runner.run().await;
        });
        Post { term, jobs, task }
    }

    /// Creates `__consumer_offsets` unless it exists, and waits until this broker has opened it.
    pub async fn ensure_topic(&self) -> Result<(), ResponseError> {
        let is_open = |catalog: &Catalog| catalog.topic(&topic_ref()).is_ok();
        let mut catalogs = self.0.catalogs.clone();
        if is_open(&catalogs.borrow()) {
            return Ok(());
        }
        let create = async {
            self.create_topic().await?;
            catalogs.wait_for(is_open).await.map(drop).map_err(|_| CoordinatorNotAvailable)
        };
        let patience = self.0.settings.broker().groups.commit_timeout;
        tokio::time::timeout(patience, create).await.unwrap_or(Err(CoordinatorNotAvailable))
    }

    async fn create_topic(&self) -> Result<(), ResponseError> {
        let _creating = self.0.creating.lock().await;
        let image = self.0.cluster.images().borrow().clone();
        if image.topic(TOPIC).is_some() {
            return Ok(());
        }
        let config = &self.0.settings.broker().groups;
        let configs = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", config.offsets_segment_bytes.to_string()),
        ];
        // While a cluster forms, its first brokers must not settle for fewer replicas. A voter that is
        // the only broker cannot tell whether others will come.
        let (cluster, wanted) = (&self.0.cluster, config.offsets_replication_factor);
        let is_only_node = cluster.voter_count() == 1
            && image.brokers().all(|it| Some(it.id) == image.controller());
        if is_only_node && !cluster.is_alone() && wanted > 1 {
            tracing::warn!("{TOPIC} gets one replica; reassign it if other brokers join");
        }
        let topic = NewTopic {
            name: TOPIC.to_owned(),
            partitions: config.offsets_partitions,
            replication_factor: if is_only_node { 1 } else { wanted },
            assignments: Vec::new(),
            configs: BTreeMap::from(configs.map(|(key, value)| (key.to_owned(), value))),
        };
        match self.0.cluster.create_topics(vec![topic], false).await.pop() {
            Some(Err(refusal)) if refusal.code != ResponseError::TopicAlreadyExists => {
                tracing::warn!("cannot create {TOPIC}: {refusal}");
                Err(CoordinatorNotAvailable)
            }
            _ => Ok(()),
        }
    }

    /// The broker that coordinates a group.
    pub fn locate(catalog: &Catalog, id: &str) -> Option<NodeId> {
        let partitions = &catalog.image.topic(TOPIC)?.partitions;
        partitions.get(partition_for(id, partitions.len())? as usize)?.leader
    }

    /// Runs `work` on the ledger that holds group `id`, and returns once all that it saw is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&mut Ledger, &str, &mut Turn) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let (queue, id) = (self.queue_for(id)?, Text::from(id));
        submit(queue, desk::call(move |ledger, turn| work(ledger, &id, turn))).await?
    }

    /// Returns when the rebalance has gathered its members.
    pub async fn join(&self, id: Text, join: Join) -> JoinResult {
        submit(self.queue_for(&id)?, desk::join(id, join)).await?
    }

    /// Returns when the leader's assignment is committed.
    pub async fn sync(&self, id: Text, sync: SyncRequest) -> SyncResult {
        submit(self.queue_for(&id)?, desk::sync(id, sync)).await?
    }

    /// The groups that this broker coordinates.
    pub async fn list(&self) -> Result<Vec<Listing>, ResponseError> {
        let queues: Vec<_> = self.roster().posts.values().map(|it| it.jobs.clone()).collect();
        let ask = |queue| submit(queue, desk::call(|ledger, _| Ok(ledger.list())));
        let mut all = Vec::new();
        for answer in join_all(queues.into_iter().map(ask)).await {
            match answer.flatten() {
                Ok(listed) => all.extend(listed),
                Err(NotCoordinator) => return Err(CoordinatorNotAvailable),
                Err(code) => return Err(code),
            }
        }
        all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }

    /// The partitions of `__consumer_offsets` that this broker leads.
    pub fn partitions(&self) -> Vec<i32> {
        self.roster().posts.keys().copied().collect()
    }

    /// Runs `look` on the ledger of one of them.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        partition: i32,
        look: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        let queue = self.roster().posts.get(&partition).map(|it| it.jobs.clone());
        submit(queue.ok_or(NotCoordinator)?, desk::call(|ledger, _| Ok(look(ledger)))).await?
    }

    fn queue_for(&self, id: &str) -> Result<mpsc::Sender<Job>, ResponseError> {
        let roster = self.roster();
        let post = partition_for(id, roster.partition_count).and_then(|it| roster.posts.get(&it));
        post.map(|it| it.jobs.clone()).ok_or(NotCoordinator)
    }
}

async fn submit<T>(
    queue: mpsc::Sender<Job>,
    (job, answer): (Job, oneshot::Receiver<T>),
) -> Result<T, ResponseError> {
    queue.send(job).await.map_err(|_| NotCoordinator)?;
    // A sender that outlived the roster's would keep the runner from stopping.
    drop(queue);
    answer.await.map_err(|_| NotCoordinator)
}

fn topic_ref() -> TopicRef {
    TopicRef::Name(TOPIC.into())
}

/// As Kafka places it: by Java's hash of the id, whose most negative value counts as 0.
pub(super) fn partition_for(id: &str, partition_count: usize) -> Option<i32> {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = id.encode_utf16().fold(0, step).checked_abs().unwrap_or(0);
    hash.checked_rem(i32::try_from(partition_count).ok()?)
}

/// A partition that this broker leads.
struct Led {
    log: InternalLog,
    catalogs: watch::Receiver<Catalog>,
}

impl Host for Led {
    async fn append(&self, batches: Vec<Bytes>) -> Result<(), ResponseError> {
        self.log.append(batches).await
    }

    async fn read(&self, offset: Offset, max_bytes: usize) -> Result<Bytes, ResponseError> {
        self.log.read(offset, max_bytes).await
    }

    fn metadata(&self) -> Metadata {
        let catalog = self.catalogs.borrow();
        let (image, topic) = (catalog.image.clone(), catalog.topic(&topic_ref()));
        Metadata {
            version: image.version(),
            max_batch_bytes: topic.map_or(0, |it| it.rules.max_bytes),
            topic_ids: Box::new(move |name| image.topic(name).map(|it| it.id)),
        }
    }
}

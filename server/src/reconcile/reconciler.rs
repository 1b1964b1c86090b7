//! Makes the shards' logs match the metadata, and publishes the catalog. It is the one writer of both.
//!
//! Logs are opened before the shards get the catalog that names them, so a client never hears of a
//! partition that cannot take a write yet.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use imbl::ordmap::DiffItem;
use tailrace_config::Settings;
use tailrace_engine::Result;
use tailrace_engine::local::Upkeep;
use tailrace_metadata::{
    Ailment, FeatureLevel, Image, NodeId, PartitionKey, RemoteSegments, TopicId,
};
use tailrace_quorum::Cluster;
use tailrace_runtime::{Alarm, Error, ShardHandle};
use tailrace_tiering::Remote;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::lifecycle::{self, Opening, Setback};
use crate::catalog::{Catalog, TopicEntry};
use crate::log_dirs::{Deletions, Home, LogDir, LogDirs, Placement, partition_dirs};
use crate::replication::Replication;
use crate::shard::{Shard, on_every_shard};

/// How often work that failed, such as opening a log on a full disk, is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(10);

/// The same for a log whose disk hangs, which may have a role to take as soon as it is back.
const RETRY_HUNG_EVERY: Duration = Duration::from_millis(500);

pub struct Reconciler {
    /// Without the dynamic values.
    settings: Arc<Settings>,
    /// The dynamic values that the catalog's settings have: the cluster's, and this broker's.
    dynamic: [BTreeMap<String, String>; 2],
    cluster: Cluster,
    replication: Arc<Replication>,
    remote: Arc<Remote>,
    /// The remote segments that the shards' logs reflect.
    segments: Arc<RemoteSegments>,
    shards: ShardHandle<Shard>,
    dirs: LogDirs,
    /// Which directories were online at the last step.
    online: Vec<bool>,
    placement: Placement,
    deletions: Deletions,
    catalog: watch::Sender<Catalog>,
    next_shard: usize,
    /// Topics with a log that would not open or take its role, and may yet.
    unopened: HashSet<TopicId>,
    must_retry: bool,
    retry_every: Duration,
}

impl Reconciler {
    /// Finds and opens every partition, and starts retention and compaction.
    pub async fn start(
        settings: Arc<Settings>,
        cluster: Cluster,
        (replication, remote): (Arc<Replication>, Arc<Remote>),
        shards: ShardHandle<Shard>,
        dirs: LogDirs,
    ) -> Reconciler {
        let image = cluster.images().borrow().clone();
        let mut reconciler = Reconciler {
            placement: find_partitions(&image, replication.node, &dirs).await,
            deletions: Deletions::new(replication.node, dirs.clone()),
            catalog: watch::Sender::new(Catalog::new(image, settings.clone())),
            online: dirs.online(),
            settings,
            dynamic: Default::default(),
            cluster,
            replication,
            segments: remote.segments(),
            remote,
            shards,
            dirs,
            next_shard: 0,
            unopened: HashSet::new(),
            must_retry: false,
            retry_every: RETRY_EVERY,
        };
        reconciler.step().await;
        if !reconciler.remote.has_store() && !reconciler.segments.is_empty() {
            tracing::error!(
                "some records are in a remote store, and this broker has none; set \
                 remote.log.storage.system.enable and tailrace.remote.url"
            );
        }
        let settings = reconciler.catalog.borrow().settings.clone();
        settings.hidden_values().iter().for_each(|line| tracing::warn!("{line}"));
        let compares_clocks = !reconciler.cluster.is_alone()
            && reconciler.cluster.feature_level() >= FeatureLevel::HEALING;
        let start_upkeep = async move |shard: Rc<Shard>| {
            let config = settings.broker();
            if compares_clocks {
                shard.agree_on_time(None);
            }
            shard.logs.start_upkeep(upkeep(&settings, &shard));
            if config.scrub_bytes_per_second > 0 {
                let bytes_per_second =
                    config.scrub_bytes_per_second / shard.router.shard_count() as u64;
                shard.logs.start_scrubber(config.scrub_interval, bytes_per_second);
            }
        };
        on_every_shard(&reconciler.shards, start_upkeep).await;
        reconciler
    }

    /// Each catalog, once every shard has it.
    pub fn catalogs(&self) -> watch::Receiver<Catalog> {
        self.catalog.subscribe()
    }

    /// Follows the metadata until `stop` finishes. A step that has begun is completed.
    pub async fn follow(&mut self, stop: impl Future<Output = ()>) {
        let (mut images, mut stop) = (self.cluster.images(), std::pin::pin!(stop));
        images.mark_changed();
        let (mut uploads, mut is_alive) = (self.cluster.remote_segments(), true);
        let mut retry_at = Instant::now() + RETRY_EVERY;
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return,
                changed = images.changed(), if is_alive => if changed.is_err() {
                    is_alive = false;
                    if self.cluster.is_alone() {
                        tracing::error!("the metadata store has stopped; topics cannot change until a restart");
                    } else {
                        // The others go on, and it would send clients to leaders that are long gone.
                        Alarm::current().raise("the metadata store has stopped".into());
                    }
                },
                () = self.dirs.failure(&self.online) => {}
                Ok(()) = uploads.changed(), if is_alive => {
                    self.follow_remote().await;
                    continue;
                }
                () = sleep_until(retry_at), if self.must_retry => {}
            }
            let before = self.catalog.borrow().settings.clone();
            self.step().await;
            let settings = self.catalog.borrow().settings.clone();
            if !Arc::ptr_eq(&before, &settings) {
                let change =
                    async move |it: Rc<Shard>| it.logs.start_upkeep(upkeep(&settings, &it));
                on_every_shard(&self.shards, change).await;
            }
            retry_at = Instant::now() + self.retry_every;
        }
    }

    /// Brings everything up to the current metadata.
    async fn step(&mut self) {
        let image = self.cluster.images().borrow().clone();
        let mut catalog = self.catalog.borrow().clone();
        // After the image, so that a new leader knows all that the last one uploaded.
        self.follow_remote().await;
        self.drop_logs(&image, &mut catalog).await;
        let are_deleted =
            self.deletions.carry_out(&image, &mut self.placement, &self.cluster).await;

        let changed = self.update_entries(&image, &mut catalog);
        self.remote.set_throttles(&catalog.settings);
        self.open_logs(changed, &mut catalog).await;
        self.online = self.dirs.online();
        for dir in (0..self.dirs.len()).filter(|&dir| !self.online[dir]) {
            catalog.set_offline(self.placement.partitions_in(dir));
        }
        self.must_retry = !are_deleted || !self.unopened.is_empty();
        catalog.advance_to(image);
        self.hand_out(&catalog).await;
        self.catalog.send_replace(catalog);
    }

    /// Tells the logs what the remote store now has of them.
    async fn follow_remote(&mut self) {
        let segments = self.remote.segments();
        let diff = self.segments.partitions().diff(segments.partitions());
        let changes = diff.filter_map(|change| match change {
            DiffItem::Update { old, new } if old.1.tiered() == new.1.tiered() => None,
            DiffItem::Add(key, new) | DiffItem::Update { new: (key, new), .. } => {
                Some((*key, new.tiered()))
            }
            DiffItem::Remove(key, _) => Some((*key, None)),
        });
        let changes: Arc<[_]> = changes.collect();
        if !changes.is_empty() {
            on_every_shard(&self.shards, |shard| lifecycle::set_tiered(shard, changes)).await;
        }
        self.segments = segments;
    }

    /// Closes the logs of deleted topics, and of partitions that have moved to other brokers.
    async fn drop_logs(&mut self, image: &Image, catalog: &mut Catalog) {
        let (node, mut dropped) = (self.replication.node, Vec::new());
        for entry in catalog.entries() {
            let topic = image.topic_by_id(entry.meta.id);
            if topic.is_some_and(|it| Arc::ptr_eq(it, &entry.meta)) {
                continue;
            }
            for key in entry.replicas().map(|place| place.key) {
                match topic.and_then(|it| it.partition(key.index)) {
                    Some(meta) if meta.replicas.contains(&node) => continue,
                    Some(_) => self.deletions.note_moved(key, &mut self.placement),
                    None => {}
                }
                dropped.push(key);
            }
        }
        catalog.drop_deleted(image);
        if !dropped.is_empty() {
            dropped.iter().for_each(|&key| catalog.clear_offline(key));
            self.hand_out(catalog).await;
            let dropped: Arc<[PartitionKey]> = dropped.into();
            on_every_shard(&self.shards, |shard| lifecycle::discard_logs(shard, dropped)).await;
        }
    }

    /// Returns the topics whose logs need a look.
    fn update_entries(&mut self, image: &Image, catalog: &mut Catalog) -> Vec<Arc<TopicEntry>> {
        let node = self.replication.node;
        let own = image.status(node).filter(|it| it.incarnation == self.replication.incarnation);
        let own_epoch = own.map(|it| it.epoch);
        let is_same_self = std::mem::replace(&mut catalog.own_epoch, own_epoch) == own_epoch;
        let dynamic = [None, Some(node)].map(|level| image.broker_configs(level).clone());
        let has_new_settings = dynamic != self.dynamic;
        if has_new_settings {
            catalog.settings = Arc::new(self.settings.with_dynamic(&dynamic[0], &dynamic[1]));
            self.dynamic = dynamic;
        }
        let (mut changed, count) = (Vec::new(), self.shards.shard_count());
        for topic in image.topics() {
            let known = catalog.entry(topic.id);
            let settled = known.filter(|it| {
                is_same_self && Arc::ptr_eq(&it.meta, topic) && !self.unopened.contains(&topic.id)
            });
            if settled.is_some() && !has_new_settings {
                continue;
            }
            let first_shard = known.map_or(self.next_shard, |entry| entry.first_shard());
            if known.is_none() {
                self.next_shard = (first_shard + topic.partitions.len()) % count;
            }
            let entry =
                Arc::new(TopicEntry::new(topic.clone(), &catalog.settings, first_shard, count));
            if settled.is_none_or(|it| it.log != entry.log || it.min_isr != entry.min_isr) {
                changed.push(entry.clone());
            }
            catalog.insert(entry);
        }
        changed
    }

    async fn open_logs(&mut self, topics: Vec<Arc<TopicEntry>>, catalog: &mut Catalog) {
        let mut candidates: Vec<usize> =
            (0..self.dirs.len()).filter(|&dir| self.dirs[dir].is_online()).collect();
        let fitness = |dir: usize| {
            (self.dirs[dir].ailment() != Some(Ailment::Hung), self.dirs[dir].disk.has_room())
        };
        let ranked = Vec::from_iter(candidates.iter().map(|&dir| (fitness(dir), dir)));
        let best = ranked.iter().map(|it| it.0).max();
        candidates.retain(|&dir| best.is_some_and(|best| ranked.contains(&(best, dir))));
        let (mut logs, takes_part) = (Vec::new(), catalog.own_epoch.is_some());
        for topic in &topics {
            for place in topic.replicas() {
                let dir = match self.placement.assign(place.key, &candidates) {
                    Home::In(dir) => Some(dir),
                    Home::Unknown | Home::Twice(..) => None,
                };
                catalog.clear_offline(place.key);
                let tiered = self.segments.partition(place.key).and_then(|it| it.tiered());
                logs.push(Opening { topic: topic.clone(), place, dir, takes_part, tiered });
            }
        }
        let logs: Arc<[Opening]> = logs.into();
        let shared = logs.clone();
        let failed = on_every_shard(&self.shards, |it| lifecycle::open_logs(it, shared)).await;
        let failed: HashMap<PartitionKey, Setback> =
            failed.into_iter().flatten().flatten().collect();
        // Only a restart brings a directory back.
        let may_yet_open = |it: &&Opening| {
            failed.contains_key(&it.place.key)
                && it.dir.is_some_and(|dir| self.dirs[dir].is_online())
        };
        self.unopened = logs.iter().filter(may_yet_open).map(|it| it.place.key.topic).collect();
        let hangs = failed.values().any(|it| *it != Setback::Failed);
        self.retry_every = if hangs { RETRY_HUNG_EVERY } else { RETRY_EVERY };
        catalog.set_offline(
            failed.into_iter().filter(|it| it.1 != Setback::Unassigned).map(|it| it.0),
        );
    }

    async fn hand_out(&self, catalog: &Catalog) {
        let catalog = catalog.clone();
        on_every_shard(&self.shards, async move |shard| shard.catalog.set(catalog)).await;
    }

    /// Syncs and closes every log, and then removes the journals. Returns the first failure.
    pub async fn close_logs(self) -> Result<()> {
        let closed = on_every_shard(&self.shards, lifecycle::close_logs).await;
        closed.ok_or(Error::Stopped)?.into_iter().collect()
    }
}

fn upkeep(settings: &Settings, shard: &Shard) -> Upkeep {
    Upkeep {
        check_interval: settings.broker().retention_check_interval,
        cleaner_backoff: settings.cleaner_backoff(),
        cleaner_map_bytes: settings.cleaner_map_bytes() / shard.router.shard_count(),
    }
}

async fn find_partitions(image: &Image, node: NodeId, dirs: &LogDirs) -> Placement {
    let mut placement = Placement::new(dirs.len());
    if dirs.len() == 1 {
        return placement;
    }
    let list = async |dir: &LogDir| {
        dir.run(partition_dirs::list).await.map_err(|cause| dir.disk.take_offline(cause)).ok()
    };
    let listings = join_all(dirs.iter().map(list)).await;
    for topic in image.topics() {
        for (key, _) in topic.keyed().filter(|(_, meta)| meta.replicas.contains(&node)) {
            let name = partition_dirs::name(&topic.name, key.index);
            placement.find(key, &name, &listings);
            if let Home::Twice(first, second) = placement.assign(key, &[]) {
                let [first, second] = [first, second].map(|dir| dirs[dir].path.display());
                tracing::error!(
                    "partition {name} is offline: it is in both {first} and {second}; remove one"
                );
            }
        }
    }
    placement
}

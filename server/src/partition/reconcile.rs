//! Makes the shards' logs match the metadata, and publishes the catalog. It is the one writer of both.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use tailrace_engine::internal::{Commit, Disk, Lane, ShardHandle, ShardLog};
use tailrace_engine::{Error, Result};
use tokio::sync::watch;

use super::catalog::{Catalog, Place, TopicEntry};
use super::{directories, host::Partitions};
use crate::cluster::{Cluster, Image, TopicId};
use crate::config::Settings;

/// How often work that failed, such as opening a log on a full disk, is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(10);

/// How many logs one shard opens or closes at once.
const LOGS_AT_ONCE: usize = 8;

pub struct Reconciler {
    settings: Arc<Settings>,
    cluster: Cluster,
    shards: ShardHandle<Partitions>,
    disk: Disk,
    root: Arc<Path>,
    catalog: watch::Sender<Catalog>,
    next_shard: usize,
    /// Topics with a log that would not open.
    unopened: HashSet<TopicId>,
    /// Whether renamed directories may be waiting to be removed, as they may after a crash.
    must_sweep: bool,
    removal: Option<tokio::task::JoinHandle<()>>,
}

impl Reconciler {
    pub fn new(
        settings: Arc<Settings>,
        cluster: Cluster,
        shards: ShardHandle<Partitions>,
        disk: Disk,
        root: &Path,
    ) -> Reconciler {
        let catalog =
            watch::Sender::new(Catalog::new(cluster.images().borrow().clone(), settings.clone()));
        let (root, unopened) = (root.into(), HashSet::new());
        Reconciler {
            settings,
            cluster,
            shards,
            disk,
            root,
            catalog,
            next_shard: 0,
            unopened,
            must_sweep: true,
            removal: None,
        }
    }

    /// Each catalog, once every shard has it.
    pub fn catalogs(&self) -> watch::Receiver<Catalog> {
        self.catalog.subscribe()
    }

    /// Follows the metadata until `stop` finishes. A step that has begun is completed.
    pub async fn follow(&mut self, stop: impl Future<Output = ()>) {
        let (mut images, mut stop) = (self.cluster.images(), std::pin::pin!(stop));
        images.mark_changed();
        let mut is_alive = true;
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return,
                changed = images.changed(), if is_alive => if changed.is_err() {
                    is_alive = false;
                    tracing::error!("the metadata store has stopped; topics cannot change until a restart");
                },
                () = tokio::time::sleep(RETRY_EVERY), if self.must_sweep || !self.unopened.is_empty() => {}
            }
            self.step().await;
        }
    }

    /// Brings everything up to the current metadata.
    pub async fn step(&mut self) {
        let image = self.cluster.images().borrow().clone();
        let mut catalog = self.catalog.borrow().clone();
        let gone: Arc<HashSet<TopicId>> = Arc::new(
            catalog.topics.keys().copied().filter(|&id| image.topic_by_id(id).is_none()).collect(),
        );
        if !gone.is_empty() {
            catalog.topics.retain(|id, _| !gone.contains(id));
            self.hand_out(&catalog).await;
            self.on_every_shard(move |shard| discard(shard, gone)).await;
        }
        if self.must_sweep || image.deleted().len() > 0 {
            let result = self.delete_files(&image).await;
            self.must_sweep = result.inspect_err(|error| tracing::error!("{error}")).is_err();
        }

        let changed: Arc<[Arc<TopicEntry>]> = self.update_entries(&image, &mut catalog).into();
        let root = self.root.clone();
        let failed = self.on_every_shard(move |shard| open(shard, root, changed)).await;
        self.unopened = failed.into_iter().flatten().flatten().collect();
        catalog.partition_count = image.topics().map(|topic| topic.partitions.len()).sum();
        catalog.image = image;
        self.hand_out(&catalog).await;
        self.catalog.send_replace(catalog);
    }

    /// Returns the topics whose logs need a look.
    fn update_entries(&mut self, image: &Image, catalog: &mut Catalog) -> Vec<Arc<TopicEntry>> {
        let mut changed = Vec::new();
        for topic in image.topics() {
            let known = catalog.topics.get(&topic.id);
            if known.is_some_and(|it| Arc::ptr_eq(&it.meta, topic))
                && !self.unopened.contains(&topic.id)
            {
                continue;
            }
            let count = self.shards.shard_count();
            let first_shard = known.map_or(self.next_shard, |entry| entry.first_shard());
            if known.is_none() {
                self.next_shard = (first_shard + topic.partitions.len()) % count;
            }
            let entry =
                Arc::new(TopicEntry::new(topic.clone(), &self.settings, first_shard, count));
            catalog.topics.insert(topic.id, entry.clone());
            changed.push(entry);
        }
        changed
    }

    async fn delete_files(
        &mut self,
        image: &Image,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (root, deleted) =
            (self.root.clone(), image.deleted().map(|(id, name)| (name.to_owned(), id)).collect());
        let doom = move |disk: &Disk| directories::doom(disk, &root, &deleted);
        let doomed = self.disk.run(Lane::Recovery, doom).await?;
        // This list includes what an earlier removal has not reached.
        let removal = tokio::spawn(remove(self.disk.clone(), doomed));
        self.removal.replace(removal).inspect(|earlier| earlier.abort());
        if image.deleted().len() > 0 {
            self.cluster.forget_deleted(image.deleted().map(|(id, _)| id).collect()).await?;
        }
        Ok(())
    }

    async fn hand_out(&self, catalog: &Catalog) {
        let catalog = catalog.clone();
        self.on_every_shard(async move |shard| drop(shard.catalog.replace(Rc::new(catalog)))).await;
    }

    async fn on_every_shard<T, F>(
        &self,
        start: impl FnOnce(Rc<Partitions>) -> F + Clone + Send + 'static,
    ) -> Vec<Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        join_all((0..self.shards.shard_count()).map(|shard| self.shards.run(shard, start.clone())))
            .await
    }

    /// Syncs and closes every log. Returns the first failure.
    pub async fn close_logs(self) -> Result<()> {
        self.removal.as_ref().inspect(|removal| removal.abort());
        let close = async |shard: Rc<Partitions>| {
            let closing =
                shard.logs.take().into_values().flatten().map(async |log| log.close().await);
            stream::iter(closing)
                .buffer_unordered(LOGS_AT_ONCE)
                .fold(Ok(()), async |all: Result<()>, one| all.and(one))
                .await
        };
        self.on_every_shard(close).await.into_iter().try_for_each(Result::flatten)
    }
}

async fn remove(disk: Disk, doomed: Vec<PathBuf>) {
    for dir in doomed {
        if let Err(error) = disk.run(Lane::Background, move |disk| disk.remove_tree(&dir)).await {
            tracing::warn!("{error}");
        }
    }
}

async fn discard(shard: Rc<Partitions>, topics: Arc<HashSet<TopicId>>) {
    let logs: Vec<_> =
        shard.logs.borrow_mut().extract_if(|key, _| topics.contains(&key.topic)).collect();
    for log in logs.into_iter().filter_map(|(_, log)| log) {
        log.discard().await;
    }
}

/// Opens this shard's logs of `topics`, and returns the topics of those that would not open.
async fn open(
    shard: Rc<Partitions>,
    root: Arc<Path>,
    topics: Arc<[Arc<TopicEntry>]>,
) -> Vec<TopicId> {
    let places = topics.iter().flat_map(|topic| topic.places().map(move |place| (topic, place)));
    let opening =
        places.filter(|(_, place)| place.shard == shard.router.id()).map(async |(topic, place)| {
            let log = open_one(&shard, root.clone(), topic, place).await.inspect_err(|error| {
                if !matches!(error, Error::Offline(_)) {
                    tracing::error!(
                        "partition {}-{} is unavailable: {error}",
                        topic.meta.name,
                        place.key.index
                    );
                }
            });
            let failed = log.is_err().then_some(place.key.topic);
            shard.logs.borrow_mut().insert(place.key, log.ok());
            failed
        });
    stream::iter(opening)
        .buffer_unordered(LOGS_AT_ONCE)
        .filter_map(std::future::ready)
        .collect()
        .await
}

async fn open_one(
    shard: &Partitions,
    root: Arc<Path>,
    topic: &TopicEntry,
    place: Place,
) -> Result<Rc<ShardLog>> {
    let log = match shard.log(place.key) {
        Ok(log) => log,
        Err(_) => {
            shard.disk.check()?;
            let meta = topic.meta.clone();
            let claim = move |disk: &Disk| directories::claim(disk, &root, &meta.name, place.key);
            let dir = shard.disk.run(Lane::Recovery, claim).await?;
            ShardLog::open(&shard.context, &shard.disk, &dir, topic.log.clone(), Commit::OnAppend)
                .await?
        }
    };
    log.begin_epoch(place.epoch);
    Ok(log)
}

//! Looks over the partitions that this broker leads, drops what is due to go, and starts uploads.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::local::Backlog;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{PartitionKey, PartitionSegments, RemoteChange, RemoteSegments, Step};
use tailrace_runtime::{ShardHandle, now_ms};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};

use super::collect::collect;
use super::pauses::{Pauses, Turn};
use super::rules::{self, Retention};
use super::upload::{Setback, Upload};
use crate::catalog::{Catalog, Place, TopicEntry};
use crate::remote::{Access, Remote};
use crate::shard::Shard;

/// The time between looks grows with what a look costs.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY_PER_PARTITION: Duration = Duration::from_micros(500);

/// How long a look waits for a disk.
const DROP_WITHIN: Duration = Duration::from_secs(5);

/// Bounds the size of a log entry.
const CHANGES_PER_COMMIT: usize = 1024;

/// How far uploads are behind, by tiered topic, as of the last look.
pub type Lags = BTreeMap<String, TopicLag>;

#[derive(Clone, Copy, Default)]
pub struct TopicLag {
    pub segments: usize,
    pub size_bytes: u64,
    /// When the oldest segment that waits was last written.
    pub since_ms: Option<i64>,
    pub remote_bytes: u64,
}

/// One partition, as its shard saw it.
struct Seen {
    topic: Arc<TopicEntry>,
    place: Place,
    backlog: Backlog,
    cut: Option<Step>,
}

pub struct Keeper {
    remote: Arc<Remote>,
    access: Arc<Access>,
    shards: ShardHandle<Shard>,
    catalogs: watch::Receiver<Catalog>,
    lags: watch::Sender<Lags>,
    /// Partitions take turns, a segment each.
    queue: VecDeque<(Place, Arc<TopicEntry>)>,
    uploads: JoinSet<(Place, Arc<TopicEntry>, Result<bool, Setback>)>,
    uploading: HashSet<PartitionKey>,
    /// The one upload of a topic that is failing.
    probe: Option<PartitionKey>,
    pauses: Pauses,
}

impl Keeper {
    /// It runs on the remote threads until the set is dropped. With no store it does nothing.
    pub fn start(
        remote: Arc<Remote>,
        shards: ShardHandle<Shard>,
        catalogs: watch::Receiver<Catalog>,
    ) -> (JoinSet<()>, watch::Receiver<Lags>) {
        let (mut tasks, (lags, shown)) = (JoinSet::new(), watch::channel(Lags::new()));
        if let Some(access) = remote.access.clone() {
            let runtime = access.runtime.clone();
            tasks.spawn_on(collect(remote.clone(), access.clone(), catalogs.clone()), &runtime);
            let (queue, uploads, uploading, pauses) = Default::default();
            let keeper = Keeper {
                remote,
                access,
                shards,
                catalogs,
                lags,
                queue,
                uploads,
                uploading,
                probe: None,
                pauses,
            };
            tasks.spawn_on(keeper.run(), &runtime);
        }
        (tasks, shown)
    }

    async fn run(mut self) {
        let mut due = Instant::now();
        loop {
            self.start_uploads();
            tokio::select! {
                () = sleep_until(due) => {
                    let rest = LOOK_EVERY + LOOK_EVERY_PER_PARTITION * self.look().await as u32;
                    due = Instant::now() + rest.min(self.access.config.task_interval);
                }
                Some(Ok((place, topic, outcome))) = self.uploads.join_next() => self.settle(place, topic, outcome),
            }
        }
    }

    /// Returns how many partitions it saw.
    async fn look(&mut self) -> usize {
        let (catalog, ledger) = (self.catalogs.borrow().clone(), self.remote.ledger());
        let seen = self.survey(&catalog, &ledger).await;
        let (mut lags, mut changes) = (Lags::new(), Vec::new());
        for Seen { topic, place, backlog, cut } in &seen {
            let shelf = ledger.partition(place.key);
            changes.extend(
                shelf
                    .and_then(|it| self.change_for(topic, *place, it, backlog, cut))
                    .map(|it| (*place, it)),
            );
            let lag = lags.entry(topic.meta.name.clone()).or_default();
            lag.remote_bytes += shelf.map_or(0, |it| it.size_bytes);
            if topic.log.awaits_upload {
                lag.segments += backlog.segments;
                lag.size_bytes += backlog.size_bytes;
                lag.since_ms = lag.since_ms.into_iter().chain(backlog.since_ms).min();
            }
        }
        self.lags.send_replace(lags);
        for changes in changes.chunks(CHANGES_PER_COMMIT) {
            self.commit(changes, &catalog).await;
        }

        let due = seen.iter().filter(|it| it.topic.log.awaits_upload && it.backlog.segments > 0);
        let turns: HashMap<_, _> =
            self.queue.iter().zip(0..).map(|(it, turn)| (it.0.key, turn)).collect();
        let mut queue = Vec::from_iter(due.map(|it| (it.place, it.topic.clone())));
        let waiting: HashSet<_> = queue.iter().map(|it| it.0.key).collect();
        self.pauses.retain(&waiting);
        queue.retain(|it| !self.uploading.contains(&it.0.key));
        queue.sort_by_key(|it| turns.get(&it.0.key).copied().unwrap_or(usize::MAX));
        self.queue = queue.into();
        seen.len()
    }

    async fn survey(&self, catalog: &Catalog, ledger: &Arc<RemoteSegments>) -> Vec<Seen> {
        let mut shares = vec![Vec::new(); self.shards.shard_count()];
        for topic in catalog.entries() {
            let first = PartitionKey { topic: topic.meta.id, index: 0 };
            let has_shelves =
                ledger.partitions().get_next(&first).is_some_and(|it| it.0.topic == first.topic);
            if topic.tiering.is_some() || has_shelves {
                topic.places().for_each(|place| shares[place.shard].push((place, topic.clone())));
            }
        }
        let asked =
            shares.into_iter().enumerate().filter(|it| !it.1.is_empty()).map(|(shard, share)| {
                let ledger = ledger.clone();
                self.shards.run(shard, move |shard| survey(shard, share, ledger))
            });
        join_all(asked).await.into_iter().flatten().flatten().collect()
    }

    fn change_for(
        &self,
        topic: &TopicEntry,
        place: Place,
        shelf: &PartitionSegments,
        backlog: &Backlog,
        cut: &Option<Step>,
    ) -> Option<RemoteChange> {
        let Place { key, epoch, .. } = place;
        let step = match (&topic.tiering, &shelf.attempt) {
            (None, _) => Step::Trim(Offset(i64::MAX)),
            _ if cut.is_some() => cut.clone()?,
            // Its leader has gone, or could not commit how it ended.
            (_, Some(attempt)) if attempt.epoch <= epoch && !self.uploading.contains(&key) => {
                return Some(RemoteChange::Abort(key, attempt.id));
            }
            (Some(tiering), _) => {
                let limits = Retention { ms: tiering.retention_ms, bytes: tiering.retention_bytes };
                Step::Trim(rules::expired_before(shelf, limits, backlog.later_bytes, now_ms())?)
            }
        };
        Some(RemoteChange::Led { key, epoch, step })
    }

    /// What has expired goes from the log first, or it could be uploaded again.
    async fn commit(&self, changes: &[(Place, RemoteChange)], catalog: &Catalog) {
        let readied = changes.iter().map(async |&(place, ref change)| {
            if let RemoteChange::Led { step: Step::Trim(start), .. } = *change
                && start != Offset(i64::MAX)
            {
                let dropped =
                    self.shards.run(place.shard, move |shard| drop_before(shard, place, start));
                timeout(DROP_WITHIN, dropped).await.ok()?.ok()??;
            }
            Some(change.clone())
        });
        let changes = Vec::from_iter(join_all(readied).await.into_iter().flatten());
        for (change, result) in changes.iter().zip(self.remote.commit(changes.clone()).await) {
            if let (RemoteChange::Led { key, step: Step::Cut { end, .. }, .. }, Ok(())) =
                (change, result)
            {
                let topic = catalog.image.topic_by_id(key.topic).map_or("", |it| &it.name);
                tracing::warn!(
                    "{topic}-{}: dropped the remote records from offset {end}, where its leader has others",
                    key.index
                );
            }
        }
    }

    /// The place in the queue of the next to upload, and whether it is a probe.
    fn next_turn(&self) -> Option<(usize, bool)> {
        let now = Instant::now();
        let turns = || self.queue.iter().map(|it| self.pauses.turn(it.0.key, now)).enumerate();
        if self.probe.is_none() && self.pauses.has_failing_topics() {
            let probes = turns().filter_map(|(at, turn)| match turn {
                Turn::Probe(due) => Some((due, at)),
                Turn::Free | Turn::Wait => None,
            });
            if let Some((_, at)) = probes.min() {
                return Some((at, true));
            }
        }
        turns().find(|(_, turn)| *turn == Turn::Free).map(|(at, _)| (at, false))
    }

    fn start_uploads(&mut self) {
        while self.uploads.len() < self.access.part_count
            && let Some((at, is_careful)) = self.next_turn()
            && let Some((place, topic)) = self.queue.remove(at)
        {
            let (remote, access, shards) =
                (self.remote.clone(), self.access.clone(), self.shards.clone());
            self.uploading.insert(place.key);
            self.probe = self.probe.or(is_careful.then_some(place.key));
            let upload = Upload { remote, access, shards, place, is_careful };
            self.uploads.spawn(async move { (place, topic, upload.run().await) });
        }
    }

    fn settle(&mut self, place: Place, topic: Arc<TopicEntry>, outcome: Result<bool, Setback>) {
        self.uploading.remove(&place.key);
        self.probe.take_if(|key| *key == place.key);
        match outcome {
            Ok(true) => {
                self.pauses.succeed(place.key);
                self.queue.push_back((place, topic));
            }
            Ok(false) | Err(Setback::Overtaken) => {}
            Err(setback) => {
                let line =
                    format!("cannot upload {}-{}: {setback}", topic.meta.name, place.key.index);
                self.access.complaints.warn(line);
                let (config, now) = (&self.access.config, Instant::now());
                match setback {
                    Setback::Log(_) => self.pauses.fail_partition(place.key, config, now),
                    _ => self.pauses.fail_topic(place.key, config, now),
                }
            }
        }
    }
}

async fn survey(
    shard: Rc<Shard>,
    share: Vec<(Place, Arc<TopicEntry>)>,
    ledger: Arc<RemoteSegments>,
) -> Vec<Seen> {
    let mut seen = Vec::with_capacity(share.len());
    for (place, topic) in share {
        consume_budget().await;
        let Ok(log) = shard.replicas.led_log(place) else { continue };
        let shelf = ledger.partition(place.key);
        let agrees =
            |end, last_epoch: Option<i32>| log.agrees_with(end, last_epoch.map(LeaderEpoch));
        let cut = shelf.and_then(|it| rules::parting(it, log.bounds().start, agrees));
        let cut = cut.map(|end| Step::Cut {
            end,
            last_epoch: log.epoch_at(Offset(end.0 - 1)).map(|it| it.0),
        });
        let backlog = log.backlog(shelf.and_then(PartitionSegments::end).unwrap_or(Offset(0)));
        seen.push(Seen { topic, place, backlog, cut });
    }
    seen
}

async fn drop_before(shard: Rc<Shard>, place: Place, start: Offset) -> Option<()> {
    let log = shard.replicas.led_log(place).ok()?;
    if start > log.bounds().start {
        log.delete_before(start).await.ok()?;
    }
    Some(())
}

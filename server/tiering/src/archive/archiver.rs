//! Looks over the partitions that this broker leads, drops what is due to go, and starts uploads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::local::Backlog;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{
    NodeId, PartitionKey, PartitionSegments, RemoteChange, RemoteSegments, Step, TopicId,
};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};

use super::collect::collect;
use super::error::UploadError;
use super::local::{LedPartition, LocalLogs};
use super::queue::UploadQueue;
use super::rules;
use super::upload::Upload;
use crate::access::Access;
use crate::remote::Remote;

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
    partition: LedPartition,
    backlog: Backlog,
    cut: Option<Step>,
    sure_ms: i64,
}

pub struct Archiver<L> {
    remote: Arc<Remote>,
    access: Arc<Access>,
    logs: Arc<L>,
    lags: watch::Sender<Lags>,
    queue: UploadQueue,
    uploads: JoinSet<(LedPartition, Result<bool, UploadError>)>,
}

impl<L: LocalLogs> Archiver<L> {
    /// It runs on the remote threads until the set is dropped. With no store it does nothing.
    pub fn start(
        remote: Arc<Remote>,
        logs: L,
        node: NodeId,
    ) -> (JoinSet<()>, watch::Receiver<Lags>) {
        let mut tasks = JoinSet::new();
        let (lags, shown) = watch::channel(Lags::new());
        if let Some(access) = remote.access.clone() {
            let runtime = access.runtime.clone();
            tasks.spawn_on(collect(remote.clone(), access.clone(), node), &runtime);
            let (logs, queue) = (Arc::new(logs), UploadQueue::new(access.backoff));
            let archiver = Archiver { remote, access, logs, lags, queue, uploads: JoinSet::new() };
            tasks.spawn_on(archiver.run(), &runtime);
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
                    due = Instant::now() + rest.min(self.access.task_interval);
                }
                Some(Ok((partition, outcome))) = self.uploads.join_next() => self.settle(partition, outcome),
            }
        }
    }

    /// Returns how many partitions it saw.
    async fn look(&mut self) -> usize {
        let led = self.logs.led(|topic| has_remote_part(&self.remote.segments(), topic));
        // After the leaders, so that a new one knows all that the last one uploaded.
        let listed = self.remote.segments();
        let seen = self.survey(led, &listed).await;
        let (mut lags, mut changes, mut due) = (Lags::new(), Vec::new(), Vec::new());
        for seen @ Seen { partition, backlog, .. } in &seen {
            let stored = listed.partition(partition.key);
            let change = stored.and_then(|stored| self.change_for(seen, stored));
            changes.extend(change.map(|change| (partition, change)));
            let lag = lags.entry(partition.topic.name.clone()).or_default();
            lag.remote_bytes += stored.map_or(0, |it| it.size_bytes);
            if partition.topic.awaits_upload {
                lag.segments += backlog.segments;
                lag.size_bytes += backlog.size_bytes;
                lag.since_ms = lag.since_ms.into_iter().chain(backlog.since_ms).min();
                due.extend((backlog.segments > 0).then(|| partition.clone()));
            }
        }
        self.lags.send_replace(lags);
        for changes in changes.chunks(CHANGES_PER_COMMIT) {
            self.commit(changes).await;
        }
        self.queue.refill(due);
        seen.len()
    }

    async fn survey(&self, led: Vec<LedPartition>, listed: &Arc<RemoteSegments>) -> Vec<Seen> {
        let shards = self.logs.shards();
        let mut shares = vec![Vec::new(); shards.shard_count()];
        led.into_iter().for_each(|it| shares[it.shard].push(it));
        let shares = shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
        let asked = shares.map(|(shard, share)| {
            let listed = listed.clone();
            shards.run(shard, move |shard| survey::<L>(shard, share, listed))
        });
        join_all(asked).await.into_iter().flatten().flatten().collect()
    }

    fn change_for(&self, seen: &Seen, stored: &PartitionSegments) -> Option<RemoteChange> {
        let LedPartition { key, epoch, ref topic, .. } = seen.partition;
        let step = match (topic.retention, &seen.cut, &stored.attempt) {
            (None, ..) => Step::Trim(Offset(i64::MAX)),
            (_, Some(cut), _) => cut.clone(),
            // Its leader has gone, or could not commit how it ended.
            (.., Some(attempt)) if attempt.epoch <= epoch && !self.queue.is_uploading(key) => {
                return Some(RemoteChange::Abort(key, attempt.id));
            }
            (Some(limits), ..) => {
                let later_bytes = seen.backlog.later_bytes;
                Step::Trim(rules::expired_before(stored, limits, later_bytes, seen.sure_ms)?)
            }
        };
        Some(RemoteChange::Led { key, epoch, step })
    }

    /// What has expired goes from the log first, or it could be uploaded again.
    async fn commit(&self, changes: &[(&LedPartition, RemoteChange)]) {
        let mut readied = Vec::new();
        for (partition, change) in changes {
            readied.push(async move {
                if let RemoteChange::Led { step: Step::Trim(start), .. } = *change
                    && start != Offset(i64::MAX)
                {
                    self.drop_before(LedPartition::clone(partition), start).await?;
                }
                Some((*partition, change))
            });
        }
        let readied = Vec::from_iter(join_all(readied).await.into_iter().flatten());
        let changes = Vec::from_iter(readied.iter().map(|&(_, change)| change.clone()));
        let results = self.remote.commit(changes).await;
        for ((LedPartition { topic, key, .. }, change), result) in readied.into_iter().zip(results)
        {
            if let (RemoteChange::Led { step: Step::Cut { end, .. }, .. }, Ok(())) =
                (change, result)
            {
                tracing::warn!(
                    "{}-{}: dropped the remote records from offset {end}, where its leader has others",
                    topic.name,
                    key.index
                );
            }
        }
    }

    async fn drop_before(&self, partition: LedPartition, start: Offset) -> Option<()> {
        let dropped = self.logs.shards().run(partition.shard, move |shard| async move {
            let log = L::log(&shard, &partition)?;
            if start > log.bounds().start {
                log.delete_before(start).await.ok()?;
            }
            Some(())
        });
        timeout(DROP_WITHIN, dropped).await.ok()?.ok()?
    }

    fn start_uploads(&mut self) {
        while self.uploads.len() < self.access.part_count
            && let Some(partition) = self.queue.start(Instant::now())
        {
            let upload = Upload {
                remote: self.remote.clone(),
                access: self.access.clone(),
                logs: self.logs.clone(),
                is_careful: self.queue.is_probe(partition.key),
                partition,
            };
            self.uploads.spawn(async move {
                let outcome = upload.run().await;
                (upload.partition, outcome)
            });
        }
    }

    fn settle(&mut self, partition: LedPartition, outcome: Result<bool, UploadError>) {
        if let Err(error @ (UploadError::Log(_) | UploadError::Shared(_))) = &outcome {
            let (topic, index) = (&partition.topic.name, partition.key.index);
            self.access.complaints.warn(format!("cannot upload {topic}-{index}: {error}"));
        }
        self.queue.settle(partition, &outcome, Instant::now());
    }
}

fn has_remote_part(listed: &RemoteSegments, topic: TopicId) -> bool {
    let next = listed.partitions().get_next(&PartitionKey { topic, index: 0 });
    next.is_some_and(|(key, _)| key.topic == topic)
}

async fn survey<L: LocalLogs>(
    shard: Rc<L::Shard>,
    share: Vec<LedPartition>,
    listed: Arc<RemoteSegments>,
) -> Vec<Seen> {
    let mut seen = Vec::with_capacity(share.len());
    for partition in share {
        consume_budget().await;
        let Some(log) = L::log(&shard, &partition) else { continue };
        let stored = listed.partition(partition.key);
        let agrees =
            |end, last_epoch: Option<i32>| log.agrees_with(end, last_epoch.map(LeaderEpoch));
        let cut = stored.and_then(|it| rules::parting(it, log.bounds().start, agrees));
        let cut = cut.map(|end| Step::Cut {
            end,
            last_epoch: log.epoch_at(Offset(end.0 - 1)).map(|it| it.0),
        });
        let backlog = log.backlog(stored.and_then(PartitionSegments::end).unwrap_or(Offset(0)));
        seen.push(Seen { partition, backlog, cut, sure_ms: log.sure_ms() });
    }
    seen
}

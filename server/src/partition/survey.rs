//! What a scrape asks of a shard. Each answer yields as it goes, however many logs there are.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::Offset;
use tailrace_engine::internal::{ShardHandle, ShardLog};
use tokio::task::coop::consume_budget;

use super::catalog::{Catalog, PartitionKey};
use super::host::Partitions;
use crate::cluster::NodeId;

/// Logs that were written this recently are the live stream.
const LIVE_WITHIN: Duration = Duration::from_secs(60);

/// The high watermarks of each topic's partitions, by the topic's name. A log that is not open has none.
pub type LogEnds = std::collections::HashMap<String, Vec<Option<Offset>>>;

/// How far followers are behind the logs that are led here, by broker and by whether in the ISR.
#[derive(Default)]
pub struct FollowerLags(pub BTreeMap<(NodeId, bool), Lag>);

/// In offsets.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub total: u64,
    pub largest: u64,
}

impl FollowerLags {
    pub fn merge(&mut self, other: FollowerLags) {
        other.0.into_iter().for_each(|(key, lag)| self.add(key, lag));
    }

    fn add(&mut self, key: (NodeId, bool), lag: Lag) {
        let known = self.0.entry(key).or_default();
        known.total = known.total.saturating_add(lag.total);
        known.largest = known.largest.max(lag.largest);
    }
}

/// Partitions, counted by their state in one catalog.
#[derive(Default)]
pub struct Census {
    /// Those that this broker has a replica of.
    pub held: usize,
    /// Those that it leads. The next three are among them.
    pub led: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub moving: usize,
    /// Those of the whole cluster that have no leader.
    pub offline: usize,
}

impl Census {
    pub async fn of(catalog: &Catalog) -> Census {
        let (node, mut census) = (NodeId(catalog.settings.broker().node_id), Census::default());
        for topic in catalog.topics.values() {
            for partition in &topic.meta.partitions {
                census.held += usize::from(partition.replicas.contains(&node));
                census.offline += usize::from(partition.leader.is_none());
                if partition.leader == Some(node) {
                    census.led += 1;
                    census.under_replicated +=
                        usize::from(partition.isr.len() < partition.replication_factor());
                    census.under_min_isr += usize::from(!partition.can_commit(topic.min_isr));
                    census.moving += usize::from(partition.is_moving());
                }
                consume_budget().await;
            }
        }
        census
    }
}

impl Partitions {
    /// A follower that has not fetched from this leader yet adds nothing.
    pub async fn follower_lags(&self) -> FollowerLags {
        let (catalog, mut lags) = (self.catalog(), FollowerLags::default());
        for (key, replica) in self.open_replicas() {
            let Some(partition) = catalog.image.partition(key) else { continue };
            let _ = replica.leading(partition.leader_epoch, |rules| {
                for (node, is_in_sync, lag) in rules.lags(replica.log.bounds().end) {
                    let lag = lag.unwrap_or(0).unsigned_abs();
                    lags.add((node, is_in_sync), Lag { total: lag, largest: lag });
                    // So that a series does not come and go with the ISR.
                    lags.add((node, !is_in_sync), Lag::default());
                }
            });
            consume_budget().await;
        }
        lags
    }

    /// How many seconds of the stream the memory tail holds.
    pub fn tail_span(&self) -> Duration {
        self.context.tail_span()
    }

    /// How far back the page cache holds this shard's largest live log, or else the one written
    /// last. The cache drops the oldest pages of all files first, so one log stands for the rest.
    pub async fn page_cache_span(&self) -> Option<Duration> {
        let mut best = None;
        self.visit_logs(|_, log| {
            let Some(idle) = log.idle_time() else { return };
            let rank = (std::cmp::Reverse(idle.max(LIVE_WITHIN)), log.size_bytes());
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((rank, log));
            }
        })
        .await;
        match best {
            Some((_, log)) => log.page_cache_span().await.ok(),
            None => Some(Duration::ZERO),
        }
    }

    pub(super) async fn visit_logs(&self, mut visit: impl FnMut(PartitionKey, Rc<ShardLog>)) {
        // The catalog does not change under a task that yields, as the map of logs would.
        let catalog = self.catalog();
        for place in catalog.topics.values().flat_map(|topic| topic.replicas()) {
            if place.shard == self.shard()
                && let Ok(replica) = self.replica(place.key)
            {
                visit(place.key, replica.log.clone());
            }
            consume_budget().await;
        }
    }
}

/// `None` if a shard has stopped. It waits for as long as one is stuck.
pub async fn log_ends(shards: &ShardHandle<Partitions>, catalog: &Catalog) -> Option<LogEnds> {
    let list = async |shard: Rc<Partitions>| {
        let mut ends = Vec::new();
        shard.visit_logs(|key, log| ends.push((key, log.bounds().high_watermark))).await;
        ends
    };
    let mut by_id = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for shard in 0..shards.shard_count() {
        for (key, end) in shards.run(shard, list).await.ok()? {
            let (ends, index) = (by_id.entry(key.topic).or_default(), key.index as usize);
            ends.resize(ends.len().max(index + 1), None);
            ends[index] = Some(end);
            consume_budget().await;
        }
    }
    let name = |(id, ends)| Some((catalog.image.topic_by_id(id)?.name.to_string(), ends));
    Some(by_id.into_iter().filter_map(name).collect())
}

/// The size of this broker's logs of each topic. `None` if a shard has stopped.
pub async fn topic_bytes(shards: &ShardHandle<Partitions>) -> Option<BTreeMap<String, u64>> {
    let measure = async |shard: Rc<Partitions>| {
        let mut sizes = rustc_hash::FxHashMap::<_, u64>::default();
        shard.visit_logs(|key, log| *sizes.entry(key.topic).or_default() += log.size_bytes()).await;
        (sizes, shard.catalog().image.clone())
    };
    let mut by_name = BTreeMap::new();
    for shard in 0..shards.shard_count() {
        let (sizes, image) = shards.run(shard, measure).await.ok()?;
        for (topic, size_bytes) in
            sizes.into_iter().filter_map(|it| Some((image.topic_by_id(it.0)?, it.1)))
        {
            *by_name.entry(topic.name.clone()).or_default() += size_bytes;
        }
    }
    Some(by_name)
}

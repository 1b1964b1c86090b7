//! What a scrape asks of a shard. Each answer yields as it goes, however many logs there are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tailrace_engine::Offset;
use tailrace_metadata::replica::FollowerLag;
use tailrace_metadata::{NodeId, PartitionKey};
use tailrace_runtime::ShardHandle;
use tokio::task::coop::consume_budget;

use crate::catalog::{Catalog, Place};
use crate::replica::Replicas;
use crate::shard::Shard;

/// Logs that were written this recently are the live stream.
const LIVE_WITHIN: Duration = Duration::from_secs(60);

/// The offsets that consumers can read, from the log's start to its high watermark. A partition
/// whose leader has not said has none.
pub type LogRanges = FxHashMap<PartitionKey, Range<Offset>>;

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
        for topic in catalog.entries() {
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

/// A follower that has not fetched from this leader yet adds nothing.
pub async fn follower_lags(shard: &Shard) -> FollowerLags {
    let (catalog, mut lags) = (shard.catalog(), FollowerLags::default());
    for (key, replica) in shard.replicas.open() {
        let Some(partition) = catalog.image.partition(key) else { continue };
        let _ = replica.leading(partition.leader_epoch, |leader| {
            for FollowerLag { node, is_in_sync, offsets } in
                leader.followers().lags(replica.log.bounds().end)
            {
                let lag = offsets.unwrap_or(0).unsigned_abs();
                lags.add((node, is_in_sync), Lag { total: lag, largest: lag });
                // So that a series does not come and go with the ISR.
                lags.add((node, !is_in_sync), Lag::default());
            }
        });
        consume_budget().await;
    }
    lags
}

/// How far back the page cache holds this shard's largest live log, or else the one written
/// last. The cache drops the oldest pages of all files first, so one log stands for the rest.
pub async fn page_cache_span(replicas: &Replicas) -> Option<Duration> {
    let mut best = None;
    replicas
        .visit_logs(|_, log| {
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

/// As ListOffsets would answer, so not while the high watermark may be below the last leader's.
fn led_range(replicas: &Replicas, place: Place) -> Option<Range<Offset>> {
    let replica = replicas.leader(place).ok()?;
    replica.log.check().ok()?;
    let bounds = replica.log.bounds();
    let is_established = replica.leading(place.epoch, |it| it.is_established(bounds)).ok()?;
    is_established.then_some(bounds.earliest..bounds.high_watermark)
}

/// The age of the oldest open transaction in this shard's logs.
pub async fn oldest_transaction(replicas: &Replicas) -> Duration {
    let mut oldest = None;
    replicas.visit_logs(|_, log| oldest = oldest.max(log.oldest_transaction())).await;
    oldest.unwrap_or_default()
}

/// Of partitions that are led here. `None` if a shard has stopped. It waits for as long as one is stuck.
pub async fn led_ranges(shards: &ShardHandle<Shard>, places: &[Place]) -> Option<LogRanges> {
    let mut all = LogRanges::default();
    for shard in 0..shards.shard_count() {
        let share = Vec::from_iter(places.iter().copied().filter(|place| place.shard == shard));
        let list = async move |owner: Rc<Shard>| {
            let mut ranges = Vec::new();
            for place in share {
                ranges.extend(led_range(&owner.replicas, place).map(|range| (place.key, range)));
                consume_budget().await;
            }
            ranges
        };
        all.extend(shards.run(shard, list).await.ok()?);
    }
    Some(all)
}

/// The size of this broker's logs of each topic. `None` if a shard has stopped.
pub async fn topic_bytes(shards: &ShardHandle<Shard>) -> Option<BTreeMap<String, u64>> {
    let measure = async |shard: Rc<Shard>| {
        let mut sizes = FxHashMap::<_, u64>::default();
        shard
            .replicas
            .visit_logs(|key, log| *sizes.entry(key.topic).or_default() += log.size_bytes())
            .await;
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

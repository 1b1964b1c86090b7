//! What a scrape or the disk forecast asks of a shard. Each answer yields as it goes over the logs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tailrace_engine::Offset;
use tailrace_engine::local::Footprint;
use tailrace_metadata::replica::FollowerLag;
use tailrace_metadata::{NodeId, PartitionKey};
use tailrace_runtime::ShardHandle;
use tokio::task::coop::consume_budget;

use crate::catalog::{Catalog, Place, TopicEntry};
use crate::replica::{Replica, Replicas};
use crate::shard::{Shard, on_every_shard};

/// Logs that were written this recently are the live stream.
const LIVE_WITHIN: Duration = Duration::from_secs(60);

/// The offsets that consumers can read, from the log's start to its high watermark. A partition
/// whose leader has not said has none.
pub type LogRanges = FxHashMap<PartitionKey, Range<Offset>>;

/// What all of this broker's logs add up to.
#[derive(Default)]
pub struct LogTotals {
    /// How far followers are behind the logs that are led here, by broker and by whether in the ISR.
    /// A follower that has not fetched from this leader yet adds nothing.
    pub follower_lags: BTreeMap<(NodeId, bool), Lag>,
    /// The age of the oldest open transaction.
    pub oldest_transaction: Duration,
    pub topic_bytes: BTreeMap<String, u64>,
}

/// In offsets.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub total: u64,
    pub largest: u64,
}

impl LogTotals {
    /// `None` if a shard has stopped.
    pub async fn of(shards: &ShardHandle<Shard>) -> Option<LogTotals> {
        let mut totals = LogTotals::default();
        for shard in 0..shards.shard_count() {
            let add = async move |shard: Rc<Shard>| {
                shard.replicas.visit(|topic, place, it| totals.add(topic, place, &it)).await;
                totals
            };
            totals = shards.run(shard, add).await.ok()?;
        }
        Some(totals)
    }

    fn add(&mut self, topic: &TopicEntry, place: Place, replica: &Replica) {
        let log = &replica.log;
        *self.topic_bytes.entry(topic.meta.name.clone()).or_default() += log.size_bytes();
        self.oldest_transaction =
            self.oldest_transaction.max(log.oldest_transaction().unwrap_or_default());
        let _ = replica.leading(place.epoch, |leader| {
            for FollowerLag { node, is_in_sync, offsets } in
                leader.followers().lags(log.bounds().end)
            {
                // So that a series does not come and go with the ISR.
                self.follower_lags.entry((node, !is_in_sync)).or_default();
                let known = self.follower_lags.entry((node, is_in_sync)).or_default();
                let lag = offsets.unwrap_or(0).unsigned_abs();
                *known =
                    Lag { total: known.total.saturating_add(lag), largest: known.largest.max(lag) };
            }
        });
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

pub struct Holdings {
    /// Each log that is not empty, with the index of its directory.
    pub logs: Vec<(PartitionKey, usize, Footprint)>,
    /// When this shard next checks retention.
    pub next_check_ms: i64,
}

/// It touches no disk.
pub async fn holdings(shard: Rc<Shard>) -> Holdings {
    let mut logs = Vec::new();
    let note = |_: &_, place: Place, replica: Rc<Replica>| {
        logs.extend(replica.log.footprint().map(|it| (place.key, replica.dir, it)));
    };
    shard.replicas.visit(note).await;
    Holdings { logs, next_check_ms: shard.logs.next_check_ms() }
}

/// How far back the page cache holds this shard's largest live log, or else the one written
/// last. The cache drops the oldest pages of all files first, so one log stands for the rest.
pub async fn page_cache_span(replicas: &Replicas) -> Option<Duration> {
    let mut best = None;
    replicas
        .visit(|_, _, replica| {
            let Some(idle) = replica.log.idle_time() else { return };
            let rank = (std::cmp::Reverse(idle.max(LIVE_WITHIN)), replica.log.size_bytes());
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((rank, replica.log.clone()));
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

/// Of partitions that are led here. `None` if a shard has stopped. It waits for as long as one is stuck.
pub async fn led_ranges(shards: &ShardHandle<Shard>, places: &[Place]) -> Option<LogRanges> {
    let places = Arc::<[Place]>::from(places);
    let list = async move |owner: Rc<Shard>| {
        let mut ranges = Vec::new();
        for &place in places.iter().filter(|place| place.shard == owner.id()) {
            ranges.extend(led_range(&owner.replicas, place).map(|range| (place.key, range)));
            consume_budget().await;
        }
        ranges
    };
    Some(on_every_shard(shards, list).await?.into_iter().flatten().collect())
}

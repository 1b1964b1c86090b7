//! What a scrape asks of a shard. Each answer yields as it goes, however many logs there are.

use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::Offset;
use tailrace_engine::internal::{ShardHandle, ShardLog};
use tokio::task::coop::consume_budget;

use super::catalog::{Catalog, PartitionKey};
use super::host::Partitions;

/// Logs that were written this recently are the live stream.
const LIVE_WITHIN: Duration = Duration::from_secs(60);

/// The high watermarks of each topic's partitions, by the topic's name. A log that is not open has none.
pub type LogEnds = std::collections::HashMap<String, Vec<Option<Offset>>>;

impl Partitions {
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

    async fn visit_logs(&self, mut visit: impl FnMut(PartitionKey, Rc<ShardLog>)) {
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

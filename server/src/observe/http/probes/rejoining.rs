//! The ISRs that this broker has yet to rejoin since it last became active.
//!
//! One that it leaves later does not count: a slow leader would otherwise take all its followers out
//! of service.

use tailrace_metadata::{NodeId, PartitionKey, PartitionMeta};
use tokio::task::coop::consume_budget;

use crate::catalog::Catalog;

#[derive(Default)]
pub struct Rejoining {
    /// The version of the image that made the broker active.
    active_since: Option<u64>,
    /// At most one for each of its replicas.
    awaited: Vec<PartitionKey>,
}

impl Rejoining {
    /// How many it could be in, and is not. No catalog may be older than the one before.
    pub async fn count(&mut self, catalog: &Catalog) -> usize {
        let (image, node) = (&catalog.image, NodeId(catalog.settings.broker().node_id));
        // Nothing relies yet on a replica that a reassignment is adding.
        let is_missed = |partition: &PartitionMeta| {
            partition.replicas.contains(&node)
                && !partition.isr.contains(&node)
                && !partition.adding.contains(&node)
        };
        let active_since = image.status(node).map(|it| it.since);
        if self.active_since != active_since {
            let mut awaited = Vec::new();
            for (key, partition) in image.topics().flat_map(|topic| topic.keyed()) {
                if is_missed(partition) {
                    awaited.push(key);
                }
                consume_budget().await;
            }
            *self = Rejoining { active_since, awaited };
        }
        let mut count = 0;
        self.awaited.retain(|&key| {
            let Some(partition) = image.partition(key).filter(|it| is_missed(it)) else {
                return false;
            };
            // Waiting would help neither, and the leader may be the next broker to be started.
            let can_rejoin =
                partition.leader.is_some() && !catalog.is_offline(key.topic, key.index);
            count += usize::from(can_rejoin);
            true
        });
        count
    }
}

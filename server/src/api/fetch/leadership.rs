//! Finds out whether this broker's log of a partition still has all that is committed.
//!
//! A successor commits nothing without `min.insync.replicas` replicas in its epoch. So it is enough that
//! fewer than those have left this one, which followers can vouch for with no quorum. If too few do, the
//! quorum is asked who leads.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tailrace_metadata::NodeId;
use tailrace_quorum::Cluster;
use tokio::time::timeout;

use super::confirm::CONFIRM_WITHIN;
use super::vouch::{self, Claim};
use crate::catalog::{Catalog, TopicEntry};
use crate::peers::Peers;
use crate::replication::Replication;

/// How long the fewest followers that would do are given, before the rest and the quorum are asked too.
const ASK_ALL_AFTER: Duration = Duration::from_millis(50);

pub struct Leadership {
    node: NodeId,
    cluster: Cluster,
    peers: Peers,
}

impl Leadership {
    pub fn new(replication: Arc<Replication>, cluster: Cluster) -> Leadership {
        let node = replication.node;
        Leadership { node, cluster, peers: Peers::new(replication, "leader", CONFIRM_WITHIN) }
    }

    /// True if `catalog` has this broker lead the partition, and no successor had committed anything
    /// when this was called. It takes a second at most.
    pub async fn confirm(&self, catalog: &Catalog, topic: &TopicEntry, index: i32) -> bool {
        let (Ok(place), Some(meta), Some(own_epoch)) =
            (topic.place(index, None), topic.meta.partition(index), catalog.own_epoch)
        else {
            return false;
        };
        // A reassignment may end with fewer replicas, and so with a lower minimum.
        let min_isr = if meta.is_moving() { 1 } else { meta.min_isr(topic.min_isr) };
        // Somebody is always asked, since the minimum may have been lowered since it was cut off.
        let count = meta.replicas.len();
        let needed = (count - min_isr).max(usize::from(count > 1));
        if needed > 0 {
            let request =
                Claim { key: place.key, epoch: place.epoch }.request(self.node, own_epoch);
            let ask = async |node| {
                let answer = self.peers.try_call((&catalog.image, node), &request, vouch::VERSION);
                answer.await.is_ok_and(|it| vouch::is_vouched(&it))
            };
            let mut others = meta.replicas.clone();
            others.retain(|&node| node != self.node);
            others.sort_by_key(|node| !meta.isr.contains(node));
            let mut asks = Vec::new();
            for node in others {
                asks.push(ask(node));
            }
            if timeout(CONFIRM_WITHIN, self.hear_from(needed, asks)).await.is_err() {
                return false;
            }
        }
        // This broker counts among those that stay, and its replica may be ahead of its catalog.
        let newest = self.cluster.images().borrow().clone();
        newest.partition(place.key).is_some_and(|it| it.leader_epoch == place.epoch)
    }

    /// Finishes once `missing` of the followers have vouched, or the image is known to be current.
    async fn hear_from(&self, mut missing: usize, mut asks: Vec<impl Future<Output = bool>>) {
        let rest = asks.split_off(missing);
        let mut asked = FuturesUnordered::from_iter(asks);
        let first = async {
            while asked.next().await == Some(true) {
                missing -= 1;
            }
        };
        let _ = timeout(ASK_ALL_AFTER, first).await;
        asked.extend(rest);
        let followers = async {
            while missing > 0 {
                match asked.next().await {
                    Some(has_vouched) => missing -= usize::from(has_vouched),
                    None => pending().await,
                }
            }
        };
        tokio::select! {
            biased;
            () = followers => {}
            Ok(()) = self.cluster.catch_up() => {}
        }
    }
}

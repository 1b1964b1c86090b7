//! The replication factor of a topic that is given none, which waits while brokers are still arriving.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_config::DEFAULT_REPLICAS;
use tailrace_metadata::Refusal;
use tokio::time::{sleep, timeout};

use crate::raft::Cluster;

/// No setting lists the brokers that do not vote. They get this long from when this node joined.
const ARRIVE_WITHIN: Duration = Duration::from_secs(10);
/// The same where all that have come are voters, as in Kafka's own settings for a single node.
const ARRIVE_BESIDE_VOTERS_WITHIN: Duration = Duration::from_secs(1);

const RECHECK: Duration = Duration::from_millis(100);

impl Cluster {
    /// The replication factor where `default.replication.factor` is not set: [`DEFAULT_REPLICAS`], or the
    /// number of brokers once it is plain that there are fewer. It waits `within` this time for that.
    pub async fn default_replication_factor(&self, within: Duration) -> Result<i16, Refusal> {
        let settled = async {
            loop {
                match count_if_settled(self).await {
                    Some(brokers) => return brokers.min(DEFAULT_REPLICAS) as i16,
                    None => sleep(RECHECK).await,
                }
            }
        };
        timeout(within, settled).await.map_err(|_| {
        let message = "The cluster is still forming, and a topic would get too few replicas. Try \
                       again once its brokers are running, or give a replication factor.";
        Refusal::new(ResponseError::RequestTimedOut, message)
    })
    }
}

async fn count_if_settled(cluster: &Cluster) -> Option<usize> {
    let image = cluster.image();
    let count = image.brokers().len();
    if count >= DEFAULT_REPLICAS || cluster.is_alone() {
        return Some(count);
    }
    let voters = cluster.expected_voters();
    let absent: Vec<_> = voters.iter().filter(|&&it| image.broker(it).is_none()).collect();
    let are_voters_brokers = absent.len() < voters.len();
    let roles = join_all(absent.iter().map(|&&it| cluster.is_broker(it, image.cluster_id()))).await;
    // A voter that does not say is taken to be like the others.
    if roles.iter().any(|is_broker| is_broker.unwrap_or(are_voters_brokers)) {
        return None;
    }
    let are_all_voters = absent.is_empty() && voters.len() == count;
    let grace = if are_all_voters { ARRIVE_BESIDE_VOTERS_WITHIN } else { ARRIVE_WITHIN };
    (cluster.time_since_joining() >= grace).then_some(count)
}

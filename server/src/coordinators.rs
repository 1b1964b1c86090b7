//! Starts the coordinators, and gives them what they need of this broker: its logs, its metadata,
//! the controller and other brokers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, BoxStream};
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, TopicAlreadyExists};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use tailrace_config::Settings;
use tailrace_coordinator::group::{self, OFFSETS_TOPIC, StateWorker};
use tailrace_coordinator::txn::{self, Ending, Partition, TxnHost};
use tailrace_coordinator::{Host, LedPartition, Outcomes, share};
use tailrace_metadata::{Image, NewTopic, NodeId, Refusal};
use tailrace_quorum::Cluster;
use tailrace_runtime::{Belief, ShardHandle};
use tokio::sync::watch;

use crate::catalog::{Catalog, Place, TopicEntry, TopicRef};
use crate::partition::{self, InternalLog, MARKER_PATIENCE};
use crate::peers::Peers;
use crate::replication::Replication;
use crate::shard::Shard;
use crate::share::StateClient;

pub struct Coordinators {
    pub groups: Arc<group::Coordinator>,
    pub transactions: txn::Coordinator,
    /// With this broker's share coordinator.
    pub share_states: Arc<StateClient>,
}

/// Must be called on the control runtime.
pub fn start(
    settings: &Settings,
    cluster: Cluster,
    catalogs: watch::Receiver<Catalog>,
    shards: ShardHandle<Shard>,
    replication: Arc<Replication>,
) -> Coordinators {
    let host = Arc::new(BrokerHost { cluster, catalogs, shards, time: replication.time.clone() });
    let shares = share::Coordinator::start(settings, host.clone());
    let share_states =
        Arc::new(StateClient::new(shares, host.catalogs.clone(), replication.clone()));
    let for_groups = share_states.clone();
    let state_worker: StateWorker = Arc::new(move |group, work, epoch| {
        let states = for_groups.clone();
        Box::pin(async move { states.carry_out(&group, work, epoch).await })
    });
    let groups = group::Coordinator::start(settings, host.clone(), state_worker);
    let for_transactions = Arc::new(BrokerTxnHost {
        node: replication.node,
        host: host.clone(),
        groups: groups.clone(),
        marker_peers: Peers::new(replication.clone(), "markers", 2 * MARKER_PATIENCE),
        coordinator_peers: Peers::new(replication, "transactions", 2 * txn::WRITE_TIMEOUT),
    });
    let transactions = txn::Coordinator::start(settings, host, for_transactions);
    Coordinators { groups, transactions, share_states }
}

struct BrokerHost {
    cluster: Cluster,
    catalogs: watch::Receiver<Catalog>,
    shards: ShardHandle<Shard>,
    time: Arc<Belief>,
}

impl BrokerHost {
    fn entry(&self, topic: &str) -> Result<Arc<TopicEntry>, ResponseError> {
        self.catalogs.borrow().topic(&TopicRef::Name(topic.to_owned().into())).cloned()
    }
}

impl Host for BrokerHost {
    fn image(&self) -> Arc<Image> {
        self.catalogs.borrow().image.clone()
    }

    fn settings(&self) -> Arc<Settings> {
        self.catalogs.borrow().settings.clone()
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let mut catalogs = self.catalogs.clone();
        catalogs.mark_changed();
        Box::pin(stream::unfold(catalogs, |mut catalogs| async move {
            Some((catalogs.changed().await.ok()?, catalogs))
        }))
    }

    fn partition_count(&self, topic: &str) -> Option<usize> {
        Some(self.entry(topic).ok()?.meta.partitions.len())
    }

    fn led_partitions(&self, topic: &str) -> Vec<LedPartition> {
        let lead = |place: Place| {
            let (shards, catalogs) = (self.shards.clone(), self.catalogs.clone());
            let log = InternalLog::new(shards, catalogs, self.time.clone(), place);
            LedPartition { key: place.key, epoch: place.epoch, log: Box::new(log) }
        };
        self.entry(topic).iter().flat_map(|entry| entry.places()).map(lead).collect()
    }

    fn create_topic(
        &self,
        mut topic: NewTopic,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<(), Refusal>> {
        let cluster = &self.cluster;
        Box::pin(async move {
            if cluster.images().borrow().topic(&topic.name).is_some() {
                return Ok(());
            }
            // While a cluster forms, its first brokers must not settle for fewer replicas.
            let wanted = self.catalogs.borrow().settings.broker().default_replication_factor;
            if cluster.is_only_voter()
                && (cluster.is_alone() || wanted.is_none_or(|factor| factor == 1))
                && cluster.default_replication_factor(timeout).await == Ok(1)
            {
                if !cluster.is_alone() && topic.replication_factor > 1 {
                    let name = &topic.name;
                    tracing::warn!("{name} gets one replica; reassign it if other brokers join");
                }
                topic.replication_factor = 1;
            }
            match cluster.create_topics(vec![topic], false).await.pop() {
                Some(Err(refusal)) if refusal.code != TopicAlreadyExists => Err(refusal),
                _ => Ok(()),
            }
        })
    }
}

struct BrokerTxnHost {
    node: NodeId,
    host: Arc<BrokerHost>,
    groups: Arc<group::Coordinator>,
    marker_peers: Peers,
    coordinator_peers: Peers,
}

impl BrokerTxnHost {
    /// A marker for `__consumer_offsets` goes through the groups, whose staged offsets it decides.
    async fn write(&self, ending: Ending, partitions: &[Partition]) -> Outcomes {
        let Ending { marker, raises_epoch } = ending;
        let shards = &self.host.shards;
        let mut outcomes = vec![Err(NotLeaderOrFollower); partitions.len()];
        let mut offsets = Vec::new();
        let mut shares = vec![Vec::new(); shards.shard_count()];
        for (at, (topic, index)) in partitions.iter().enumerate() {
            let entry = self.host.entry(topic);
            match entry.and_then(|entry| Ok((entry.place(*index, None)?, entry.is_linked))) {
                Ok(_) if **topic == *OFFSETS_TOPIC => offsets.push((at, *index)),
                // The transaction is from before the link was turned round. The source has ended it.
                Ok((_, true)) => outcomes[at] = Ok(()),
                Ok((place, _)) => shares[place.shard].push((at, place)),
                Err(code) => outcomes[at] = Err(code),
            }
        }
        let to_groups = offsets.into_iter().map(|(at, index)| async move {
            (at, self.groups.end_transaction(index, ending).await)
        });
        let shares = shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
        let to_logs = shares.map(|(shard, share)| async move {
            let (slots, places): (Vec<_>, _) = share.into_iter().unzip();
            let written = shards
                .run(shard, move |it| partition::write_marker(it, places, marker, raises_epoch));
            slots.into_iter().zip(written.await.unwrap_or_default())
        });
        let (in_groups, in_logs) = tokio::join!(join_all(to_groups), join_all(to_logs));
        for (at, outcome) in in_logs.into_iter().flatten().chain(in_groups) {
            outcomes[at] = outcome;
        }
        outcomes
    }
}

impl TxnHost for BrokerTxnHost {
    fn node(&self) -> NodeId {
        self.node
    }

    fn next_producer_id(&self) -> BoxFuture<'_, Option<i64>> {
        Box::pin(async { self.host.cluster.next_producer_id().await.ok() })
    }

    fn write_marker<'a>(&'a self, ending: Ending, to: &'a [Partition]) -> BoxFuture<'a, Outcomes> {
        Box::pin(self.write(ending, to))
    }

    fn send_markers(
        &self,
        node: NodeId,
        request: WriteTxnMarkersRequest,
        version: i16,
    ) -> BoxFuture<'_, Option<WriteTxnMarkersResponse>> {
        let image = self.host.image();
        Box::pin(async move { self.marker_peers.call((&image, node), &request, version).await })
    }

    fn send_partitions(
        &self,
        node: NodeId,
        request: AddPartitionsToTxnRequest,
        version: i16,
    ) -> BoxFuture<'_, Option<AddPartitionsToTxnResponse>> {
        let image = self.host.image();
        Box::pin(
            async move { self.coordinator_peers.call((&image, node), &request, version).await },
        )
    }
}

//! Gets a decided transaction's marker into each of its partitions, wherever those are led.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError::{
    self, InvalidProducerEpoch, NotLeaderOrFollower, TransactionCoordinatorFenced,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{ProducerId, TopicName, WriteTxnMarkersRequest};
use tailrace_engine::batch::Marker;
use tailrace_metadata::NodeId;
use tailrace_runtime::{LogLimit, ShardHandle};
use tokio::sync::watch;
use tokio::time::sleep;

use super::roles::until;
use super::transaction::Partition;
use crate::group::{self, OFFSETS_TOPIC};
use crate::partition::{Catalog, MARKER_PATIENCE, Partitions, Replication, TopicRef};
use crate::peers::Peers;

/// A tagged field of ours on a marker, with no content. Version 2 of the request has a field for it.
pub const RAISES_EPOCH_TAG: i32 = 10_000;

const VERSION: i16 = 1;

/// The pause before a partition is tried again starts at the first, and doubles up to the second.
const RETRY_PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

type Outcomes = Vec<Result<(), ResponseError>>;

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub marker: Marker,
    /// Whether the transaction's records have an earlier epoch than the marker.
    pub raises_epoch: bool,
}

pub struct Markers {
    node: NodeId,
    catalogs: watch::Receiver<Catalog>,
    shards: ShardHandle<Partitions>,
    groups: group::Coordinator,
    peers: Peers,
    complaints: LogLimit,
}

fn leader_of(catalog: &Catalog, (topic, index): &Partition) -> Option<NodeId> {
    catalog.image.topic(topic)?.partition(*index)?.leader
}

impl Markers {
    pub fn new(
        replication: Arc<Replication>,
        catalogs: watch::Receiver<Catalog>,
        shards: ShardHandle<Partitions>,
        groups: group::Coordinator,
    ) -> Markers {
        let (node, peers) =
            (replication.node, Peers::new(replication, "markers", 2 * MARKER_PATIENCE));
        Markers { node, catalogs, shards, groups, peers, complaints: LogLimit::default() }
    }

    /// Tries until every partition that still exists has the marker committed. It does not end if a
    /// later coordinator has taken over.
    pub async fn deliver(&self, ending: Ending, partitions: BTreeSet<Partition>) {
        let (mut left, mut pause) = (Vec::from_iter(partitions), RETRY_PAUSE.0);
        loop {
            let catalog = self.catalogs.borrow().clone();
            left.retain(|(topic, index)| {
                catalog.image.topic(topic).is_some_and(|it| it.partition(*index).is_some())
            });
            left.sort_by_cached_key(|it| leader_of(&catalog, it));
            let shares = left.chunk_by(|a, b| leader_of(&catalog, a) == leader_of(&catalog, b));
            let outcomes = join_all(shares.map(|share| self.send(&catalog, ending, share))).await;
            let mut outcomes = outcomes.into_iter().flatten();
            left.retain(|(topic, index)| {
                match outcomes.next().unwrap_or(Err(NotLeaderOrFollower)) {
                    // A later epoch has written there, so this transaction has ended.
                    Ok(()) | Err(InvalidProducerEpoch) => false,
                    Err(code) => {
                        if pause == RETRY_PAUSE.1 && code != TransactionCoordinatorFenced {
                            self.complaints.warn(format!(
                                "a transaction cannot end in {topic}-{index}: {code}"
                            ));
                        }
                        true
                    }
                }
            });
            if left.is_empty() {
                return;
            }
            sleep(pause).await;
            pause = (2 * pause).min(RETRY_PAUSE.1);
        }
    }

    /// One try, for partitions that have the same leader.
    async fn send(&self, catalog: &Catalog, ending: Ending, share: &[Partition]) -> Outcomes {
        let outcomes = match leader_of(catalog, &share[0]) {
            Some(node) if node == self.node => Some(self.write(ending, share).await),
            Some(node) => tokio::select! {
                outcomes = self.ask(catalog, node, ending, share) => outcomes,
                () = until(&self.catalogs, |it| share.iter().all(|one| leader_of(it, one) != Some(node))) => None,
            },
            None => None,
        };
        outcomes
            .filter(|it| it.len() == share.len())
            .unwrap_or_else(|| vec![Err(NotLeaderOrFollower); share.len()])
    }

    async fn ask(
        &self,
        catalog: &Catalog,
        node: NodeId,
        ending: Ending,
        share: &[Partition],
    ) -> Option<Outcomes> {
        let topics = share.chunk_by(|a, b| a.0 == b.0).map(|run| {
            WritableTxnMarkerTopic::default()
                .with_name(TopicName(run[0].0.to_string().into()))
                .with_partition_indexes(run.iter().map(|it| it.1).collect())
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(ProducerId(ending.marker.producer_id))
            .with_producer_epoch(ending.marker.producer_epoch)
            .with_transaction_result(ending.marker.is_commit)
            .with_coordinator_epoch(ending.marker.coordinator_epoch)
            .with_topics(topics.collect())
            .with_unknown_tagged_fields(
                ending
                    .raises_epoch
                    .then_some((RAISES_EPOCH_TAG, Bytes::new()))
                    .into_iter()
                    .collect(),
            );
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let response = self.peers.call((&catalog.image, node), &request, VERSION).await?;
        let partitions =
            response.markers.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions);
        Some(
            partitions
                .map(|it| ResponseError::try_from_code(it.error_code).map_or(Ok(()), Err))
                .collect(),
        )
    }

    /// Writes the marker to partitions that this broker leads, and waits until it is committed.
    pub async fn write(
        &self,
        Ending { marker, raises_epoch }: Ending,
        partitions: &[Partition],
    ) -> Outcomes {
        let catalog = self.catalogs.borrow().clone();
        let place = |(topic, index): &Partition| {
            catalog.topic(&TopicRef::Name(topic.to_string().into()))?.place(*index, None)
        };
        let mut outcomes = vec![Err(NotLeaderOrFollower); partitions.len()];
        let (mut offsets, mut shares) = (Vec::new(), vec![Vec::new(); self.shards.shard_count()]);
        for (at, partition) in partitions.iter().enumerate() {
            match place(partition) {
                Ok(_) if *partition.0 == *OFFSETS_TOPIC => offsets.push((at, partition.1)),
                Ok(place) => shares[place.shard].push((at, place)),
                Err(code) => outcomes[at] = Err(code),
            }
        }
        let to_groups = offsets.into_iter().map(|(at, index)| async move {
            (at, self.groups.end_transaction(index, marker, raises_epoch).await)
        });
        let to_logs = shares.into_iter().enumerate().filter(|it| !it.1.is_empty()).map(
            |(shard, share)| async move {
                let (slots, places): (Vec<_>, _) = share.into_iter().unzip();
                let written = self
                    .shards
                    .run(shard, move |it| it.write_marker(places, marker, raises_epoch))
                    .await;
                slots.into_iter().zip(written.unwrap_or_default())
            },
        );
        let (in_groups, in_logs) = tokio::join!(join_all(to_groups), join_all(to_logs));
        in_logs
            .into_iter()
            .flatten()
            .chain(in_groups)
            .for_each(|(at, outcome)| outcomes[at] = outcome);
        outcomes
    }
}

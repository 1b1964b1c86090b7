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
use tailrace_metadata::{Image, NodeId};
use tailrace_runtime::{Backoff, LogLimit};
use tokio::time::sleep;

use super::host::{Ending, TxnHost};
use super::transaction::Partition;
use crate::host::{Host, until};
use crate::job::Outcomes;

/// A tagged field of ours, with no content, on a marker that carries the next transaction's epoch. A
/// leader refuses a late copy of one while that transaction is open. Version 2 has a field for it.
pub const RAISES_EPOCH_TAG: i32 = 10_000;

const VERSION: i16 = 1;

/// The pauses before a partition is tried again.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

pub struct Markers {
    host: Arc<dyn Host>,
    txn_host: Arc<dyn TxnHost>,
    complaints: LogLimit,
}

fn leader_of(image: &Image, (topic, index): &Partition) -> Option<NodeId> {
    image.topic(topic)?.partition(*index)?.leader
}

/// Each run of one topic's partitions, as a request lists it.
pub fn by_topic(partitions: &[Partition]) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let runs = partitions.chunk_by(|a, b| a.0 == b.0);
    runs.map(|run| (TopicName(run[0].0.to_string().into()), run.iter().map(|it| it.1).collect()))
}

pub fn outcome(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

impl Markers {
    pub fn new(host: Arc<dyn Host>, txn_host: Arc<dyn TxnHost>) -> Markers {
        Markers { host, txn_host, complaints: LogLimit::default() }
    }

    /// Tries until every partition that still exists has the marker committed. It does not end if a
    /// later coordinator has taken over.
    pub async fn deliver(&self, ending: Ending, partitions: BTreeSet<Partition>) {
        let mut left = Vec::from_iter(partitions);
        let mut backoff = BACKOFF;
        loop {
            let image = self.host.image();
            left.retain(|(topic, index)| {
                image.topic(topic).is_some_and(|it| it.partition(*index).is_some())
            });
            left.sort_by_cached_key(|it| leader_of(&image, it));
            let shares = left.chunk_by(|a, b| leader_of(&image, a) == leader_of(&image, b));
            let outcomes = join_all(shares.map(|share| self.send(&image, ending, share))).await;
            let mut outcomes = outcomes.into_iter().flatten();
            let pause = backoff.fail();
            left.retain(|(topic, index)| {
                match outcomes.next().unwrap_or(Err(NotLeaderOrFollower)) {
                    // A later epoch has written there, so this transaction has ended.
                    Ok(()) | Err(InvalidProducerEpoch) => false,
                    Err(code) => {
                        if backoff.is_at_longest() && code != TransactionCoordinatorFenced {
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
        }
    }

    /// One try, for partitions that have the same leader.
    async fn send(&self, image: &Image, ending: Ending, share: &[Partition]) -> Outcomes {
        let have_left = |node| {
            let image = self.host.image();
            share.iter().all(|it| leader_of(&image, it) != Some(node))
        };
        let outcomes = match leader_of(image, &share[0]) {
            Some(node) if node == self.txn_host.node() => {
                Some(self.txn_host.write_marker(ending, share).await)
            }
            Some(node) => tokio::select! {
                outcomes = self.ask(node, ending, share) => outcomes,
                true = until(&*self.host, || have_left(node)) => None,
            },
            None => None,
        };
        outcomes
            .filter(|it| it.len() == share.len())
            .unwrap_or_else(|| vec![Err(NotLeaderOrFollower); share.len()])
    }

    async fn ask(&self, node: NodeId, ending: Ending, share: &[Partition]) -> Option<Outcomes> {
        let topics = by_topic(share).map(|(name, indexes)| {
            WritableTxnMarkerTopic::default().with_name(name).with_partition_indexes(indexes)
        });
        let tag = ending.raises_epoch.then_some((RAISES_EPOCH_TAG, Bytes::new()));
        let marker = WritableTxnMarker::default()
            .with_producer_id(ProducerId(ending.marker.producer_id))
            .with_producer_epoch(ending.marker.producer_epoch)
            .with_transaction_result(ending.marker.is_commit)
            .with_coordinator_epoch(ending.marker.coordinator_epoch)
            .with_topics(topics.collect())
            .with_unknown_tagged_fields(tag.into_iter().collect());
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let response = self.txn_host.send_markers(node, request, VERSION).await?;
        let partitions =
            response.markers.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions);
        Some(partitions.map(|it| outcome(it.error_code)).collect())
    }
}

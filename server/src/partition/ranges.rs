//! Where the logs of some topics start and end. Each partition's leader, here or on another broker, is asked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};
use rustc_hash::FxHashMap;
use tailrace_coordinator::Text;
use tailrace_engine::Offset;
use tailrace_metadata::{NodeId, PartitionKey};
use tailrace_runtime::ShardHandle;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::survey::{LogRanges, led_ranges};
use crate::catalog::{Catalog, TopicRef};
use crate::peers::Peers;
use crate::shard::Shard;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

const LIST_OFFSETS_VERSION: i16 = 6;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// Partition numbers, by topic.
type Share<'a> = BTreeMap<&'a str, Vec<i32>>;

/// `None` if one of this broker's shards does not answer in time.
pub async fn log_ranges(
    topics: &BTreeSet<Text>,
    catalog: &Catalog,
    shards: &ShardHandle<Shard>,
    peers: &Peers,
) -> Option<LogRanges> {
    let mut places = Vec::new();
    let mut shares = BTreeMap::<NodeId, Share>::new();
    for name in topics {
        let Ok(topic) = catalog.topic(&TopicRef::Name(name.to_string().into())) else { continue };
        for (key, partition) in topic.meta.keyed() {
            if let Ok(place) = topic.place(key.index, None) {
                places.push(place);
            } else if let Some(leader) = partition.leader {
                shares.entry(leader).or_default().entry(name).or_default().push(key.index);
            }
            consume_budget().await;
        }
    }
    let elsewhere = shares.iter().map(|(&leader, share)| ask(catalog, peers, leader, share));
    let (here, elsewhere) =
        tokio::join!(timeout(ANSWER_WITHIN, led_ranges(shards, &places)), join_all(elsewhere));
    let mut ranges = here.ok()??;
    ranges.extend(elsewhere.into_iter().flatten());
    Some(ranges)
}

async fn ask(catalog: &Catalog, peers: &Peers, leader: NodeId, share: &Share<'_>) -> LogRanges {
    let list = |timestamp| list_offsets(catalog, peers, leader, share, timestamp);
    let (starts, ends) = tokio::join!(list(EARLIEST), list(LATEST));
    starts.into_iter().filter_map(|(key, start)| Some((key, start..*ends.get(&key)?))).collect()
}

async fn list_offsets(
    catalog: &Catalog,
    peers: &Peers,
    leader: NodeId,
    share: &Share<'_>,
    timestamp: i64,
) -> FxHashMap<PartitionKey, Offset> {
    let topics = share.iter().map(|(&name, indexes)| {
        let partitions = indexes.iter().map(|&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        });
        ListOffsetsTopic::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_partitions(partitions.collect())
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id(BrokerId(catalog.settings.broker().node_id))
        .with_topics(topics.collect());
    let response = peers.call((&catalog.image, leader), &request, LIST_OFFSETS_VERSION).await;
    let mut offsets = FxHashMap::default();
    for answer in response.into_iter().flat_map(|it| it.topics) {
        let Some(topic) = catalog.image.topic(&answer.name) else { continue };
        for listed in answer.partitions.iter().filter(|it| it.error_code == 0) {
            let key = PartitionKey { topic: topic.id, index: listed.partition_index };
            offsets.insert(key, Offset(listed.offset));
        }
    }
    offsets
}

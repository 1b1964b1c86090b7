//! Plain, valid requests. A test changes the fields that it is about.
//!
//! Each names a topic by both name and id, so it can be sent in any version.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, OffsetForLeaderEpochRequest, ProduceRequest, TopicName,
};
use uuid::Uuid;

/// The ListOffsets timestamp for the end of the log.
pub const LATEST: i64 = -1;
/// The ListOffsets timestamp for the start of the log.
pub const EARLIEST: i64 = -2;
/// A fetch wait longer than [`crate::PATIENCE`]: a test that sits it out fails.
pub const FOREVER_MS: i32 = 600_000;

const TIMEOUT_MS: i32 = 30_000;

/// A topic's two identities.
#[derive(Debug, Clone)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// Its id.
    pub id: Uuid,
}

impl Topic {
    /// A topic that no broker has.
    pub fn unknown() -> Topic {
        Topic { name: unique_name(), id: Uuid::new_v4() }
    }

    /// Where a partition lives under a data directory.
    pub fn directory(&self, data_dir: &Path, partition: i32) -> PathBuf {
        data_dir.join(format!("{}-{partition}", self.name.as_str()))
    }
}

/// `text` as a topic name, valid or not.
pub fn name(text: &str) -> TopicName {
    TopicName(text.to_owned().into())
}

/// A topic name that no other test uses.
pub fn unique_name() -> TopicName {
    name(&format!("test-{}", Uuid::new_v4().simple()))
}

/// Asks about topics without creating them. Versions before 4 cannot say that.
pub fn metadata(names: &[&TopicName]) -> MetadataRequest {
    let topic = |&name: &&TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
    MetadataRequest::default()
        .with_topics(Some(names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

/// A topic to create, with one replica.
pub fn new_topic(name: &TopicName, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(key, value): &(&str, &str)| {
        CreatableTopicConfig::default()
            .with_name(key.to_owned().into())
            .with_value(Some(value.to_owned().into()))
    };
    CreatableTopic::default()
        .with_name(name.clone())
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.iter().map(config).collect())
}

/// Creates topics.
pub fn create_topics(topics: impl IntoIterator<Item = CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_topics(topics.into_iter().collect())
        .with_timeout_ms(TIMEOUT_MS)
}

/// Deletes a topic by name, in the form that `version` takes.
pub fn delete_topic(name: &TopicName, version: i16) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    match version {
        ..6 => request.with_topic_names(vec![name.clone()]),
        _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(name.clone()))]),
    }
}

/// Asks for an id as an idempotent producer does.
pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(-1)
}

/// Writes `(partition, batch)` pairs with `acks=all`.
pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partition = |(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    };
    let data = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

/// Reads from `(partition, offset)` pairs, up to 1 MiB each, with no wait and no session.
pub fn fetch(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let wanted = FetchTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(positions.into_iter().map(partition).collect());
    FetchRequest::default().with_min_bytes(1).with_max_bytes(50 << 20).with_topics(vec![wanted])
}

/// Looks up one timestamp, as a consumer.
pub fn list_offsets(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic =
        ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// Asks where a leader epoch ends, as a consumer.
pub fn end_of_epoch(topic: &Topic, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let partition =
        OffsetForLeaderPartition::default().with_partition(partition).with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

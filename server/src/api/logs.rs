//! DeleteRecords and DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
    TopicName,
};
use tailrace_engine::Offset;
use tailrace_metadata::{Operation, ResourceKind};

use super::context::ShardContext;
use super::declaration::{Api, Handler, Profile};
use super::footprint;
use super::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use super::permit::{Each, Permit};
use super::threads::{OnShard, infallible};
use crate::catalog::{Catalog, TopicRef};
use crate::log_dirs::LogDir;
use crate::partition;
use crate::security::acl::Resource;

/// The offset that stands for a partition's high watermark.
const ALL_RECORDS: i64 = -1;

impl Api for DeleteRecordsRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::each(Each::of(&[(ResourceKind::Topic, Operation::Delete)]));
    const HANDLER: Handler<Self> =
        |call, request| infallible(delete_records(call.context, call.permit, request));
}

async fn delete_records(
    context: &ShardContext,
    permit: &Permit,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    // As in Kafka, a partition that is named twice is answered once, for its last offset.
    let mut asked: IndexMap<TopicName, IndexMap<i32, i64>> = IndexMap::new();
    for topic in request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
        let offsets = topic.partitions.iter().map(|it| (it.partition_index, it.offset));
        asked.entry(topic.name).or_default().extend(offsets);
    }
    let catalog = context.shard.catalog();
    let cuts = asked.iter().flat_map(|(name, offsets)| {
        let entry = permit.topic(&catalog, &TopicRef::Name(name.0.clone()));
        offsets.iter().map(move |(&index, &offset)| {
            let (entry, place) = (entry?, entry?.place(index, None)?);
            match offset {
                _ if entry.is_internal => Err(ResponseError::InvalidTopicException),
                _ if !entry.may_delete || entry.is_linked => Err(ResponseError::PolicyViolation),
                ALL_RECORDS => Ok((place, None)),
                ..0 => Err(ResponseError::OffsetOutOfRange),
                _ => Ok((place, Some(Offset(offset)))),
            }
        })
    });
    let patience = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let mut starts =
        partition::delete_records(&context.shard, cuts.collect(), patience).await.into_iter();

    let topics = asked.into_iter().map(|(name, offsets)| {
        let partitions = offsets.into_keys().zip(&mut starts).map(|(index, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(start.map_or(-1, |start| start.0))
                .with_error_code(start.err().map_or(0, |code| code.code()))
        });
        DeleteRecordsTopicResult::default().with_name(name).with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

impl Api for DescribeLogDirsRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(1..=5);
    const NEEDS: NeedsOf<Self> = |request| {
        let needs = Needs::cluster(Operation::Describe, |_, _, refusal| {
            DescribeLogDirsResponse::default().with_error_code(refusal.code.code())
        });
        match request.topics.as_deref() {
            Some([]) => needs.or_broker(),
            _ => needs.and_each(DESCRIBE_TOPICS),
        }
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(describe_dirs(call.context, call.permit, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::of_all_unless(&self.topics, catalog)
    }
}

async fn describe_dirs(
    context: &ShardContext,
    permit: &Permit,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let catalog = context.shard.catalog();
    let mut asked: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
    match &request.topics {
        None => asked.extend(
            catalog
                .image
                .topics()
                .map(|it| (it.name.as_str(), (0..it.partitions.len() as i32).collect())),
        ),
        Some(topics) => topics
            .iter()
            .for_each(|it| asked.entry(it.topic.as_str()).or_default().extend(&it.partitions)),
    }
    asked.retain(|name, _| permit.shows(Resource::topic(name)));
    let (mut names, mut places) = (Vec::new(), Vec::new());
    for (name, indexes) in asked {
        let name = TopicName(name.to_owned().into());
        if let Ok(entry) = catalog.topic(&TopicRef::Name(name.0.clone())) {
            places.extend(indexes.into_iter().filter_map(|index| entry.replica(index)));
            names.resize(places.len(), name);
        }
    }
    let footprints = partition::footprints(&context.shard, &places).await;

    let mut results: Vec<_> = context.shard.dirs.iter().map(describe_dir).collect();
    for ((name, place), footprint) in names.into_iter().zip(places).zip(footprints) {
        let Some(footprint) = footprint.ok().filter(|it| results[it.dir].error_code == 0) else {
            continue;
        };
        let partition = DescribeLogDirsPartition::default()
            .with_partition_index(place.key.index)
            .with_partition_size(signed(footprint.size_bytes));
        let topics = &mut results[footprint.dir].topics;
        match topics.last_mut().filter(|topic| topic.name == name) {
            Some(topic) => topic.partitions.push(partition),
            None => topics.push(
                DescribeLogDirsTopic::default().with_name(name).with_partitions(vec![partition]),
            ),
        }
    }
    let mut response = DescribeLogDirsResponse::default().with_results(results);
    let sickness = context.shard.dirs.sickness().borrow().clone();
    let is_broker = permit.access.allows(Operation::ClusterAction, Resource::CLUSTER);
    let shown = sickness.showing(|name| {
        is_broker || permit.access.allows(Operation::Describe, Resource::topic(name))
    });
    shown.add_to(&mut response);
    response
}

fn describe_dir(dir: &LogDir) -> DescribeLogDirsResult {
    let path = std::path::absolute(&dir.path).unwrap_or_else(|_| dir.path.to_path_buf());
    let path = path.components().as_path().to_string_lossy().into_owned();
    let result = DescribeLogDirsResult::default().with_log_dir(path.into());
    match dir.space() {
        _ if !dir.is_online() => result.with_error_code(ResponseError::KafkaStorageError.code()),
        Some(space) => result
            .with_total_bytes(signed(space.total_bytes))
            .with_usable_bytes(signed(space.usable_bytes)),
        None => result,
    }
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

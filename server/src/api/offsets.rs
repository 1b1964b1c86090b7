//! ListOffsets and OffsetForLeaderEpoch.

use std::collections::HashMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::Operation;
use tokio::time::Instant;

use super::context::{Caller, ShardContext};
use super::declaration::{Api, Handler, Profile};
use super::fields::{known_epoch, visibility};
use super::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use super::permit::Permit;
use super::threads::{OnShard, infallible};
use crate::catalog::TopicRef;
use crate::partition::{self, Listed, OffsetQuery};

/// How long all of a ListOffsets may wait for the remote store: half of Java's `request.timeout.ms`.
const REMOTE_WITHIN: Duration = Duration::from_secs(15);

/// Early enough for the client to hear of a failure. Before version 10 it states no timeout.
fn remote_deadline(timeout_ms: i32) -> Instant {
    let stated = u64::try_from(timeout_ms).ok().filter(|&ms| ms > 0).map(Duration::from_millis);
    Instant::now() + stated.map_or(REMOTE_WITHIN, |timeout| REMOTE_WITHIN.min(timeout / 2))
}

fn query(timestamp: i64, version: i16) -> Result<OffsetQuery, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::AtTime(timestamp)),
        (-1, _) => Ok(OffsetQuery::Latest),
        (-2, _) => Ok(OffsetQuery::Earliest),
        (-4, 8..) => Ok(OffsetQuery::EarliestLocal),
        (-3, 7..) => Ok(OffsetQuery::Newest),
        (-5, 9..) => Ok(OffsetQuery::LastTiered),
        (-6, 11..) => Ok(OffsetQuery::EarliestPendingUpload),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

impl Api for ListOffsetsRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::client(1..=11).throttle_since(2);
    const NEEDS: NeedsOf<Self> = |request| match request.replica_id.0 {
        0.. => Needs::each(DESCRIBE_TOPICS.or_cluster(Operation::ClusterAction)),
        _ => Needs::each(DESCRIBE_TOPICS),
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(list(call.context, call.permit, call.caller, request, call.version))
    };
}

async fn list(
    context: &ShardContext,
    permit: &Permit,
    caller: &Caller,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let asked = || {
        request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name.0, it)))
    };
    let mut times_asked: HashMap<_, u32> = HashMap::new();
    asked().for_each(|(name, it)| *times_asked.entry((name, it.partition_index)).or_default() += 1);
    let catalog = context.shard.catalog();
    let entries = request.topics.iter().flat_map(|topic| {
        let entry = permit.topic(&catalog, &TopicRef::Name(topic.name.0.clone()));
        std::iter::repeat_n(entry, topic.partitions.len())
    });
    let queries = asked().zip(entries).map(|((name, it), topic)| {
        if let Err(code @ ResponseError::TopicAuthorizationFailed) = topic {
            return Err(code);
        }
        if times_asked[&(name, it.partition_index)] > 1 {
            return Err(ResponseError::InvalidRequest);
        }
        let query = query(it.timestamp, version)?;
        Ok((topic?.place(it.partition_index, known_epoch(it.current_leader_epoch))?, query))
    });
    let deadline = remote_deadline(request.timeout_ms);
    let answers = partition::list_offsets(
        &context.shard,
        queries.collect(),
        visibility(request.isolation_level),
        caller.io_owner(),
        deadline,
    )
    .await;

    let mut answers = answers.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let response =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match answer {
                Err(ResponseError::OffsetNotAvailable) if version < 5 => {
                    response.with_error_code(ResponseError::LeaderNotAvailable.code())
                }
                Err(code) => response.with_error_code(code.code()),
                Ok(None) => response,
                Ok(Some(Listed { offset, timestamp, epoch })) => response
                    .with_offset(offset.0)
                    .with_timestamp(timestamp.unwrap_or(-1))
                    .with_leader_epoch(epoch.filter(|_| version >= 4).map_or(-1, |epoch| epoch.0)),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

impl Api for OffsetForLeaderEpochRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::client(2..=4);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::each(DESCRIBE_TOPICS.or_cluster(Operation::ClusterAction));
    const HANDLER: Handler<Self> =
        |call, request| infallible(for_leader_epoch(call.context, call.permit, request));
}

async fn for_leader_epoch(
    context: &ShardContext,
    permit: &Permit,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let catalog = context.shard.catalog();
    let queries = request.topics.iter().flat_map(|topic| {
        let entry = permit.topic(&catalog, &TopicRef::Name(topic.topic.0.clone()));
        topic.partitions.iter().map(move |it| {
            Ok((
                entry?.place(it.partition, known_epoch(it.current_leader_epoch))?,
                LeaderEpoch(it.leader_epoch),
            ))
        })
    });
    let mut answers =
        partition::ends_of_epochs(&context.shard, queries.collect()).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let response = EpochEndOffset::default().with_partition(asked.partition);
            match answer {
                Err(code) => response.with_error_code(code.code()),
                Ok(None) => response,
                Ok(Some((epoch, end))) => {
                    response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                }
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

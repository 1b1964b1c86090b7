//! A transaction's course: AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and WriteTxnMarkers.

use kafka_protocol::ResponseError::{self, OperationNotAttempted, UnknownTopicOrPartition};
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;
use tailrace_coordinator::group::OFFSETS_TOPIC;
use tailrace_coordinator::txn::{Ending, Partition, Producer, RAISES_EPOCH_TAG};
use tailrace_engine::batch::Marker;
use tailrace_metadata::{Operation, Refusal, ResourceKind, is_internal};
use tailrace_protocol::wire::ThrottleField;

use crate::api::api_versions::TRANSACTION_VERSION;
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{error_code, fenced};
use crate::api::needs::{NONE, Needs, NeedsOf, WRITE_TOPICS};
use crate::api::permit::{Each, Permit};
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

/// Of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
const FENCED_SINCE: i16 = 2;

/// Of AddPartitionsToTxn.
const BROKERS_SINCE: i16 = 4;

/// Of EndTxn.
const RAISES_EPOCH_SINCE: i16 = 5;

type Outcome = Result<(), ResponseError>;

fn partitions<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> Vec<Partition> {
    let each = |(name, indexes): (&TopicName, &'a Vec<i32>)| {
        std::iter::repeat(name.as_str().into()).zip(indexes.iter().copied())
    };
    topics.flat_map(each).collect()
}

impl Api for AddPartitionsToTxnRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=5);
    const NEEDS: NeedsOf<Self> = |request| match request.transactions[..] {
        [] => Needs::transaction(&request.v3_and_below_transactional_id, refuse_add)
            .and_each(WRITE_TOPICS),
        // Only brokers send the versions that have a list.
        _ => Needs::cluster(Operation::ClusterAction, refuse_add)
            .and_each(NONE.or_cluster(Operation::ClusterAction)),
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(add_partitions(call.context, call.permit, request, call.version))
    };
}

async fn add_partitions(
    node: &Node,
    permit: &Permit,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if version < BROKERS_SINCE {
        let asked = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response
            .with_results_by_topic_v3_and_below(add(node, permit, asked, version).await);
    }
    let mut results = Vec::new();
    for asked in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_transactional_id(asked.transactional_id.clone());
        results.push(result.with_topic_results(add(node, permit, asked, version).await));
    }
    response.with_results_by_transaction(results)
}

/// Adds all of the partitions, or none.
async fn add(
    node: &Node,
    permit: &Permit,
    asked: AddPartitionsToTxnTransaction,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (image, mut checks) = (node.catalogs.borrow().image.clone(), Vec::new());
    for AddPartitionsToTxnTopic { name, partitions, .. } in &asked.topics {
        let allowed = match version < BROKERS_SINCE && is_internal(name) {
            true => Err(ResponseError::TopicAuthorizationFailed),
            false => permit.check(Resource::topic(name)),
        };
        let topic = allowed.and_then(|()| image.topic(name).ok_or(UnknownTopicOrPartition));
        checks.extend(
            partitions
                .iter()
                .map(|&index| topic?.partition(index).map(drop).ok_or(UnknownTopicOrPartition)),
        );
    }
    if checks.iter().any(Result::is_err) {
        return results(
            asked.topics,
            checks.into_iter().map(|it| it.and(Err(OperationNotAttempted))),
        );
    }
    let (id, producer) = (
        &asked.transactional_id,
        Producer { id: asked.producer_id.0, epoch: asked.producer_epoch },
    );
    let wanted = partitions(asked.topics.iter().map(|it| (&it.name, &it.partitions)));
    let outcomes = match asked.verify_only {
        true => node.transactions.verify(id, producer, wanted).await,
        false => node.transactions.add(id, producer, wanted).await.map(|()| checks.clone()),
    };
    let explain = |code| fenced(code, version >= FENCED_SINCE);
    let outcomes = outcomes.unwrap_or_else(|code| vec![Err(code); checks.len()]);
    results(asked.topics, outcomes.into_iter().map(|it| it.map_err(explain)))
}

fn refuse_add(
    request: AddPartitionsToTxnRequest,
    version: i16,
    Refusal { code, .. }: Refusal,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    match version {
        BROKERS_SINCE.. => response.with_error_code(code.code()),
        _ => response.with_results_by_topic_v3_and_below(results(
            request.v3_and_below_topics,
            std::iter::repeat(Err(code)),
        )),
    }
}

fn results(
    topics: Vec<AddPartitionsToTxnTopic>,
    mut outcomes: impl Iterator<Item = Outcome>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let result = |topic: AddPartitionsToTxnTopic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(&index, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    };
    topics.into_iter().map(result).collect()
}

impl Api for AddOffsetsToTxnRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=4);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::transaction(&request.transactional_id, |_, _, refusal| {
            AddOffsetsToTxnResponse::default().with_error_code(refusal.code.code())
        })
        .and_each(Each::of(&[(ResourceKind::Group, Operation::Read)]))
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(add_offsets(call.context, call.permit, request, call.version));
}

async fn add_offsets(
    node: &Node,
    permit: &Permit,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let added = async {
        permit.check(Resource::group(&request.group_id))?;
        node.groups.ensure_topic().await?;
        let partitions = vec![(OFFSETS_TOPIC.into(), node.groups.partition_of(&request.group_id)?)];
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        node.transactions.add(&request.transactional_id, producer, partitions).await
    };
    AddOffsetsToTxnResponse::default()
        .with_error_code(error_code(&added.await.map_err(|it| fenced(it, version >= FENCED_SINCE))))
}

impl Api for EndTxnRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=5);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::transaction(&request.transactional_id, |_, _, refusal| {
            EndTxnResponse::default().with_error_code(refusal.code.code())
        })
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(end(call.context, request, call.version));
}

async fn end(node: &Node, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let (response, raises_epoch) = (EndTxnResponse::default(), version >= RAISES_EPOCH_SINCE);
    match node
        .transactions
        .end(&request.transactional_id, producer, request.committed, raises_epoch)
        .await
    {
        Ok(next) if raises_epoch => {
            response.with_producer_id(ProducerId(next.id)).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(code) => response.with_error_code(fenced(code, version >= FENCED_SINCE).code()),
    }
}

impl Api for WriteTxnMarkersRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(1..=2).throttle(ThrottleField::Absent);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(
            Each::of(&[(ResourceKind::Cluster, Operation::ClusterAction)])
                .or_cluster(Operation::Alter),
        )
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(write_markers(call.context, call.permit, request));
}

async fn write_markers(
    node: &Node,
    permit: &Permit,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let (allowed, mut results) = (permit.check(Resource::CLUSTER), Vec::new());
    for asked in request.markers {
        let marker = Marker {
            producer_id: asked.producer_id.0,
            producer_epoch: asked.producer_epoch,
            coordinator_epoch: asked.coordinator_epoch,
            is_commit: asked.transaction_result,
        };
        let raises_epoch = i16::from(asked.transaction_version) >= TRANSACTION_VERSION
            || asked.unknown_tagged_fields.contains_key(&RAISES_EPOCH_TAG);
        let ending = Ending { marker, raises_epoch };
        let wanted = partitions(asked.topics.iter().map(|it| (&it.name, &it.partition_indexes)));
        let mut outcomes = match allowed {
            Ok(()) if marker.producer_id >= 0 && marker.producer_epoch >= 0 => {
                node.transactions.write_marker(ending, &wanted).await
            }
            _ => vec![allowed.and(Err(ResponseError::InvalidRequest)); wanted.len()],
        }
        .into_iter();
        let topics = asked.topics.into_iter().map(|topic| {
            let partitions =
                topic.partition_indexes.iter().zip(&mut outcomes).map(|(&index, outcome)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(error_code(&outcome))
                });
            WritableTxnMarkerTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        results.push(
            WritableTxnMarkerResult::default()
                .with_producer_id(asked.producer_id)
                .with_topics(topics.collect()),
        );
    }
    WriteTxnMarkersResponse::default().with_markers(results)
}

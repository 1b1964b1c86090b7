//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor};
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};
use tailrace_metadata::{Call, Image, NodeId, Operation, PartitionKey, Refusal, Topic};

use super::call::{ControllerCall, find};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::code_and_message;
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};
use crate::catalog::Catalog;

impl Api for AlterPartitionReassignmentsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::cluster(Operation::Alter, |request, _, refusal| refuse_reassign(request, refusal))
    };
    const HANDLER: Handler<Self> = |call, request| infallible(reassign(call.context, request));
}

async fn reassign(
    node: &Node,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let controller = ControllerCall::new(node, request.timeout_ms);
    let image = match controller.fresh_image().await {
        Ok(image) => image,
        Err(refusal) => return refuse_reassign(request, refusal),
    };
    let may_resize = request.allow_replication_factor_change;
    let moves = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| judge(&image, &topic.name, it, may_resize))
    });
    let results = controller.ask_each(moves.collect(), Call::Reassign).await;
    // As in Kafka.
    let message = request.topics.is_empty().then(Default::default);
    respond(request, results.into_iter())
        .with_allow_replication_factor_change(may_resize)
        .with_error_message(message)
}

fn refuse_reassign(
    request: AlterPartitionReassignmentsRequest,
    refusal: Refusal,
) -> AlterPartitionReassignmentsResponse {
    respond(request, std::iter::repeat(Err(refusal.clone())))
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

/// The controller judges the replicas too. Here it bounds their number, and orders the errors.
fn judge(
    image: &Image,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(PartitionKey, Option<Vec<NodeId>>), Refusal> {
    let (key, partition) = find(image, topic, asked.partition_index)?;
    let Some(target) = &asked.replicas else { return Ok((key, None)) };
    let (target, mut seen) =
        (Vec::from_iter(target.iter().map(|it| NodeId(it.0))), BTreeSet::new());
    if let Some(&node) = target.iter().find(|&&it| image.broker(it).is_none() || !seen.insert(it)) {
        let fault = if seen.contains(&node) { " twice" } else { ", which is not registered" };
        let message = format!("The assignment names broker {node}{fault}.");
        return Err(Refusal::new(InvalidReplicaAssignment, message));
    }
    let (old, new) = (partition.replicas.len() - partition.removing.len(), target.len());
    if !may_resize && new != old && new > 0 {
        let message = format!("The replication factor would change from {old} to {new}.");
        return Err(Refusal::new(InvalidReplicationFactor, message));
    }
    Ok((key, Some(target)))
}

fn respond(
    request: AlterPartitionReassignmentsRequest,
    mut results: impl Iterator<Item = Result<(), Refusal>>,
) -> AlterPartitionReassignmentsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let (code, message) = code_and_message(result);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        let response = ReassignableTopicResponse::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default().with_responses(topics.collect())
}

impl Api for ListPartitionReassignmentsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::cluster(Operation::Describe, |request, _, refusal| {
            refuse_list_moves(request, refusal)
        })
    };
    const HANDLER: Handler<Self> = |call, request| infallible(list_moves(call.context, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::of_all_unless(&self.topics, catalog)
    }
}

async fn list_moves(
    node: &Node,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let image = match ControllerCall::new(node, request.timeout_ms).fresh_image().await {
        Ok(image) => image,
        Err(refusal) => return refuse_list_moves(request, refusal),
    };
    let topics = match request.topics {
        None => image.topics().filter_map(|it| moves(it, 0..it.partitions.len() as i32)).collect(),
        Some(topics) => {
            // A partition is listed once, so a response is never larger than the list of all.
            let mut asked: IndexMap<TopicName, BTreeSet<i32>> = IndexMap::new();
            for topic in topics {
                asked.entry(topic.name).or_default().extend(topic.partition_indexes);
            }
            let asked = asked.into_iter();
            asked.filter_map(|(name, indexes)| moves(image.topic(&name)?, indexes)).collect()
        }
    };
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

/// `None` if none of these partitions is moving.
fn moves(
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|it| BrokerId(it.0)).collect();
    let partitions = Vec::from_iter(indexes.into_iter().filter_map(|index| {
        let partition = topic.partition(index).filter(|it| it.is_moving())?;
        let listed = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(ids(&partition.replicas))
            .with_adding_replicas(ids(&partition.adding))
            .with_removing_replicas(ids(&partition.removing));
        Some(listed)
    }));
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(TopicName(topic.name.clone().into()))
            .with_partitions(partitions)
    })
}

fn refuse_list_moves(
    request: ListPartitionReassignmentsRequest,
    refusal: Refusal,
) -> ListPartitionReassignmentsResponse {
    let topics = request.topics.into_iter().flatten().map(|topic| {
        let partitions = topic.partition_indexes.iter();
        let partitions =
            partitions.map(|&it| OngoingPartitionReassignment::default().with_partition_index(it));
        let listed = OngoingTopicReassignment::default().with_partitions(partitions.collect());
        listed.with_name(topic.name)
    });
    ListPartitionReassignmentsResponse::default()
        .with_topics(topics.collect())
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

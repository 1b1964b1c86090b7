//! OffsetCommit and OffsetDelete.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use tailrace_coordinator::group::{Commit, OffsetToCommit};
use tailrace_metadata::{Operation, Refusal};
use tailrace_protocol::wire::ThrottleField;
use uuid::Uuid;

use super::fields::{identity, named, owned};
use super::topics::{Topics, name_with};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::error_code;
use crate::api::needs::{Needs, NeedsOf, READ_TOPICS};
use crate::api::permit::Permit;
use crate::api::threads::{OnControl, infallible};

const MEMBER_EPOCHS_SINCE: i16 = 9;
const TOPIC_IDS_SINCE: i16 = 10;

const UNKNOWN: Result<(), ResponseError> = Err(ResponseError::UnknownTopicOrPartition);

impl Api for OffsetCommitRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(2..=10).throttle_since(3);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, refuse_commit).and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(commit(call.context, call.permit, request, call.version));
}

fn refuse_commit(request: OffsetCommitRequest, _: i16, refusal: Refusal) -> OffsetCommitResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(refusal.code.code())
        });
        let response = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    node: &Node,
    permit: &Permit,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let image = node.catalogs.borrow().image.clone();
    let topics = Topics { image: &image, permit, are_by_id: version >= TOPIC_IDS_SINCE };
    let found = Vec::from_iter(request.topics.iter().map(|it| topics.find(&it.name, it.topic_id)));
    let mut offsets = Vec::new();
    for (topic, found) in request.topics.iter().zip(&found) {
        offsets.extend(topic.partitions.iter().filter_map(|it| {
            Some(OffsetToCommit {
                topic: name_with(found, it.partition_index).ok()?.clone(),
                partition: it.partition_index,
                offset: it.committed_offset,
                leader_epoch: Some(it.committed_leader_epoch).filter(|&epoch| epoch != -1),
                metadata: it.committed_metadata.as_ref().map(owned).unwrap_or_default(),
            })
        }));
    }
    let count = offsets.len();
    let commit = Commit {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&it| it >= 0),
        predates_member_epochs: version < MEMBER_EPOCHS_SINCE,
        producer: None,
        retention_ms: Some(request.retention_time_ms).filter(|&it| it != -1),
        offsets,
    };
    let result = if count == 0 {
        Ok(Vec::new())
    } else {
        let id = &request.group_id;
        node.groups.call(id, move |table, id, step| table.commit(id, &commit, step)).await
    };
    let outcomes = result.unwrap_or_else(|code| match code {
        ResponseError::GroupIdNotFound if version < MEMBER_EPOCHS_SINCE => {
            vec![Err(ResponseError::IllegalGeneration); count]
        }
        code => vec![Err(code); count],
    });
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.into_iter().zip(found).map(|(topic, found)| {
        let partitions = topic.partitions.iter().map(|it| it.partition_index).map(|index| {
            let outcome = name_with(&found, index).and_then(|_| outcomes.next().unwrap_or(UNKNOWN));
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&outcome))
        });
        let response = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

impl Api for OffsetDeleteRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0).throttle(ThrottleField::AfterErrorCode);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Delete, &request.group_id, |_, _, refusal| {
            OffsetDeleteResponse::default().with_error_code(refusal.code.code())
        })
        .and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(delete(call.context, call.permit, request));
}

async fn delete(
    node: &Node,
    permit: &Permit,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let image = node.catalogs.borrow().image.clone();
    let topics = Topics { image: &image, permit, are_by_id: false };
    let found = Vec::from_iter(request.topics.iter().map(|it| topics.find(&it.name, Uuid::nil())));
    let mut known = Vec::new();
    for (topic, found) in request.topics.iter().zip(&found) {
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        known.extend(indexes.filter_map(|it| Some((name_with(found, it).ok()?.clone(), it))));
    }
    let result = async {
        let id = named(&request.group_id)?;
        node.groups.call(id, move |table, id, step| table.delete_offsets(id, &known, step)).await
    };
    let mut outcomes = match result.await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(code) => return OffsetDeleteResponse::default().with_error_code(code.code()),
    };
    let topics = request.topics.into_iter().zip(found).map(|(topic, found)| {
        let partitions = topic.partitions.iter().map(|it| it.partition_index).map(|index| {
            let outcome = name_with(&found, index).and_then(|_| outcomes.next().unwrap_or(UNKNOWN));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&outcome))
        });
        let response = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}

//! TxnOffsetCommit.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use tailrace_coordinator::group::{Commit, OFFSETS_TOPIC, OffsetToCommit};
use tailrace_coordinator::txn::Producer;
use tailrace_metadata::{Operation, ResourceKind};

use super::fields::{identity, owned};
use super::topics::{Topics, name_with};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{MAX_VERIFICATIONS, abortable, error_code};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{Each, Permit};
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

const ABORTABLE_SINCE: i16 = 4;

/// From here on a client sends no AddOffsetsToTxn.
const ADDS_SINCE: i16 = 5;

/// With them came the errors of the consumer protocol.
const TOPIC_IDS_SINCE: i16 = 6;

type Outcome = Result<(), ResponseError>;

impl Api for TxnOffsetCommitRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=6);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::transaction(&request.transactional_id, |request, _, refusal| {
            refuse(request, refusal.code)
        })
        .and_each(Each::of(&[
            (ResourceKind::Group, Operation::Read),
            (ResourceKind::Topic, Operation::Read),
        ]))
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(commit(call.context, call.permit, request, call.version));
}

async fn commit(
    node: &Node,
    permit: &Permit,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    if let Err(code) = permit.check(Resource::group(&request.group_id)) {
        return refuse(request, code);
    }
    let (image, mut checks, mut offsets) =
        (node.catalogs.borrow().image.clone(), Vec::new(), Vec::new());
    let topics = Topics { image: &image, permit, are_by_id: version >= TOPIC_IDS_SINCE };
    for topic in &request.topics {
        let found = topics.find(&topic.name, topic.topic_id);
        for it in &topic.partitions {
            let name = name_with(&found, it.partition_index);
            checks.push(name.map(drop));
            let Ok(name) = name else { continue };
            offsets.push(OffsetToCommit {
                topic: name.clone(),
                partition: it.partition_index,
                offset: it.committed_offset,
                leader_epoch: Some(it.committed_leader_epoch).filter(|&epoch| epoch != -1),
                metadata: it.committed_metadata.as_ref().map(owned).unwrap_or_default(),
            });
        }
    }
    let count = offsets.len();
    let staged =
        if count == 0 { Ok(Vec::new()) } else { stage(node, &request, offsets, version).await };
    let explain = |code| match code {
        GroupIdNotFound | StaleMemberEpoch if version < TOPIC_IDS_SINCE => IllegalGeneration,
        code => abortable(code, version >= ABORTABLE_SINCE),
    };
    let mut staged = staged.unwrap_or_else(|code| vec![Err(explain(code)); count]).into_iter();
    respond(
        request,
        checks
            .into_iter()
            .map(|it| it.and_then(|()| staged.next().unwrap_or(Err(UnknownServerError)))),
    )
}

async fn stage(
    node: &Node,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<OffsetToCommit>,
    version: i16,
) -> Result<Vec<Outcome>, ResponseError> {
    let group = &request.group_id;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let commit = Commit {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&it| it >= 0),
        predates_member_epochs: false,
        producer: Some(producer),
        retention_ms: None,
        offsets,
    };
    let mut verified = None;
    for _ in 0..MAX_VERIFICATIONS {
        let commit = commit.clone();
        let attempt =
            node.groups.call(group, move |table, group, step| match table.guard(producer) {
                (guard, is_open) if is_open || verified == Some(guard) => {
                    table.commit(group, &commit, step).map(Ok)
                }
                (guard, _) => Ok(Err(guard)),
            });
        match attempt.await? {
            Ok(outcomes) => return Ok(outcomes),
            Err(guard) => verified = Some(guard),
        }
        let partitions = vec![(OFFSETS_TOPIC.into(), node.groups.partition_of(group)?)];
        let enlisted = node.transactions.enlist(
            &request.transactional_id,
            producer,
            partitions,
            version >= ADDS_SINCE,
        );
        // The client would take the others to be about its group's coordinator, which is this broker.
        enlisted.await.into_iter().collect::<Outcome>().map_err(|code| match code {
            NotCoordinator | CoordinatorNotAvailable | ConcurrentTransactions => {
                CoordinatorLoadInProgress
            }
            code => code,
        })?;
    }
    Err(CoordinatorLoadInProgress)
}

fn refuse(request: TxnOffsetCommitRequest, code: ResponseError) -> TxnOffsetCommitResponse {
    respond(request, std::iter::repeat(Err(code)))
}

fn respond(
    request: TxnOffsetCommitRequest,
    mut outcomes: impl Iterator<Item = Outcome>,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(it, outcome)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(error_code(&outcome))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

//! DescribeQuorum. The Raft log stands in for Kafka's metadata partition, and an entry for a record.

use std::time::{SystemTime, UNIX_EPOCH};

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_quorum_response::{
    self, Listener, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, TopicName,
};
use tailrace_metadata::{Operation, Refusal};
use tailrace_protocol::wire::ThrottleField;
use tailrace_quorum::{Member, Roster};

use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};

const METADATA_TOPIC: &str = "__cluster_metadata";

impl Api for DescribeQuorumRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=2).throttle(ThrottleField::Absent);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::Describe, |_, _, refusal| refuse_describe_quorum(refusal));
    const HANDLER: Handler<Self> =
        |call, request| infallible(describe_quorum(call.context, request, call.version));
}

async fn describe_quorum(
    node: &Node,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let is_of_metadata = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [it] if it.partition_index == 0));
    if !is_of_metadata {
        return unknown(request);
    }
    let roster = match node.cluster.describe_quorum().await {
        Ok(roster) => roster,
        Err(error) => return refuse_describe_quorum(error.into()),
    };
    let states =
        |members: &[Member]| members.iter().map(|it| state(&roster, it, version)).collect();
    let partition = PartitionData::default()
        .with_leader_id(BrokerId(roster.leader.0))
        .with_leader_epoch(roster.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(offset_after(roster.committed))
        .with_current_voters(states(&roster.voters))
        .with_observers(states(&roster.observers));
    let topic = TopicData::default()
        .with_topic_name(TopicName(METADATA_TOPIC.into()))
        .with_partitions(vec![partition]);
    let nodes = roster.voters.iter().filter(|_| version >= 2).map(listeners);
    DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes.collect())
}

fn refuse_describe_quorum(refusal: Refusal) -> DescribeQuorumResponse {
    DescribeQuorumResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            PartitionData::default()
                .with_partition_index(it.partition_index)
                .with_error_code(UnknownTopicOrPartition.code())
                .with_error_message(Some("Ask about __cluster_metadata-0 alone.".into()))
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

fn offset_after(index: u64) -> i64 {
    i64::try_from(index).map_or(i64::MAX, |it| it.saturating_add(1))
}

fn state(roster: &Roster, member: &Member, version: i16) -> ReplicaState {
    let now_ms = || Some(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_millis() as i64);
    let heard_ms = if member.node == roster.leader { now_ms() } else { member.last_contact_ms };
    let caught_up_ms = heard_ms.filter(|_| member.matched >= Some(roster.committed));
    ReplicaState::default()
        .with_replica_id(BrokerId(member.node.0))
        .with_replica_directory_id(if version >= 2 { member.directory } else { Default::default() })
        .with_log_end_offset(member.matched.map_or(-1, offset_after))
        .with_last_fetch_timestamp(heard_ms.unwrap_or(-1))
        .with_last_caught_up_timestamp(caught_up_ms.unwrap_or(-1))
}

fn listeners(voter: &Member) -> describe_quorum_response::Node {
    let listeners = voter.endpoint.iter().map(|it| {
        Listener::default()
            .with_name(it.listener.clone().into())
            .with_host(it.host.clone().into())
            .with_port(it.port)
    });
    describe_quorum_response::Node::default()
        .with_node_id(BrokerId(voter.node.0))
        .with_listeners(listeners.collect())
}

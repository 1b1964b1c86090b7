//! The one list of the requests that the broker serves. A name added here does not compile until the
//! server's `Api` is implemented for it.
//!
//! Beside a name are the fields that our limits must tell from other strings, which the wire does not:
//!
//! - `topic_names`: each name that has partitions under it.
//! - `bytes`: every field of bytes. These may be long, and are never mended. A test finds any left out.

use bytes::Bytes;
use kafka_protocol::{messages, protocol};

/// Calls the macro `$then` with the list, in the order in which ApiVersions gives it.
#[macro_export]
macro_rules! with_requests {
    ($then:ident) => {
        $then! {
            ProduceRequest {
                topic_names: [topic_data.name]
                bytes: [topic_data.partition_data.records]
            },
            FetchRequest { topic_names: [topics.topic, forgotten_topics_data.topic] },
            ListOffsetsRequest { topic_names: [topics.name] },
            MetadataRequest,
            ApiVersionsRequest,
            CreateTopicsRequest,
            DeleteTopicsRequest,
            InitProducerIdRequest,
            OffsetForLeaderEpochRequest { topic_names: [topics.topic] },
            DescribeClusterRequest,
            HeartbeatRequest,
            OffsetCommitRequest { topic_names: [topics.name] },
            OffsetFetchRequest { topic_names: [topics.name, groups.topics.name] },
            OffsetDeleteRequest { topic_names: [topics.name] },
            FindCoordinatorRequest,
            JoinGroupRequest { bytes: [protocols.metadata] },
            SyncGroupRequest { bytes: [assignments.assignment] },
            LeaveGroupRequest,
            ListGroupsRequest,
            DescribeGroupsRequest,
            DeleteGroupsRequest,
            ConsumerGroupHeartbeatRequest,
            ConsumerGroupDescribeRequest,
            ShareGroupHeartbeatRequest,
            ShareGroupDescribeRequest,
            ShareFetchRequest,
            ShareAcknowledgeRequest,
            InitializeShareGroupStateRequest,
            ReadShareGroupStateRequest,
            WriteShareGroupStateRequest,
            DeleteShareGroupStateRequest,
            ReadShareGroupStateSummaryRequest,
            DescribeShareGroupOffsetsRequest { topic_names: [groups.topics.topic_name] },
            AlterShareGroupOffsetsRequest { topic_names: [topics.topic_name] },
            DeleteShareGroupOffsetsRequest,
            CreatePartitionsRequest,
            DeleteRecordsRequest { topic_names: [topics.name] },
            DescribeTopicPartitionsRequest,
            DescribeLogDirsRequest { topic_names: [topics.topic] },
            AlterReplicaLogDirsRequest { topic_names: [dirs.topics.name] },
            DescribeConfigsRequest,
            AlterConfigsRequest,
            IncrementalAlterConfigsRequest,
            ListConfigResourcesRequest,
            DescribeClientQuotasRequest,
            AlterClientQuotasRequest,
            SaslHandshakeRequest,
            SaslAuthenticateRequest { bytes: [auth_bytes] },
            DescribeUserScramCredentialsRequest,
            AlterUserScramCredentialsRequest { bytes: [upsertions.salt, upsertions.salted_password] },
            DescribeAclsRequest,
            CreateAclsRequest,
            DeleteAclsRequest,
            ElectLeadersRequest { topic_names: [topic_partitions.topic] },
            AlterPartitionReassignmentsRequest { topic_names: [topics.name] },
            ListPartitionReassignmentsRequest { topic_names: [topics.name] },
            DescribeQuorumRequest { topic_names: [topics.topic_name] },
            UnregisterBrokerRequest,
            UpdateFeaturesRequest,
            AddPartitionsToTxnRequest { topic_names: [transactions.topics.name, v3_and_below_topics.name] },
            AddOffsetsToTxnRequest,
            EndTxnRequest,
            WriteTxnMarkersRequest { topic_names: [markers.topics.name] },
            TxnOffsetCommitRequest { topic_names: [topics.name] },
            DescribeProducersRequest { topic_names: [topics.name] },
            DescribeTransactionsRequest,
            ListTransactionsRequest,
            EnvelopeRequest { bytes: [request_data, request_principal, client_host_address] },
        }
    };
}

/// A request of the list.
pub trait Request: protocol::Request {
    fn visit_topic_names(&mut self, _visit: &mut impl FnMut(&mut messages::TopicName)) {}

    fn visit_bytes(&mut self, _visit: &mut impl FnMut(&mut Bytes)) {}
}

/// Calls `$visit` with each value at the end of a path through arrays. Any step may be nullable.
macro_rules! visit {
    ($visit:ident, $parent:ident.$field:ident) => {
        if let Some(value) = Option::from(&mut $parent.$field) {
            $visit(value);
        }
    };
    ($visit:ident, $parent:ident.$array:ident $(.$rest:ident)+) => {
        for element in Option::<&mut Vec<_>>::from(&mut $parent.$array).into_iter().flatten() {
            visit!($visit, element $(.$rest)+);
        }
    };
}

macro_rules! implement {
    ($($name:ident $({
        $(topic_names: [$($($topic_name:ident).+),+])?
        $(bytes: [$($($bytes:ident).+),+])?
    })?,)*) => {$(
        impl Request for messages::$name {$(
            $(fn visit_topic_names(&mut self, visit: &mut impl FnMut(&mut messages::TopicName)) {
                $(visit!(visit, self $(.$topic_name)+);)+
            })?

            $(fn visit_bytes(&mut self, visit: &mut impl FnMut(&mut Bytes)) {
                $(visit!(visit, self $(.$bytes)+);)+
            })?
        )?}
    )*};
}

with_requests!(implement);

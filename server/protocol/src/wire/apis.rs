//! The table of the APIs that the broker serves: each one's versions and the shape of its request.
//!
//! To add an API, add its row. List every tagged field that kafka-protocol knows. The tests check
//! each row against that crate's decoder and encoder, in every version.

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Decodable, HeaderVersion, VersionRange};

use super::shape::Kind::{Array, Optional, Struct};
use super::shape::{
    BOOL, BYTES, FLOAT64, Field, INT8, INT16, INT32, INT64, Kind, STRING, TOPIC_NAME, UUID, field,
};

/// One row of the table.
pub struct Api {
    pub key: ApiKey,
    pub versions: VersionRange,
    pub shape: &'static [Field],
    pub header_version: fn(i16) -> i16,
    /// Safe to call only on a body that has been walked.
    pub decode_body: fn(&mut Bytes, i16) -> Result<Request, String>,
}

/// A response with this throttle time, if its API has one.
#[cfg(test)]
macro_rules! throttled {
    (SaslHandshake, $response:expr, $time_ms:expr) => {
        $response
    };
    (SaslAuthenticate, $response:expr, $time_ms:expr) => {
        $response
    };
    (WriteTxnMarkers, $response:expr, $time_ms:expr) => {
        $response
    };
    (DescribeQuorum, $response:expr, $time_ms:expr) => {
        $response
    };
    ($name:ident, $response:expr, $time_ms:expr) => {
        $response.with_throttle_time_ms($time_ms)
    };
}

macro_rules! apis {
    ($($name:ident($body:ident), $min:literal..=$max:literal, $shape:expr;)*) => {
        /// The body of a request.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Request {
            $(#[doc = concat!("Versions ", $min, " to ", $max, ".")] $name(messages::$body),)*
        }

        pub const APIS: &[Api] = &[$(Api {
            key: ApiKey::$name,
            versions: VersionRange { min: $min, max: $max },
            shape: &$shape,
            header_version: messages::$body::header_version,
            decode_body: |body, version| match messages::$body::decode(body, version) {
                Ok(body) => Ok(Request::$name(body)),
                Err(error) => Err(error.to_string()),
            },
        },)*];

        #[cfg(test)]
        impl Request {
            /// Each API's default request, and the versions that kafka-protocol has of it.
            pub(super) fn defaults() -> Vec<(Self, VersionRange)> {
                use kafka_protocol::protocol::Message;
                vec![$((Self::$name(Default::default()), messages::$body::VERSIONS),)*]
            }

            /// The body of a default response of this API, with this throttle time.
            pub(super) fn response(&self, version: i16, throttle_time_ms: i32) -> Vec<u8> {
                use kafka_protocol::protocol::{self, Encodable};
                let mut out = Vec::new();
                match self {
                    $(Self::$name(_) => throttled!($name, <messages::$body as protocol::Request>::Response::default(), throttle_time_ms)
                        .encode(&mut out, version)
                        .unwrap(),)*
                }
                out
            }

            pub(super) fn encode(&self, out: &mut Vec<u8>, version: i16) {
                use kafka_protocol::protocol::Encodable;
                match self {
                    $(Self::$name(body) => body.encode(out, version).unwrap(),)*
                }
            }
        }
    };
}

const PARTITIONS_BY_TOPIC: Kind =
    Array(&Struct(&[field("name", TOPIC_NAME), field("partitions", Array(&INT32))]));

/// An ACL, or a filter for ACLs.
const ACL: [Field; 7] = [
    field("resource_type", INT8),
    field("resource_name", STRING),
    field("pattern_type", INT8),
    field("principal", STRING),
    field("host", STRING),
    field("operation", INT8),
    field("permission_type", INT8),
];

// Searched in order, so the two hot APIs come first.
apis! {
    Produce(ProduceRequest), 3..=13, [
        field("transactional_id", STRING),
        field("acks", INT16),
        field("timeout_ms", INT32),
        field("topic_data", Array(&Struct(&[
            field("name", TOPIC_NAME).until(12),
            field("topic_id", UUID).since(13),
            field("partition_data", Array(&Struct(&[
                field("index", INT32),
                field("records", BYTES),
            ]))),
        ]))),
    ];
    Fetch(FetchRequest), 4..=18, [
        field("replica_id", INT32).until(14),
        field("max_wait_ms", INT32),
        field("min_bytes", INT32),
        field("max_bytes", INT32),
        field("isolation_level", INT8),
        field("session_id", INT32).since(7),
        field("session_epoch", INT32).since(7),
        field("topics", Array(&Struct(&[
            field("topic", TOPIC_NAME).until(12),
            field("topic_id", UUID).since(13),
            field("partitions", Array(&Struct(&[
                field("partition", INT32),
                field("current_leader_epoch", INT32).since(9),
                field("fetch_offset", INT64),
                field("last_fetched_epoch", INT32).since(12),
                field("log_start_offset", INT64).since(5),
                field("partition_max_bytes", INT32),
                field("replica_directory_id", UUID).since(17).tagged(0),
                field("high_watermark", INT64).since(18).tagged(1),
            ]))),
        ]))),
        field("forgotten_topics_data", Array(&Struct(&[
            field("topic", TOPIC_NAME).until(12),
            field("topic_id", UUID).since(13),
            field("partitions", Array(&INT32)),
        ]))).since(7),
        field("rack_id", STRING).since(11),
        field("cluster_id", STRING).tagged(0),
        field("replica_state", Struct(&[
            field("replica_id", INT32),
            field("replica_epoch", INT64),
        ])).since(15).tagged(1),
    ];
    ListOffsets(ListOffsetsRequest), 1..=10, [
        field("replica_id", INT32),
        field("isolation_level", INT8).since(2),
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition_index", INT32),
                field("current_leader_epoch", INT32).since(4),
                field("timestamp", INT64),
            ]))),
        ]))),
        field("timeout_ms", INT32).since(10),
    ];
    Metadata(MetadataRequest), 0..=13, [
        field("topics", Array(&Struct(&[
            field("topic_id", UUID).since(10),
            field("name", STRING),
        ]))),
        field("allow_auto_topic_creation", BOOL).since(4),
        field("include_cluster_authorized_operations", BOOL).since(8).until(10),
        field("include_topic_authorized_operations", BOOL).since(8),
    ];
    ApiVersions(ApiVersionsRequest), 0..=4, [
        field("client_software_name", STRING).since(3),
        field("client_software_version", STRING).since(3),
    ];
    CreateTopics(CreateTopicsRequest), 2..=7, [
        field("topics", Array(&Struct(&[
            field("name", STRING),
            field("num_partitions", INT32),
            field("replication_factor", INT16),
            field("assignments", Array(&Struct(&[
                field("partition_index", INT32),
                field("broker_ids", Array(&INT32)),
            ]))),
            field("configs", Array(&Struct(&[field("name", STRING), field("value", STRING)]))),
        ]))),
        field("timeout_ms", INT32),
        field("validate_only", BOOL),
    ];
    DeleteTopics(DeleteTopicsRequest), 1..=6, [
        field("topics", Array(&Struct(&[field("name", STRING), field("topic_id", UUID)]))).since(6),
        field("topic_names", Array(&STRING)).until(5),
        field("timeout_ms", INT32),
    ];
    InitProducerId(InitProducerIdRequest), 0..=5, [
        field("transactional_id", STRING),
        field("transaction_timeout_ms", INT32),
        field("producer_id", INT64).since(3),
        field("producer_epoch", INT16).since(3),
    ];
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest), 2..=4, [
        field("replica_id", INT32).since(3),
        field("topics", Array(&Struct(&[
            field("topic", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition", INT32),
                field("current_leader_epoch", INT32),
                field("leader_epoch", INT32),
            ]))),
        ]))),
    ];
    DescribeCluster(DescribeClusterRequest), 0..=2, [
        field("include_cluster_authorized_operations", BOOL),
        field("endpoint_type", INT8).since(1),
        field("include_fenced_brokers", BOOL).since(2),
    ];
    Heartbeat(HeartbeatRequest), 0..=4, [
        field("group_id", STRING),
        field("generation_id", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(3),
    ];
    OffsetCommit(OffsetCommitRequest), 2..=9, [
        field("group_id", STRING),
        field("generation_id_or_member_epoch", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(7),
        field("retention_time_ms", INT64).until(4),
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition_index", INT32),
                field("committed_offset", INT64),
                field("committed_leader_epoch", INT32).since(6),
                field("committed_metadata", STRING),
            ]))),
        ]))),
    ];
    OffsetFetch(OffsetFetchRequest), 1..=9, [
        field("group_id", STRING).until(7),
        field("topics", PARTITIONS_BY_TOPIC).until(7),
        field("groups", Array(&Struct(&[
            field("group_id", STRING),
            field("member_id", STRING).since(9),
            field("member_epoch", INT32).since(9),
            field("topics", PARTITIONS_BY_TOPIC),
        ]))).since(8),
        field("require_stable", BOOL).since(7),
    ];
    OffsetDelete(OffsetDeleteRequest), 0..=0, [
        field("group_id", STRING),
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[field("partition_index", INT32)]))),
        ]))),
    ];
    FindCoordinator(FindCoordinatorRequest), 0..=6, [
        field("key", STRING).until(3),
        field("key_type", INT8).since(1),
        field("coordinator_keys", Array(&STRING)).since(4),
    ];
    JoinGroup(JoinGroupRequest), 0..=9, [
        field("group_id", STRING),
        field("session_timeout_ms", INT32),
        field("rebalance_timeout_ms", INT32).since(1),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(5),
        field("protocol_type", STRING),
        field("protocols", Array(&Struct(&[field("name", STRING), field("metadata", BYTES)]))),
        field("reason", STRING).since(8),
    ];
    SyncGroup(SyncGroupRequest), 0..=5, [
        field("group_id", STRING),
        field("generation_id", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(3),
        field("protocol_type", STRING).since(5),
        field("protocol_name", STRING).since(5),
        field("assignments", Array(&Struct(&[
            field("member_id", STRING),
            field("assignment", BYTES),
        ]))),
    ];
    LeaveGroup(LeaveGroupRequest), 0..=5, [
        field("group_id", STRING),
        field("member_id", STRING).until(2),
        field("members", Array(&Struct(&[
            field("member_id", STRING),
            field("group_instance_id", STRING),
            field("reason", STRING).since(5),
        ]))).since(3),
    ];
    ListGroups(ListGroupsRequest), 0..=5, [
        field("states_filter", Array(&STRING)).since(4),
        field("types_filter", Array(&STRING)).since(5),
    ];
    DescribeGroups(DescribeGroupsRequest), 0..=6, [
        field("groups", Array(&STRING)),
        field("include_authorized_operations", BOOL).since(3),
    ];
    DeleteGroups(DeleteGroupsRequest), 0..=2, [field("groups_names", Array(&STRING))];
    CreatePartitions(CreatePartitionsRequest), 0..=3, [
        field("topics", Array(&Struct(&[
            field("name", STRING),
            field("count", INT32),
            field("assignments", Array(&Struct(&[field("broker_ids", Array(&INT32))]))),
        ]))),
        field("timeout_ms", INT32),
        field("validate_only", BOOL),
    ];
    DeleteRecords(DeleteRecordsRequest), 0..=2, [
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition_index", INT32),
                field("offset", INT64),
            ]))),
        ]))),
        field("timeout_ms", INT32),
    ];
    DescribeTopicPartitions(DescribeTopicPartitionsRequest), 0..=0, [
        field("topics", Array(&Struct(&[field("name", STRING)]))),
        field("response_partition_limit", INT32),
        field("cursor", Optional(&[field("topic_name", STRING), field("partition_index", INT32)])),
    ];
    DescribeLogDirs(DescribeLogDirsRequest), 1..=4, [field("topics", PARTITIONS_BY_TOPIC)];
    AlterReplicaLogDirs(AlterReplicaLogDirsRequest), 1..=2, [
        field("dirs", Array(&Struct(&[field("path", STRING), field("topics", PARTITIONS_BY_TOPIC)]))),
    ];
    DescribeConfigs(DescribeConfigsRequest), 1..=4, [
        field("resources", Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", STRING),
            field("configuration_keys", Array(&STRING)),
        ]))),
        field("include_synonyms", BOOL),
        field("include_documentation", BOOL).since(3),
    ];
    AlterConfigs(AlterConfigsRequest), 0..=2, [
        field("resources", Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", STRING),
            field("configs", Array(&Struct(&[field("name", STRING), field("value", STRING)]))),
        ]))),
        field("validate_only", BOOL),
    ];
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest), 0..=1, [
        field("resources", Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", STRING),
            field("configs", Array(&Struct(&[
                field("name", STRING),
                field("config_operation", INT8),
                field("value", STRING),
            ]))),
        ]))),
        field("validate_only", BOOL),
    ];
    ListConfigResources(ListConfigResourcesRequest), 0..=1, [
        field("resource_types", Array(&INT8)).since(1),
    ];
    DescribeClientQuotas(DescribeClientQuotasRequest), 0..=1, [
        field("components", Array(&Struct(&[
            field("entity_type", STRING),
            field("match_type", INT8),
            field("match", STRING),
        ]))),
        field("strict", BOOL),
    ];
    AlterClientQuotas(AlterClientQuotasRequest), 0..=1, [
        field("entries", Array(&Struct(&[
            field("entity", Array(&Struct(&[
                field("entity_type", STRING),
                field("entity_name", STRING),
            ]))),
            field("ops", Array(&Struct(&[
                field("key", STRING),
                field("value", FLOAT64),
                field("remove", BOOL),
            ]))),
        ]))),
        field("validate_only", BOOL),
    ];
    SaslHandshake(SaslHandshakeRequest), 0..=1, [field("mechanism", STRING)];
    SaslAuthenticate(SaslAuthenticateRequest), 0..=2, [field("auth_bytes", BYTES)];
    DescribeUserScramCredentials(DescribeUserScramCredentialsRequest), 0..=0, [
        field("users", Array(&Struct(&[field("name", STRING)]))),
    ];
    AlterUserScramCredentials(AlterUserScramCredentialsRequest), 0..=0, [
        field("deletions", Array(&Struct(&[field("name", STRING), field("mechanism", INT8)]))),
        field("upsertions", Array(&Struct(&[
            field("name", STRING),
            field("mechanism", INT8),
            field("iterations", INT32),
            field("salt", BYTES),
            field("salted_password", BYTES),
        ]))),
    ];
    DescribeAcls(DescribeAclsRequest), 1..=3, ACL;
    CreateAcls(CreateAclsRequest), 1..=3, [field("creations", Array(&Struct(&ACL)))];
    DeleteAcls(DeleteAclsRequest), 1..=3, [field("filters", Array(&Struct(&ACL)))];
    ElectLeaders(ElectLeadersRequest), 0..=2, [
        field("election_type", INT8).since(1),
        field("topic_partitions", PARTITIONS_BY_TOPIC),
        field("timeout_ms", INT32),
    ];
    AlterPartitionReassignments(AlterPartitionReassignmentsRequest), 0..=1, [
        field("timeout_ms", INT32),
        field("allow_replication_factor_change", BOOL).since(1),
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition_index", INT32),
                field("replicas", Array(&INT32)),
            ]))),
        ]))),
    ];
    ListPartitionReassignments(ListPartitionReassignmentsRequest), 0..=0, [
        field("timeout_ms", INT32),
        field("topics", PARTITIONS_BY_TOPIC),
    ];
    DescribeQuorum(DescribeQuorumRequest), 0..=2, [
        field("topics", Array(&Struct(&[
            field("topic_name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[field("partition_index", INT32)]))),
        ]))),
    ];
    UnregisterBroker(UnregisterBrokerRequest), 0..=0, [field("broker_id", INT32)];
    AddPartitionsToTxn(AddPartitionsToTxnRequest), 0..=5, [
        field("transactions", Array(&Struct(&[
            field("transactional_id", STRING),
            field("producer_id", INT64),
            field("producer_epoch", INT16),
            field("verify_only", BOOL),
            field("topics", PARTITIONS_BY_TOPIC),
        ]))).since(4),
        field("v3_and_below_transactional_id", STRING).until(3),
        field("v3_and_below_producer_id", INT64).until(3),
        field("v3_and_below_producer_epoch", INT16).until(3),
        field("v3_and_below_topics", PARTITIONS_BY_TOPIC).until(3),
    ];
    AddOffsetsToTxn(AddOffsetsToTxnRequest), 0..=4, [
        field("transactional_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("group_id", STRING),
    ];
    EndTxn(EndTxnRequest), 0..=5, [
        field("transactional_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("committed", BOOL),
    ];
    WriteTxnMarkers(WriteTxnMarkersRequest), 1..=1, [
        field("markers", Array(&Struct(&[
            field("producer_id", INT64),
            field("producer_epoch", INT16),
            field("transaction_result", BOOL),
            field("topics", PARTITIONS_BY_TOPIC),
            field("coordinator_epoch", INT32),
        ]))),
    ];
    TxnOffsetCommit(TxnOffsetCommitRequest), 0..=5, [
        field("transactional_id", STRING),
        field("group_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("generation_id", INT32).since(3),
        field("member_id", STRING).since(3),
        field("group_instance_id", STRING).since(3),
        field("topics", Array(&Struct(&[
            field("name", TOPIC_NAME),
            field("partitions", Array(&Struct(&[
                field("partition_index", INT32),
                field("committed_offset", INT64),
                field("committed_leader_epoch", INT32).since(2),
                field("committed_metadata", STRING),
            ]))),
        ]))),
    ];
    DescribeProducers(DescribeProducersRequest), 0..=0, [field("topics", PARTITIONS_BY_TOPIC)];
    DescribeTransactions(DescribeTransactionsRequest), 0..=0, [
        field("transactional_ids", Array(&STRING)),
    ];
    ListTransactions(ListTransactionsRequest), 0..=2, [
        field("state_filters", Array(&STRING)),
        field("producer_id_filters", Array(&INT64)),
        field("duration_filter", INT64).since(1),
        field("transactional_id_pattern", STRING).since(2),
    ];
}

/// The APIs and versions to list in an ApiVersions response.
pub fn advertised() -> impl Iterator<Item = (ApiKey, VersionRange)> {
    APIS.iter().map(|api| match api.key {
        // librdkafka stops compressing unless Produce v0 is listed, though it never sends it.
        ApiKey::Produce => (api.key, VersionRange { min: 0, ..api.versions }),
        _ => (api.key, api.versions),
    })
}

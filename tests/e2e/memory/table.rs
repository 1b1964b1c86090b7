//! For each API, the request that asks for most memory with fewest bytes.
//!
//! Most repeat their smallest element, with a distinct name where repeats are answered once. Some APIs
//! have a second row, which names something large many times.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::Topic;
use tailrace_kit::requests::{fetch, new_topic, produce};

use super::rig::Frame;
use super::state::{
    CONSUMERS_GROUP, MEMBERS_GROUP, OFFSETS_GROUP, PARTITIONS, SHARE_GROUP, TRANSACTION,
};
use crate::share::calls::{self as share, Member, StateOf};

/// A message or an element with these fields, and the defaults of the rest.
macro_rules! new {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut it = <$type>::default();
        $(it.$field = $value;)*
        it
    }};
}

/// How much of the broker's state a request lists, by naming it again and again.
const LISTED_BYTES: usize = 12 << 20;

struct Rows<'a> {
    topic: &'a Topic,
    elements: usize,
}

pub fn worst_requests(topic: &Topic, elements: usize) -> Vec<Frame> {
    let rows = Rows { topic, elements };
    let families = [
        Rows::logs,
        Rows::groups,
        Rows::share_groups,
        Rows::share_states,
        Rows::transactions,
        Rows::cluster,
        Rows::settings,
        Rows::security,
    ];
    families.into_iter().flat_map(|family| family(&rows)).collect()
}

/// Its answer is larger than a socket's buffers.
pub fn unreadable() -> Frame {
    let groups = vec![group(MEMBERS_GROUP); LISTED_BYTES / 200_000];
    Frame::of(&new!(DescribeGroupsRequest { groups: groups }), 6)
}

/// No topic can have it, so each is refused with a message.
fn bad_name(number: i32) -> StrBytes {
    format!("{number:x}!").into()
}

fn group(id: &'static str) -> GroupId {
    GroupId(id.into())
}

impl Rows<'_> {
    fn many<T>(&self, element: impl Fn(i32) -> T) -> Vec<T> {
        (0..self.elements as i32).map(element).collect()
    }

    /// Each of them brings a second element with it.
    fn half<T>(&self, element: impl Fn(i32) -> T) -> Vec<T> {
        (0..self.elements as i32 / 2).map(element).collect()
    }

    fn name(&self) -> TopicName {
        self.topic.name.clone()
    }

    fn logs(&self) -> Vec<Frame> {
        use alter_replica_log_dirs_request::*;
        use delete_records_request::*;
        use list_offsets_request::*;
        use offset_for_leader_epoch_request::*;
        let times = self.many(|index| new!(ListOffsetsPartition { partition_index: index }));
        let epochs =
            self.many(|index| new!(OffsetForLeaderPartition { partition: index % PARTITIONS }));
        let cuts = self.many(|index| new!(DeleteRecordsPartition { partition_index: index }));
        let moves = new!(AlterReplicaLogDirTopic {
            name: self.name(),
            partitions: self.many(|index| index)
        });
        let logs = self.many(|index| {
            new!(describe_log_dirs_request::DescribableLogDirTopic {
                topic: bad_name(index).into()
            })
        });
        let producers = new!(describe_producers_request::TopicRequest {
            name: self.name(),
            partition_indexes: self.many(|index| index)
        });
        vec![
            Frame::of(
                &produce(self.topic, self.many(|index| (index % PARTITIONS, Default::default()))),
                9,
            ),
            Frame::of(&fetch(self.topic, self.many(|index| (index, 0))), 4),
            Frame::of(
                &new!(ListOffsetsRequest {
                    topics: vec![new!(ListOffsetsTopic { name: self.name(), partitions: times })]
                }),
                1,
            ),
            Frame::of(
                &new!(OffsetForLeaderEpochRequest {
                    topics: vec![new!(OffsetForLeaderTopic {
                        topic: self.name(),
                        partitions: epochs
                    })]
                }),
                2,
            ),
            Frame::of(
                &new!(DeleteRecordsRequest {
                    topics: vec![new!(DeleteRecordsTopic { name: self.name(), partitions: cuts })]
                }),
                2,
            ),
            Frame::of(&new!(DescribeLogDirsRequest { topics: Some(logs) }), 4),
            Frame::of(
                &new!(AlterReplicaLogDirsRequest {
                    dirs: vec![new!(AlterReplicaLogDir { topics: vec![moves] })]
                }),
                2,
            ),
            Frame::of(&new!(DescribeProducersRequest { topics: vec![producers] }), 0),
        ]
    }

    fn groups(&self) -> Vec<Frame> {
        use offset_commit_request::*;
        use offset_delete_request::*;
        use offset_fetch_request::*;
        let commits = self.many(|index| {
            new!(OffsetCommitRequestPartition { partition_index: index % PARTITIONS })
        });
        let commits =
            vec![new!(OffsetCommitRequestTopic { name: self.name(), partitions: commits })];
        let repeats = vec![new!(OffsetFetchRequestTopic {
            name: self.name(),
            partition_indexes: self.many(|_| 0)
        })];
        let all = new!(OffsetFetchRequestGroup { group_id: group(OFFSETS_GROUP), topics: None });
        let doomed = self.many(|index| {
            new!(OffsetDeleteRequestPartition { partition_index: index % PARTITIONS })
        });
        let doomed = vec![new!(OffsetDeleteRequestTopic { name: self.name(), partitions: doomed })];
        let ids = self.many(|index| GroupId(bad_name(index)));
        vec![
            Frame::of(
                &new!(FindCoordinatorRequest {
                    key_type: 9,
                    coordinator_keys: self.many(|_| "".into())
                }),
                4,
            ),
            Frame::of(&new!(OffsetCommitRequest { group_id: group("other"), topics: commits }), 8),
            Frame::of(
                &new!(OffsetFetchRequest { group_id: group(OFFSETS_GROUP), topics: Some(repeats) }),
                7,
            ),
            Frame::of(&new!(OffsetFetchRequest { groups: vec![all; LISTED_BYTES / 400_000] }), 8),
            Frame::of(
                &new!(OffsetDeleteRequest { group_id: group(MEMBERS_GROUP), topics: doomed }),
                0,
            ),
            Frame::of(
                &new!(JoinGroupRequest {
                    group_id: group("other"),
                    session_timeout_ms: 10_000,
                    protocols: self.many(|_| Default::default())
                }),
                6,
            ),
            Frame::of(
                &new!(SyncGroupRequest {
                    group_id: group(MEMBERS_GROUP),
                    assignments: self.many(|_| Default::default())
                }),
                4,
            ),
            Frame::of(
                &new!(HeartbeatRequest {
                    group_id: group(MEMBERS_GROUP),
                    unknown_tagged_fields: self.tags()
                }),
                4,
            ),
            Frame::of(
                &new!(LeaveGroupRequest {
                    group_id: group(MEMBERS_GROUP),
                    members: self.many(|_| Default::default())
                }),
                4,
            ),
            Frame::of(&new!(ListGroupsRequest { states_filter: self.many(bad_name) }), 4),
            Frame::of(&new!(DescribeGroupsRequest { groups: ids.clone() }), 6),
            Frame::of(
                &new!(DescribeGroupsRequest {
                    groups: vec![group(MEMBERS_GROUP); LISTED_BYTES / 200_000]
                }),
                6,
            ),
            Frame::of(
                &new!(ConsumerGroupHeartbeatRequest {
                    group_id: group("joined"),
                    member_id: "member".into(),
                    rebalance_timeout_ms: 1,
                    subscribed_topic_names: Some(self.many(|index| TopicName(bad_name(index)))),
                    topic_partitions: Some(Vec::new())
                }),
                0,
            ),
            Frame::of(
                &new!(ConsumerGroupHeartbeatRequest {
                    group_id: group("matched"),
                    member_id: "member".into(),
                    rebalance_timeout_ms: 1,
                    subscribed_topic_regex: Some("(.{99}){9}|.*".into()),
                    topic_partitions: Some(Vec::new())
                }),
                1,
            ),
            Frame::of(&new!(ConsumerGroupDescribeRequest { group_ids: ids.clone() }), 1),
            Frame::of(
                &new!(ConsumerGroupDescribeRequest {
                    group_ids: vec![group(CONSUMERS_GROUP); LISTED_BYTES / 600_000]
                }),
                1,
            ),
            Frame::of(&new!(DeleteGroupsRequest { groups_names: ids }), 2),
        ]
    }

    fn share_groups(&self) -> Vec<Frame> {
        let (id, name) = (group(SHARE_GROUP), self.name());
        let mut member = Member::new(&id, "member", self.topic);
        let mut fetch = member.fetch_request(&[]);
        fetch.topics[0].partitions =
            self.many(|index| new!(share_fetch_request::FetchPartition { partition_index: index }));
        let types = self.many(|index| 1 + (index % 3) as i8);
        let ack = member.ack_request(&[(0, types.len() as i64 - 1, &types)]);
        let mut joining = Member::new(&group("joined by sharers"), "member", self.topic).beat;
        joining.subscribed_topic_names = Some(self.many(|index| TopicName(bad_name(index))));
        let (mut all, mut forget) =
            (share::offsets_request(&id, None), share::forget_request(&id, &name));
        all.groups = vec![all.groups[0].clone(); 100];
        forget.topics = self.many(|_| forget.topics[0].clone());
        vec![
            Frame::of(&joining, 1),
            Frame::of(
                &new!(ShareGroupDescribeRequest {
                    group_ids: self.many(|index| GroupId(bad_name(index)))
                }),
                1,
            ),
            Frame::of(
                &new!(ShareGroupDescribeRequest {
                    group_ids: vec![id.clone(); LISTED_BYTES / 600_000]
                }),
                1,
            ),
            Frame::of(&fetch, 2),
            Frame::of(&ack, 2),
            Frame::of(&share::offsets_request(&id, Some((&name, &self.many(|index| index)))), 1),
            Frame::of(&all, 1),
            Frame::of(
                &share::reset_request(&group("moved"), &name, &self.many(|index| (index, 0))),
                0,
            ),
            Frame::of(&forget.with_group_id(group("moved")), 0),
        ]
    }

    fn share_states(&self) -> Vec<Frame> {
        /// The request, for many partitions in place of its one.
        macro_rules! many {
            ($request:expr) => {{
                let mut request = $request;
                let one = request.topics[0].partitions.remove(0);
                request.topics[0].partitions = self.many(|index| one.clone().with_partition(index));
                Frame::of(&request, 0)
            }};
        }
        let state = StateOf::new(&group("stored"), self.topic);
        let batches = self.many(|index| (2 * i64::from(index), 2 * i64::from(index), 2, 1));
        vec![
            many!(state.initialize(1, 0)),
            Frame::of(&state.write((1, 0), 0, &batches), 1),
            many!(state.write((1, 0), 0, &[])),
            many!(state.read(0)),
            many!(state.summary()),
            many!(state.delete()),
        ]
    }

    /// All that a request with no array can have much of.
    fn tags(&self) -> std::collections::BTreeMap<i32, bytes::Bytes> {
        self.many(|index| (index + 100, Default::default())).into_iter().collect()
    }

    fn transactions(&self) -> Vec<Frame> {
        use add_partitions_to_txn_request::*;
        use txn_offset_commit_request::*;
        use write_txn_markers_request::*;
        let id = || TransactionalId(TRANSACTION.into());
        let longest = || TopicName("t".repeat(512).into());
        let added = vec![new!(AddPartitionsToTxnTopic {
            name: longest(),
            partitions: self.many(|index| index)
        })];
        let marked = vec![new!(WritableTxnMarkerTopic {
            name: longest(),
            partition_indexes: self.many(|index| index)
        })];
        let staged = self.many(|index| {
            new!(TxnOffsetCommitRequestPartition { partition_index: index % PARTITIONS })
        });
        let staged =
            vec![new!(TxnOffsetCommitRequestTopic { name: self.name(), partitions: staged })];
        vec![
            Frame::of(
                &new!(InitProducerIdRequest {
                    transactional_id: None,
                    unknown_tagged_fields: self.tags()
                }),
                4,
            ),
            Frame::of(
                &new!(AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: id(),
                    v3_and_below_topics: added
                }),
                3,
            ),
            Frame::of(
                &new!(AddOffsetsToTxnRequest {
                    transactional_id: id(),
                    unknown_tagged_fields: self.tags()
                }),
                3,
            ),
            Frame::of(
                &new!(EndTxnRequest { transactional_id: id(), unknown_tagged_fields: self.tags() }),
                3,
            ),
            Frame::of(
                &new!(WriteTxnMarkersRequest {
                    markers: vec![new!(WritableTxnMarker { topics: marked })]
                }),
                1,
            ),
            Frame::of(
                &new!(TxnOffsetCommitRequest {
                    transactional_id: id(),
                    group_id: group("other"),
                    topics: staged
                }),
                3,
            ),
            Frame::of(
                &new!(DescribeTransactionsRequest {
                    transactional_ids: self.many(|index| bad_name(index).into())
                }),
                0,
            ),
            Frame::of(&new!(ListTransactionsRequest { state_filters: self.many(bad_name) }), 0),
        ]
    }

    fn cluster(&self) -> Vec<Frame> {
        use alter_partition_reassignments_request::*;
        use list_partition_reassignments_request::*;
        let described = self.many(|index| {
            new!(metadata_request::MetadataRequestTopic { name: Some(bad_name(index).into()) })
        });
        let paged = self.many(|index| {
            new!(describe_topic_partitions_request::TopicRequest { name: bad_name(index).into() })
        });
        let refused = self.many(|index| new_topic(&bad_name(index).into(), 0, &[]));
        let wide = vec![new_topic(&TopicName("wide".into()), 10_000, &[])];
        let grown = self.many(|index| {
            new!(create_partitions_request::CreatePartitionsTopic {
                name: bad_name(index).into(),
                assignments: None
            })
        });
        let elected = new!(elect_leaders_request::TopicPartitions {
            topic: self.name(),
            partitions: self.many(|index| index)
        });
        let moved = self
            .many(|index| new!(ReassignablePartition { partition_index: index, replicas: None }));
        let moved = vec![new!(ReassignableTopic { name: self.name(), partitions: moved })];
        let moving = self
            .many(|index| new!(ListPartitionReassignmentsTopics { name: bad_name(index).into() }));
        let quorums = self.half(|_| {
            new!(describe_quorum_request::TopicData {
                topic_name: TopicName("__cluster_metadata".into()),
                partitions: vec![Default::default()]
            })
        });
        vec![
            Frame::of(&new!(ApiVersionsRequest { unknown_tagged_fields: self.tags() }), 3),
            Frame::of(
                &new!(MetadataRequest { topics: Some(described), allow_auto_topic_creation: true }),
                9,
            ),
            Frame::of(&new!(DescribeClusterRequest { unknown_tagged_fields: self.tags() }), 1),
            Frame::of(&new!(DescribeTopicPartitionsRequest { topics: paged }), 0),
            Frame::of(&new!(CreateTopicsRequest { topics: refused }), 5),
            Frame::of(&new!(CreateTopicsRequest { topics: wide, validate_only: true }), 5),
            Frame::of(&new!(CreatePartitionsRequest { topics: grown }), 2),
            Frame::of(
                &new!(DeleteTopicsRequest {
                    topic_names: self.many(|index| bad_name(index).into())
                }),
                5,
            ),
            Frame::of(&new!(ElectLeadersRequest { topic_partitions: Some(vec![elected]) }), 2),
            Frame::of(&new!(AlterPartitionReassignmentsRequest { topics: moved }), 0),
            Frame::of(&new!(ListPartitionReassignmentsRequest { topics: Some(moving) }), 0),
            Frame::of(&new!(DescribeQuorumRequest { topics: quorums }), 1),
            Frame::of(
                &new!(UpdateFeaturesRequest {
                    feature_updates: self.many(|_| new!(
                        update_features_request::FeatureUpdateKey {
                            feature: "transaction.version".into(),
                            max_version_level: 2
                        }
                    ))
                }),
                1,
            ),
            Frame::of(
                &new!(UnregisterBrokerRequest {
                    broker_id: BrokerId(9),
                    unknown_tagged_fields: self.tags()
                }),
                0,
            ),
        ]
    }

    fn settings(&self) -> Vec<Frame> {
        use describe_configs_request::*;
        let broker = new!(DescribeConfigsResource {
            resource_type: 4,
            resource_name: "1".into(),
            configuration_keys: None
        });
        let unknown = self.many(|index| {
            new!(DescribeConfigsResource { resource_type: 2, resource_name: bad_name(index) })
        });
        let replaced = self.many(|index| {
            new!(alter_configs_request::AlterConfigsResource {
                resource_type: 2,
                resource_name: bad_name(index)
            })
        });
        let edited = self.many(|index| {
            new!(incremental_alter_configs_request::AlterConfigsResource {
                resource_type: 2,
                resource_name: bad_name(index)
            })
        });
        vec![
            Frame::of(
                &new!(DescribeConfigsRequest {
                    resources: vec![broker; 20],
                    include_documentation: true
                }),
                4,
            ),
            Frame::of(&new!(DescribeConfigsRequest { resources: unknown }), 4),
            Frame::of(&new!(AlterConfigsRequest { resources: replaced }), 2),
            Frame::of(&new!(IncrementalAlterConfigsRequest { resources: edited }), 1),
            Frame::of(&new!(ListConfigResourcesRequest { resource_types: self.many(|_| 2) }), 1),
            Frame::of(&DescribeClientQuotasRequest::default(), 1),
            Frame::of(
                &new!(AlterClientQuotasRequest { entries: self.many(|_| Default::default()) }),
                1,
            ),
        ]
    }

    fn security(&self) -> Vec<Frame> {
        let users = self.many(|index| {
            new!(describe_user_scram_credentials_request::UserName { name: bad_name(index) })
        });
        let deleted = self.many(|index| {
            new!(alter_user_scram_credentials_request::ScramCredentialDeletion {
                name: bad_name(index)
            })
        });
        let any = new!(DescribeAclsRequest {
            resource_type_filter: 1,
            resource_name_filter: None,
            pattern_type_filter: 1,
            principal_filter: None,
            host_filter: None,
            operation: 1,
            permission_type: 1,
        });
        vec![
            Frame::of(&new!(SaslHandshakeRequest { mechanism: "m".repeat(32_000).into() }), 1),
            Frame::of(&new!(SaslAuthenticateRequest { unknown_tagged_fields: self.tags() }), 2),
            Frame::of(&new!(DescribeUserScramCredentialsRequest { users: Some(users) }), 0),
            Frame::of(&new!(DescribeUserScramCredentialsRequest { users: None }), 0),
            Frame::of(&new!(AlterUserScramCredentialsRequest { deletions: deleted }), 0),
            Frame::of(&any, 3),
            Frame::of(&new!(CreateAclsRequest { creations: self.many(|_| Default::default()) }), 3),
            Frame::of(&new!(DeleteAclsRequest { filters: self.many(|_| Default::default()) }), 3),
        ]
    }
}

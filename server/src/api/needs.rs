//! What each API asks of its caller's ACLs. The match has no catch-all, so a new API needs a row.
//!
//! A row has two parts. [`admit`] checks the gate, and a request that fails there gets the answer in
//! `denied` and reaches no handler. The handler checks each resource with [`Permit::check`].

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use tailrace_metadata::Operation::{self, *};
use tailrace_metadata::ResourceKind::{Cluster, Group, Topic, TransactionalId};
use tailrace_protocol::wire::Request;

use super::permit::{Each, Permit};
use crate::security::acl::{Access, Resource};

/// What the request as a whole needs.
enum Gate<'a> {
    Open,
    On(Operation, Resource<'a>),
    /// This operation on the cluster, or the one that brokers have.
    OnClusterOrBroker(Operation),
}

/// Pipelined produce requests take this without [`admit`].
pub const PRODUCE: Each = Each::of(&[(Topic, Write)]);

#[rustfmt::skip]
fn needs(request: &Request) -> (Gate<'_>, Each) {
    use Gate::{On, OnClusterOrBroker, Open};
    const NONE: Each = Each::of(&[]);
    const DESCRIBED: Each = Each::of(&[(Topic, Describe)]);
    const READ: Each = Each::of(&[(Topic, Read)]);
    let cluster = |operation| On(operation, Resource::CLUSTER);
    let group = |operation, id| On(operation, Resource::group(id));
    let transaction = |id| On(Write, Resource::transactional_id(id));
    let is_replica = |id: BrokerId| id.0 >= 0;
    match request {
        Request::ApiVersions(_) | Request::SaslHandshake(_) | Request::SaslAuthenticate(_) => (Open, NONE),
        Request::DescribeCluster(_) => (Open, NONE),

        Request::Produce(_) => (Open, PRODUCE),
        Request::Fetch(it) if is_replica(it.replica_id) || is_replica(it.replica_state.replica_id) => {
            (Open, NONE.or_cluster(ClusterAction))
        }
        Request::Fetch(_) => (Open, READ),
        Request::ListOffsets(it) if is_replica(it.replica_id) => (Open, DESCRIBED.or_cluster(ClusterAction)),
        Request::ListOffsets(_) => (Open, DESCRIBED),
        Request::OffsetForLeaderEpoch(_) => (Open, DESCRIBED.or_cluster(ClusterAction)),
        Request::InitProducerId(it) => match &it.transactional_id {
            Some(id) => (transaction(id), NONE),
            None => (Open, PRODUCE.or_cluster(IdempotentWrite)),
        },

        // Only brokers send the versions that have a list.
        Request::AddPartitionsToTxn(it) if !it.transactions.is_empty() => (cluster(ClusterAction), NONE.or_cluster(ClusterAction)),
        Request::AddPartitionsToTxn(it) => (transaction(&it.v3_and_below_transactional_id), PRODUCE),
        Request::AddOffsetsToTxn(it) => (transaction(&it.transactional_id), Each::of(&[(Group, Read)])),
        Request::TxnOffsetCommit(it) => (transaction(&it.transactional_id), Each::of(&[(Group, Read), (Topic, Read)])),
        Request::EndTxn(it) => (transaction(&it.transactional_id), NONE),
        Request::WriteTxnMarkers(_) => (Open, Each::of(&[(Cluster, ClusterAction)]).or_cluster(Alter)),
        Request::DescribeProducers(_) => (Open, READ),
        Request::DescribeTransactions(_) | Request::ListTransactions(_) => {
            (Open, Each::of(&[(TransactionalId, Describe), (Topic, Describe)]))
        }

        Request::Metadata(_) | Request::DescribeTopicPartitions(_) => (Open, DESCRIBED),
        Request::CreateTopics(_) => (Open, CREATE_TOPICS),
        Request::DeleteTopics(_) => (Open, Each::of(&[(Topic, Delete)]).or_cluster(Delete)),
        Request::CreatePartitions(_) => (Open, Each::of(&[(Topic, Alter)])),
        Request::DeleteRecords(_) => (Open, Each::of(&[(Topic, Delete)])),
        Request::DescribeLogDirs(it) if it.topics.as_ref().is_some_and(Vec::is_empty) => (OnClusterOrBroker(Describe), NONE),
        Request::DescribeLogDirs(_) => (cluster(Describe), DESCRIBED),
        Request::AlterReplicaLogDirs(_) => (cluster(Alter), NONE),

        Request::FindCoordinator(_) => {
            (Open, Each::of(&[(Group, Describe), (TransactionalId, Describe), (Cluster, ClusterAction)]))
        }
        Request::JoinGroup(it) => (group(Read, &it.group_id), NONE),
        Request::SyncGroup(it) => (group(Read, &it.group_id), NONE),
        Request::Heartbeat(it) => (group(Read, &it.group_id), NONE),
        Request::LeaveGroup(it) => (group(Read, &it.group_id), NONE),
        Request::OffsetCommit(it) => (group(Read, &it.group_id), READ),
        Request::OffsetDelete(it) => (group(Delete, &it.group_id), READ),
        Request::OffsetFetch(_) | Request::DescribeGroups(_) => {
            (Open, Each::of(&[(Group, Describe), (Topic, Describe)]))
        }
        Request::ListGroups(_) => (Open, Each::of(&[(Group, Describe)]).or_cluster(Describe)),
        Request::DeleteGroups(_) => (Open, Each::of(&[(Group, Delete)])),

        Request::DescribeConfigs(_) => {
            (Open, Each::of(&[(Topic, DescribeConfigs), (Group, DescribeConfigs), (Cluster, DescribeConfigs)]))
        }
        Request::AlterConfigs(_) | Request::IncrementalAlterConfigs(_) => {
            (Open, Each::of(&[(Topic, AlterConfigs), (Group, AlterConfigs), (Cluster, AlterConfigs)]))
        }
        Request::ListConfigResources(_) => (cluster(DescribeConfigs), DESCRIBED),
        Request::DescribeClientQuotas(_) => (cluster(DescribeConfigs), NONE),
        Request::AlterClientQuotas(_) => (cluster(AlterConfigs), NONE),
        Request::DescribeUserScramCredentials(_) | Request::DescribeAcls(_) => (cluster(Describe), NONE),
        Request::AlterUserScramCredentials(_) | Request::CreateAcls(_) | Request::DeleteAcls(_) => {
            (cluster(Alter), NONE)
        }

        Request::ListPartitionReassignments(_) | Request::DescribeQuorum(_) => (cluster(Describe), NONE),
        Request::ElectLeaders(_) | Request::AlterPartitionReassignments(_) | Request::UnregisterBroker(_) => {
            (cluster(Alter), NONE)
        }
    }
}

/// What a produce with a transactional batch needs too.
pub const TRANSACT: Each = Each::of(&[(TransactionalId, Write)]);

/// Also what a Metadata request needs in order to create a topic.
pub const CREATE_TOPICS: Each = Each::of(&[(Topic, Create)]).or_cluster(Create);

/// What DeleteTopics needs before it looks a name up.
pub const SEE_DELETED: Each = Each::of(&[(Topic, Describe)]).or_cluster(Delete);

/// What CreateTopics needs in order to show a new topic's size and settings.
pub const SHOW_CREATED: Each = Each::of(&[(Topic, DescribeConfigs)]);

/// The permit for the request's resources, or the code with which all of it is denied.
pub fn admit(access: Access, request: &Request) -> Result<Permit, ResponseError> {
    let (gate, each) = needs(request);
    match gate {
        Gate::Open => {}
        Gate::On(operation, resource) => access.check(operation, resource)?,
        Gate::OnClusterOrBroker(_) if access.allows(ClusterAction, Resource::CLUSTER) => {}
        Gate::OnClusterOrBroker(operation) => access.check(operation, Resource::CLUSTER)?,
    }
    Ok(Permit::new(access, each))
}

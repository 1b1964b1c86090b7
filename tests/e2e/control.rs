//! The requests that steer a cluster, and what a lone broker makes of them.

use std::path::Path;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;
use tailrace_kit::requests::name;
use tailrace_kit::{Backend, Client, TestBroker, Topic, outcome};
use tailrace_server::Broker;

pub const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

pub fn election(kind: i8, topic: &Topic, partitions: &[i32]) -> ElectLeadersRequest {
    let wanted = elect_leaders_request::TopicPartitions::default()
        .with_topic(topic.name.clone())
        .with_partitions(partitions.to_vec());
    ElectLeadersRequest::default()
        .with_election_type(kind)
        .with_topic_partitions(Some(vec![wanted]))
}

/// `None` cancels.
pub fn reassignment(
    topic: &Topic,
    moves: &[(i32, Option<&[i32]>)],
) -> AlterPartitionReassignmentsRequest {
    let partitions = moves.iter().map(|&(index, replicas)| {
        let replicas = replicas.map(|it| it.iter().copied().map(BrokerId).collect());
        ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
    });
    let wanted = ReassignableTopic::default().with_partitions(partitions.collect());
    AlterPartitionReassignmentsRequest::default()
        .with_topics(vec![wanted.with_name(topic.name.clone())])
}

pub fn listing(topic: &Topic, partitions: &[i32]) -> ListPartitionReassignmentsRequest {
    let wanted = ListPartitionReassignmentsTopics::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(partitions.to_vec());
    ListPartitionReassignmentsRequest::default().with_topics(Some(vec![wanted]))
}

pub fn relocation(path: &str, topic: &Topic, partitions: &[i32]) -> AlterReplicaLogDirsRequest {
    let wanted = alter_replica_log_dirs_request::AlterReplicaLogDirTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.to_vec());
    let dir = alter_replica_log_dirs_request::AlterReplicaLogDir::default()
        .with_path(path.to_owned().into());
    AlterReplicaLogDirsRequest::default().with_dirs(vec![dir.with_topics(vec![wanted])])
}

/// Asks for partition 0 to be in a directory.
pub fn relocate(client: &mut Client, path: &Path, topic: &Topic) -> Result<(), ResponseError> {
    let response = client.call(&relocation(path.to_str().unwrap(), topic, &[0]));
    outcome(response.results[0].partitions[0].error_code, ())
}

pub fn quorum() -> DescribeQuorumRequest {
    let wanted = describe_quorum_request::TopicData::default()
        .with_topic_name(name("__cluster_metadata"))
        .with_partitions(vec![Default::default()]);
    DescribeQuorumRequest::default().with_topics(vec![wanted])
}

pub fn unregistration(node: i32) -> UnregisterBrokerRequest {
    UnregisterBrokerRequest::default().with_broker_id(BrokerId(node))
}

pub fn feature_update(levels: &[(&'static str, i16)]) -> UpdateFeaturesRequest {
    let updates = levels.iter().map(|&(feature, level)| {
        update_features_request::FeatureUpdateKey::default()
            .with_feature(feature.into())
            .with_max_version_level(level)
    });
    UpdateFeaturesRequest::default().with_feature_updates(updates.collect())
}

/// Holds an election for partition 0.
pub fn elect(client: &mut Client, kind: i8, topic: &Topic) -> Result<(), ResponseError> {
    let response = client.call(&election(kind, topic, &[0]));
    outcome(response.error_code, ())?;
    outcome(response.replica_election_results[0].partition_result[0].error_code, ())
}

#[test]
fn request_of_several_calls_is_answered_in_its_order() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(2, &[]);
    let cases: [(i32, Option<&[i32]>, _); 4] = [
        (0, Some(&[1]), Ok(())),
        (2, Some(&[1]), Err(UnknownTopicOrPartition)),
        (1, None, Err(NoReassignmentInProgress)),
        (1, Some(&[1, 2]), Err(InvalidReplicaAssignment)),
    ];
    let cases = || cases.iter().chain(&cases[1..]).cycle().take(2500);
    let response =
        client.call(&reassignment(&topic, &Vec::from_iter(cases().map(|it| (it.0, it.1)))));
    let answers = response.responses[0].partitions.iter();
    let answers = answers.map(|it| (it.partition_index, outcome(it.error_code, ())));
    assert_eq!(Vec::from_iter(answers), Vec::from_iter(cases().map(|it| (it.0, it.2))));
}

#[test]
fn lone_broker_is_its_own_quorum_and_cannot_be_unregistered() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let mut client = broker.client();
    let before = client.call(&quorum()).topics.remove(0).partitions.remove(0);
    let topic = client.create_topic(1, &[]);
    let after = client.call(&quorum()).topics.remove(0).partitions.remove(0);
    assert!(after.high_watermark > before.high_watermark, "{after:?}");
    let voters = after.current_voters.iter().map(|it| (it.replica_id, it.log_end_offset));
    assert_eq!(Vec::from_iter(voters), [(after.leader_id, after.high_watermark)]);

    assert_eq!(client.call(&unregistration(1)).error_code, InvalidRequest.code());
    assert_eq!(elect(&mut client, PREFERRED, &topic), Err(ElectionNotNeeded));
}

#[test]
fn replica_is_confirmed_in_its_directory_and_not_moved_to_another() {
    let parent = tempfile::tempdir().unwrap();
    let dirs = ["a", "b"].map(|it| parent.path().join(it));
    let list = format!("{},{}", dirs[0].display(), dirs[1].display());
    let broker = Broker::builder().set("log.dirs", list).listen("127.0.0.1:0").start().unwrap();
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = client.create_topic(1, &[]);
    let holding = || dirs.each_ref().map(|it| topic.directory(it, 0).exists());
    let before = holding();
    let answers = dirs.each_ref().map(|it| relocate(&mut client, it, &topic));
    assert_eq!(answers, before.map(|holds| if holds { Ok(()) } else { Err(PolicyViolation) }));
    assert_ne!(before[0], before[1]);
    assert_eq!(holding(), before);
}

//! Metadata and DescribeCluster.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeClusterRequest, MetadataRequest};
use tailrace_kit::requests::{metadata, name, unique_name};
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends, outcome};
use uuid::Uuid;

on_both_backends!(
    every_version_describes_the_broker_and_a_topic,
    empty_list_means_all_topics_in_v0_and_none_later,
    topic_named_twice_is_described_once,
    topic_is_found_by_id,
    unknown_topic_is_created_only_if_the_request_allows,
    auto_creation_takes_num_partitions,
    auto_creation_can_be_turned_off,
    illegal_name_is_refused_and_not_created,
    authorized_operations_are_given_on_request,
    every_version_of_describe_cluster_agrees_with_metadata,
    describe_cluster_refuses_other_endpoint_types,
);

fn every_version_describes_the_broker_and_a_topic(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 3);
    let request = metadata(&[&topic.name]).with_allow_auto_topic_creation(true);
    for version in client.versions::<MetadataRequest>() {
        let response = client.call_version(&request, version);
        let ([node], [found]) = (&response.brokers[..], &response.topics[..]) else {
            panic!("v{version}: {response:?}");
        };
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
        assert_eq!((&node.rack, response.error_code), (&None, 0));
        assert_eq!(response.controller_id == node.node_id, version >= 1, "v{version}");
        assert_eq!(response.cluster_id.map(|id| id.len()), (version >= 2).then_some(22));
        assert_eq!((found.error_code, found.is_internal), (0, false));
        assert_eq!(found.name.as_ref(), Some(&topic.name));
        assert_eq!(found.topic_id, if version >= 10 { topic.id } else { Uuid::nil() });

        let mut indexes: Vec<_> = found.partitions.iter().map(|p| p.partition_index).collect();
        indexes.sort_unstable();
        assert_eq!(indexes, [0, 1, 2]);
        for partition in &found.partitions {
            assert_eq!((partition.error_code, partition.leader_id), (0, node.node_id));
            assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
            assert_eq!(partition.replica_nodes, [node.node_id]);
            assert_eq!(partition.isr_nodes, [node.node_id]);
            assert!(partition.offline_replicas.is_empty());
        }
    }
}

fn empty_list_means_all_topics_in_v0_and_none_later(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut lists_it = |topics, version| {
        let response =
            client.call_version(&MetadataRequest::default().with_topics(topics), version);
        response.topics.iter().any(|found| found.name.as_ref() == Some(&topic.name))
    };
    assert!(lists_it(Some(vec![]), 0));
    for version in [1, 13] {
        assert!(!lists_it(Some(vec![]), version));
        assert!(lists_it(None, version));
    }
}

fn topic_named_twice_is_described_once(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    assert_eq!(client.call(&metadata(&[&topic.name, &topic.name])).topics.len(), 1);
}

fn topic_is_found_by_id(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let by_id = |id| {
        let wanted = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
        MetadataRequest::default().with_topics(Some(vec![wanted]))
    };
    for version in 12..=13 {
        let found = client.call_version(&by_id(topic.id), version).topics.remove(0);
        assert_eq!((found.name.as_ref(), found.partitions.len()), (Some(&topic.name), 2));

        let id = Uuid::new_v4();
        let missing = client.call_version(&by_id(id), version).topics.remove(0);
        assert_eq!(outcome(missing.error_code, ()), Err(UnknownTopicId));
        assert_eq!((missing.name, missing.topic_id), (None, id));
    }
    // These versions have the field, but lookup by id came later.
    for version in 10..=11 {
        let refused = client.call_version(&by_id(topic.id), version).topics.remove(0);
        assert_eq!(outcome(refused.error_code, ()), Err(InvalidRequest));
    }
}

fn unknown_topic_is_created_only_if_the_request_allows(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let unwanted = unique_name();
    assert_eq!(client.describe(&unwanted), Err(UnknownTopicOrPartition));
    // Versions before 4 always allow it.
    for version in [0, 3, 4, 13] {
        let wanted = unique_name();
        let request = metadata(&[&wanted]).with_allow_auto_topic_creation(true);
        let first = outcome(client.call_version(&request, version).topics[0].error_code, ());
        assert!(matches!(first, Err(UnknownTopicOrPartition | LeaderNotAvailable)));
        let created = eventually("the topic exists", || client.describe(&wanted).ok());
        assert_eq!(created.partitions.len(), 1);
    }
    assert_eq!(client.describe(&unwanted), Err(UnknownTopicOrPartition));
}

fn auto_creation_takes_num_partitions(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("num.partitions", "5")]);
    let (mut client, wanted) = (broker.client(), unique_name());
    client.call(&metadata(&[&wanted]).with_allow_auto_topic_creation(true));
    let created = eventually("the topic exists", || client.describe(&wanted).ok());
    assert_eq!(created.partitions.len(), 5);
}

fn auto_creation_can_be_turned_off(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("auto.create.topics.enable", "false")]);
    let (mut client, wanted) = (broker.client(), unique_name());
    let response = client.call(&metadata(&[&wanted]).with_allow_auto_topic_creation(true));
    assert_eq!(outcome(response.topics[0].error_code, ()), Err(UnknownTopicOrPartition));
    // A creation begun above would have ended before this later one.
    client.create_topic(1, &[]);
    assert_eq!(client.describe(&wanted), Err(UnknownTopicOrPartition));
}

fn illegal_name_is_refused_and_not_created(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for illegal in ["../x", "", ".", "..", "a b", &"n".repeat(250)].map(name) {
        for allow in [true, false] {
            let request = metadata(&[&illegal]).with_allow_auto_topic_creation(allow);
            let found = client.call(&request).topics.remove(0);
            assert_eq!(outcome(found.error_code, ()), Err(InvalidTopicException), "{illegal:?}");
            assert_eq!((found.name.as_ref(), found.partitions.len()), (Some(&illegal), 0));
        }
    }
}

fn authorized_operations_are_given_on_request(backend: Backend) {
    const ALL_ON_TOPIC: i32 = 0b1101_1111_1000;
    const ALL_ON_CLUSTER: i32 = 0b1_1111_1010_0000;
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (asked, on_topic, on_cluster) in
        [(false, i32::MIN, i32::MIN), (true, ALL_ON_TOPIC, ALL_ON_CLUSTER)]
    {
        let request = metadata(&[&topic.name])
            .with_include_topic_authorized_operations(asked)
            .with_include_cluster_authorized_operations(asked);
        let response = client.call_version(&request, 10);
        assert_eq!(response.topics[0].topic_authorized_operations, on_topic);
        assert_eq!(response.cluster_authorized_operations, on_cluster);

        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(asked);
        assert_eq!(client.call(&request).cluster_authorized_operations, on_cluster);
    }
}

fn every_version_of_describe_cluster_agrees_with_metadata(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let expected = client.call(&metadata(&[]));
    for version in client.versions::<DescribeClusterRequest>() {
        let cluster = client.call_version(&DescribeClusterRequest::default(), version);
        assert_eq!((cluster.error_code, cluster.endpoint_type), (0, 1));
        assert_eq!(Some(cluster.cluster_id), expected.cluster_id);
        assert_eq!(cluster.controller_id, expected.controller_id);
        let [node] = &cluster.brokers[..] else { panic!("{:?}", cluster.brokers) };
        assert_eq!((node.broker_id, node.is_fenced), (expected.brokers[0].node_id, false));
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
    }
}

fn describe_cluster_refuses_other_endpoint_types(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for (endpoint_type, error) in [(2, MismatchedEndpointType), (9, UnsupportedEndpointType)] {
        let request = DescribeClusterRequest::default().with_endpoint_type(endpoint_type);
        assert_eq!(outcome(client.call(&request).error_code, ()), Err(error));
    }
}

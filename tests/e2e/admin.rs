//! CreatePartitions, DescribeTopicPartitions, and what clients may do to internal topics.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, DescribeTopicPartitionsRequest,
    FindCoordinatorRequest, TopicName,
};
use tailrace_kit::batches::batch;
use tailrace_kit::requests::*;
use tailrace_kit::{Backend, Client, TestBroker, eventually, on_both_backends, outcome};

on_both_backends!(
    every_version_adds_partitions,
    added_partitions_take_writes_at_once_and_survive_a_restart,
    bad_growth_is_refused_and_validation_adds_nothing,
    pages_cover_every_partition_once_in_order,
    brokers_limit_caps_a_page_of_all_topics,
    unknown_topic_and_stray_cursor_are_errors,
    internal_topic_is_marked_and_not_for_clients_to_create_grow_or_delete,
);

fn growth(name: &TopicName, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitionsTopic {
    let assignment = |ids: &&[i32]| {
        CreatePartitionsAssignment::default()
            .with_broker_ids(ids.iter().map(|&id| id.into()).collect())
    };
    CreatePartitionsTopic::default()
        .with_name(name.clone())
        .with_count(count)
        .with_assignments(assignments.map(|all| all.iter().map(assignment).collect()))
}

fn growing(topics: impl Into<Vec<CreatePartitionsTopic>>) -> CreatePartitionsRequest {
    CreatePartitionsRequest::default().with_topics(topics.into()).with_timeout_ms(30_000)
}

fn grow(client: &mut Client, request: &CreatePartitionsRequest) -> Result<(), ResponseError> {
    outcome(client.call(request).results[0].error_code, ())
}

fn paging(
    names: &[&TopicName],
    cursor: Option<(&TopicName, i32)>,
) -> DescribeTopicPartitionsRequest {
    let topics = names.iter().map(|&name| TopicRequest::default().with_name(name.clone()));
    let cursor = cursor.map(|(name, index)| {
        Cursor::default().with_topic_name(name.clone()).with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect()).with_cursor(cursor)
}

/// Follows the cursor. Each page is its partitions, as the name's last letter and the number.
fn pages(client: &mut Client, names: &[&TopicName], limit: i32) -> Vec<String> {
    let (mut pages, mut request) = (Vec::new(), paging(names, None));
    while pages.len() < 20 {
        let response = client.call(&request.with_response_partition_limit(limit));
        let partitions = response.topics.iter().flat_map(|topic| {
            let letter = topic.name.as_ref().unwrap().chars().last().unwrap();
            topic.partitions.iter().map(move |it| format!("{letter}{}", it.partition_index))
        });
        pages.push(partitions.collect::<Vec<_>>().join(" "));
        let Some(next) = response.next_cursor else { break };
        request = paging(names, Some((&next.topic_name, next.partition_index)));
    }
    pages
}

fn every_version_adds_partitions(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (count, version) in (2..).zip(client.versions::<CreatePartitionsRequest>()) {
        let assigned: Option<&[&[i32]]> = if version % 2 == 0 { Some(&[&[1]]) } else { None };
        let request = growing([growth(&topic.name, count, assigned)]);
        let result = client.call_version(&request, version).results.remove(0);
        assert_eq!((result.error_code, &result.name), (0, &topic.name), "v{version}");
        eventually("the partition has a leader", || client.fetch(&topic, count - 1, 0).ok());
        assert_eq!(client.describe(&topic.name).unwrap().partitions.len(), count as usize);
    }
}

fn added_partitions_take_writes_at_once_and_survive_a_restart(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["old"])).unwrap();
    grow(&mut client, &growing([growth(&topic.name, 3, None)])).unwrap();
    (0..3).for_each(|index| _ = client.produce(&topic, index, batch(&["new"])).unwrap());
    let broker = broker.restart(backend);
    let mut client = broker.client();
    let values = [0, 1, 2].map(|index| client.read_all(&topic, index).join(" "));
    assert_eq!(values, ["old new", "new", "new"]);
}

fn bad_growth_is_refused_and_validation_adds_nothing(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let to = |count, assignments| growth(&topic.name, count, assignments);
    for (topics, expected) in [
        (vec![to(2, None)], InvalidPartitions),
        (vec![to(-1, None)], InvalidPartitions),
        (vec![to(4, Some(&[&[1]]))], InvalidReplicaAssignment),
        (vec![to(3, Some(&[&[7]]))], InvalidReplicaAssignment),
        (vec![to(3, None), to(4, None)], InvalidRequest),
        (vec![growth(&unique_name(), 3, None)], UnknownTopicOrPartition),
    ] {
        assert_eq!(grow(&mut client, &growing(topics)), Err(expected));
    }
    grow(&mut client, &growing([to(3, None)]).with_validate_only(true)).unwrap();
    assert_eq!(client.describe(&topic.name).unwrap().partitions.len(), 2);
}

fn pages_cover_every_partition_once_in_order(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let stem = unique_name();
    let [a, b] = ["a", "b"].map(|letter| name(&format!("{}{letter}", stem.as_str())));
    let topic = client.create_named(&a, 3, &[]);
    client.create_named(&b, 2, &[]);
    assert_eq!(pages(&mut client, &[&b, &a], 2), ["a0 a1", "a2 b0", "b1"]);
    assert_eq!(pages(&mut client, &[&b, &a, &a], 3), ["a0 a1 a2", "b0 b1"]);
    assert_eq!(pages(&mut client, &[&b], 0), ["b0", "b1"]);

    let found = client.call(&paging(&[&a], None)).topics.remove(0);
    assert_eq!((found.error_code, found.topic_id, found.is_internal), (0, topic.id, false));
    let first = &found.partitions[0];
    assert_eq!((first.leader_id.0, first.leader_epoch, first.isr_nodes.len()), (1, 0, 1));
}

fn brokers_limit_caps_a_page_of_all_topics(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("max.request.partition.size.limit", "2")]);
    let mut client = broker.client();
    for (letter, partitions) in [("c", 1), ("a", 2), ("b", 3)] {
        client.create_named(&name(letter), partitions, &[]);
    }
    assert_eq!(pages(&mut client, &[], i32::MAX), ["a0 a1", "b0 b1", "b2 c0"]);
}

fn unknown_topic_and_stray_cursor_are_errors(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let (known, unknown) = (&topic.name, &unique_name());
    for (request, expected) in [
        (paging(&[unknown], None), Err(UnknownTopicOrPartition)),
        (paging(&[&name("a b")], None), Err(InvalidTopicException)),
        (paging(&[known], Some((unknown, 0))), Err(InvalidRequest)),
        (paging(&[known], Some((known, -1))), Err(InvalidRequest)),
    ] {
        let found = client.call(&request).topics.remove(0);
        assert_eq!(outcome(found.error_code, ()), expected);
    }
}

fn internal_topic_is_marked_and_not_for_clients_to_create_grow_or_delete(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.topic.num.partitions", "1")]);
    let (mut client, offsets) = (broker.client(), name("__consumer_offsets"));
    let refused = InvalidRequest.code();
    let created = client.call(&create_topics([new_topic(&offsets, 1, &[])]));
    assert_eq!(created.topics[0].error_code, refused);

    client.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec!["group".into()]));
    let topic = eventually("the coordinator has its topic", || client.describe(&offsets).ok());
    assert!(topic.is_internal && client.call(&paging(&[&offsets], None)).topics[0].is_internal);
    assert_eq!(grow(&mut client, &growing([growth(&offsets, 2, None)])), Err(InvalidRequest));
    let by_id = DeleteTopicState::default().with_name(None).with_topic_id(topic.topic_id);
    let by_id = DeleteTopicsRequest::default().with_topics(vec![by_id]);
    for request in [delete_topic(&offsets, 6), by_id] {
        assert_eq!(client.call(&request).responses[0].error_code, refused);
    }
    assert_eq!(client.describe(&offsets).unwrap().partitions.len(), 1);
}

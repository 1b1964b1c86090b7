//! `__consumer_offsets`, and what a restart keeps.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{GroupId, JoinGroupRequest};
use tailrace_kit::requests::name;
use tailrace_kit::{Backend, TestBroker, Topic, eventually, on_both_backends};

use super::calls::{Group, noted};

on_both_backends!(
    topic_is_made_on_first_use_and_a_group_lands_where_kafka_puts_it,
    members_and_offsets_outlive_a_restart_and_deleted_ones_stay_gone,
    log_of_many_segments_and_reads_is_loaded_whole,
    shutdown_answers_a_waiting_join,
);

const NO_DELAY: (&str, &str) = ("group.initial.rebalance.delay.ms", "0");

fn topic_is_made_on_first_use_and_a_group_lands_where_kafka_puts_it(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let (mut client, name) = (broker.client(), name("__consumer_offsets"));
    assert_eq!(client.describe(&name).err(), Some(UnknownTopicOrPartition));
    let mut group = Group::at(&broker, &GroupId("hello".into()));
    let described = client.describe(&name).unwrap();
    assert_eq!(described.partitions.len(), 50);
    group.commit(&client.create_topic(1, &[]), 1).unwrap();
    let offsets = Topic { name, id: described.topic_id };
    let written: Vec<i32> = (0..50).filter(|&it| client.end_offset(&offsets, it) > 0).collect();
    assert_eq!(written, [22]);
}

fn members_and_offsets_outlive_a_restart_and_deleted_ones_stay_gone(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[NO_DELAY]);
    let (mut group, mut deleted) = (Group::new(&broker), Group::new(&broker));
    let [kept, dropped] = [1, 1].map(|partitions| group.client.create_topic(partitions, &[]));
    for (topic, offset) in [(&kept, 1), (&kept, 2), (&dropped, 3)] {
        group.commit(topic, offset).unwrap();
        deleted.commit(topic, offset).unwrap();
    }
    group.delete_offset(&dropped).unwrap().unwrap();
    deleted.delete(2).unwrap();
    let (member, before) = (group.form(), group.describe(6));

    let broker = broker.restart(backend);
    let (mut group, mut deleted) = (Group::at(&broker, &group.id), Group::at(&broker, &deleted.id));
    assert_eq!((group.describe(6), group.offsets()), (before, noted(&[2])));
    assert_eq!(group.heartbeat(&member, 1), Ok(()));
    assert_eq!(group.client.call(&group.join_request(&member)).generation_id, 2);
    assert_eq!((deleted.state().as_str(), deleted.offsets()), ("Dead", noted(&[])));
}

fn log_of_many_segments_and_reads_is_loaded_whole(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.topic.segment.bytes", "1500000")]);
    let mut group = Group::new(&broker);
    let topic = group.client.create_topic(10, &[]);
    for round in 0..100 {
        // A partition is written for the last time in every tenth round.
        let offsets: Vec<_> = (round / 10..10).map(|it| (it, round.into())).collect();
        let mut request = group.commit_request(&topic, &offsets);
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some("x".repeat(4096).into());
        }
        assert!(group.send_commit(&request, 9).iter().all(Result::is_ok));
    }
    let broker = broker.restart(backend);
    let loaded = Group::at(&broker, &group.id).offsets().into_iter().map(|it| it.0);
    assert_eq!(loaded.collect::<Vec<_>>(), (9..100).step_by(10).collect::<Vec<_>>());
}

fn shutdown_answers_a_waiting_join(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[NO_DELAY]);
    let mut one = Group::new(&broker);
    let (a, mut two) = (one.form(), Group::at(&broker, &one.id));
    let b = two.invitation();
    let joining = two.client.send(&two.join_request(&b));
    eventually("the join is waiting", || one.heartbeat(&a, 1).err());
    drop(broker);
    assert_eq!(two.client.receive::<JoinGroupRequest>(joining).error_code, NotCoordinator.code());
}

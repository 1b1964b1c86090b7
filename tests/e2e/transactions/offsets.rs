//! A group's offsets in a transaction.

use kafka_protocol::ResponseError::*;
use tailrace_kit::{Backend, TestBroker, on_both_backends};

use super::calls::*;
use super::reader::position;
use crate::groups::calls::Group;

on_both_backends!(
    offset_is_unstable_until_its_transaction_ends,
    offset_stays_undecided_across_a_restart,
    offset_needs_an_open_transaction_and_a_current_member,
);

fn offset_is_unstable_until_its_transaction_ends(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let (other, client) = (client.create_topic(1, &[]), &mut client);
    for protocol in PROTOCOLS {
        let (mut group, mut producer) = (Group::new(&broker), Producer::start(client, protocol));
        group.commit(&other, 1).unwrap();
        for (offset, is_commit, before, after) in
            [(5, ABORT, -1, -1), (6, COMMIT, -1, 6), (7, ABORT, 6, 6)]
        {
            producer.stage(client, &group.id, &topic, offset);
            assert_eq!(position(client, &group.id, &topic, true), Err(UnstableOffsetCommit));
            assert_eq!(position(client, &group.id, &topic, false), Ok(before));
            assert_eq!(position(client, &group.id, &other, true), Ok(1));
            producer.finish(client, is_commit);
            assert_eq!(position(client, &group.id, &topic, true), Ok(after));
        }

        // Of two commits, the one that was sent last counts.
        producer.stage(client, &group.id, &topic, 8);
        group.commit(&topic, 9).unwrap();
        producer.finish(client, COMMIT);
        assert_eq!(position(client, &group.id, &topic, true), Ok(9));
    }
}

fn offset_stays_undecided_across_a_restart(backend: Backend) {
    let settings =
        [("offsets.topic.num.partitions", "1"), ("transaction.state.log.num.partitions", "1")];
    let broker = TestBroker::embedded(backend, &settings);
    let client = &mut broker.client();
    let (topic, mut open) = (client.create_topic(1, &[]), Vec::new());
    for (protocol, is_commit) in PROTOCOLS.into_iter().flat_map(|it| [(it, COMMIT), (it, ABORT)]) {
        let (group, mut producer) = (Group::new(&broker).id, Producer::start(client, protocol));
        producer.stage(client, &group, &topic, 1);
        producer.finish(client, COMMIT);
        producer.stage(client, &group, &topic, 2);
        open.push((group, producer, is_commit));
    }

    let broker = broker.restart(backend);
    let client = &mut broker.client();
    for (group, producer, is_commit) in &mut open {
        assert_eq!(position(client, group, &topic, true), Err(UnstableOffsetCommit));
        assert_eq!(position(client, group, &topic, false), Ok(1));
        producer.finish(client, *is_commit);
        assert_eq!(position(client, group, &topic, true), Ok(1 + i64::from(*is_commit)));
    }

    let broker = broker.restart(backend);
    for (group, _, is_commit) in open {
        assert_eq!(
            position(&mut broker.client(), &group, &topic, true),
            Ok(1 + i64::from(is_commit))
        );
    }
}

fn offset_needs_an_open_transaction_and_a_current_member(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("group.initial.rebalance.delay.ms", "0")]);
    let (client, mut group) = (&mut broker.client(), Group::new(&broker));
    let (topic, member) = (client.create_topic(1, &[]), group.form());
    let mut producer = Producer::start(client, Protocol::V1);
    let plain = producer.offset_request(&group.id, &topic, 5);
    let from = |member, generation| {
        plain.clone().with_member_id(member).with_generation_id_or_member_epoch(generation)
    };
    assert_eq!(producer.send_offset(client, &from(member.clone(), 1)), Err(TransactionAbortable));

    producer.add_group(client, &group.id).unwrap();
    assert_eq!(producer.send_offset(client, &from(member.clone(), 0)), Err(IllegalGeneration));
    assert_eq!(producer.send_offset(client, &from("stranger".into(), 1)), Err(UnknownMemberId));
    assert_eq!(position(client, &group.id, &topic, true), Ok(-1));
    assert_eq!(producer.send_offset(client, &from(member, 1)), Ok(()));
    producer.finish(client, COMMIT);
    assert_eq!(position(client, &group.id, &topic, true), Ok(5));
}

//! InitProducerId, and the sequence checks on idempotent producers.

mod order;

use std::collections::HashSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tailrace_kit::batches::{batch, now_ms, sequenced};
use tailrace_kit::requests::{init_producer_id, produce};
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends, outcome};

on_both_backends!(
    every_version_gives_a_new_id_at_epoch_0,
    producer_that_names_its_old_id_gets_a_new_one,
    malformed_init_is_refused,
    any_of_the_last_five_batches_returns_its_first_offset,
    duplicate_in_flight_shares_the_originals_offset,
    duplicate_returns_the_originals_append_time,
    gap_or_overlap_is_refused,
    refused_batch_does_not_use_up_its_sequence,
    new_epoch_starts_at_sequence_0_and_fences_the_old,
    unknown_producer_may_start_at_any_sequence,
    sequence_wraps_around,
    producers_and_partitions_count_apart,
);

fn every_version_gives_a_new_id_at_epoch_0(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut seen = HashSet::from([broker.client().new_producer()]);
    for version in broker.client().versions::<InitProducerIdRequest>() {
        let response = broker.client().call_version(&init_producer_id(), version);
        assert_eq!((response.error_code, response.producer_epoch), (0, 0), "v{version}");
        assert!(response.producer_id.0 >= 0 && seen.insert(response.producer_id.0));
    }
}

fn producer_that_names_its_old_id_gets_a_new_one(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let old = client.new_producer();
    let renewed =
        client.call(&init_producer_id().with_producer_id(old.into()).with_producer_epoch(0));
    assert_eq!((renewed.error_code, renewed.producer_epoch), (0, 0));
    assert_ne!(renewed.producer_id.0, old);
}

fn malformed_init_is_refused(backend: Backend) {
    let broker = TestBroker::any(backend);
    for request in [
        init_producer_id().with_producer_id(5.into()),
        init_producer_id().with_producer_epoch(5),
        init_producer_id().with_transactional_id(Some(Default::default())),
    ] {
        let response = broker.client().call(&request);
        assert_eq!(outcome(response.error_code, ()), Err(InvalidRequest), "{request:?}");
    }
}

fn any_of_the_last_five_batches_returns_its_first_offset(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let producer = client.new_producer();
    let nth = |n: i32| sequenced(producer, 0, 2 * n, &["a", "b"]);
    client.produce(&topic, 0, batch(&["so that offsets differ from sequences"])).unwrap();
    for n in 0..6 {
        client.produce(&topic, 0, nth(n)).unwrap();
    }
    let mut retrying = broker.client();
    for n in 1..6 {
        assert_eq!(retrying.produce(&topic, 0, nth(n)), Ok(i64::from(2 * n + 1)));
    }
    assert_eq!(retrying.produce(&topic, 0, nth(0)), Err(OutOfOrderSequenceNumber));
    assert_eq!(retrying.produce(&topic, 0, nth(6)), Ok(13));
}

fn duplicate_in_flight_shares_the_originals_offset(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("flush.messages", "1")]);
    let producer = client.new_producer();
    let sequences = [0, 0, 1, 0, 1, 2, 2];
    let sent =
        sequences.map(|n| client.send(&produce(&topic, [(0, sequenced(producer, 0, n, &["a"]))])));
    for (id, sequence) in sent.into_iter().zip(sequences) {
        let response = client.receive::<ProduceRequest>(id);
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(outcome(answer.error_code, answer.base_offset), Ok(sequence.into()));
    }
    assert_eq!(client.end_offset(&topic, 0), 3);
}

fn duplicate_returns_the_originals_append_time(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    let sent = sequenced(client.new_producer(), 0, 0, &["a"]);
    let original = client.produce_in_full(&topic, 0, sent.clone());
    let later = || (now_ms() > original.log_append_time_ms).then_some(());
    eventually("the clock moves", later);
    assert_eq!(client.produce_in_full(&topic, 0, sent), original);
}

fn gap_or_overlap_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let producer = client.new_producer();
    let mut send =
        |sequence, values| client.produce(&topic, 0, sequenced(producer, 0, sequence, values));
    assert_eq!(send(0, &["a", "b"]), Ok(0));
    assert_eq!(send(3, &["gap"]), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(1, &["b", "overlap"]), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(0, &["a"]), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(2, &["c"]), Ok(2));
    assert_eq!(client.read_all(&topic, 0), ["a", "b", "c"]);
}

fn refused_batch_does_not_use_up_its_sequence(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("max.message.bytes", "200")]);
    let producer = client.new_producer();
    let mut send = |sequence, value: &str| {
        client.produce(&topic, 0, sequenced(producer, 0, sequence, &[value]))
    };
    assert_eq!(send(0, "a"), Ok(0));
    assert_eq!(send(1, &"x".repeat(200)), Err(MessageTooLarge));
    assert_eq!(send(2, "c"), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(1, "b"), Ok(1));
}

fn new_epoch_starts_at_sequence_0_and_fences_the_old(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let producer = client.new_producer();
    let mut send =
        |epoch, sequence| client.produce(&topic, 0, sequenced(producer, epoch, sequence, &["a"]));
    assert_eq!(send(0, 0), Ok(0));
    assert_eq!(send(1, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(0, 1), Ok(1));
    assert_eq!(send(3, 0), Ok(2));
    assert_eq!(send(0, 2), Err(InvalidProducerEpoch));
    assert_eq!(send(0, 1), Err(InvalidProducerEpoch));
    assert_eq!(send(3, 1), Ok(3));
}

fn unknown_producer_may_start_at_any_sequence(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (producer, end) in [(client.new_producer(), 0), (client.new_producer(), 2)] {
        assert_eq!(client.produce(&topic, 0, sequenced(producer, 2, 40, &["a"])), Ok(end));
        assert_eq!(client.produce(&topic, 0, sequenced(producer, 2, 41, &["b"])), Ok(end + 1));
    }
}

fn sequence_wraps_around(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    for (first, next) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
        let (producer, end) = (client.new_producer(), client.end_offset(&topic, 0));
        let mut send =
            |sequence| client.produce(&topic, 0, sequenced(producer, 0, sequence, &["a", "b"]));
        assert_eq!([send(first), send(next), send(first)], [Ok(end), Ok(end + 2), Ok(end)]);
    }
}

fn producers_and_partitions_count_apart(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    for (producer, offset) in [(client.new_producer(), 0), (client.new_producer(), 1)] {
        for partition in 0..2 {
            let first = sequenced(producer, 0, 0, &["a"]);
            assert_eq!(client.produce(&topic, partition, first), Ok(offset));
        }
    }
}

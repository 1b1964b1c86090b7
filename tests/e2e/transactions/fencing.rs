//! Writes and endings that come from the wrong producer, or at the wrong time.

use kafka_protocol::ResponseError::*;
use tailrace_kit::batches::sequenced;
use tailrace_kit::requests::{LATEST, name};
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends, outcome};

use super::calls::*;
use super::reader::*;
use crate::groups::calls::Group;

on_both_backends!(
    new_producer_aborts_the_old_ones_transaction_and_fences_it,
    transaction_that_outlasts_its_timeout_is_aborted,
    idle_id_expires_but_not_one_with_an_open_transaction,
    write_in_no_open_transaction_is_refused_and_leaves_nothing,
    repeated_ending_gets_the_same_answer,
    delayed_requests_cannot_touch_the_next_transaction,
);

/// In Kafka, the old one's InitProducerId would abort the new one's transaction.
fn new_producer_aborts_the_old_ones_transaction_and_fences_it(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        let (topic, mut old) = (client.create_topic(2, &[]), Producer::start(client, protocol));
        old.write(client, &topic, 0, "old");
        let mut new = old.successor(client);
        assert!(new.id == old.id && new.epoch > old.epoch);
        assert_eq!(log(client, &topic, 0), ["old", "ABORT"]);

        new.write(client, &topic, 0, "new");
        // Partition 1 has had no marker, so only the coordinator knows.
        for partition in 0..2 {
            assert_eq!(old.produce(client, &topic, partition, "zombie"), Err(InvalidProducerEpoch));
        }
        assert_eq!([COMMIT, ABORT].map(|it| old.end(client, it)), [Err(ProducerFenced); 2]);
        assert_eq!(old.init(client), Err(ProducerFenced));
        new.finish(client, COMMIT);
        assert_eq!(committed(client, &topic, 0, 0), ["new"]);
        assert_eq!(client.end_offset(&topic, 1), 0);
    }
}

fn transaction_that_outlasts_its_timeout_is_aborted(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("transaction.max.timeout.ms", "700000")]);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        // On a busy machine, the time may be up before the record is written.
        let (topic, mut producer) = eventually("a record is written in time", || {
            let topic = client.create_topic(1, &[]);
            let mut producer =
                Producer { timeout_ms: 300, ..Producer::new(protocol) }.successor(client);
            producer.add(client, &topic, 0).unwrap();
            producer.produce(client, &topic, 0, "slow").is_ok().then_some((topic, producer))
        });
        producer.await_state(client, "CompleteAbort");
        assert_eq!(log(client, &topic, 0), ["slow", "ABORT"]);
        assert_eq!(producer.produce(client, &topic, 0, "late"), Err(InvalidProducerEpoch));
        let endings = match protocol {
            Protocol::V1 => [Err(ProducerFenced); 2],
            Protocol::V2 => [Err(InvalidTxnState), Ok(())],
        };
        assert_eq!([COMMIT, ABORT].map(|it| producer.clone().end(client, it)), endings);

        for timeout_ms in [0, 700_001] {
            assert_eq!(
                Producer { timeout_ms, ..producer.clone() }.init(client),
                Err(InvalidTransactionTimeout)
            );
        }
        producer.timeout_ms = 700_000;
        producer.init(client).unwrap();
        producer.write(client, &topic, 0, "in time");
        producer.finish(client, COMMIT);
        assert_eq!(committed(client, &topic, 0, 0), ["in time"]);
    }
}

fn idle_id_expires_but_not_one_with_an_open_transaction(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let client = &mut broker.client();
    let topic = client.create_topic(1, &[]);
    let [mut busy, mut idle] = [Protocol::V2, Protocol::V1].map(|it| Producer::start(client, it));
    busy.write(client, &topic, 0, "busy");
    idle.write(client, &topic, 0, "idle");
    idle.finish(client, COMMIT);

    let broker = broker.restart_with(backend, &[("transactional.id.expiration.ms", "100")]);
    let client = &mut broker.client();
    eventually("the id expires", || {
        (idle.describe(client) == Err(TransactionalIdNotFound)).then_some(())
    });
    assert_eq!(idle.add(client, &topic, 0), Err(InvalidProducerIdMapping));
    assert_eq!(busy.state(client), "Ongoing");

    let broker = broker.restart(backend);
    let client = &mut broker.client();
    assert_eq!(idle.describe(client), Err(TransactionalIdNotFound));
    let next = idle.successor(client);
    assert!(next.id != idle.id && next.epoch == 0);
    busy.finish(client, COMMIT);
    assert_eq!(committed(client, &topic, 0, 0), ["busy", "idle"]);
}

fn write_in_no_open_transaction_is_refused_and_leaves_nothing(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let client = &mut client;
    let mut producer = Producer::start(client, Protocol::V1);
    assert_eq!(producer.produce(client, &topic, 0, "never begun"), Err(TransactionAbortable));
    let older = client.call_version(&producer.produce_request(&topic, 0, "older client"), 9);
    assert_eq!(
        outcome(older.responses[0].partition_responses[0].error_code, ()),
        Err(InvalidTxnState)
    );

    producer.write(client, &topic, 0, "a");
    assert_eq!(producer.produce(client, &topic, 1, "not added"), Err(TransactionAbortable));
    let outside = sequenced(producer.id, producer.epoch, 1, &["not transactional"]);
    assert_eq!(client.produce(&topic, 0, outside), Err(InvalidTxnState));
    producer.finish(client, COMMIT);
    assert_eq!(producer.produce(client, &topic, 0, "after the end"), Err(TransactionAbortable));

    for protocol in PROTOCOLS {
        let mut impostor = Producer { protocol, ..producer.impostor() };
        assert_eq!(
            impostor.produce(client, &topic, 1, "other producer"),
            Err(InvalidProducerIdMapping)
        );
        let mut unknown = Producer { id: producer.id, epoch: 0, ..Producer::new(protocol) };
        assert_eq!(unknown.produce(client, &topic, 1, "other id"), Err(InvalidProducerIdMapping));
    }
    assert_eq!(log(client, &topic, 0), ["a", "COMMIT"]);
    assert_eq!([0, 1].map(|it| find(client, &topic, it, LATEST)), [Ok(2), Ok(0)]);
    assert_eq!((client.end_offset(&topic, 1), &*producer.state(client)), (0, "CompleteCommit"));
}

fn repeated_ending_gets_the_same_answer(backend: Backend) {
    let broker = TestBroker::any(backend);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        let (topic, mut producer) =
            (client.create_topic(1, &[]), Producer::start(client, protocol));
        for is_commit in [COMMIT, ABORT] {
            producer.write(client, &topic, 0, "a");
            let mut again = producer.clone();
            producer.finish(client, is_commit);
            assert_eq!(again.end(client, !is_commit), Err(InvalidTxnState));
            assert_eq!(again.end(client, is_commit), Ok(()));
            assert_eq!((again.id, again.epoch), (producer.id, producer.epoch));
        }
        assert_eq!(log(client, &topic, 0), ["a", "COMMIT", "a", "ABORT"]);
    }
}

fn delayed_requests_cannot_touch_the_next_transaction(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.topic.num.partitions", "1")]);
    let (client, internal) = (&mut broker.client(), name("__consumer_offsets"));
    for (first, second) in [(ABORT, COMMIT), (COMMIT, ABORT)] {
        let (topic, group) = (client.create_topic(2, &[]), Group::new(&broker).id);
        let mut producer = Producer::start(client, Protocol::V2);
        producer.write(client, &topic, 0, "first");
        producer.stage(client, &group, &topic, 1);
        let mut delayed = producer.clone();
        producer.finish(client, first);

        // They must not begin the next transaction, nor join it.
        for state in [producer.state(client), "Ongoing".into()] {
            if state == "Ongoing" {
                producer.write(client, &topic, 0, "second");
                producer.stage(client, &group, &topic, 2);
            }
            for partition in 0..2 {
                assert_eq!(
                    delayed.produce(client, &topic, partition, "delayed"),
                    Err(InvalidProducerEpoch)
                );
            }
            let offset = delayed.offset_request(&group, &topic, 99);
            assert_eq!(delayed.send_offset(client, &offset), Err(InvalidProducerEpoch));
            assert_eq!(producer.state(client), state);
        }
        assert_eq!([first, second].map(|it| delayed.end(client, it)), [Err(ProducerFenced); 2]);
        // The first transaction's marker has the second's epoch.
        for name in [&topic.name, &internal] {
            let marker = from_coordinator(producer.marker_request(name, 0, first), first);
            assert_eq!(send_marker(client, &marker), Err(InvalidProducerEpoch));
        }
        assert_eq!((&*producer.state(client), find(client, &topic, 0, LATEST)), ("Ongoing", Ok(2)));
        assert_eq!(position(client, &group, &topic, true), Err(UnstableOffsetCommit));

        producer.finish(client, second);
        let (value, offset) = if first == COMMIT { ("first", 1) } else { ("second", 2) };
        assert_eq!(committed(client, &topic, 0, 0), [value]);
        assert_eq!(position(client, &group, &topic, true), Ok(offset));
        assert_eq!([0, 1].map(|it| client.end_offset(&topic, it)), [4, 0]);
    }
}

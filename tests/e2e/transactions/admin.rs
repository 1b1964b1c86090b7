//! What an operator sees of transactions, and the abort of one that hangs.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ListTransactionsRequest;
use tailrace_kit::batches::now_ms;
use tailrace_kit::http::LISTENER;
use tailrace_kit::requests::FOREVER_MS;
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends, outcome};

use super::calls::*;
use super::reader::*;

on_both_backends!(
    transaction_is_described_through_its_course,
    listing_is_filtered_by_state_producer_age_and_pattern,
    operator_finds_an_open_transaction_in_a_partition_and_aborts_it,
    age_of_the_oldest_open_transaction_is_measured,
);

fn transaction_is_described_through_its_course(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 3);
    let client = &mut client;
    let mut producer = Producer::start(client, Protocol::V2);
    assert_eq!(Producer::new(Protocol::V2).describe(client), Err(TransactionalIdNotFound));
    let empty = producer.describe(client).unwrap();
    assert_eq!((&*empty.transaction_state, empty.transaction_start_time_ms), ("Empty", -1));

    let before_ms = now_ms();
    producer.write(client, &topic, 2, "a");
    producer.write(client, &topic, 0, "b");
    let mut open = producer.describe(client).unwrap();
    assert_eq!((&*open.transaction_state, open.transaction_timeout_ms), ("Ongoing", FOREVER_MS));
    assert_eq!((open.producer_id.0, open.producer_epoch), (producer.id, 0));
    assert!((before_ms..=now_ms()).contains(&open.transaction_start_time_ms));
    open.topics[0].partitions.sort_unstable();
    assert_eq!(
        Vec::from_iter(open.topics.into_iter().map(|it| (it.topic, it.partitions))),
        [(topic.name, vec![0, 2])]
    );

    producer.finish(client, COMMIT);
    let ended = producer.describe(client).unwrap();
    assert_eq!((ended.producer_epoch, ended.topics.len()), (1, 0));
}

fn listing_is_filtered_by_state_producer_age_and_pattern(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let client = &mut broker.client();
    let topic = client.create_topic(1, &[]);
    let [mut done, idle, mut open] = ["done", "idle", "open"].map(|name| {
        let name = kafka_protocol::messages::TransactionalId(name.into());
        Producer { name, ..Producer::new(Protocol::V2) }.successor(client)
    });
    done.write(client, &topic, 0, "a");
    done.finish(client, COMMIT);
    open.write(client, &topic, 0, "b");

    let mut list = |request: ListTransactionsRequest| {
        patiently(|| {
            let response = client.call(&request);
            let listed = response
                .transaction_states
                .iter()
                .map(|it| format!("{} {}", it.transactional_id.0, it.transaction_state));
            let unknown = response.unknown_state_filters.iter().map(|it| format!("{it}?"));
            outcome(response.error_code, Vec::from_iter(listed.chain(unknown)).join(", "))
        })
    };
    let all = ListTransactionsRequest::default;
    assert_eq!(list(all()).unwrap(), "done CompleteCommit, idle Empty, open Ongoing");
    assert_eq!(
        list(all().with_state_filters(vec!["Ongoing".into(), "Odd".into()])).unwrap(),
        "open Ongoing, Odd?"
    );
    assert_eq!(list(all().with_producer_id_filters(vec![idle.id.into()])).unwrap(), "idle Empty");
    let older_than =
        |age_ms| all().with_state_filters(vec!["Ongoing".into()]).with_duration_filter(age_ms);
    assert_eq!(list(older_than(FOREVER_MS.into())).unwrap(), "");
    eventually("the open one is old enough", || {
        (list(older_than(5)).unwrap() == "open Ongoing").then_some(())
    });
    let like = |pattern: &'static str| all().with_transactional_id_pattern(Some(pattern.into()));
    assert_eq!(list(like("d.*|pen")).unwrap(), "done CompleteCommit");
    assert_eq!(list(like("(")), Err(InvalidRegularExpression));
}

/// Each producer's id, epoch, last sequence, and the start of its open transaction.
fn producers(client: &mut Client, topic: &Topic) -> Vec<(i64, i32, i32, i64)> {
    let partition =
        client.call(&producers_request(topic, &[0])).topics.remove(0).partitions.remove(0);
    assert_eq!(partition.error_code, 0);
    let active = partition.active_producers.into_iter();
    let mut all = Vec::from_iter(active.map(|it| {
        (it.producer_id.0, it.producer_epoch, it.last_sequence, it.current_txn_start_offset)
    }));
    all.sort_unstable();
    all
}

fn operator_finds_an_open_transaction_in_a_partition_and_aborts_it(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let client = &mut client;
    let [mut done, mut stuck] = [Protocol::V2, Protocol::V1].map(|it| Producer::start(client, it));
    done.write(client, &topic, 0, "done");
    stuck.write(client, &topic, 0, "stuck");
    stuck.write(client, &topic, 0, "stuck");
    done.finish(client, COMMIT);
    assert_eq!(producers(client, &topic), [(done.id, 1, -1, -1), (stuck.id, 0, 1, 1)]);
    let unknown = client.call(&producers_request(&topic, &[9])).topics[0].partitions[0].error_code;
    assert_eq!(outcome(unknown, ()), Err(UnknownTopicOrPartition));

    assert_eq!(send_marker(client, &stuck.marker_request(&topic.name, 0, ABORT)), Ok(()));
    assert_eq!(producers(client, &topic)[1], (stuck.id, 0, 1, -1));
    await_stable(client, &topic, 5);
    assert_eq!(committed(client, &topic, 0, 0), ["done"]);
}

fn age_of_the_oldest_open_transaction_is_measured(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER]);
    let age = || {
        eventually("the age is scraped", || {
            broker.metrics().find("tailrace_oldest_open_transaction_seconds", &[])
        })
    };
    let client = &mut broker.client();
    let topic = client.create_topic(2, &[]);
    let [mut old, mut young] = PROTOCOLS.map(|it| Producer::start(client, it));
    assert_eq!(age(), 0.0);

    old.write(client, &topic, 1, "a");
    let reached = eventually("the age grows", || Some(age()).filter(|&it| it > 0.2));
    let since_ms = now_ms();
    young.write(client, &topic, 0, "b");
    assert!(age() >= reached);
    old.finish(client, COMMIT);
    assert!(age() <= (now_ms() - since_ms + 1) as f64 / 1000.0);
    young.finish(client, ABORT);
    assert_eq!(age(), 0.0);
}

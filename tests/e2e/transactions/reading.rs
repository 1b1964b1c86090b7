//! What commits and aborts show to consumers of each isolation level.

use kafka_protocol::messages::FetchRequest;
use tailrace_kit::batches::{batch, timed, whole};
use tailrace_kit::requests::{FOREVER_MS, LATEST};
use tailrace_kit::{Backend, TestBroker, on_both_backends};

use super::calls::*;
use super::reader::{self, *};

on_both_backends!(
    commit_shows_every_partitions_records_and_abort_none,
    open_transaction_holds_back_all_that_follows_it,
    aborts_that_overlap_a_fetch_are_listed_by_first_offset,
    waiting_fetch_wakes_on_the_marker,
    records_that_a_marker_reveals_count_towards_min_bytes,
    committed_fetches_are_zero_copy,
);

fn commit_shows_every_partitions_records_and_abort_none(backend: Backend) {
    let broker = TestBroker::any(backend);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        let (topic, mut producer) =
            (client.create_topic(3, &[]), Producer::start(client, protocol));
        for (value, is_commit) in [("a", COMMIT), ("b", ABORT), ("c", COMMIT)] {
            producer.write(client, &topic, 0, value);
            producer.write(client, &topic, 1, value);
            producer.end(client, is_commit).unwrap();
        }
        producer.await_state(client, "CompleteCommit");
        assert_eq!(producer.epoch, if protocol == Protocol::V2 { 3 } else { 0 });
        for partition in 0..2 {
            let all = client.fetch(&topic, partition, 0).unwrap();
            assert_eq!(contents(&all), ["a", "COMMIT", "b", "ABORT", "c", "COMMIT"]);
            assert_eq!((all.last_stable_offset, all.aborted_transactions), (6, None));
            assert_eq!(aborts(&fetch(client, &topic, partition, 0)), [(producer.id, 2)]);
            assert_eq!(committed(client, &topic, partition, 0), ["a", "c"]);
        }
        assert_eq!(client.end_offset(&topic, 2), 0);
    }
}

fn open_transaction_holds_back_all_that_follows_it(backend: Backend) {
    let broker = TestBroker::any(backend);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        let topic = client.create_topic(1, &[]);
        let [mut slow, mut quick] = [(); 2].map(|()| Producer::start(client, protocol));
        client.produce(&topic, 0, batch(&["before"])).unwrap();
        slow.write(client, &topic, 0, "slow");
        quick.write(client, &topic, 0, "quick");
        quick.finish(client, COMMIT);
        let later_ms = tailrace_kit::batches::now_ms() + 600_000;
        client.produce(&topic, 0, timed(tailrace_engine::Compression::None, &[later_ms])).unwrap();

        let data = fetch(client, &topic, 0, 0);
        assert_eq!((data.last_stable_offset, data.high_watermark), (1, 5));
        assert_eq!(contents(&data), ["before"]);
        assert!(contents(&fetch(client, &topic, 0, 2)).is_empty());
        assert_eq!(log(client, &topic, 0), ["before", "slow", "quick", "COMMIT", "timed"]);
        assert_eq!([LATEST, later_ms].map(|it| find(client, &topic, 0, it)), [Ok(1), Ok(-1)]);
        assert_eq!(
            [LATEST, later_ms].map(|it| client.list_offset(&topic, 0, it).unwrap().offset),
            [5, 4]
        );

        slow.finish(client, COMMIT);
        assert_eq!([LATEST, later_ms].map(|it| find(client, &topic, 0, it)), [Ok(6), Ok(4)]);
        assert_eq!(committed(client, &topic, 0, 0), ["before", "slow", "quick", "timed"]);
    }
}

fn aborts_that_overlap_a_fetch_are_listed_by_first_offset(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let client = &mut broker.client();
    for protocol in PROTOCOLS {
        let topic = client.create_topic(1, &[]);
        let [mut outer, mut inner] = [(); 2].map(|()| Producer::start(client, protocol));
        outer.write(client, &topic, 0, "outer");
        for (value, is_commit) in [("first", ABORT), ("kept", COMMIT), ("last", ABORT)] {
            inner.write(client, &topic, 0, value);
            inner.finish(client, is_commit);
        }
        outer.write(client, &topic, 0, "outer again");
        outer.finish(client, ABORT);
        client.produce(&topic, 0, batch(&["plain"])).unwrap();

        let all = [(outer.id, 0), (inner.id, 1), (inner.id, 5)];
        assert_eq!(aborts(&fetch(client, &topic, 0, 0)), all);
        assert_eq!(aborts(&fetch(client, &topic, 0, 3)), [all[0], all[2]]);
        assert_eq!(aborts(&fetch(client, &topic, 0, 7)), [all[0]]);
        assert_eq!(aborts(&fetch(client, &topic, 0, 9)), []);
        for offset in 0..10 {
            let expected = &["kept", "plain"][usize::from(offset > 3)..];
            assert_eq!(committed(client, &topic, 0, offset), expected, "from {offset}");
        }
    }
}

fn waiting_fetch_wakes_on_the_marker(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (client, mut consumer) = (&mut broker.client(), broker.client());
    for (protocol, is_commit, marker) in
        [(Protocol::V1, ABORT, "ABORT"), (Protocol::V2, COMMIT, "COMMIT")]
    {
        let (topic, mut producer) =
            (client.create_topic(1, &[]), Producer::start(client, protocol));
        let waiting = consumer.send(&reader::request(&topic, 0, 0).with_max_wait_ms(FOREVER_MS));
        producer.write(client, &topic, 0, "a");
        assert!(consumer.stays_silent());
        producer.end(client, is_commit).unwrap();
        let data =
            consumer.receive::<FetchRequest>(waiting).responses.remove(0).partitions.remove(0);
        assert_eq!(contents(&data), ["a", marker]);
        assert_eq!(aborts(&data), Vec::from_iter((!is_commit).then_some((producer.id, 0))));
    }
}

fn records_that_a_marker_reveals_count_towards_min_bytes(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (client, mut consumer) = (&mut broker.client(), broker.client());
    let (topic, mut producer) =
        (client.create_topic(1, &[]), Producer::start(client, Protocol::V2));
    let value = "x".repeat(2000);
    producer.write(client, &topic, 0, &value);
    let request = reader::request(&topic, 0, 0).with_min_bytes(1000).with_max_wait_ms(FOREVER_MS);
    let waiting = consumer.send(&request);
    assert!(consumer.stays_silent());
    producer.end(client, COMMIT).unwrap();
    let data = consumer.receive::<FetchRequest>(waiting).responses.remove(0).partitions.remove(0);
    assert_eq!(contents(&data), [value.as_str(), "COMMIT"]);
}

fn committed_fetches_are_zero_copy(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let client = &mut broker.client();
    let (topic, mut producer) =
        (client.create_topic(1, &[]), Producer::start(client, Protocol::V2));
    let value = "x".repeat(400_000);
    for is_commit in [ABORT, COMMIT, ABORT, COMMIT] {
        producer.write(client, &topic, 0, &value);
        producer.finish(client, is_commit);
    }
    producer.write(client, &topic, 0, &value);

    let (before, mut read_bytes) = (broker.inner().counters(), 0);
    for offset in [0, 4] {
        let data = fetch(client, &topic, 0, offset);
        assert_eq!((aborts(&data)[0], whole(&data).len()), ((producer.id, offset), 4));
        read_bytes += data.records.unwrap().len() as u64;
    }
    // The last send is counted by the time that the next request is answered.
    client.end_offset(&topic, 0);
    let after = broker.inner().counters();
    assert_eq!(after.zero_copy_bytes - before.zero_copy_bytes, read_bytes);
    assert_eq!(after.copied_bytes, before.copied_bytes);
}

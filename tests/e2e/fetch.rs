//! Fetch: positions, errors and waiting.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;
use tailrace_kit::batches::*;
use tailrace_kit::requests::*;
use tailrace_kit::{Backend, TestBroker, on_both_backends, outcome};

on_both_backends!(
    every_version_returns_records_and_watermarks,
    nothing_to_return_is_empty_records_with_watermarks,
    offset_inside_a_batch_returns_the_whole_batch,
    every_offset_is_found_across_segments,
    only_read_committed_gets_a_list_of_aborts,
    error_is_answered_without_waiting,
    each_partition_in_a_request_has_its_own_outcome,
    append_to_any_partition_wakes_a_waiting_fetch,
    one_append_wakes_every_waiting_fetch,
    tailing_consumer_misses_no_wake_up,
    empty_fetch_waits_out_its_time,
    fetch_waits_until_min_bytes_have_come,
    fetch_short_of_min_bytes_returns_what_there_is_at_the_deadline,
    fetch_that_needs_nothing_does_not_wait,
);

fn every_version_returns_records_and_watermarks(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    // One small and one large, which leave the broker by different paths.
    let large = "x".repeat(300_000);
    for (partition, value) in [(0, "small"), (1, &large)] {
        client.produce(&topic, partition, batch(&["skipped"])).unwrap();
        client.produce(&topic, partition, batch(&[value])).unwrap();
    }
    for version in client.versions::<FetchRequest>() {
        let response = client.call_version(&fetch(&topic, [(1, 1), (0, 1)]), version);
        assert_eq!(
            (response.error_code, response.session_id, response.throttle_time_ms),
            (0, 0, 0)
        );
        let [answer] = &response.responses[..] else { panic!("v{version}") };
        assert_eq!(answer.topic == topic.name, version < 13);
        assert_eq!(answer.topic_id == topic.id, version >= 13);
        assert_eq!(answer.partitions.len(), 2);
        for (data, (index, value)) in answer.partitions.iter().zip([(1, &*large), (0, "small")]) {
            assert_eq!((data.partition_index, data.error_code), (index, 0));
            assert_eq!((data.high_watermark, data.last_stable_offset), (2, 2));
            assert_eq!(data.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!((data.preferred_read_replica.0, data.diverging_epoch.epoch), (-1, -1));
            assert!(values(data) == [value], "v{version}");
        }
    }
}

fn nothing_to_return_is_empty_records_with_watermarks(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    client.produce(&topic, 1, batch(&["a"])).unwrap();
    for version in client.versions::<FetchRequest>() {
        let response = client.call_version(&fetch(&topic, [(0, 0), (1, 1)]), version);
        let partitions = response.responses[0].partitions.iter();
        let seen: Vec<_> = partitions
            .map(|p| (p.error_code, p.high_watermark, p.last_stable_offset, p.records.clone()))
            .collect();
        assert_eq!(seen, [(0, 0, 0, Some(Bytes::new())), (0, 1, 1, Some(Bytes::new()))]);
    }
}

fn offset_inside_a_batch_returns_the_whole_batch(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for values in [&["a"][..], &["b", "c", "d"], &["e"]] {
        client.produce(&topic, 0, batch(values)).unwrap();
    }
    for offset in 1..=3 {
        assert_eq!(values(&client.fetch(&topic, 0, offset).unwrap()), ["b", "c", "d", "e"]);
    }
}

fn every_offset_is_found_across_segments(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("segment.bytes", "1048576")]);
    let sizes = [100, 200, 3000, 100, 90_000].into_iter().cycle().take(200);
    let sent: Vec<_> = sizes.map(of_size).collect();
    for batch in &sent {
        client.produce(&topic, 0, batch.clone()).unwrap();
    }
    for (offset, batch) in (0..).zip(&sent) {
        let read = client.fetch(&topic, 0, offset).unwrap();
        assert!(whole(&read)[0].as_bytes()[at::MAGIC..] == batch[at::MAGIC..], "offset {offset}");
    }
    assert_eq!(client.read_all(&topic, 0).len(), sent.len());
}

fn only_read_committed_gets_a_list_of_aborts(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    for (isolation, aborts) in [(0, None), (1, Some(vec![]))] {
        let request = fetch(&topic, [(0, 0)]).with_isolation_level(isolation);
        let data = client.fetch_partitions(&request).remove(0);
        assert_eq!(values(&data), ["a"]);
        assert_eq!(data.aborted_transactions, aborts);
    }
}

fn error_is_answered_without_waiting(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    let unknown = Topic::unknown();
    for (topic, position, version, error) in [
        (&topic, (0, 2), 18, OffsetOutOfRange),
        (&topic, (0, -1), 18, OffsetOutOfRange),
        (&topic, (0, i64::MAX), 4, OffsetOutOfRange),
        (&topic, (1, 0), 18, UnknownTopicOrPartition),
        (&topic, (-1, 0), 12, UnknownTopicOrPartition),
        (&unknown, (0, 0), 12, UnknownTopicOrPartition),
        (&unknown, (0, 0), 13, UnknownTopicId),
    ] {
        let request = fetch(topic, [position]).with_max_wait_ms(FOREVER_MS);
        let response = client.call_version(&request, version);
        let data = &response.responses[0].partitions[0];
        assert_eq!((response.error_code, outcome(data.error_code, ())), (0, Err(error)));
        assert_eq!((data.high_watermark, &data.records), (-1, &Some(Bytes::new())), "{error}");
    }
}

fn each_partition_in_a_request_has_its_own_outcome(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let other = client.create_topic(1, &[]);
    client.produce(&topic, 1, batch(&["a"])).unwrap();
    client.produce(&other, 0, batch(&["b"])).unwrap();
    let mut request = fetch(&topic, [(0, 5), (9, 0), (1, 0)]);
    request.topics.extend(fetch(&other, [(0, 0)]).topics);
    let response = client.call(&request);
    let of = |topic: &Topic, index| {
        let answers = response.responses.iter().filter(|answer| answer.topic_id == topic.id);
        let data =
            answers.flat_map(|a| &a.partitions).find(|p| p.partition_index == index).unwrap();
        outcome(data.error_code, values(data).concat())
    };
    assert_eq!(
        [of(&topic, 0), of(&topic, 9), of(&topic, 1), of(&other, 0)],
        [Err(OffsetOutOfRange), Err(UnknownTopicOrPartition), Ok("a".into()), Ok("b".into())]
    );
}

fn append_to_any_partition_wakes_a_waiting_fetch(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 4);
    let mut consumer = broker.client();
    for written in 0..4 {
        let ends = (0..4).map(|partition| (partition, i64::from(partition < written)));
        let waiting = consumer.send(&fetch(&topic, ends).with_max_wait_ms(FOREVER_MS));
        assert!(consumer.stays_silent());
        client.produce(&topic, written, batch(&["wake"])).unwrap();
        let partitions = consumer.receive::<FetchRequest>(waiting).responses.remove(0).partitions;
        assert_eq!(partitions.len(), 4);
        assert_eq!(values(&partitions[written as usize]), ["wake"]);
    }
}

fn one_append_wakes_every_waiting_fetch(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let request = fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS);
    let mut consumers: Vec<_> = (0..8).map(|_| broker.client()).collect();
    let waiting: Vec<_> = consumers.iter_mut().map(|consumer| consumer.send(&request)).collect();
    // One that hangs up while it waits must not disturb the rest.
    assert!(consumers.pop().unwrap().stays_silent());
    client.produce(&topic, 0, batch(&["wake"])).unwrap();
    for (consumer, id) in consumers.iter_mut().zip(waiting) {
        let response = consumer.receive::<FetchRequest>(id);
        assert_eq!(values(&response.responses[0].partitions[0]), ["wake"]);
    }
}

fn tailing_consumer_misses_no_wake_up(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let mut consumer = broker.client();
    for turn in 0..400 {
        let (partition, offset) = (turn % 2, i64::from(turn / 2));
        let write = produce(&topic, [(partition, batch(&["a"]))]).with_acks(0);
        let read = fetch(&topic, [(partition, offset)]).with_max_wait_ms(FOREVER_MS);
        client.send(&write);
        assert_eq!(values(&consumer.fetch_partitions(&read)[0]), ["a"]);
    }
}

fn empty_fetch_waits_out_its_time(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let start = Instant::now();
    let data = client.fetch_partitions(&fetch(&topic, [(0, 0)]).with_max_wait_ms(300)).remove(0);
    assert!(start.elapsed() >= Duration::from_millis(290));
    assert_eq!((data.error_code, data.records), (0, Some(Bytes::new())));
}

fn fetch_waits_until_min_bytes_have_come(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let mut consumer = broker.client();
    client.produce(&topic, 0, of_size(1000)).unwrap();
    let request = fetch(&topic, [(0, 0), (1, 0)]).with_min_bytes(3000).with_max_wait_ms(FOREVER_MS);
    let waiting = consumer.send(&request);
    for partition in [1, 0] {
        assert!(consumer.stays_silent());
        client.produce(&topic, partition, of_size(1000)).unwrap();
    }
    let partitions = consumer.receive::<FetchRequest>(waiting).responses.remove(0).partitions;
    assert_eq!(partitions.iter().map(|data| whole(data).len()).collect::<Vec<_>>(), [2, 1]);
}

fn fetch_short_of_min_bytes_returns_what_there_is_at_the_deadline(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    let start = Instant::now();
    let request = fetch(&topic, [(0, 0)]).with_min_bytes(100_000).with_max_wait_ms(300);
    assert_eq!(values(&client.fetch_partitions(&request)[0]), ["a"]);
    assert!(start.elapsed() >= Duration::from_millis(290));
}

fn fetch_that_needs_nothing_does_not_wait(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let patient = fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS);
    assert_eq!(client.fetch_partitions(&patient.clone().with_min_bytes(0)).len(), 1);
    assert_eq!(client.fetch_partitions(&patient.clone().with_max_wait_ms(-1)).len(), 1);
    assert_eq!(client.fetch_partitions(&patient.with_topics(vec![])).len(), 0);
}

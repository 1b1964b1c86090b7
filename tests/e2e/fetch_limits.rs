//! Fetch: how much one response holds.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_kit::batches::{of_size, whole};
use tailrace_kit::requests::{FOREVER_MS, fetch, produce};
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends};

on_both_backends!(
    partition_limit_caps_each_partition,
    response_limit_is_spent_in_request_order,
    oversize_first_batch_is_whole_for_the_first_non_empty_partition_only,
    brokers_own_limit_caps_the_response,
    backlog_that_fills_the_limit_does_not_wait_for_min_bytes,
    thousands_of_partitions_take_turns_under_the_limit,
);

/// Writes `count` batches of 1,000 bytes to each partition.
fn fill(client: &mut Client, topic: &Topic, partitions: std::ops::Range<i32>, count: usize) {
    for _ in 0..count {
        client.call(&produce(topic, partitions.clone().map(|index| (index, of_size(1000)))));
    }
}

fn limited(mut request: FetchRequest, partition_bytes: i32, response_bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = partition_bytes;
    }
    request.with_max_bytes(response_bytes)
}

fn batch_counts(client: &mut Client, request: &FetchRequest) -> Vec<usize> {
    client.fetch_partitions(request).iter().map(|data| whole(data).len()).collect()
}

fn size_bytes(partitions: &[PartitionData]) -> usize {
    partitions.iter().map(|data| data.records.as_ref().unwrap().len()).sum()
}

fn partition_limit_caps_each_partition(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    fill(&mut client, &topic, 0..2, 12);
    for (limit_bytes, batches) in [(1000, 1), (1999, 1), (2000, 2), (9500, 9), (i32::MAX, 12)] {
        let request = limited(fetch(&topic, [(0, 0), (1, 0)]), limit_bytes, i32::MAX);
        assert_eq!(batch_counts(&mut client, &request), [batches; 2], "{limit_bytes} bytes");
    }
}

fn response_limit_is_spent_in_request_order(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 4);
    fill(&mut client, &topic, 0..4, 3);
    let request = limited(fetch(&topic, [(3, 0), (0, 0), (2, 0), (1, 0)]), 1 << 20, 5500);
    assert_eq!(batch_counts(&mut client, &request), [3, 2, 0, 0]);
    let partitions = client.fetch_partitions(&request);
    assert!(size_bytes(&partitions) <= 5500);
    assert!(partitions.iter().all(|data| data.high_watermark == 3));
}

fn oversize_first_batch_is_whole_for_the_first_non_empty_partition_only(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 4);
    fill(&mut client, &topic, 1..4, 2);
    for (partition_bytes, response_bytes) in [(10, 1 << 20), (1 << 20, 10), (0, 0)] {
        for order in [[0, 1, 2, 3], [0, 2, 3, 1]] {
            let request = fetch(&topic, order.map(|partition| (partition, 0)));
            let request = limited(request, partition_bytes, response_bytes);
            assert_eq!(batch_counts(&mut client, &request), [0, 1, 0, 0]);
        }
    }
}

fn brokers_own_limit_caps_the_response(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("fetch.max.bytes", "4096")]);
    let mut client = broker.client();
    let topic = client.create_topic(2, &[]);
    fill(&mut client, &topic, 0..2, 3);
    assert_eq!(batch_counts(&mut client, &fetch(&topic, [(0, 0), (1, 0)])), [3, 1]);
}

/// Kafka reaches `min_bytes` here with part of a batch. Whole batches alone never can.
fn backlog_that_fills_the_limit_does_not_wait_for_min_bytes(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    fill(&mut client, &topic, 0..1, 5);
    for (partition_bytes, response_bytes) in [(2500, 1 << 20), (1 << 20, 2500)] {
        let request = limited(fetch(&topic, [(0, 0)]), partition_bytes, response_bytes);
        let request = request.with_min_bytes(2500).with_max_wait_ms(FOREVER_MS);
        assert_eq!(batch_counts(&mut client, &request), [2]);
    }
}

fn thousands_of_partitions_take_turns_under_the_limit(backend: Backend) {
    const PARTITIONS: i32 = 2000;
    const LIMIT_BYTES: i32 = 250_000;
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, PARTITIONS);
    fill(&mut client, &topic, 0..PARTITIONS, 1);

    // No position ever advances, so only taking turns reaches the later partitions.
    let everything = fetch(&topic, (0..PARTITIONS).map(|partition| (partition, 0)));
    let mut request = everything.with_max_bytes(LIMIT_BYTES).with_session_epoch(0);
    let mut served = std::collections::HashSet::new();
    for epoch in 1..=10 {
        let response = client.call(&request);
        let partitions: Vec<_> =
            response.responses.into_iter().flat_map(|t| t.partitions).collect();
        assert!(size_bytes(&partitions) <= LIMIT_BYTES as usize);
        served
            .extend(partitions.iter().filter(|p| !whole(p).is_empty()).map(|p| p.partition_index));
        request = request
            .with_topics(vec![])
            .with_session_id(response.session_id)
            .with_session_epoch(epoch);
    }
    assert_eq!(served.len(), PARTITIONS as usize);
    client.delete_topic(&topic);
}

//! The broker's counters show that the fast paths are the ones taken.

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::batches::{at, of_size, whole};
use tailrace_kit::http::LISTENER;
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends};
use tailrace_protocol::client::encode_request;

on_both_backends!(
    large_fetches_are_zero_copy,
    small_fetches_of_the_tail_are_sent_from_memory,
    appends_to_many_partitions_share_a_journal_write,
    concurrent_appends_share_syncs,
    buffered_appends_are_not_synced_unless_the_topic_asks,
);

const BATCH_BYTES: usize = 500_000;

/// Appends then go straight to their segments, and the `flush.` keys apply.
const BUFFERED: (&str, &str) = ("tailrace.durability", "buffered");

/// A topic of two partitions that hold the same large batches.
fn large_topic(client: &mut Client, settings: &[(&str, &str)]) -> (Topic, Vec<Bytes>) {
    let topic = client.create_topic(2, settings);
    let batches: Vec<_> = (0..8).map(|_| of_size(BATCH_BYTES)).collect();
    for batch in &batches {
        client.call(&produce(&topic, [(0, batch.clone()), (1, batch.clone())]));
    }
    (topic, batches)
}

/// Reads both partitions, which lie on different shards if there are two.
fn assert_read_zero_copy(broker: &TestBroker, topic: &Topic, batches: &[Bytes]) {
    let (mut client, before) = (broker.client(), broker.inner().counters());
    for partition in 0..2 {
        let mut offset = 0;
        while offset < batches.len() {
            let data = client.fetch(topic, partition, offset as i64).unwrap();
            assert!(!whole(&data).is_empty());
            for batch in whole(&data) {
                assert!(batch.as_bytes()[at::MAGIC..] == batches[offset][at::MAGIC..]);
                offset += 1;
            }
        }
    }
    // The last send is counted by the time that the next request is answered.
    client.end_offset(topic, 0);
    let after = broker.inner().counters();
    let read_bytes = (2 * batches.len() * BATCH_BYTES) as u64;
    assert_eq!(after.zero_copy_bytes - before.zero_copy_bytes, read_bytes);
    assert_eq!(after.copied_bytes, before.copied_bytes);
}

fn large_fetches_are_zero_copy(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let (topic, batches) = large_topic(&mut broker.client(), &[]);
    assert_read_zero_copy(&broker, &topic, &batches);
}

fn small_fetches_of_the_tail_are_sent_from_memory(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, of_size(200)).unwrap();
    client.fetch(&topic, 0, 0).unwrap();
    client.end_offset(&topic, 0);
    let counted = broker.inner().counters();
    assert_eq!((counted.copied_bytes, counted.zero_copy_bytes), (200, 0));
}

/// Writes `count` copies of a request at once, and requires that each succeeds.
fn burst(client: &mut Client, request: &ProduceRequest, count: usize) {
    let frame = encode_request(request, 13, 1, StrBytes::default()).unwrap();
    client.send_raw(&frame.repeat(count)).unwrap();
    for _ in 0..count {
        let answers = client.receive::<ProduceRequest>(1).responses.remove(0).partition_responses;
        assert!(answers.iter().all(|answer| answer.error_code == 0));
    }
}

#[test]
fn appends_to_many_partitions_share_a_submit() {
    Backend::IoUring.run(|backend| {
        let broker = TestBroker::embedded(backend, &[]);
        let mut client = broker.client();
        let partitions = 16 * std::thread::available_parallelism().unwrap().get() as i32;
        let topic = client.create_topic(partitions, &[BUFFERED]);
        let request = produce(&topic, (0..partitions).map(|partition| (partition, of_size(200))));
        // The first append may have to open files.
        burst(&mut client, &request, 1);

        let before = broker.inner().counters();
        for _ in 0..20 {
            burst(&mut client, &request, 1);
        }
        let after = broker.inner().counters();
        let writes = after.ring_writes - before.ring_writes;
        let submits = after.write_submits - before.write_submits;
        assert_eq!(after.batches_appended - before.batches_appended, 20 * partitions as u64);
        assert!(submits > 0 && writes >= 4 * submits, "{writes} writes in {submits} submits");
    });
}

#[test]
fn pipelined_appends_to_one_partition_share_a_write() {
    Backend::IoUring.run(|backend| {
        let broker = TestBroker::embedded(backend, &[]);
        let mut client = broker.client();
        let topic = client.create_topic(1, &[BUFFERED]);
        let before = broker.inner().counters().ring_writes;
        burst(&mut client, &produce(&topic, [(0, of_size(100))]), 200);
        let writes = broker.inner().counters().ring_writes - before;
        assert!((1..=100).contains(&writes), "200 appends took {writes} writes");
    });
}

fn appends_to_many_partitions_share_a_journal_write(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER]);
    let mut client = broker.client();
    let partitions = 16 * std::thread::available_parallelism().unwrap().get() as i32;
    let topic = client.create_topic(partitions, &[]);
    let request = produce(&topic, (0..partitions).map(|partition| (partition, of_size(200))));
    let counts = || {
        let metrics = broker.metrics();
        ["tailrace_journal_appends_total", "tailrace_journal_write_duration_seconds_count"]
            .map(|name| metrics.sum(name, &[]) as i32)
    };
    let before = tailrace_kit::eventually("every shard has its journal", || {
        let [appends, _] = counts();
        burst(&mut client, &request, 1);
        Some(counts()).filter(|now| now[0] - appends == partitions)
    });

    for _ in 0..20 {
        burst(&mut client, &request, 1);
    }
    let after = counts();
    let [appends, writes] = [0, 1].map(|at| after[at] - before[at]);
    assert!(writes > 0 && appends >= 4 * writes, "{appends} appends in {writes} writes");
}

fn concurrent_appends_share_syncs(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[BUFFERED, ("flush.messages", "1")]);
    let request = produce(&topic, [(0, of_size(100))]);
    let syncs = || broker.inner().counters().syncs;

    // An append with no company is synced before it is acknowledged.
    for _ in 0..5 {
        let before = syncs();
        burst(&mut client, &request, 1);
        assert!(syncs() > before);
    }
    let before = syncs();
    std::thread::scope(|scope| {
        for mut client in (0..4).map(|_| broker.client()) {
            let request = &request;
            scope.spawn(move || burst(&mut client, request, 100));
        }
    });
    let shared = syncs() - before;
    assert!((1..=200).contains(&shared), "400 appends took {shared} syncs");
}

fn buffered_appends_are_not_synced_unless_the_topic_asks(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[BUFFERED]);
    let mut client = broker.client();
    let (plain, timed) =
        (client.create_topic(1, &[]), client.create_topic(1, &[("flush.ms", "50")]));
    let syncs = || broker.inner().counters().syncs;
    let before = syncs();
    for _ in 0..100 {
        client.produce(&plain, 0, of_size(100)).unwrap();
    }
    let after = syncs();
    // A checkpoint in the background may add a few.
    assert!(after - before < 20, "{} syncs", after - before);

    client.produce(&timed, 0, of_size(100)).unwrap();
    tailrace_kit::eventually("flush.ms brings a sync", || (syncs() > after).then_some(()));
}

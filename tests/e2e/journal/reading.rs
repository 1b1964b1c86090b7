//! Records that went through the journal are read as cheaply as any.

use std::time::{Duration, Instant};

use tailrace_kit::batches::{of_size, whole};
use tailrace_kit::http::LISTENER;
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends};

use super::{await_journal, journal_appends};

on_both_backends!(
    large_fetch_of_records_just_journaled_is_zero_copy,
    consumer_behind_the_memory_tail_reads_no_disk,
);

const BATCH_BYTES: usize = 16_000;

/// A fetch copies from the memory tail sooner than wait this long for the segment's write.
const STALL: Duration = Duration::from_millis(50);

/// Journals `count` batches, and then reads them. Returns their size, and how long the reading took.
fn journal_and_read(
    broker: &TestBroker,
    client: &mut Client,
    topic: &Topic,
    count: i64,
) -> (u64, Duration) {
    let (http, batch) = (broker.inner().http_address().unwrap(), of_size(BATCH_BYTES));
    await_journal(http, || _ = client.produce(topic, 0, batch.clone()).unwrap());
    let mut offset = client.end_offset(topic, 0);
    let end = offset + count;
    (0..count).for_each(|_| _ = client.produce(topic, 0, batch.clone()).unwrap());
    let started = Instant::now();
    while offset < end {
        for batch in whole(&client.fetch(topic, 0, offset).unwrap()) {
            assert_eq!((batch.header().base_offset().0, batch.verify_crc()), (offset, Ok(())));
            offset += 1;
        }
    }
    let took = started.elapsed();
    // One that finds the journal growing goes straight to its segment.
    assert!(journal_appends(http) > count as f64 / 4.0);
    // The last send is counted by the time that the next request is answered.
    client.end_offset(topic, 0);
    (count as u64 * BATCH_BYTES as u64, took)
}

fn large_fetch_of_records_just_journaled_is_zero_copy(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    let (read_bytes, took) = journal_and_read(&broker, &mut client, &topic, 20);
    let counted = broker.inner().counters();
    assert_eq!(counted.zero_copy_bytes + counted.copied_bytes, read_bytes);
    assert!(counted.copied_bytes == 0 || took >= STALL, "{counted:?} in {took:?}");
}

fn consumer_behind_the_memory_tail_reads_no_disk(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER, ("tailrace.memory.bytes", "33554432")]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    let read_bytes = journal_and_read(&broker, &mut client, &topic, 600).0 as f64;
    let metrics = broker.metrics();
    assert!(metrics.sum("tailrace_memory_capacity_bytes", &[("pool", "tail")]) < read_bytes);
    let from = |source| metrics.sum("tailrace_fetch_source_bytes_total", &[("source", source)]);
    assert_eq!([from("disk"), from("page_cache") + from("memory")], [0.0, read_bytes]);
    assert_eq!(metrics.sum("tailrace_device_admitted_bytes_total", &[]), 0.0);
}

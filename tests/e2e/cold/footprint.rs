//! What reading the disk leaves behind, and what it is counted as.

use std::time::{Duration, Instant};

use tailrace_kit::requests::list_offsets;
use tailrace_kit::seccomp::{Filter, SYS_CACHESTAT};
use tailrace_kit::{Backend, Client, TestBroker, on_both_backends};

use super::{HTTP, assert_replays, cached_bytes, evict, evict_all, fill, metric, unread_topic};

on_both_backends!(
    replay_is_whole_and_leaves_nothing_in_the_page_cache,
    without_cachestat_only_recent_writes_are_spliced,
    lookup_by_time_leaves_nothing_in_the_page_cache,
    evicted_tail_is_served_from_memory,
    cold_byte_rate_slows_the_disk_reads_of_each_client,
);

const SEGMENTS: &[(&str, &str)] = &[("segment.bytes", "4194304")];

fn source_bytes(broker: &TestBroker, client: &mut Client, source: &str) -> u64 {
    // The last send is counted by the time that the next request is answered.
    client.new_producer();
    metric(broker, "tailrace_fetch_source_bytes_total", &[("source", source)])
}

fn replay_is_whole_and_leaves_nothing_in_the_page_cache(backend: Backend) {
    // The largest is more than the lane stages at once, and the smallest do not all get index entries.
    for (count, size_bytes) in [(12, 900_001), (200, 50_003), (1500, 1_001)] {
        let broker = TestBroker::embedded(backend, &[HTTP, ("tailrace.memory.bytes", "33554432")]);
        let mut client = broker.client();
        let topic = unread_topic(&mut client, 1, SEGMENTS);
        let batches = fill(&mut client, &topic, 0, count, size_bytes);
        let dir = broker.partition_dir(&topic, 0);
        broker.await_written();
        evict_all(&dir);

        assert_replays(&mut client, &topic, 0, &batches);
        let total_bytes = (count * size_bytes) as u64;
        assert_eq!(source_bytes(&broker, &mut client, "disk"), total_bytes);
        assert!(metric(&broker, "tailrace_client_cold_bytes_total", &[]) >= total_bytes);
        assert!(cached_bytes(&dir) < total_bytes / 20, "{} bytes are cached", cached_bytes(&dir));
    }
}

fn without_cachestat_only_recent_writes_are_spliced(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let topic = broker.client().create_topic(2, SEGMENTS);
    let old = fill(&mut broker.client(), &topic, 0, 100, 100_000);
    let filter = Filter::failing(SYS_CACHESTAT, libc::ENOSYS);
    let broker = filter.run(|| broker.restart_with(backend, &[HTTP]));
    let (mut client, dir) = (broker.client(), broker.partition_dir(&topic, 0));
    evict(&dir);
    assert_replays(&mut client, &topic, 0, &old);
    assert_eq!(source_bytes(&broker, &mut client, "disk"), 100 * 100_000);
    assert!(cached_bytes(&dir) < 5 * 100_000);

    let recent = fill(&mut client, &topic, 1, 10, 100_000);
    assert_replays(&mut client, &topic, 1, &recent);
    assert_eq!(source_bytes(&broker, &mut client, "page_cache"), 10 * 100_000);
}

fn lookup_by_time_leaves_nothing_in_the_page_cache(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[HTTP]);
    let mut client = broker.client();
    let topic = unread_topic(&mut client, 1, &[]);
    fill(&mut client, &topic, 0, 2, 900_000);
    let dir = broker.partition_dir(&topic, 0);
    evict_all(&dir);
    assert_eq!(client.call(&list_offsets(&topic, 0, 0)).topics[0].partitions[0].offset, 0);
    let admitted =
        metric(&broker, "tailrace_device_admitted_bytes_total", &[("class", "consumer")]);
    assert!(admitted >= 900_000 && cached_bytes(&dir) < 45_000, "{admitted} bytes were admitted");
}

fn evicted_tail_is_served_from_memory(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[HTTP]);
    let mut client = broker.client();
    let topic = unread_topic(&mut client, 1, &[]);
    client.fetch(&topic, 0, 0).unwrap();
    let batches = fill(&mut client, &topic, 0, 20, 100_000);
    broker.await_written();
    let dir = broker.partition_dir(&topic, 0);
    evict_all(&dir);
    assert_replays(&mut client, &topic, 0, &batches);
    assert_eq!(source_bytes(&broker, &mut client, "memory"), 20 * 100_000);
    assert_eq!(metric(&broker, "tailrace_device_admitted_bytes_total", &[]), 0);
}

fn cold_byte_rate_slows_the_disk_reads_of_each_client(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[HTTP, ("tailrace.cold.byte.rate", "500000")]);
    let mut client = Client::connect_as(broker.address(), "replay");
    let topic = unread_topic(&mut client, 2, &[]);
    let batches = fill(&mut client, &topic, 0, 30, 50_000);
    broker.await_written();
    let dir = broker.partition_dir(&topic, 0);
    evict_all(&dir);

    // Three seconds' worth, of which the burst is one.
    let started = Instant::now();
    assert_replays(&mut client, &topic, 0, &batches);
    assert!(started.elapsed() > Duration::from_millis(1800), "{:?}", started.elapsed());
}

//! `/metrics`: what the request path records.

use tailrace_kit::batches::of_size;
use tailrace_kit::http::{LISTENER, Metrics};
use tailrace_kit::requests::{create_topics, fetch, new_topic, unique_name};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends};

use crate::metrics::{HOSTILE, evict};
use crate::quotas::alteration;

on_both_backends!(
    each_request_is_counted_once_and_split_into_stages,
    bytes_are_counted_by_source_by_path_and_by_cold_client,
);

const COLD: &str = "tailrace_client_cold_bytes_total";
const THROTTLE: &str = "tailrace_client_throttle_seconds_total";
const BATCH_BYTES: usize = 500_000;

/// The first scrape in which a figure has reached `least`. A request is counted after its answer.
#[track_caller]
fn reached(broker: &TestBroker, name: &str, labels: &[(&str, &str)], least: f64) -> Metrics {
    let has = |it: &Metrics| it.find(name, labels).is_some_and(|value| value >= least);
    eventually(&format!("{name} {labels:?} is {least}"), || Some(broker.metrics()).filter(has))
}

/// A topic with one batch that only the disk has.
fn cold_topic(broker: &TestBroker) -> Topic {
    let mut client = broker.client();
    let name = unique_name();
    let request = new_topic(&name, 1, &[]);
    // Not `create_topic`, whose fetch would make the memory tail keep the batch.
    let created = client.call(&create_topics([request]));
    let topic = Topic { name, id: created.topics[0].topic_id };
    client.produce(&topic, 0, of_size(BATCH_BYTES)).unwrap();
    evict(&broker.partition_dir(&topic, 0), i64::MAX);
    topic
}

fn set_quota(broker: &TestBroker, client_id: &str, key: &str, value: f64) {
    let request = alteration(&[("client-id", Some(client_id))], &[(key, Some(value))]);
    assert_eq!(broker.client().call(&request).entries[0].error_code, 0);
}

fn each_request_is_counted_once_and_split_into_stages(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER]);
    let mut client = broker.client();
    let topic =
        client.create_topic(1, &[("tailrace.durability", "buffered"), ("flush.messages", "1")]);
    (0..3).for_each(|_| _ = client.produce(&topic, 0, of_size(1000)).unwrap());
    client.call(&fetch(&topic, [(0, 3)]).with_max_wait_ms(300));

    let stage_sum = "tailrace_request_stage_duration_seconds_sum";
    let waited = [("request", "consumer_fetch"), ("stage", "wait")];
    reached(&broker, stage_sum, &waited, 0.25);
    // Another request of the connection leaves none of those half recorded.
    client.end_offset(&topic, 0);
    let metrics = broker.metrics();
    for (request, count) in [("produce", 3.0), ("consumer_fetch", 2.0), ("follower_fetch", 0.0)] {
        let of = [("request", request)];
        assert_eq!(metrics.sum("tailrace_request_duration_seconds_count", &of), count, "{request}");
        assert_eq!(metrics.sum("tailrace_request_stage_duration_seconds_count", &of), 4.0 * count);
        let total = metrics.sum("tailrace_request_duration_seconds_sum", &of);
        assert!((total - metrics.sum(stage_sum, &of)).abs() < 1e-4, "{request}");
    }
    assert!(metrics.sum("tailrace_device_sync_duration_seconds_count", &[]) >= 3.0);
    for stage in ["disk", "send"] {
        assert!(metrics.sum(stage_sum, &[("request", "produce"), ("stage", stage)]) > 0.0);
    }
}

fn bytes_are_counted_by_source_by_path_and_by_cold_client(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER]);
    let (topic, cold_bytes) = (cold_topic(&broker), BATCH_BYTES as f64);
    Client::connect_as(broker.address(), HOSTILE).fetch(&topic, 0, 0).unwrap();
    let mut live = Client::connect_as(broker.address(), "live");
    live.produce(&topic, 0, of_size(200)).unwrap();
    live.fetch(&topic, 0, 1).unwrap();

    let (by_source, by_path) =
        ("tailrace_fetch_source_bytes_total", "tailrace_fetch_path_bytes_total");
    reached(&broker, by_source, &[], cold_bytes + 200.0);
    reached(&broker, by_path, &[], cold_bytes + 200.0);
    let metrics = reached(&broker, COLD, &[("client_id", HOSTILE)], cold_bytes);
    let from = |source| metrics.sum(by_source, &[("source", source)]);
    assert_eq!(["memory", "page_cache", "disk", "remote"].map(from), [200.0, 0.0, cold_bytes, 0.0]);
    assert_eq!(metrics.sum(by_path, &[]), cold_bytes + 200.0);
    assert_eq!(metrics.find(COLD, &[("client_id", "live")]), None);
    let consumer = [("class", "consumer")];
    assert!(metrics.sum("tailrace_device_admitted_bytes_total", &consumer) >= cold_bytes);
    assert!(metrics.sum("tailrace_device_wait_duration_seconds_count", &consumer) > 0.0);
    let reading = [("request", "consumer_fetch"), ("stage", "disk")];
    reached(&broker, "tailrace_request_stage_duration_seconds_sum", &reading, 1e-6);
}

#[test]
fn throttle_time_is_counted_by_client_and_quota() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let topic = cold_topic(&broker);
    for (quota, key) in [("cold", "cold_byte_rate"), ("fetch", "consumer_byte_rate")] {
        set_quota(&broker, quota, key, 1000.0);
        eventually("the reader is throttled", || {
            evict(&broker.partition_dir(&topic, 0), i64::MAX);
            Client::connect_as(broker.address(), quota).send(&fetch(&topic, [(0, 0)]));
            let labels = [("client_id", quota), ("quota", quota)];
            broker.metrics().find(THROTTLE, &labels).filter(|&seconds| seconds > 0.0)
        });
    }
    set_quota(&broker, "writer", "producer_byte_rate", 1000.0);
    Client::connect_as(broker.address(), "writer").produce(&topic, 0, of_size(100_000)).unwrap();
    let metrics = reached(&broker, THROTTLE, &[("client_id", "writer"), ("quota", "produce")], 1.0);
    assert_eq!(metrics.sum(THROTTLE, &[("client_id", "writer"), ("quota", "fetch")]), 0.0);
}

#[test]
fn crowd_of_clients_is_bounded_and_hides_no_heavy_reader() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let topic = cold_topic(&broker);
    let read_as = |client_id: &str| {
        evict(&broker.partition_dir(&topic, 0), i64::MAX);
        Client::connect_as(broker.address(), client_id).fetch(&topic, 0, 0).unwrap();
    };
    (0..230).for_each(|number| read_as(&format!("reader-{number}")));
    (0..10).for_each(|_| read_as("other"));
    let metrics = reached(&broker, COLD, &[("client_id", "other")], 1.0);
    assert_eq!(metrics.matching(COLD, &[]).len(), 201);
    assert!(metrics.sum(COLD, &[("other", "true")]) >= 30.0 * BATCH_BYTES as f64);
    assert_eq!(metrics.find(COLD, &[("other", "true"), ("client_id", "other")]), None);
}

#[test]
fn open_connections_are_counted() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let open = || broker.metrics().sum("tailrace_connections", &[]);
    let clients = [broker.client(), broker.client()];
    assert_eq!(open(), 2.0);
    drop(clients);
    eventually("they are closed", || (open() == 0.0).then_some(()));
}

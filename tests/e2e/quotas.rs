//! Client quotas. Debts here are minutes long, so that no test depends on the machine's speed.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, InvalidRequest};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use tailrace_kit::batches::{of_size, whole};
use tailrace_kit::http::LISTENER;
use tailrace_kit::requests::{
    FOREVER_MS, create_topics, fetch, metadata, new_topic, produce, unique_name,
};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends, outcome};
use tailrace_protocol::client::{decode_response, encode_request, spoken_versions};

use crate::metrics::evict;

on_both_backends!(
    quotas_are_stored_and_enforced_after_a_restart,
    quota_mutes_an_open_connection_until_it_is_removed,
    most_specific_quota_applies_and_others_are_left_alone,
    connections_on_all_shards_and_later_ones_share_a_budget,
    produce_without_acks_is_throttled_by_muting,
    reconnecting_producer_sits_out_the_debt_before_it_is_stored,
    held_produce_gives_way_to_those_who_wait_for_memory,
    cold_records_that_were_read_are_sent_and_the_next_fetch_is_throttled,
    throttled_fetch_is_empty_at_once_and_its_session_loses_nothing,
    throttled_full_fetch_opens_no_session,
    client_that_waits_as_told_is_not_delayed_again,
    mute_is_neither_idling_nor_stalling,
    request_percentage_throttles_any_api,
    cold_quota_leaves_hot_reads_alone,
    quotas_that_are_not_enforced_are_refused,
);

pub type Entity<'a> = &'a [(&'a str, Option<&'a str>)];

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";
const SLOW: Entity = &[("client-id", Some("slow"))];

/// `None` removes a quota.
pub fn alteration(entity: Entity, values: &[(&str, Option<f64>)]) -> AlterClientQuotasRequest {
    let part = |&(kind, name): &(&str, Option<&str>)| {
        EntityData::default()
            .with_entity_type(kind.to_owned().into())
            .with_entity_name(name.map(|name| name.to_owned().into()))
    };
    let op = |&(key, value): &(&str, Option<f64>)| {
        let op = OpData::default().with_key(key.to_owned().into());
        op.with_value(value.unwrap_or(0.0)).with_remove(value.is_none())
    };
    let entry = EntryData::default()
        .with_entity(entity.iter().map(part).collect())
        .with_ops(values.iter().map(op).collect());
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

fn alter(
    broker: &TestBroker,
    entity: Entity,
    key: &str,
    value: Option<f64>,
) -> Result<(), ResponseError> {
    outcome(broker.client().call(&alteration(entity, &[(key, value)])).entries[0].error_code, ())
}

fn start(backend: Backend, settings: &[(&str, &str)]) -> (TestBroker, Topic) {
    let broker = TestBroker::embedded(backend, settings);
    let topic = broker.client().create_topic(2, &[]);
    (broker, topic)
}

/// A connection whose requests carry a client id of the test's choice.
struct Named(Client, &'static str);

impl Named {
    fn send<R: Request>(&mut self, request: &R) {
        let frame = encode_request(request, spoken_versions::<R>().max, 1, self.1.into());
        self.0.send_raw(&frame.unwrap()).unwrap();
    }

    fn receive<R: Request>(&mut self) -> R::Response {
        decode_response::<R>(self.0.receive_frame().unwrap(), spoken_versions::<R>().max).unwrap().1
    }

    fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.send(request);
        self.receive::<R>()
    }

    /// Writes a batch, and returns the throttle time.
    fn write(&mut self, topic: &Topic, size_bytes: usize) -> i32 {
        let response = self.call(&produce(topic, [(0, of_size(size_bytes))]));
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
        response.throttle_time_ms
    }
}

fn connect(broker: &TestBroker, client_id: &'static str) -> Named {
    Named(broker.client(), client_id)
}

fn batch_count(response: &FetchResponse) -> usize {
    response.responses.iter().flat_map(|topic| &topic.partitions).map(|it| whole(it).len()).sum()
}

fn quotas_are_stored_and_enforced_after_a_restart(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    alter(&broker, &[("user", None)], "cold_byte_rate", Some(5e6)).unwrap();
    let before = broker.client().call(&DescribeClientQuotasRequest::default()).entries.unwrap();
    let values = before.iter().flat_map(|it| &it.values).map(|it| (it.key.as_str(), it.value));
    assert_eq!(values.collect::<Vec<_>>(), [(PRODUCE, 1000.0), ("cold_byte_rate", 5e6)]);

    let broker = broker.restart(backend);
    assert_eq!(broker.client().call(&DescribeClientQuotasRequest::default()).entries, Some(before));
    assert!(connect(&broker, "slow").write(&topic, 100_000) > 90_000);
}

fn quota_mutes_an_open_connection_until_it_is_removed(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    let mut slow = connect(&broker, "slow");
    assert_eq!(slow.write(&topic, 200_000), 0);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    assert!((199_000..200_000).contains(&slow.write(&topic, 200_000)));

    slow.send(&metadata(&[]));
    assert!(slow.0.stays_silent());
    alter(&broker, SLOW, PRODUCE, None).unwrap();
    assert_eq!(slow.receive::<MetadataRequest>().throttle_time_ms, 0);
    assert_eq!(slow.write(&topic, 200_000), 0);
}

fn most_specific_quota_applies_and_others_are_left_alone(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    let seconds = |client_id| (connect(&broker, client_id).write(&topic, 120_000) + 1500) / 1000;
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    alter(&broker, &[("user", Some("someone else"))], PRODUCE, Some(1.0)).unwrap();
    assert_eq!(seconds("slow"), 120);
    assert_eq!(connect(&broker, "other").write(&topic, 120_000), 0);

    alter(&broker, &[("client-id", None)], PRODUCE, Some(2000.0)).unwrap();
    assert_eq!([seconds("a"), seconds("b")], [60, 60]);
    alter(&broker, &[("user", Some("ANONYMOUS"))], PRODUCE, Some(1200.0)).unwrap();
    let mut sibling = connect(&broker, "a");
    assert_eq!(sibling.write(&topic, 100), 0);
    assert_eq!(seconds("slow"), 100);
    assert!(sibling.write(&topic, 100) > 50_000, "a user's clients share");
    alter(&broker, &[("user", Some("ANONYMOUS")), SLOW[0]], PRODUCE, Some(4000.0)).unwrap();
    assert_eq!(seconds("slow"), 30);
}

fn connections_on_all_shards_and_later_ones_share_a_budget(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    let shards = std::thread::available_parallelism().unwrap().get();
    let mut others: Vec<_> = (0..2 * shards).map(|_| connect(&broker, "slow")).collect();
    others.iter_mut().for_each(|other| _ = other.write(&topic, 100));
    connect(&broker, "slow").write(&topic, 200_000);
    assert!(others.iter_mut().all(|other| other.write(&topic, 100) > 100_000));
    drop(others);

    // The id is that of each request.
    let mut later = connect(&broker, "other");
    assert_eq!(later.write(&topic, 100), 0);
    later.1 = "slow";
    later.send(&produce(&topic, [(0, of_size(100))]));
    assert!(later.0.stays_silent());
}

/// Waits until the client has been told to wait, or held, for this long in all.
fn await_throttle(broker: &TestBroker, client_id: &str, least_seconds: f64) {
    let name = "tailrace_client_throttle_seconds_total";
    let seconds = || broker.metrics().sum(name, &[("client_id", client_id)]);
    eventually("it is throttled", || (seconds() >= least_seconds).then_some(()));
}

fn reconnecting_producer_sits_out_the_debt_before_it_is_stored(backend: Backend) {
    let (broker, topic) = start(backend, &[LISTENER]);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    let request = produce(&topic, [(0, of_size(100))]);
    connect(&broker, "slow").write(&topic, 200_000);
    connect(&broker, "slow").send(&request.clone().with_acks(0));
    let mut patient = connect(&broker, "slow");
    patient.send(&request);
    connect(&broker, "slow").send(&request);
    await_throttle(&broker, "slow", 650.0);
    let open = || broker.metrics().sum("tailrace_connections", &[]);
    eventually("those that wanted answers have left", || (open() == 2.0).then_some(()));
    let mut watcher = broker.client();
    assert_eq!(watcher.end_offset(&topic, 0), 1);

    alter(&broker, SLOW, PRODUCE, None).unwrap();
    assert_eq!(patient.receive::<ProduceRequest>().throttle_time_ms, 0);
    eventually("both are stored", || (watcher.end_offset(&topic, 0) == 3).then_some(()));
}

fn held_produce_gives_way_to_those_who_wait_for_memory(backend: Backend) {
    let (broker, topic) = start(backend, &[LISTENER, ("tailrace.memory.bytes", "64000000")]);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    connect(&broker, "slow").write(&topic, 200_000);
    let pool_bytes =
        broker.metrics().sum("tailrace_memory_capacity_bytes", &[("pool", "small_appends")]);
    assert!(pool_bytes > 0.0);
    let request = produce(&topic, [(0, of_size(60_000))]).with_acks(0);
    let count = pool_bytes as usize / 60_000 + 10;
    for _ in 0..count {
        connect(&broker, "slow").send(&request);
    }
    // Each was charged, so each has had its memory.
    await_throttle(&broker, "slow", count as f64 * 250.0);
    assert_eq!(connect(&broker, "other").write(&topic, 60_000), 0);
    assert_eq!(broker.client().end_offset(&topic, 0), 2);
}

fn cold_records_that_were_read_are_sent_and_the_next_fetch_is_throttled(backend: Backend) {
    let (broker, name) = (TestBroker::embedded(backend, &[]), unique_name());
    // Not `create_topic`, whose fetch would make the memory tail keep the batches.
    let created = broker.client().call(&create_topics([new_topic(&name, 2, &[])]));
    let topic = Topic { name, id: created.topics[0].topic_id };
    (0..2).for_each(|at| _ = broker.client().produce(&topic, at, of_size(500_000)).unwrap());
    let mut rate = 1000.0;
    // Either batch overdraws the budget, so both come only if both were admitted before that.
    let [mut slow, _] = eventually("both get their records", || {
        rate += 1.0;
        alter(&broker, SLOW, CONSUME, Some(rate)).unwrap();
        let mut readers = [(); 2].map(|()| connect(&broker, "slow"));
        (0..2).for_each(|at| evict(&broker.partition_dir(&topic, at), i64::MAX));
        readers.iter_mut().zip(0..).for_each(|(it, at)| it.send(&fetch(&topic, [(at, 0)])));
        let counts = readers.each_mut().map(|it| batch_count(&it.receive::<FetchRequest>()));
        (counts == [1, 1]).then_some(readers)
    });
    assert!(slow.call(&fetch(&topic, [(0, 1)])).throttle_time_ms > 200_000);
}

#[test]
fn throttle_time_follows_the_client_id_under_one_quota() {
    let (broker, topic) = start(Backend::Epoll, &[LISTENER]);
    alter(&broker, &[("user", None)], PRODUCE, Some(10_000.0)).unwrap();
    let mut client = connect(&broker, "before");
    assert!(client.write(&topic, 11_000) > 0);
    client.1 = "after";
    client.write(&topic, 200_000);
    await_throttle(&broker, "after", 18.0);
}

#[test]
fn names_with_quotas_are_limited_to_four_mebibytes() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let entries = (0..=4096).flat_map(|number| {
        alteration(&[("user", Some(&format!("{number:01024}")))], &[(PRODUCE, Some(5.0))]).entries
    });
    let (entries, mut client, mut codes) =
        (entries.collect::<Vec<_>>(), broker.client(), Vec::new());
    for entries in entries.chunks(500) {
        let response =
            client.call(&AlterClientQuotasRequest::default().with_entries(entries.to_vec()));
        codes.extend(response.entries.iter().map(|it| it.error_code));
    }
    assert_eq!(codes.pop(), Some(ResponseError::PolicyViolation.code()));
    assert_eq!(codes, [0; 4096]);
}

fn produce_without_acks_is_throttled_by_muting(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    alter(&broker, SLOW, PRODUCE, Some(100.0)).unwrap();
    let (mut slow, mut watcher) = (connect(&broker, "slow"), broker.client());
    for _ in 0..2 {
        slow.send(&produce(&topic, [(0, of_size(20_000))]).with_acks(0));
    }
    eventually("the first is stored", || (watcher.end_offset(&topic, 0) > 0).then_some(()));
    assert!(slow.0.stays_silent());
    assert_eq!(watcher.end_offset(&topic, 0), 1);
    alter(&broker, SLOW, PRODUCE, None).unwrap();
    eventually("both are stored", || (watcher.end_offset(&topic, 0) == 2).then_some(()));
}

/// A client with a debt of minutes, and the response that put it there.
fn overdrawn_fetcher(backend: Backend) -> (TestBroker, Topic, Named, FetchResponse) {
    let (broker, topic) = start(backend, &[]);
    for partition in [0, 0, 1] {
        broker.client().produce(&topic, partition, of_size(200_000)).unwrap();
    }
    alter(&broker, SLOW, CONSUME, Some(1000.0)).unwrap();
    let mut slow = connect(&broker, "slow");
    let first = slow.call(&fetch(&topic, [(0, 0), (1, 0)]).with_session_epoch(0));
    assert_eq!((batch_count(&first), first.throttle_time_ms), (1, 0), "the fetch is capped");
    (broker, topic, slow, first)
}

fn throttled_fetch_is_empty_at_once_and_its_session_loses_nothing(backend: Backend) {
    let (broker, topic, mut slow, first) = overdrawn_fetcher(backend);
    let moved = fetch(&topic, [(0, 1)]).with_session_id(first.session_id).with_session_epoch(1);
    let throttled = slow.call(&moved.clone().with_max_wait_ms(FOREVER_MS).with_min_bytes(1 << 30));
    assert!(throttled.throttle_time_ms > 100_000);
    assert_eq!((throttled.error_code, throttled.session_id), (0, first.session_id));
    assert_eq!(throttled.responses, []);

    slow.send(&moved.with_session_epoch(2).with_topics(Vec::new()));
    assert!(slow.0.stays_silent());
    alter(&broker, SLOW, CONSUME, None).unwrap();
    assert_eq!(batch_count(&slow.receive::<FetchRequest>()), 2);
}

fn throttled_full_fetch_opens_no_session(backend: Backend) {
    let (broker, topic, ..) = overdrawn_fetcher(backend);
    let response = connect(&broker, "slow").call(&fetch(&topic, [(0, 0)]).with_session_epoch(0));
    assert!(response.throttle_time_ms > 100_000);
    assert_eq!((response.error_code, response.session_id, response.responses.len()), (0, 0, 0));
    assert_eq!(batch_count(&connect(&broker, "other").call(&fetch(&topic, [(0, 0)]))), 2);
}

fn client_that_waits_as_told_is_not_delayed_again(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    broker.client().produce(&topic, 0, of_size(100_000)).unwrap();
    alter(&broker, SLOW, CONSUME, Some(400_000.0)).unwrap();
    let (mut slow, request) = (connect(&broker, "slow"), fetch(&topic, [(0, 0)]));
    for _ in 0..3 {
        let told = || Some(slow.call(&request).throttle_time_ms).filter(|&ms| ms > 0);
        std::thread::sleep(Duration::from_millis(eventually("it is throttled", told) as u64));
        let response = slow.call(&request);
        assert_eq!((batch_count(&response), response.throttle_time_ms), (1, 0));
    }
}

fn mute_is_neither_idling_nor_stalling(backend: Backend) {
    let limits =
        [("connections.max.idle.ms", "2000"), ("tailrace.socket.stall.timeout.ms", "2000")];
    let (broker, topic) = start(backend, &limits);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    let (mut slow, sent) = (connect(&broker, "slow"), Instant::now());
    let throttle_time_ms = slow.write(&topic, 4000);
    assert!(throttle_time_ms > 3000);
    slow.call(&metadata(&[]));
    assert!(sent.elapsed().as_millis() + 1 >= throttle_time_ms as u128);
}

fn request_percentage_throttles_any_api(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    alter(&broker, SLOW, "request_percentage", Some(1e-9)).unwrap();
    let slow = || connect(&broker, "slow");
    let times = [
        slow().call(&metadata(&[])).throttle_time_ms,
        slow().call(&HeartbeatRequest::default()).throttle_time_ms,
        slow().call(&fetch(&topic, [(0, 0)])).throttle_time_ms,
        slow().write(&topic, 100),
    ];
    assert_eq!(times, [1000; 4]);
    assert_eq!(connect(&broker, "other").call(&metadata(&[])).throttle_time_ms, 0);
}

fn cold_quota_leaves_hot_reads_alone(backend: Backend) {
    let (broker, topic) = start(backend, &[]);
    let setting = AlterableConfig::default()
        .with_name("tailrace.cold.byte.rate".into())
        .with_value(Some("1".into()));
    let all_brokers =
        AlterConfigsResource::default().with_resource_type(4).with_configs(vec![setting]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![all_brokers]);
    assert_eq!(broker.client().call(&request).responses[0].error_code, 0);

    let mut slow = connect(&broker, "slow");
    slow.call(&fetch(&topic, [(0, 0)]));
    for offset in 0..3 {
        slow.write(&topic, 10_000);
        let response = slow.call(&fetch(&topic, [(0, offset)]));
        assert_eq!((batch_count(&response), response.throttle_time_ms), (1, 0));
    }
}

fn quotas_that_are_not_enforced_are_refused(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let long_name = "n".repeat(1025);
    let refused: [(Entity, _, _); 5] = [
        (&[("ip", None)], "connection_creation_rate", 5.0),
        (SLOW, "controller_mutation_rate", 5.0),
        (SLOW, "request_percentage", f64::NAN),
        (SLOW, "request_percentage", f64::INFINITY),
        (&[("user", Some(&long_name))], PRODUCE, 5.0),
    ];
    for (entity, key, value) in refused {
        assert_eq!(alter(&broker, entity, key, Some(value)), Err(InvalidRequest), "{key}");
    }
    assert_eq!(broker.client().call(&DescribeClientQuotasRequest::default()).entries, Some(vec![]));
}

#[test]
fn shutdown_ends_a_mute() {
    let (broker, topic) = start(Backend::Epoll, &[]);
    alter(&broker, SLOW, PRODUCE, Some(1000.0)).unwrap();
    let mut slow = connect(&broker, "slow");
    assert!(slow.write(&topic, 200_000) > 100_000);
    drop(broker);
    assert!(slow.0.is_closed());
}

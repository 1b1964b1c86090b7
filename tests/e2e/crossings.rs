//! What a waiting fetch costs in crossings between shards, and that the answers it saves are still true.
//!
//! A test cannot choose its connection's shard. So it reads two partitions, one on each of two shards.

use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tailrace_kit::batches::{batch, values};
use tailrace_kit::requests::{FOREVER_MS, fetch, produce};
use tailrace_kit::{Backend, Client, TestBroker, TestCluster, Topic};
use tailrace_runtime::choose_cores;
use tailrace_server::Broker;

/// `tailrace.cores` for two shards. With one CPU nothing crosses, and there is nothing to test.
fn two_cores() -> Option<String> {
    choose_cores(None).unwrap().first_chunk().map(|[first, second]| format!("{first},{second}"))
}

fn write(producer: &mut Client, topic: &Topic, partition: i32) {
    let response = producer.call(&produce(topic, [(partition, batch(&["a"]))]).with_acks(1));
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
}

/// The answers to `request`, which waits until `wake` has run.
fn woken(reader: &mut Client, request: FetchRequest, wake: impl FnOnce()) -> Vec<PartitionData> {
    let waiting = reader.send(&request.with_max_wait_ms(FOREVER_MS));
    assert!(reader.stays_silent());
    wake();
    let topics = reader.receive::<FetchRequest>(waiting).responses;
    topics.into_iter().flat_map(|it| it.partitions).collect()
}

/// Counts what `request` costs if a write to the partition wakes it. It writes there twice.
fn crossings(
    broker: &Broker,
    (reader, request): (&mut Client, FetchRequest),
    (producer, topic, partition): (&mut Client, &Topic, i32),
) -> u64 {
    let start = broker.counters().crossings;
    let answers = woken(reader, request, || write(producer, topic, partition));
    assert_eq!(answers.iter().flat_map(values).count(), 1);
    let with_fetch = broker.counters().crossings;
    write(producer, topic, partition);
    (with_fetch - start) - (broker.counters().crossings - with_fetch)
}

fn sorted(mut counts: [u64; 2]) -> [u64; 2] {
    counts.sort();
    counts
}

#[test]
fn waiting_consumer_costs_an_ask_and_an_answer() {
    let Some(cores) = two_cores() else { return };
    let broker = TestBroker::embedded(Backend::Epoll, &[("tailrace.cores", &cores)]);
    let (mut producer, mut consumer) = (broker.client(), broker.client());
    let topic = producer.create_topic(2, &[]);
    let mut cost = |request, partition| {
        crossings(broker.inner(), (&mut consumer, request), (&mut producer, &topic, partition))
    };
    assert_eq!(sorted([0, 1].map(|it| cost(fetch(&topic, [(it, 0)]), it))), [0, 2]);
    // With both, the other shard answers at once, and crosses again only if it has the records.
    let both = [0, 1].map(|it| cost(fetch(&topic, [(0, 2 + 2 * i64::from(it)), (1, 2)]), it));
    assert_eq!(sorted(both), [2, 3]);
}

#[test]
fn consumer_that_was_behind_has_its_partitions_watched_only_once_it_must_wait() {
    let Some(cores) = two_cores() else { return };
    let broker = TestBroker::embedded(Backend::Epoll, &[("tailrace.cores", &cores)]);
    let (mut producer, mut consumer) = (broker.client(), broker.client());
    let topic = producer.create_topic(2, &[]);
    write(&mut producer, &topic, 0);
    let costs = [(0, 1), (1, 3)].map(|(partition, end)| {
        consumer.call(&fetch(&topic, [(0, 0), (1, 0)]).with_max_wait_ms(FOREVER_MS));
        let request = fetch(&topic, [(0, end), (1, 0)]);
        crossings(broker.inner(), (&mut consumer, request), (&mut producer, &topic, partition))
    });
    assert_eq!(sorted(costs), [4, 5]);
}

#[test]
fn quiet_partition_costs_only_its_wake() {
    let Some(cores) = two_cores() else { return };
    let broker = TestBroker::embedded(Backend::Epoll, &[("tailrace.cores", &cores)]);
    let (mut producer, mut consumer) = (broker.client(), broker.client());
    let topic = producer.create_topic(2, &[]);
    let costs = [0, 1].map(|partition| {
        let open = fetch(&topic, [(partition, 0)]).with_session_epoch(0);
        let id = consumer.call(&open).session_id;
        let next =
            |epoch| open.clone().with_topics(vec![]).with_session_id(id).with_session_epoch(epoch);
        let watched = std::time::Instant::now();
        assert!(consumer.call(&next(1)).responses.is_empty());
        let cost =
            crossings(broker.inner(), (&mut consumer, next(2)), (&mut producer, &topic, partition));
        // After a second even a quiet partition is asked for, which a busy machine may bring about.
        assert!(cost <= if watched.elapsed().as_secs() == 0 { 1 } else { 2 }, "{cost}");
        cost
    });
    assert_eq!(sorted(costs).map(|it| it > 0), [false, true]);
}

#[test]
fn quiet_partition_is_planned_by_the_limit_that_its_session_last_gave() {
    let Some(cores) = two_cores() else { return };
    let broker = TestBroker::embedded(Backend::Epoll, &[("tailrace.cores", &cores)]);
    let (mut producer, mut consumer) = (broker.client(), broker.client());
    let topic = producer.create_topic(2, &[]);
    let fits_one = batch(&["a"]).len() as i32;
    for partition in [0, 1] {
        let open = fetch(&topic, [(partition, 0)]).with_session_epoch(0);
        let id = consumer.call(&open).session_id;
        let mut next = open.with_session_id(id);
        consumer.call(&next.clone().with_session_epoch(1));
        next.topics[0].partitions[0].partition_max_bytes = fits_one;
        consumer.call(&next.clone().with_session_epoch(2));
        let quiet = next.with_topics(vec![]).with_session_epoch(3);
        let twice = produce(&topic, [0, 1].map(|_| (partition, batch(&["a"]))));
        let answers = woken(&mut consumer, quiet, || drop(producer.call(&twice)));
        assert_eq!(values(&answers[0]), ["a"]);
    }
}

/// Broker 1 leads two topics. Brokers 2 and 3 are in their ISRs and gone, so a test can fetch for them.
fn leader_alone(cores: &str) -> (TestCluster, [Topic; 2]) {
    let settings = [
        ("tailrace.cores", cores),
        ("controlled.shutdown.enable", "false"),
        ("broker.session.timeout.ms", "600000"),
        ("replica.lag.time.max.ms", "600000"),
    ];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &settings);
    let topics = [(); 2].map(|()| cluster.create_topic(&[1, 2, 3], &[]));
    [2, 3].into_iter().for_each(|node| cluster.stop(node));
    (cluster, topics)
}

/// A fetch that passes for the node's, and has no topics yet.
fn claim(client: &mut Client, topic: &Topic, node: i32) -> FetchRequest {
    let claims = (0..200).map(|epoch| {
        let claim = ReplicaState::default().with_replica_id(BrokerId(node));
        fetch(topic, [(0, 0)]).with_replica_state(claim.with_replica_epoch(epoch))
    });
    let found = claims.into_iter().find(|it| client.fetch_partitions(it)[0].error_code == 0);
    found.expect("no epoch is that broker's").with_topics(vec![])
}

fn reading(claim: &FetchRequest, positions: &[(&Topic, i64)]) -> FetchRequest {
    let topics = positions.iter().flat_map(|&(topic, offset)| fetch(topic, [(0, offset)]).topics);
    claim.clone().with_topics(topics.collect())
}

#[test]
fn waiting_follower_costs_an_ask_and_an_answer() {
    let Some(cores) = two_cores() else { return };
    let (cluster, topics) = leader_alone(&cores);
    let (mut producer, mut follower) = (cluster.client(1), cluster.client(1));
    let claim = claim(&mut follower, &topics[0], 2);
    let costs = topics.each_ref().map(|topic| {
        let request = reading(&claim, &[(topic, 0)]);
        crossings(cluster.broker(1), (&mut follower, request), (&mut producer, topic, 0))
    });
    assert_eq!(sorted(costs), [0, 2]);
}

#[test]
fn woken_follower_hears_the_latest_high_watermark_of_its_other_partitions() {
    let Some(cores) = two_cores() else { return };
    let (cluster, [a, b]) = leader_alone(&cores);
    let (mut client, mut follower) = (cluster.client(1), cluster.client(1));
    let [second, third] = [2, 3].map(|node| claim(&mut client, &a, node));
    // Each round writes once to both.
    for (end, (committed, written)) in (0..).zip([(&a, &b), (&b, &a)]) {
        write(&mut client, committed, 0);
        let request = reading(&second, &[(committed, end + 1), (written, end)]);
        let answers = woken(&mut follower, request, || {
            client.call(&reading(&third, &[(committed, end + 1)]));
            write(&mut client, written, 0);
        });
        assert_eq!(answers[0].high_watermark, end + 1);
        assert_eq!(values(&answers[1]), ["a"]);
    }
}

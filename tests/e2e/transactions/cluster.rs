//! Transactions whose coordinator and leader are different brokers, either of which goes away.

use kafka_protocol::ResponseError::*;
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually};

use super::calls::*;
use super::reader::*;

/// Node 1 is the only voter, so both of the others can stop.
fn cluster() -> TestCluster {
    let settings =
        [("transaction.state.log.num.partitions", "3"), ("transaction.state.log.min.isr", "1")];
    TestCluster::start(Backend::Epoll, 1, 3, &settings)
}

/// One whose coordinator is node 2.
fn producer(cluster: &TestCluster, protocol: Protocol) -> Producer {
    let client = &mut cluster.client(2);
    let pick = || Some(Producer::new(protocol)).filter(|it| coordinator(client, &it.name) == 2);
    eventually("node 2 coordinates an id", pick).successor(client)
}

/// Node 1's choice, once that is not the stopped node 2.
fn next_coordinator(cluster: &TestCluster, producer: &Producer) -> Client {
    let client = &mut cluster.client(1);
    cluster.client(eventually("another node coordinates", || {
        Some(coordinator(client, &producer.name)).filter(|&it| it != 2)
    }))
}

#[track_caller]
fn write(
    producer: &mut Producer,
    [coordinator, leader]: [&mut Client; 2],
    topic: &Topic,
    value: &str,
) {
    producer.add(coordinator, topic, 0).unwrap();
    producer.produce(leader, topic, 0, value).unwrap();
}

#[test]
fn leader_asks_a_coordinator_on_another_broker_before_it_writes() {
    let cluster = cluster();
    let topic = cluster.create_topic(&[3], &[]);
    let (coordinator, leader) = (&mut cluster.client(2), &mut cluster.client(3));
    let [mut older, mut newer] = PROTOCOLS.map(|it| producer(&cluster, it));
    assert_eq!(older.produce(leader, &topic, 0, "not added"), Err(TransactionAbortable));
    assert_eq!(
        newer.impostor().produce(leader, &topic, 0, "impostor"),
        Err(InvalidProducerIdMapping)
    );
    let mut next = newer.successor(coordinator);
    assert_eq!(newer.produce(leader, &topic, 0, "zombie"), Err(InvalidProducerEpoch));
    assert_eq!(leader.call(&next.end_request(ABORT)).error_code, NotCoordinator.code());

    write(&mut next, [coordinator, leader], &topic, "a");
    next.finish(coordinator, COMMIT);
    assert_eq!(log(leader, &topic, 0), ["a", "COMMIT"]);
}

#[test]
fn open_transactions_follow_their_coordinator() {
    let mut cluster = cluster();
    let (topic, leader) = (cluster.create_topic(&[3], &[]), &mut cluster.client(3));
    let later = cluster.create_topic(&[3], &[]);
    let mut producers = PROTOCOLS.map(|it| producer(&cluster, it));
    for producer in &mut producers {
        write(producer, [&mut cluster.client(2), leader], &topic, "before");
    }
    cluster.stop(2);

    for (producer, is_commit) in producers.iter_mut().zip([ABORT, COMMIT]) {
        let coordinator = &mut next_coordinator(&cluster, producer);
        assert_eq!(producer.state(coordinator), "Ongoing");
        write(producer, [coordinator, leader], &later, "after");
        producer.finish(coordinator, is_commit);
    }
    for (topic, value) in [(&topic, "before"), (&later, "after")] {
        assert_eq!(aborts(&fetch(leader, topic, 0, 0)), [(producers[0].id, 0)]);
        assert_eq!(committed(leader, topic, 0, 0), [value]);
    }
}

#[test]
fn new_leader_knows_what_is_aborted_and_what_is_open() {
    let mut cluster = cluster();
    let topic = cluster.create_topic(&[3, 1], &[]);
    let (coordinator, leader) = (&mut cluster.client(2), &mut cluster.client(3));
    let [mut older, mut newer] = PROTOCOLS.map(|it| producer(&cluster, it));
    write(&mut newer, [coordinator, leader], &topic, "aborted");
    newer.finish(coordinator, ABORT);
    write(&mut newer, [coordinator, leader], &topic, "kept");
    write(&mut older, [coordinator, leader], &topic, "dropped");
    cluster.stop(3);

    cluster.await_state(&topic, 1, &[1]);
    let leader = &mut cluster.client(1);
    await_stable(leader, &topic, 2);
    assert_eq!(aborts(&fetch(leader, &topic, 0, 0)), [(newer.id, 0)]);
    write(&mut newer, [coordinator, leader], &topic, "kept too");
    newer.finish(coordinator, COMMIT);
    await_stable(leader, &topic, 3);
    older.finish(coordinator, ABORT);
    assert_eq!(committed(leader, &topic, 0, 0), ["kept", "kept too"]);
}

#[test]
fn next_coordinator_delivers_a_commit_that_its_partition_was_away_for() {
    let mut cluster = cluster();
    let (topic, coordinator) = (cluster.create_topic(&[3], &[]), &mut cluster.client(2));
    let mut producer = producer(&cluster, Protocol::V2);
    write(&mut producer, [coordinator, &mut cluster.client(3)], &topic, "a");
    cluster.stop(3);
    producer.end(coordinator, COMMIT).unwrap();
    assert_eq!(producer.state(coordinator), "PrepareCommit");
    assert_eq!(
        coordinator.call(&producer.init_request()).error_code,
        ConcurrentTransactions.code()
    );
    cluster.stop(2);

    let coordinator = &mut next_coordinator(&cluster, &producer);
    assert_eq!(producer.state(coordinator), "PrepareCommit");
    cluster.start_nodes(&[3]);
    let leader = &mut cluster.client(3);
    await_stable(leader, &topic, 2);
    assert_eq!(log(leader, &topic, 0), ["a", "COMMIT"]);
}

#[test]
fn coordinator_that_cannot_commit_ends_no_producer() {
    let mut cluster =
        TestCluster::start(Backend::Epoll, 1, 3, &[("transaction.state.log.num.partitions", "3")]);
    let (topic, mut client) = (cluster.create_topic(&[1], &[]), cluster.client(1));
    let pick =
        || Some(Producer::new(Protocol::V1)).filter(|it| coordinator(&mut client, &it.name) == 1);
    let impostor = eventually("node 1 coordinates an id", pick).successor(&mut client).impostor();
    assert_eq!(impostor.add(&mut client, &topic, 0), Err(InvalidProducerIdMapping));
    [2, 3].into_iter().for_each(|node| cluster.stop(node));
    let code = client.call(&impostor.end_request(ABORT)).error_code;
    assert!([NotCoordinator.code(), CoordinatorNotAvailable.code()].contains(&code), "{code}");
}

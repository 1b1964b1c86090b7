//! Who leads next, and what it knows.

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, MetadataRequest, ProduceRequest};
use tailrace_kit::batches::{batch, sequenced};
use tailrace_kit::requests::{metadata, produce, unique_name};
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually};

use super::{MIN_ISR_2, NO_HAND_OVER, await_identical, await_values, write_to_leader};
use crate::groups::calls::{Group, noted};

/// Makes a stopped node's partition look as after a power cut that took all of it.
fn lose_records(cluster: &TestCluster, node: i32, topic: &Topic) {
    std::fs::remove_dir_all(topic.directory(&cluster.data_dir(node), 0)).unwrap();
    forget_clean_stop(cluster, node);
}

fn forget_clean_stop(cluster: &TestCluster, node: i32) {
    std::fs::remove_file(cluster.data_dir(node).join("tailrace.stopped")).unwrap();
}

#[test]
fn new_leader_knows_the_producers_and_the_old_one_returns_to_lead() {
    let often = ("leader.imbalance.check.interval.seconds", "1");
    let mut cluster = TestCluster::start(Backend::Epoll, 3, 3, &[often]);
    let topic = cluster.create_topic(&[1, 2, 3], &[MIN_ISR_2]);
    let producer = cluster.client(3).new_producer();
    assert_ne!(cluster.client(2).new_producer(), producer);
    assert_eq!(cluster.client(1).produce(&topic, 0, sequenced(producer, 0, 0, &["a"])), Ok(0));

    cluster.stop(1);
    cluster.await_state(&topic, 2, &[2, 3]);
    let mut client = cluster.client(2);
    assert_eq!(client.produce(&topic, 0, sequenced(producer, 0, 0, &["a"])), Ok(0));
    assert_eq!(client.produce(&topic, 0, sequenced(producer, 0, 1, &["b"])), Ok(1));

    cluster.start_nodes(&[1]);
    cluster.await_state(&topic, 1, &[1, 2, 3]);
    await_values(&cluster, 1, &topic, &["a", "b"]);
}

#[test]
fn committed_offsets_follow_their_coordinator() {
    let mut cluster = TestCluster::start(Backend::Epoll, 3, 3, &[]);
    let (topic, id) = (cluster.create_topic(&[1, 2, 3], &[]), GroupId(unique_name().0));
    let coordinator = |cluster: &TestCluster, asked, not| {
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]);
        let mut client = cluster.client(asked);
        eventually("there is a coordinator", || {
            Some(client.call(&find).coordinators[0].node_id.0).filter(|&it| it > 0 && it != not)
        })
    };
    let first = coordinator(&cluster, 1, 0);
    Group::over(cluster.client(first), &id).commit(&topic, 7).unwrap();
    cluster.stop(first);

    let second = coordinator(&cluster, first % 3 + 1, first);
    let mut group = Group::over(cluster.client(second), &id);
    assert_eq!(group.offsets(), noted(&[7]));
    group.commit(&topic, 8).unwrap();
}

#[test]
fn old_leader_drops_what_it_alone_had() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let topic = cluster.create_topic(&[2, 3], &[MIN_ISR_2]);
    cluster.client(2).produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(3);
    write_to_leader(&mut cluster.client(2), &topic, "never committed").unwrap();
    cluster.stop(2);

    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, 3, &[3]);
    assert_eq!(write_to_leader(&mut cluster.client(3), &topic, "b"), Ok(1));
    cluster.start_nodes(&[2]);
    await_values(&cluster, 3, &topic, &["a", "b"]);
    await_identical(&cluster, &topic, &[2, 3]);
}

#[test]
fn replica_that_may_have_lost_records_does_not_lead_while_a_complete_one_can_return() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let topic = cluster.create_topic(&[2, 3], &[MIN_ISR_2]);
    cluster.client(2).produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(3);
    cluster.stop(2);
    lose_records(&cluster, 2, &topic);
    // Both are suspect now, so their logs are compared.
    forget_clean_stop(&cluster, 3);

    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, -1, &[]);
    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, 3, &[2, 3]);
    await_values(&cluster, 3, &topic, &["a"]);
    await_identical(&cluster, &topic, &[2, 3]);
}

#[test]
fn stale_replica_leads_only_where_unclean_election_is_on() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let safe = cluster.create_topic(&[2, 3], &[]);
    let available = cluster.create_topic(&[2, 3], &[("unclean.leader.election.enable", "true")]);
    cluster.stop(3);
    for topic in [&safe, &available] {
        cluster.client(2).produce(topic, 0, batch(&["a"])).unwrap();
    }
    cluster.stop(2);

    cluster.start_nodes(&[3]);
    cluster.await_state(&available, 3, &[3]);
    cluster.await_state(&safe, -1, &[]);
    assert_eq!(cluster.client(3).produce(&available, 0, batch(&["b"])), Ok(0));
    cluster.start_nodes(&[2]);
    await_identical(&cluster, &available, &[2, 3]);
    cluster.await_state(&safe, 2, &[2, 3]);
    await_values(&cluster, 2, &safe, &["a"]);
}

#[test]
fn second_process_with_a_live_brokers_id_is_refused() {
    let session = ("broker.session.timeout.ms", "2000");
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &[session]);
    let topic = cluster.create_topic(&[2], &[]);
    cluster.client(2).produce(&topic, 0, batch(&["a"])).unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let builder = cluster.builder(2).set("initial.broker.registration.timeout.ms", 3000);
    let error = builder.data_dir(elsewhere.path()).start().unwrap_err().to_string();
    assert!(error.contains("node.id"), "{error}");
    await_values(&cluster, 2, &topic, &["a"]);
}

#[test]
fn only_voter_cannot_leave_its_brokers_behind() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    cluster.stop(2);
    cluster.stop(1);
    let error = cluster.builder(1).listen("127.0.0.1:0").start().unwrap_err().to_string();
    assert!(error.contains("cannot run alone"), "{error}");
}

#[test]
fn leader_that_cannot_tell_whether_it_still_leads_sends_no_consumer_out_of_range() {
    use kafka_protocol::ResponseError::{NotLeaderOrFollower, OffsetOutOfRange};
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let (topic, mut client) = (cluster.create_topic(&[2, 3], &[]), cluster.client(2));
    cluster.stop(1);
    assert_eq!(client.fetch(&topic, 0, 5).err(), Some(NotLeaderOrFollower));
    assert!(client.fetch(&topic, 0, 0).is_ok());
    cluster.start_nodes(&[1]);
    eventually("it knows again", || {
        client.fetch(&topic, 0, 5).err().filter(|it| *it == OffsetOutOfRange)
    });
}

/// librdkafka 2.0 never leaves a dead leader that one broker names just after another has replaced it.
#[test]
fn metadata_behind_an_acknowledgement_has_the_change_that_allowed_it() {
    let lag = ("replica.lag.time.max.ms", "2000");
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[NO_HAND_OVER, lag]);
    let topics = Vec::from_iter((0..16).map(|_| cluster.create_topic(&[1, 2], &[])));
    let mut clients = Vec::from_iter(topics.iter().map(|_| cluster.client(1)));
    cluster.stop(2);

    let ask = |(client, topic): (&mut Client, &Topic)| {
        (client.send(&produce(topic, [(0, batch(&["a"]))])), client.send(&metadata(&[&topic.name])))
    };
    let asked = Vec::from_iter(clients.iter_mut().zip(&topics).map(ask));
    for (client, (produced, described)) in clients.iter_mut().zip(asked) {
        let produced = client.receive::<ProduceRequest>(produced);
        assert_eq!(produced.responses[0].partition_responses[0].error_code, 0);
        let described = client.receive::<MetadataRequest>(described);
        assert_eq!(described.topics[0].partitions[0].isr_nodes, [1]);
    }
}

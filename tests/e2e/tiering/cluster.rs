//! Replicas of a tiered partition.

use tailrace_kit::TestCluster;
use tailrace_kit::batches::{batch, sequenced};
use tailrace_kit::requests::end_of_epoch;

use super::*;
use crate::cluster::admin::reassign;
use crate::storage::set_on_topic;

#[test]
fn new_replica_copies_only_the_local_part_and_knows_the_history_when_it_leads() {
    let store = Store::new();
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &store.settings());
    let (topic, mut client) = (cluster.create_topic(&[1], &TIERED), cluster.client(1));
    let producer = client.new_producer();
    let first = sequenced(producer, 0, 0, &[&value(0)]);
    client.produce(&topic, 0, first.clone()).unwrap();
    write(&mut client, &topic, 1..10);
    await_marks(&mut client, &topic, [0, 9, 8]);

    reassign(&mut client, &topic, Some(&[2]), true).unwrap();
    cluster.await_state(&topic, 2, &[2]);
    assert_eq!(cluster.stored(2, &topic).len(), record(9, 0).len());
    let mut client = cluster.client(2);
    assert_eq!(client.produce(&topic, 0, first), Ok(0));
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).unwrap().leader_epoch, 0);
    assert_eq!(client.call(&end_of_epoch(&topic, 0, 0)).topics[0].partitions[0].end_offset, 10);
    assert_reads(&mut client, &topic, 0..10);
}

#[test]
fn leader_that_rolled_elsewhere_uploads_from_where_the_store_ends() {
    let store = Store::new();
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &store.settings());
    let topic = cluster.create_topic(&[2, 3], &[TIERED[0], ("segment.bytes", "2500000")]);
    cluster.stop(3);
    let mut client = cluster.client(2);
    set_on_topic(&mut client, &topic, "segment.bytes", "1048576");
    write(&mut client, &topic, 0..7);
    await_marks(&mut client, &topic, [0, 0, 5]);
    set_on_topic(&mut client, &topic, "segment.bytes", "2500000");
    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, 2, &[2, 3]);
    cluster.stop(2);

    let mut client = cluster.client(3);
    write(&mut client, &topic, 7..17);
    set_on_topic(&mut client, &topic, TIERED[2].0, TIERED[2].1);
    await_marks(&mut client, &topic, [0, 16, 15]);
    assert_eq!(store.bases(), [0, 3, 6, 8]);
    assert_reads(&mut client, &topic, 0..17);
}

#[test]
fn only_replica_that_has_lost_its_disk_goes_on_from_the_end_of_the_store() {
    let store = Store::new();
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &store.settings());
    let topic = cluster.create_topic(&[2], &TIERED);
    write(&mut cluster.client(2), &topic, 0..10);
    await_marks(&mut cluster.client(2), &topic, [0, 9, 8]);
    cluster.stop(2);
    std::fs::remove_dir_all(topic.directory(&cluster.data_dir(2), 0)).unwrap();

    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 2, &[2]);
    let mut client = cluster.client(2);
    write(&mut client, &topic, 109..113);
    await_marks(&mut client, &topic, [0, 12, 11]);
    assert_reads(&mut client, &topic, (0..9).chain(109..113));
}

#[test]
fn after_an_unclean_election_each_offset_has_the_new_leaders_value() {
    let store = Store::new();
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &store.settings());
    let topic = cluster
        .create_topic(&[2, 3], &[TIERED[0], TIERED[1], TIERED[2], ("min.insync.replicas", "2")]);
    write(&mut cluster.client(2), &topic, 0..4);
    await_marks(&mut cluster.client(2), &topic, [0, 3, 2]);
    cluster.stop(3);
    for number in 4..13 {
        crate::cluster::write_to_leader(&mut cluster.client(2), &topic, &value(number)).unwrap();
    }
    cluster.stop(2);

    cluster.start_nodes(&[3]);
    set_on_topic(&mut cluster.client(3), &topic, "min.insync.replicas", "1");
    set_on_topic(&mut cluster.client(3), &topic, "unclean.leader.election.enable", "true");
    cluster.await_state(&topic, 3, &[3]);
    let mut client = cluster.client(3);
    eventually("it takes writes", || client.produce(&topic, 0, record(104, now_ms())).ok());
    write(&mut client, &topic, 105..110);
    await_marks(&mut client, &topic, [0, 9, 8]);
    cluster.stop(3);

    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 2, &[2]);
    await_marks(&mut cluster.client(2), &topic, [0, 12, 11]);
    assert_reads(&mut cluster.client(2), &topic, 0..13);
    store.await_bases(&[0, 3, 6, 9]);

    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, 2, &[2, 3]);
    assert_eq!(cluster.client(2).produce(&topic, 0, batch(&[&value(13)])), Ok(13));
    cluster.stop(2);
    cluster.await_state(&topic, 3, &[3]);
    assert_reads(&mut cluster.client(3), &topic, 0..14);
}

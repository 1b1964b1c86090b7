//! Links between clusters of three.

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use tailrace_kit::{Backend, TestCluster, Topic, eventually, on_both_backends};

use super::rig::{Operator, Side, await_same, write};

on_both_backends!(copying_survives_failover_on_both_sides);

#[track_caller]
fn leader(cluster: &TestCluster, topic: &Topic, not: i32) -> i32 {
    let is_led = |it: &MetadataResponsePartition| ![-1, not].contains(&it.leader_id.0);
    cluster.await_partition(topic, "it has a leader", is_led).leader_id.0
}

#[track_caller]
fn await_replicas_alike(cluster: &TestCluster, topic: &Topic) {
    eventually("the replicas are alike", || {
        let [a, b, c] = [1, 2, 3].map(|node| cluster.stored(node, topic));
        (!a.is_empty() && a == b && b == c).then_some(())
    });
}

fn copying_survives_failover_on_both_sides(backend: Backend) {
    let [mut old, mut new] = [(); 2].map(|()| TestCluster::start(backend, 3, 3, &[]));
    let topic = old.create_topic(&[1, 2, 3], &[]);
    write(&mut old.client(1), &topic, &["a"]);
    Operator(new.broker(2).bootstrap_servers()).follow(&old.broker(1).bootstrap_servers());
    let first = leader(&new, &topic, -1);
    let copy = await_same(&mut old.client(1), &mut new.client(first), &topic, 0);
    await_replicas_alike(&new, &copy);

    // The only address that the link was given goes, too.
    old.stop(1);
    let there = leader(&old, &topic, 1);
    write(&mut old.client(there), &topic, &["b"]);
    await_same(&mut old.client(there), &mut new.client(first), &topic, 0);
    new.stop(first);
    write(&mut old.client(there), &topic, &["c"]);
    let second = leader(&new, &copy, first);
    await_same(&mut old.client(there), &mut new.client(second), &topic, 0);

    Operator(new.broker(second).bootstrap_servers()).ok("link promote old");
    let third = leader(&new, &copy, first);
    write(&mut new.client(third), &copy, &["d"]);
    new.start_nodes(&[first]);
    await_replicas_alike(&new, &copy);
    assert_eq!(new.client(leader(&new, &copy, -1)).read_all(&copy, 0), ["a", "b", "c", "d"]);
}

#[test]
fn replica_that_was_down_while_the_link_was_turned_round_follows_too() {
    let (mut old, mut standby) =
        (TestCluster::start(Backend::Epoll, 3, 3, &[]), Side::start(Backend::Epoll, &[]));
    let topic = old.create_topic(&[1, 2, 3], &[]);
    write(&mut old.client(1), &topic, &["a"]);
    let from = old.broker(1).bootstrap_servers();
    standby.operator.follow(&from);
    let copy = await_same(&mut old.client(1), &mut standby.client, &topic, 0);
    standby.operator.ok("link promote old --force");
    write(&mut standby.client, &copy, &["new"]);
    write(&mut old.client(1), &topic, &["old", "older"]);
    await_replicas_alike(&old, &topic);

    old.stop(3);
    Operator(from).ok(&format!("link create old --from {} --turn-round", standby.address()));
    await_same(&mut standby.client, &mut old.client(1), &copy, 0);
    old.start_nodes(&[3]);
    await_replicas_alike(&old, &topic);
    assert_eq!(old.client(leader(&old, &topic, -1)).read_all(&topic, 0), ["a", "new"]);
}

//! What followers copy, and what waits for them.

mod coordinator;
mod idle;
mod slow_disk;
pub mod tombstones;

use kafka_protocol::ResponseError::*;
use tailrace_kit::batches::{batch, of_size, values};
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, TestCluster, eventually, on_both_backends, outcome};

use super::{MIN_ISR_2, NO_HAND_OVER, await_identical, await_values, write_to_leader};
use crate::storage::delete_records::delete;

on_both_backends!(acknowledged_records_are_on_every_replica_and_go_with_their_topic);

fn acknowledged_records_are_on_every_replica_and_go_with_their_topic(backend: Backend) {
    let cluster = TestCluster::start(backend, 3, 3, &[]);
    let topic = cluster.create_topic(&[2, 3, 1], &[("segment.bytes", "1048576")]);
    let mut client = cluster.client(2);
    for size_bytes in [100, 40_000, 900_000, 900_000, 200] {
        client.produce(&topic, 0, of_size(size_bytes)).unwrap();
        let stored = cluster.stored(2, &topic);
        assert!(cluster.stored(1, &topic) == stored && cluster.stored(3, &topic) == stored);
    }
    assert_eq!(cluster.client(1).produce(&topic, 0, batch(&["a"])), Err(NotLeaderOrFollower));
    assert_eq!(cluster.client(3).fetch(&topic, 0, 0).err(), Some(NotLeaderOrFollower));

    cluster.client(3).delete_topic(&topic);
    eventually("the files are gone", || {
        (1..=3).all(|node| !topic.directory(&cluster.data_dir(node), 0).exists()).then_some(())
    });
}

#[test]
fn silent_follower_holds_records_back_until_it_leaves_the_isr() {
    let lag = ("replica.lag.time.max.ms", "4000");
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[NO_HAND_OVER, lag]);
    let topic = cluster.create_topic(&[1, 2], &[]);
    let mut client = cluster.client(1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(2);

    let mut response = client.call(&produce(&topic, [(0, batch(&["b"]))]).with_timeout_ms(1));
    let code = response.responses.remove(0).partition_responses.remove(0).error_code;
    let seen = values(&client.fetch(&topic, 0, 0).unwrap());
    if client.describe(&topic.name).unwrap().partitions[0].isr_nodes.len() == 2 {
        assert_eq!((outcome(code, ()), seen), (Err(RequestTimedOut), vec!["a".to_owned()]));
    }
    assert_eq!(client.produce(&topic, 0, batch(&["c"])), Ok(2));
    cluster.await_state(&topic, 1, &[1]);

    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 1, &[1, 2]);
    await_identical(&cluster, &topic, &[1, 2]);
}

#[test]
fn too_small_an_isr_refuses_acks_all_and_commits_nothing() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let topic = cluster.create_topic(&[1, 2], &[MIN_ISR_2]);
    let mut client = cluster.client(1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(2);
    cluster.await_state(&topic, 1, &[1]);

    assert_eq!(client.produce(&topic, 0, batch(&["refused"])), Err(NotEnoughReplicas));
    assert_eq!(write_to_leader(&mut client, &topic, "b"), Ok(1));
    assert_eq!(client.read_all(&topic, 0), ["a"]);
    cluster.start_nodes(&[2]);
    await_values(&cluster, 1, &topic, &["a", "b"]);
}

#[test]
fn followers_drop_deleted_records_and_one_that_missed_them_starts_again() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let topic = cluster.create_topic(&[2, 1, 3], &[]);
    let mut client = cluster.client(2);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(3);
    client.produce(&topic, 0, batch(&["b"])).unwrap();
    client.produce(&topic, 0, batch(&["c", "d", "e"])).unwrap();
    assert_eq!(delete(&mut client, &topic, 0, 3), Ok(3));

    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, 2, &[1, 2, 3]);
    assert!(cluster.stored(2, &topic).ends_with(&cluster.stored(3, &topic)));
    assert!(topic.directory(&cluster.data_dir(3), 0).join(format!("{:020}.log", 2)).exists());
    cluster.stop(2);
    cluster.await_state(&topic, 1, &[1, 3]);
    assert_eq!(cluster.client(1).fetch(&topic, 0, 2).err(), Some(OffsetOutOfRange));
    assert_eq!(cluster.client(1).fetch(&topic, 0, 3).unwrap().log_start_offset, 3);
}

#[test]
fn follower_joins_under_writes_that_never_pause() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let topic = cluster.create_topic(&[1, 2], &[]);
    cluster.stop(2);
    let (mut client, written) = (cluster.client(1), topic.clone());
    let writer = std::thread::spawn(move || {
        eventually("the follower is back", || {
            let request = produce(&written, [(0, batch(&["a"]))]);
            let sent: Vec<_> = (0..50).map(|_| client.send(&request)).collect();
            for id in sent {
                let response = client.receive::<kafka_protocol::messages::ProduceRequest>(id);
                assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
            }
            (client.describe(&written.name).unwrap().partitions[0].isr_nodes.len() == 2)
                .then_some(())
        })
    });
    cluster.start_nodes(&[2]);
    writer.join().unwrap();
    await_identical(&cluster, &topic, &[1, 2]);
}

//! Aborted transactions in a remote store.

use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, TestCluster, Topic};

use super::calls::*;
use super::reader::*;
use crate::cluster::admin::reassign;
use crate::tiering::{Store, TIERED, await_marks, value};

/// A consumer may start anywhere, and learns of an abort only from the response that it is reading.
fn assert_committed(client: &mut Client, topic: &Topic, kept: &[i64]) {
    for offset in [0, 3, 5, 6, 8, 10, 12, 14] {
        let read = committed(client, topic, 0, offset);
        let numbers = Vec::from_iter(read.iter().map(|it| it[..9].parse::<i64>().unwrap()));
        assert_eq!(numbers, kept[kept.partition_point(|&it| it < offset)..], "from {offset}");
    }
}

#[test]
fn abort_that_spans_remote_segments_is_known_to_the_leader_and_to_a_new_replica() {
    let store = Store::new();
    let mut settings = store.settings();
    settings.extend([
        ("transaction.state.log.num.partitions", "1"),
        ("transaction.state.log.replication.factor", "2"),
    ]);
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let (topic, leader) = (cluster.create_topic(&[1], &TIERED), &mut cluster.client(1));
    let producer = Producer::new(Protocol::V2);
    let coordinator = &mut cluster.client(coordinator(leader, &producer.name));
    let mut producer = producer.successor(coordinator);
    // Segments start at 0, 3, 6, 11 and 14, so the first abort is remote and the second local.
    for offset in 0..17 {
        match offset {
            4 | 16 => assert_eq!(leader.produce(&topic, 0, batch(&[&value(offset)])), Ok(offset)),
            7 | 15 => producer.finish(coordinator, ABORT),
            9 => producer.finish(coordinator, COMMIT),
            _ => assert_eq!(producer.produce(leader, &topic, 0, &value(offset)), Ok(offset)),
        }
    }
    await_marks(leader, &topic, [0, 14, 13]);
    assert_committed(leader, &topic, &[4, 8, 16]);

    reassign(leader, &topic, Some(&[2]), true).unwrap();
    cluster.await_state(&topic, 2, &[2]);
    let leader = &mut cluster.client(2);
    await_stable(leader, &topic, 17);
    await_marks(leader, &topic, [0, 14, 13]);
    assert_committed(leader, &topic, &[4, 8, 16]);
}

//! Partitions that nobody writes to cost the others nothing, and are still replicated.

use std::time::Instant;

use tailrace_kit::batches::batch;
use tailrace_kit::requests::{create_topics, new_topic, produce, unique_name};
use tailrace_kit::{Backend, TestCluster, Topic};

use crate::storage::delete_records::delete;

#[test]
fn write_looks_at_no_idle_partition() {
    const IDLE: i32 = 400;
    const WRITES: u64 = 100;
    let core = tailrace_runtime::choose_cores(None).unwrap()[0].to_string();
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &[("tailrace.cores", &core)]);
    let mut client = cluster.client(1);
    let idle = new_topic(&unique_name(), IDLE, &[]).with_replication_factor(2);
    let created = client.call(&create_topics([idle])).topics.remove(0);
    let idle = Topic { name: created.name, id: created.topic_id };
    let topic = cluster.create_topic(&[1, 2], &[]);
    // Once each has been written to, every fetcher has its session.
    for node in [1, 2] {
        let mut client = cluster.client(node);
        let led = client.describe(&idle.name).unwrap().partitions;
        let led = led.iter().filter(|it| it.leader_id.0 == node);
        let request = produce(&idle, led.map(|it| (it.partition_index, batch(&["a"]))));
        let answers = client.call(&request).responses.remove(0).partition_responses;
        assert!(answers.iter().all(|it| it.error_code == 0));
    }
    let mut write =
        |count| (0..count).for_each(|_| _ = client.produce(&topic, 0, batch(&["a"])).unwrap());
    write(10);

    let looks =
        || [1, 2].map(|node| cluster.broker(node).counters().replica_looks).iter().sum::<u64>();
    let (started, before) = (Instant::now(), looks());
    write(WRITES);
    let looks = looks() - before;
    // Each broker has a fetcher, a session and a review, which sweep 64 partitions in 250 ms.
    let swept = 6 * 64 * (started.elapsed().as_millis() as u64 / 250 + 2);
    assert!(
        looks <= 20 * WRITES + 2 * swept + 2 * IDLE as u64,
        "{looks} in {:?}",
        started.elapsed()
    );
}

#[test]
fn quiet_follower_hears_of_the_high_watermark_and_of_a_new_start() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let topic = cluster.create_topic(&[2, 3, 1], &[]);
    let mut client = cluster.client(2);
    for _ in 0..5 {
        client.produce(&topic, 0, batch(&["a"])).unwrap();
    }
    // A follower drops nothing above its own high watermark.
    assert_eq!(delete(&mut client, &topic, 0, 5), Ok(5));
    cluster.stop(2);
    cluster.await_state(&topic, 3, &[1, 3]);
    assert_eq!(cluster.client(3).fetch(&topic, 0, 5).unwrap().log_start_offset, 5);
}

//! A deleted key stays deleted, whichever replica leads.

use bytes::Bytes;
use tailrace_engine::{BatchBuilder, Batches};
use tailrace_kit::batches::now_ms;
use tailrace_kit::{Backend, TestCluster, Topic, eventually};

use crate::control::unregistration;

const PROMPT_UPKEEP: [(&str, &str); 2] =
    [("log.retention.check.interval.ms", "50"), ("log.cleaner.backoff.ms", "50")];

pub const COMPACTED: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "1"),
];

pub fn keyed(key: &str, value: Option<&str>) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes));
    builder.build().unwrap()
}

fn write(cluster: &TestCluster, topic: &Topic, key: &str, value: Option<&str>) {
    cluster.client(1).produce(topic, 0, keyed(key, value)).unwrap();
}

/// The records of some batches, each as `KEY=VALUE`.
pub fn held(batches: &[u8]) -> Option<Vec<String>> {
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"null").to_vec()).unwrap();
    let mut held = Vec::new();
    for batch in Batches::new(batches) {
        let records = batch.ok()?.records().ok()?;
        let records = records.iter().flatten();
        held.extend(records.map(|it| format!("{}={}", text(it.key), text(it.value))));
    }
    Some(held)
}

/// Waits until each node's files have just these records.
#[track_caller]
fn await_held(cluster: &TestCluster, topic: &Topic, nodes: &[i32], expected: &[&str]) {
    for &node in nodes {
        eventually(&format!("{node} holds {expected:?}"), || {
            (held(&cluster.stored(node, topic))? == expected).then_some(())
        });
    }
}

/// Broker 3 has `a`, and is down while that is deleted and its tombstone outlives its time.
fn delete_behind_its_back() -> (TestCluster, Topic) {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &PROMPT_UPKEEP);
    let topic = cluster.create_topic(&[1, 2, 3], &COMPACTED);
    write(&cluster, &topic, "a", Some("1"));
    cluster.stop(3);
    write(&cluster, &topic, "a", None);
    // Each value of `b` goes in a later pass than the last.
    for value in ["1", "2", "3"] {
        write(&cluster, &topic, "b", Some(value));
        await_held(&cluster, &topic, &[1, 2], &["a=null", &format!("b={value}")]);
    }
    (cluster, topic)
}

#[test]
fn tombstone_waits_for_a_replica_that_is_down() {
    let (mut cluster, topic) = delete_behind_its_back();
    cluster.stop(2);
    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 1, &[1, 2]);
    write(&cluster, &topic, "b", Some("4"));
    await_held(&cluster, &topic, &[1, 2], &["a=null", "b=4"]);
    cluster.start_nodes(&[3]);
    await_held(&cluster, &topic, &[1, 2, 3], &["b=4"]);
}

#[test]
fn unregistered_broker_holds_no_tombstone_and_starts_again_empty() {
    let (mut cluster, topic) = delete_behind_its_back();
    assert_eq!(cluster.client(1).call(&unregistration(3)).error_code, 0);
    await_held(&cluster, &topic, &[1, 2], &["b=3"]);
    cluster.start_nodes(&[3]);
    await_held(&cluster, &topic, &[3], &["b=3"]);
}

#[test]
fn tombstone_of_an_idle_log_goes_though_a_follower_has_no_reason_to_compact() {
    let eager = [("log.roll.ms", "100"), ("log.cleaner.min.cleanable.ratio", "0")];
    let cluster = TestCluster::start(Backend::Epoll, 1, 1, &[PROMPT_UPKEEP, eager].concat());
    let lazy =
        cluster.builder(2).set("log.roll.ms", 600_000).set("log.cleaner.min.cleanable.ratio", 1);
    let follower = lazy.start().unwrap();
    let topic = cluster.create_topic(&[1, 2], &[COMPACTED[0], COMPACTED[3]]);
    cluster.await_state(&topic, 1, &[1, 2]);
    for (key, value) in [("a", Some("1")), ("b", Some("1")), ("a", None)] {
        write(&cluster, &topic, key, value);
    }
    await_held(&cluster, &topic, &[1, 2], &["b=1"]);
    follower.shutdown().unwrap();
}

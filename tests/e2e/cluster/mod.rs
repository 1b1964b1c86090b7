//! Several brokers. The rules are tested on virtual time in the server, and kills in `tests/interop`.

pub mod admin;
mod failover;
mod followers;
mod metrics;
mod quorum;
pub mod racks;
pub mod replication;
mod trying;

use kafka_protocol::ResponseError;
use tailrace_kit::batches::batch;
use tailrace_kit::requests::produce;
use tailrace_kit::{Client, TestCluster, Topic, eventually, outcome};

const MIN_ISR_2: (&str, &str) = ("min.insync.replicas", "2");

/// A node that stops is then as silent as one that hangs.
const NO_HAND_OVER: (&str, &str) = ("controlled.shutdown.enable", "false");

/// Writes with `acks=1`.
pub fn write_to_leader(
    client: &mut Client,
    topic: &Topic,
    value: &str,
) -> Result<i64, ResponseError> {
    let mut response = client.call(&produce(topic, [(0, batch(&[value]))]).with_acks(1));
    let partition = response.responses.remove(0).partition_responses.remove(0);
    outcome(partition.error_code, partition.base_offset)
}

#[track_caller]
fn await_identical(cluster: &TestCluster, topic: &Topic, nodes: &[i32]) {
    eventually("the replicas are identical", || {
        let first = cluster.stored(nodes[0], topic);
        let are_same = nodes.iter().all(|&node| cluster.stored(node, topic) == first);
        (are_same && !first.is_empty()).then_some(())
    });
}

#[track_caller]
fn await_values(cluster: &TestCluster, leader: i32, topic: &Topic, values: &[&str]) {
    let mut client = cluster.client(leader);
    eventually("the records are committed", || {
        client.fetch(topic, 0, 0).ok().filter(|it| it.high_watermark >= values.len() as i64)
    });
    assert_eq!(client.read_all(topic, 0), values);
}

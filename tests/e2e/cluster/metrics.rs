//! What `/metrics` and `/readyz` say of replication and of the controller.

use tailrace_kit::batches::batch;
use tailrace_kit::http::{LISTENER, Metrics, get};
use tailrace_kit::{Backend, TestCluster, eventually};

use super::admin::strand;
use super::{MIN_ISR_2, NO_HAND_OVER, write_to_leader};
use crate::control::{UNCLEAN, elect, reassignment};

/// Waits until each figure, named without `tailrace_`, has its value.
#[track_caller]
fn await_figures(cluster: &TestCluster, node: i32, wanted: &[(&str, u32)]) -> Metrics {
    eventually(&format!("broker {node} shows {wanted:?}"), || {
        Some(cluster.metrics(node)).filter(|metrics| {
            let figure = |name| metrics.find(&format!("tailrace_{name}"), &[]);
            wanted.iter().all(|&(name, value)| figure(name) == Some(value.into()))
        })
    })
}

fn brokers(metrics: &Metrics) -> [f64; 3] {
    ["active", "fenced", "stopped"].map(|it| metrics.sum("tailrace_brokers", &[("state", it)]))
}

#[test]
fn partitions_are_counted_as_a_follower_leaves_and_returns() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[LISTENER]);
    cluster.create_topic(&[1, 2], &[MIN_ISR_2]);
    cluster.create_topic(&[1, 2], &[]);
    cluster.create_topic(&[2], &[]);
    let moved = cluster.create_topic(&[1], &[]);
    let troubles = |under_replicated, under_min_isr, offline, reassigning| {
        [
            ("under_replicated_partitions", under_replicated),
            ("under_min_isr_partitions", under_min_isr),
            ("offline_partitions", offline),
            ("reassigning_partitions", reassigning),
        ]
    };
    await_figures(&cluster, 1, &troubles(0, 0, 0, 0));
    await_figures(&cluster, 1, &[("replicas", 3), ("leaders", 3), ("controller", 1)]);
    let second = await_figures(&cluster, 2, &[("replicas", 3), ("leaders", 1), ("controller", 0)]);
    assert_eq!(second.find("tailrace_raft_term", &[]), None);
    assert!(cluster.metrics(1).sum("tailrace_raft_term", &[]) >= 1.0);
    assert_eq!(brokers(&second), [2.0, 0.0, 0.0]);

    cluster.stop(2);
    cluster.client(1).call(&reassignment(&moved, &[(0, Some(&[1, 2]))]));
    assert_eq!(brokers(&await_figures(&cluster, 1, &troubles(2, 1, 1, 1))), [1.0, 0.0, 1.0]);
    await_figures(&cluster, 1, &[("isr_shrinks_total", 2), ("isr_expands_total", 0)]);

    cluster.start_nodes(&[2]);
    await_figures(&cluster, 1, &troubles(0, 0, 0, 0));
    await_figures(&cluster, 1, &[("isr_shrinks_total", 2), ("isr_expands_total", 3)]);
}

#[test]
fn lag_of_a_silent_follower_is_summed_over_partitions() {
    let settings = [LISTENER, NO_HAND_OVER, ("broker.session.timeout.ms", "600000")];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let topics = [(); 2].map(|()| cluster.create_topic(&[1, 2], &[]));
    let mut client = cluster.client(1);
    for topic in &topics {
        client.produce(topic, 0, batch(&["copied"])).unwrap();
    }
    await_figures(&cluster, 1, &[("follower_lag_records", 0)]);
    cluster.stop(2);
    for index in [0, 1, 1] {
        write_to_leader(&mut client, &topics[index], "not copied").unwrap();
    }
    let metrics =
        await_figures(&cluster, 1, &[("follower_lag_records", 3), ("follower_max_lag_records", 2)]);
    let lag = |in_sync| {
        metrics.sum("tailrace_follower_lag_records", &[("follower", "2"), ("in_sync", in_sync)])
    };
    assert_eq!((lag("true"), lag("false")), (3.0, 0.0));
    assert_eq!(metrics.matching("tailrace_follower_lag_records", &[]).len(), 2);
    assert!(
        metrics.find("tailrace_device_admitted_bytes_total", &[("class", "in_sync")]).is_some()
    );
}

#[test]
fn controller_counts_its_elections() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[LISTENER]);
    let topic = strand(&mut cluster);
    await_figures(&cluster, 1, &[("elections_total", 0), ("unclean_elections_total", 0)]);
    elect(&mut cluster.client(3), UNCLEAN, &topic).unwrap();
    await_figures(&cluster, 1, &[("elections_total", 1), ("unclean_elections_total", 1)]);
    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 3, &[2, 3]);
    cluster.stop(3);
    await_figures(&cluster, 1, &[("elections_total", 2), ("unclean_elections_total", 1)]);
    await_figures(&cluster, 2, &[("elections_total", 0)]);
}

#[test]
fn fenced_broker_is_alive_but_not_ready() {
    let cluster = TestCluster::start(
        Backend::Epoll,
        1,
        1,
        &[LISTENER, ("broker.session.timeout.ms", "2000")],
    );
    // It follows the metadata, but its heartbeats are too far apart for the controller.
    let slow = cluster.builder(2).set("broker.heartbeat.interval.ms", 600_000);
    let slow = slow.set("broker.session.timeout.ms", 6_000_000).set(NO_HAND_OVER.0, NO_HAND_OVER.1);
    let slow = slow.start().unwrap();
    let [first, second] = [cluster.broker(1), &slow].map(|it| it.http_address().unwrap());
    let refusal =
        eventually("it is fenced", || Some(get(second, "/readyz")).filter(|it| it.0 != 200));
    assert_eq!(refusal, (503, "not active in the cluster\n".into()));
    assert_eq!(get(second, "/healthz").0, 200);
    eventually("the other is ready", || (get(first, "/readyz").0 == 200).then_some(()));
    eventually("it is counted", || (brokers(&cluster.metrics(1)) == [1.0, 1.0, 0.0]).then_some(()));
}

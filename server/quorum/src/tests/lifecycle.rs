//! A whole [`Cluster`] on a real store: starts, restarts, crashes and shutdown.

use std::fs;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_metadata::{
    Call, Command, ConfigChange, ConfigOwner, Controller, Image, NodeId, Policy, Registration,
    Timing, random_id,
};
use tempfile::tempdir;
use uuid::Uuid;

use super::{broker, new_topic, start_alone};
use crate::Cluster;
use crate::error::ClusterError;

const DIRECTORY: Uuid = Uuid::from_u128(7);

async fn open(dir: &Path) -> Result<Cluster, ClusterError> {
    start_alone(dir, NodeId(1), DIRECTORY, "cluster").await
}

/// Opens it, and registers a new process of its one broker.
async fn start(dir: &Path) -> Cluster {
    let cluster = open(dir).await.unwrap();
    register(&cluster, 1).await;
    cluster
}

/// Plays the controller of `leader`, with which a new process of a broker registers.
pub async fn register(leader: &Cluster, node: i32) {
    let call = Call::Register(Registration {
        broker: broker(node),
        incarnation: random_id(),
        directory: DIRECTORY,
        stopped_cleanly_in: None,
        is_ready: true,
    });
    let (now, image) = (Duration::ZERO, leader.images().borrow().clone());
    let timing = Timing { session: Duration::MAX, rebalance_every: None };
    let policy = Policy { min_isr: None, allows_unclean: false };
    let (plan, _) = Controller::new(now, timing).handle(now, &image, &|_| policy, call);
    for decision in plan.decisions {
        leader.write_as_leader(Command::Decide(decision)).await.unwrap();
    }
}

#[tokio::test]
async fn a_crash_keeps_every_acknowledged_change_and_repeats_no_producer_id() {
    let (dir, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let cluster = start(dir.path()).await;
    let created = cluster.create_topics(vec![new_topic("a", 2), new_topic("b", 1)], false).await;
    let (a, b) = (created[0].clone().unwrap(), created[1].clone().unwrap());
    assert_eq!(cluster.delete_topics(vec![b.id]).await, [Ok(b.clone())]);
    for expected in 0..1001 {
        assert_eq!(cluster.next_producer_id().await.unwrap(), expected);
    }
    let version = cluster.images().borrow().version();
    // A copy of the open file is what killing the process would leave.
    fs::copy(dir.path().join("raft.redb"), copy.path().join("raft.redb")).unwrap();
    cluster.shutdown().await.unwrap();

    let cluster = start(copy.path()).await;
    let image = cluster.images().borrow().clone();
    assert!(image.version() > version);
    assert_eq!((image.cluster_id(), image.controller()), ("cluster", Some(NodeId(1))));
    assert_eq!(image.brokers().collect::<Vec<_>>(), [&broker(1)]);
    assert_eq!(image.topics().map(|topic| topic.id).collect::<Vec<_>>(), [a.id]);
    assert_eq!(image.topic("a").unwrap().configs, a.configs);
    assert_eq!(image.topic("a").unwrap().partitions[1].leader_epoch.0, 1);
    assert_eq!(image.deleted().collect::<Vec<_>>(), [(b.id, "b")]);
    assert_eq!(cluster.next_producer_id().await.unwrap(), 2000);
    cluster.forget_deleted(vec![b.id]).await.unwrap();
    assert_eq!(cluster.images().borrow().deleted().len(), 0);
    cluster.shutdown().await.unwrap();
}

#[tokio::test]
async fn results_keep_their_order_and_only_real_changes_are_logged() {
    let dir = tempdir().unwrap();
    let cluster = start(dir.path()).await;
    let version = || cluster.images().borrow().version();
    let before = version();
    let request = vec![new_topic("a", 1), new_topic("../x", 1), new_topic("b", 1)];
    assert!(cluster.create_topics(request.clone(), true).await[0].is_ok());
    assert!(cluster.create_topics(vec![new_topic("a", 0)], false).await[0].is_err());
    assert_eq!(version(), before);
    let results = cluster.create_topics(request, false).await;
    let names: Vec<_> = results.iter().map(|r| r.as_ref().ok().map(|t| t.name.as_str())).collect();
    assert_eq!(names, [Some("a"), None, Some("b")]);
    assert_eq!(version(), before + 1);
    cluster.shutdown().await.unwrap();
}

#[tokio::test]
async fn one_of_many_racing_creations_wins() {
    let dir = tempdir().unwrap();
    let cluster = start(dir.path()).await;
    let racers = (0..8).map(|_| cluster.create_topics(vec![new_topic("t", 1)], false));
    let results = join_all(racers).await.concat();
    let losers = results.iter().filter_map(|result| result.as_ref().err());
    assert_eq!(losers.map(|r| r.code).collect::<Vec<_>>(), [ResponseError::TopicAlreadyExists; 7]);
    assert_eq!(cluster.images().borrow().topic("t"), results.iter().flatten().next());
    cluster.shutdown().await.unwrap();
}

#[tokio::test]
async fn shutdown_leaves_no_task_or_descriptor_though_a_clone_lives() {
    let dir = tempdir().unwrap();
    let is_open = || {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        descriptors.flat_map(|fd| fs::read_link(fd.path())).any(|to| to.starts_with(dir.path()))
    };
    let cluster = start(dir.path()).await;
    assert!(is_open());
    cluster.clone().shutdown().await.unwrap();
    assert!(!is_open());
    let runtime = tokio::runtime::Handle::current().metrics();
    let drained = async {
        while runtime.num_alive_tasks() > 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), drained).await.unwrap();
    assert!(matches!(cluster.next_producer_id().await, Err(ClusterError::Stopped)));
    assert!(cluster.create_topics(vec![new_topic("t", 1)], false).await[0].is_err());
    cluster.shutdown().await.unwrap();
}

#[tokio::test]
async fn store_of_another_node_directory_or_cluster_is_refused() {
    let dir = tempdir().unwrap();
    start(dir.path()).await.shutdown().await.unwrap();
    for (node, directory, cluster_id) in
        [(2, DIRECTORY, "cluster"), (1, Uuid::max(), "cluster"), (1, DIRECTORY, "other")]
    {
        let refused = start_alone(dir.path(), NodeId(node), directory, cluster_id).await;
        assert!(refused.err().unwrap().to_string().contains("it belongs to node 1"));
    }
    start(dir.path()).await.shutdown().await.unwrap();
}

#[tokio::test]
async fn half_created_store_is_created_again() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("raft.redb.tmp"), "redb, cut short").unwrap();
    start(dir.path()).await.shutdown().await.unwrap();
    assert!(!dir.path().join("raft.redb.tmp").exists());
}

#[tokio::test]
async fn damaged_store_is_refused_rather_than_started_empty() {
    let dir = tempdir().unwrap();
    let cluster = start(dir.path()).await;
    cluster.create_topics(vec![new_topic("needle", 1)], false).await.remove(0).unwrap();
    cluster.shutdown().await.unwrap();
    let path = dir.path().join("raft.redb");
    let sound = fs::read(&path).unwrap();
    let mut flipped = sound.clone();
    for at in (0..sound.len()).filter(|at| sound[*at..].starts_with(b"needle")) {
        flipped[at] ^= 1;
    }
    for damaged in [&[][..], &sound[..sound.len() / 2], &flipped] {
        fs::write(&path, damaged).unwrap();
        let result = open(dir.path()).await;
        assert!(matches!(result, Err(ClusterError::Open { .. })), "{} bytes", damaged.len());
    }
}

#[tokio::test]
async fn racing_changes_of_settings_are_all_kept_and_a_repeat_is_not_logged() {
    let dir = tempdir().unwrap();
    let cluster = start(dir.path()).await;
    let add = |key: usize| {
        let plan = move |image: &Image| {
            let mut configs = image.broker_configs(None).clone();
            configs.insert(key.to_string(), "v".into());
            vec![Ok(ConfigChange { owner: ConfigOwner::Cluster, configs })]
        };
        cluster.change_configs(plan, false)
    };
    assert!(join_all((0..8).map(add)).await.concat().iter().all(Result::is_ok));
    let image = cluster.images().borrow().clone();
    assert_eq!(image.broker_configs(None).len(), 8);
    assert!(add(0).await[0].is_ok());
    assert_eq!(cluster.images().borrow().version(), image.version());
    cluster.shutdown().await.unwrap();
}

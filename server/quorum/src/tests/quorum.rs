//! A quorum of several nodes: forming, forwarding, failing over, and changing its voters.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{
    Answer, Call, Command, ConfigChange, ConfigOwner, Image, NodeId, Outcome, Reply,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::network::{Disk, FETCH_TIMEOUT, Network, PATIENCE, eventually};
use crate::error::ClusterError;
use crate::{Cluster, Setup};

pub const THREE: &[i32] = &[1, 2, 3];
pub const ALLOCATE: Command = Command::AllocateProducerIds { count: 1 };

pub fn others(node: i32) -> Vec<i32> {
    THREE.iter().copied().filter(|&it| it != node).collect()
}

/// Adds a cluster-wide setting. Setting it twice does no harm, so this outlasts an election.
pub async fn set(cluster: &Cluster, key: &str, value: &str) {
    let plan = |image: &Image| {
        let mut configs = image.broker_configs(None).clone();
        configs.insert(key.into(), value.into());
        vec![Ok(ConfigChange { owner: ConfigOwner::Cluster, configs })]
    };
    eventually(async || cluster.change_configs(plan, false).await.remove(0).ok()).await;
}

pub fn keys(cluster: &Cluster) -> Vec<String> {
    cluster.images().borrow().broker_configs(None).keys().cloned().collect()
}

pub async fn term(cluster: &Cluster) -> u64 {
    cluster.describe_quorum().await.unwrap().term
}

fn cluster_id(cluster: &Cluster) -> String {
    cluster.images().borrow().cluster_id().to_owned()
}

/// Plays the controller, and answers with the node's id for a version.
pub fn answer_calls(cluster: Cluster, node: i32) {
    let mut calls = cluster.take_calls();
    tokio::spawn(async move {
        while let Some((_, answer)) = calls.recv().await {
            let _ = answer.send(Answer { version: node as u64, reply: Ok(Reply::Done) });
        }
    });
}

pub async fn controller_of(cluster: &Cluster) -> i32 {
    cluster.ask(Call::Unregister(NodeId(9)), PATIENCE).await.unwrap().version as i32
}

async fn failure_to_join(setup: Setup) -> String {
    let cluster = Cluster::open(setup).await.unwrap();
    let error = cluster.join().await.unwrap_err().to_string();
    cluster.shutdown().await.unwrap();
    error
}

#[tokio::test]
async fn racing_changes_on_every_node_are_all_kept_and_survive_a_full_restart() {
    let network = Network::of(THREE).await;
    network.start(4, THREE).await.unwrap();
    let id = cluster_id(&network.node(1));
    let change = async |n: i32| {
        let node = network.node(n % 4 + 1);
        set(&node, &n.to_string(), "v").await;
        assert!(keys(&node).contains(&n.to_string()));
        node.next_producer_id().await.unwrap()
    };
    let mut producer_ids = join_all((0..12).map(change)).await;
    producer_ids.sort();
    producer_ids.dedup();
    assert_eq!(producer_ids.len(), 12);

    let roster = network.node(4).describe_quorum().await.unwrap();
    assert!(roster.voters.iter().all(|it| it.endpoint.is_some()) && roster.committed > 12);
    assert_eq!((roster.voters.len(), network.node(4).voter_count()), (3, 3));

    join_all((1..=4).map(|node| network.stop(node))).await;
    network.start_all(&[1, 2, 4], THREE).await;
    for node in [1, 2, 4].map(|it| network.node(it)) {
        assert_eq!((keys(&node).len(), cluster_id(&node)), (12, id.clone()));
    }
}

#[tokio::test]
async fn calls_follow_a_new_leader_and_the_old_one_stands_down() {
    let network = Network::of(THREE).await;
    network.start(4, THREE).await.unwrap();
    THREE.iter().for_each(|&node| answer_calls(network.node(node), node));
    let old = network.leader().await;
    let (follower, broker) = (network.node(others(old)[0]), network.node(4));
    join_all([controller_of(&follower), controller_of(&broker)]).await;
    assert!(matches!(broker.write_as_leader(ALLOCATE).await, Err(ClusterError::NotLeader)));

    network.isolate(old, true);
    let reached = join_all([controller_of(&follower), controller_of(&broker)]).await;
    assert!(!reached.contains(&old), "{reached:?}");
    eventually(async || network.node(old).leadership().borrow().is_none().then_some(())).await;
    let refused = network.node(old).write_as_leader(ALLOCATE).await;
    assert!(matches!(refused, Err(ClusterError::NotLeader)));
    set(&broker, "meanwhile", "v").await;

    network.isolate(old, false);
    eventually(async || (keys(&network.node(old)) == ["meanwhile"]).then_some(())).await;
}

#[tokio::test]
async fn voter_that_was_cut_off_raises_no_term() {
    let network = Network::of(THREE).await;
    let leader = network.leader().await;
    let outcast = others(leader)[0];
    network.isolate(outcast, true);
    // Long enough for it to campaign several times.
    let asked = network.node(outcast).ask(Call::Unregister(NodeId(9)), FETCH_TIMEOUT * 3).await;
    assert!(matches!(asked, Err(ClusterError::TimedOut(_))));
    let term = network.node(leader).describe_quorum().await.unwrap().term;
    network.isolate(outcast, false);
    set(&network.node(outcast), "back", "v").await;
    assert_eq!(network.node(outcast).describe_quorum().await.unwrap().term, term);
}

#[tokio::test]
async fn leader_hands_over_without_an_election_timeout() {
    let network = Network::of(THREE).await;
    let old = network.node(network.leader().await);
    set(&old, "k", "v").await;
    let before = old.describe_quorum().await.unwrap().leader;
    old.hand_over().await;
    // It goes on sending heartbeats if it still leads, so nothing else would move the leadership.
    assert_ne!(old.describe_quorum().await.unwrap().leader, before);
    assert_eq!(*old.leadership().borrow(), None);
}

#[tokio::test]
async fn wiped_voter_and_new_broker_catch_up_from_a_snapshot() {
    let network = Network::of(THREE).await;
    let leader = network.leader().await;
    let (wiped, behind) = (others(leader)[0], others(leader)[1]);
    set(&network.node(leader), "large", &"x".repeat(300_000)).await;
    network.stop(behind).await;
    let mut written = 0;
    while written < 600 {
        let leader = network.node(network.leader().await);
        let batch = join_all((0..100).map(|_| leader.write_as_leader(ALLOCATE))).await;
        written += batch.iter().filter(|it| matches!(it, Ok(Outcome::ProducerIds(_)))).count();
    }
    network.start(behind, THREE).await.unwrap();
    network.wipe(wiped).await;
    network.start_all(&[wiped, 4], THREE).await;
    network.voters_become(THREE).await;
    network.stop(leader).await;
    for node in [wiped, behind, 4].map(|it| network.node(it)) {
        assert_eq!(keys(&node), ["large"]);
        assert!(node.next_producer_id().await.unwrap() >= 600);
    }
    let observers = async || network.node(4).describe_quorum().await.unwrap().observers;
    eventually(async || observers().await.iter().any(|it| it.node == NodeId(4)).then_some(()))
        .await;
}

#[tokio::test]
async fn wiped_voters_neither_elect_a_stale_leader_nor_form_anew() {
    let network = Network::of(THREE).await;
    network.stop(3).await;
    set(&network.node(1), "committed", "v").await;
    network.stop(2).await;
    network.wipe(1).await;
    let fails = async |node| {
        let setup = network.setup(node, &network.disk(node), THREE).await;
        let cluster = Cluster::open(Setup { join_timeout: FETCH_TIMEOUT * 3, ..setup }).await;
        network.plug_in(cluster.unwrap(), node).join().await.unwrap_err().to_string()
    };
    for error in join_all([1, 3].map(fails)).await {
        assert!(error.contains("no metadata quorum"), "{error}");
    }
    network.start(2, THREE).await.unwrap();
    assert_eq!(keys(&network.node(2)), ["committed"]);

    join_all([1, 3].map(|node| network.wipe(node))).await;
    eventually(async || network.node(2).leadership().borrow().is_none().then_some(())).await;
    for error in join_all([1, 3].map(fails)).await {
        assert!(error.contains(&cluster_id(&network.node(2))), "{error}");
    }
}

#[tokio::test]
async fn founding_that_was_cut_short_is_done_again() {
    for wiped in [&[1][..], &[2, 3]] {
        let network = Network::default();
        // These say that they are empty, but never take part.
        join_all([2, 3].map(|node| network.open(node, THREE))).await;
        let founder = network.open(1, THREE).await;
        let has_founded = eventually(async || (founder.voter_count() == 3).then_some(()));
        tokio::select! {
            joined = founder.join() => panic!("{joined:?}"),
            () = has_founded => {}
        }
        for &node in THREE {
            if wiped.contains(&node) { network.wipe(node).await } else { network.stop(node).await }
        }
        network.start_all(THREE, THREE).await;
        network.voters_become(THREE).await;
    }
}

#[tokio::test]
async fn lone_broker_grows_and_then_cannot_run_alone() {
    let network = Network::default();
    let alone = Cluster::open(network.disk(2).alone(2)).await.unwrap();
    alone.join().await.unwrap();
    set(&alone, "old", "v").await;
    alone.shutdown().await.unwrap();

    network.start_all(THREE, THREE).await;
    network.voters_become(THREE).await;
    network.stop(2).await;
    set(&network.node(1), "new", "v").await;
    assert_eq!(keys(&network.node(1)), ["new", "old"]);
    assert_eq!(cluster_id(&network.node(3)), cluster_id(&alone));
    assert!(failure_to_join(network.disk(2).alone(2)).await.contains("cannot run alone"));
}

#[tokio::test]
async fn node_that_formed_its_own_cluster_does_not_serve_while_the_listed_voters_are_down() {
    let network = Network::default();
    let alone = Cluster::open(network.disk(1).alone(1)).await.unwrap();
    alone.join().await.unwrap();
    alone.shutdown().await.unwrap();

    let setup = network.setup(1, &network.disk(1), THREE).await;
    let error = failure_to_join(Setup { join_timeout: FETCH_TIMEOUT * 2, ..setup }).await;
    assert!(error.contains("no metadata quorum"), "{error}");
}

#[tokio::test]
async fn dead_voter_is_replaced_by_changing_the_list() {
    let (network, list) = (Network::of(THREE).await, &[1, 2, 4]);
    set(&network.node(3), "k", "v").await;
    network.stop(3).await;
    for node in [1, 2] {
        network.stop(node).await;
        network.start(node, list).await.unwrap();
    }
    network.start(4, list).await.unwrap();
    network.voters_become(list).await;
    // The old voter comes back as a broker.
    network.start(3, list).await.unwrap();
    network.stop(1).await;
    set(&network.node(3), "later", "v").await;
    assert_eq!(keys(&network.node(3)), ["k", "later"]);
}

#[tokio::test]
async fn duplicates_and_strangers_are_refused_and_change_nothing() {
    let network = Network::of(THREE).await;
    network.start(4, THREE).await.unwrap();
    let disks = [Disk::new(), Disk::new(), Disk::new(), Disk::new()];
    let stranger = Cluster::open(disks[3].alone(5)).await.unwrap();
    stranger.join().await.unwrap();
    stranger.shutdown().await.unwrap();
    let cases = [
        (2, THREE, "another process answers"),
        (3, &[1, 2], "another running node has node.id 3"),
        (4, THREE, "another running node has node.id 4"),
        (5, &[1, 2, 3, 5], "its data belongs to cluster"),
    ];
    let refused =
        async |(&(node, list, why), disk): (&(i32, &[i32], &str), &std::sync::Arc<Disk>)| {
            let error = failure_to_join(network.setup(node, disk, list).await).await;
            assert!(error.contains(why), "{node}: {error}");
        };
    join_all(cases.iter().zip(&disks).map(refused)).await;
    network.voters_become(THREE).await;
    set(&network.node(4), "k", "v").await;
}

#[tokio::test]
async fn opening_that_is_damaged_or_misaddressed_ends_the_connection() {
    let network = Network::of(&[1]).await;
    let (node, id) = (network.node(1), cluster_id(&network.node(1)));
    let reply_to = async |bytes: Vec<u8>| {
        let (mut near, far) = tokio::io::duplex(1 << 16);
        near.write_all(&bytes).await.unwrap();
        let served = node.serve_peer(Box::new(far), Ipv4Addr::LOCALHOST.into(), &|| Ok(()));
        timeout(Duration::from_secs(10), served).await.unwrap();
        let mut reply = Vec::new();
        near.read_to_end(&mut reply).await.unwrap();
        String::from_utf8_lossy(&reply).into_owned()
    };
    let frame =
        |text: String| [&(text.len() as u32).to_be_bytes()[..], &[0; 4], text.as_bytes()].concat();
    let hello = |cluster: &str| {
        let id = r#"{"node":1,"directory":"AAAAAAAAAAAAAAAAAAAAAQ"}"#;
        frame(format!("\x01{{\"cluster_id\":\"{cluster}\",\"from\":{id},\"to\":{id}}}"))
    };
    assert!(reply_to(hello("other")).await.contains("is of cluster other"));
    assert!(reply_to(hello(&id)).await.contains("and reached node 1"));
    for bytes in [vec![0xff; 8], frame("\x02{}".into()), b"GET / HTTP/1.1\r\n".to_vec()] {
        assert_eq!(reply_to(bytes).await, "");
    }
    set(&node, "k", "v").await;
}

#[tokio::test]
async fn leader_with_a_full_disk_lets_another_lead() {
    let (network, full) = (Network::default(), Arc::new(AtomicI32::new(0)));
    let start = async |&node: &i32| {
        let (setup, full) = (network.setup(node, &network.disk(node), THREE).await, full.clone());
        let setup = Setup { before_write: Arc::new(move || full.load(Relaxed) != node), ..setup };
        network.plug_in(Cluster::open(setup).await.unwrap(), node).join().await.unwrap();
    };
    join_all(THREE.iter().map(start)).await;
    let first = network.leader().await;
    full.store(first, Relaxed);
    set(&network.node(others(first)[0]), "key", "value").await;
    assert_ne!(network.leader().await, first);
}

//! Metadata disks that are slow, that hang or are full, or that are restored from a copy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::network::{FETCH_TIMEOUT, Network, PATIENCE, eventually};
use super::quorum::{ALLOCATE, THREE, answer_calls, controller_of, keys, others, set, term};
use crate::{Cluster, Setup};

const DEFAULT_FETCH_TIMEOUT: Duration = Duration::from_secs(2);

/// How long each node's writes take, in milliseconds. Dropping it lets them go.
struct Delays(Arc<[AtomicU64; 4]>);

impl Delays {
    async fn network() -> (Network, Delays) {
        let delays = Delays(Arc::default());
        let slowed = |node: i32, setup| {
            let delays = delays.0.clone();
            let before_write = Arc::new(move || {
                let began = Instant::now();
                while began.elapsed() < Duration::from_millis(delays[node as usize].load(Relaxed)) {
                    std::thread::sleep(Duration::from_millis(5));
                }
                true
            });
            Setup { before_write, fetch_timeout: DEFAULT_FETCH_TIMEOUT, ..setup }
        };
        (Network::with(THREE, slowed).await, delays)
    }

    fn set(&self, nodes: &[i32], delay_ms: u64) {
        nodes.iter().for_each(|&node| self.0[node as usize].store(delay_ms, Relaxed));
    }
}

impl Drop for Delays {
    fn drop(&mut self) {
        self.set(THREE, 0);
    }
}

async fn await_key(cluster: &Cluster, key: &str) {
    eventually(async || keys(cluster).iter().any(|it| it == key).then_some(())).await;
}

#[tokio::test]
async fn election_ends_though_syncs_take_five_seconds() {
    let (network, delays) = Delays::network().await;
    let dead = network.leader().await;
    delays.set(&others(dead), 5000);
    network.stop(dead).await;
    assert_ne!(network.leader().await, dead);
}

#[tokio::test]
async fn slow_syncs_on_all_voters_cause_no_election() {
    let (network, delays) = Delays::network().await;
    let leader = network.node(network.leader().await);
    let allocate = async |count| {
        let written = join_all((0..count).map(|_| leader.write_as_leader(ALLOCATE))).await;
        written.into_iter().for_each(|outcome| _ = outcome.unwrap());
    };
    // So that a snapshot and a purge fall among the slow writes.
    allocate(240).await;
    let before = term(&leader).await;
    delays.set(THREE, 2000);
    for _ in 0..4 {
        allocate(20).await;
    }
    assert_eq!(term(&leader).await, before);
}

#[tokio::test]
async fn leader_with_a_hung_disk_hands_over_and_follows_the_next() {
    let (network, delays) = Delays::network().await;
    THREE.iter().for_each(|&node| answer_calls(network.node(node), node));
    let hung = network.leader().await;
    delays.set(&[hung], u64::MAX);
    set(&network.node(others(hung)[0]), "first", "v").await;
    eventually(async || (controller_of(&network.node(hung)).await != hung).then_some(())).await;
    for key in ["second", "third"] {
        set(&network.node(others(hung)[0]), key, "v").await;
        await_key(&network.node(hung), key).await;
    }

    delays.set(&[hung], 0);
    network.stop(others(hung)[0]).await;
    set(&network.node(hung), "back", "v").await;
}

#[tokio::test]
async fn follower_with_a_hung_disk_keeps_learning_and_counts_for_nothing() {
    let (network, delays) = Delays::network().await;
    THREE.iter().for_each(|&node| answer_calls(network.node(node), node));
    let old = network.leader().await;
    let hung = others(old)[0];
    delays.set(&[hung], u64::MAX);
    for key in ["first", "second"] {
        set(&network.node(old), key, "v").await;
        await_key(&network.node(hung), key).await;
    }
    assert_eq!(controller_of(&network.node(hung)).await, network.leader().await);

    // Its vote cannot be synced, so the one that is left has no majority.
    network.stop(old).await;
    let left = network.node(others(old)[1]);
    let before = *left.leadership().borrow();
    let mut leadership = left.leadership();
    let elected = leadership.wait_for(|term| *term > before);
    assert!(tokio::time::timeout(DEFAULT_FETCH_TIMEOUT * 2, elected).await.is_err());
    delays.set(&[hung], 0);
    set(&left, "back", "v").await;
}

#[tokio::test]
async fn follower_with_a_full_disk_keeps_learning_and_stores_it_all_once_there_is_room() {
    let full_node = Arc::new(AtomicI32::new(0));
    let fill = |node: i32, setup| {
        let full_node = full_node.clone();
        let before_write = Arc::new(move || full_node.load(Relaxed) != node);
        Setup { before_write, fetch_timeout: DEFAULT_FETCH_TIMEOUT, ..setup }
    };
    let network = Network::with(THREE, fill).await;
    let leader = network.leader().await;
    let [full, other] = others(leader)[..] else { unreachable!() };
    full_node.store(full, Relaxed);
    for key in ["first", "second"] {
        set(&network.node(leader), key, "v").await;
        await_key(&network.node(full), key).await;
    }

    // What it holds only in memory counts for nothing.
    network.stop(other).await;
    let leader = network.node(leader);
    let mut write = Box::pin(set(&leader, "back", "v"));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut write).await.is_err());
    full_node.store(0, Relaxed);
    write.await;
}

#[tokio::test]
async fn voter_restored_from_a_copy_elects_no_leader_that_lacks_what_it_forgot() {
    let network = Network::of(THREE).await;
    network.stop(1).await;
    let copy = network.disk(1).copy();
    network.start(1, THREE).await.unwrap();
    network.stop(3).await;
    set(&network.node(1), "committed", "v").await;
    join_all([1, 2].map(|node| network.stop(node))).await;

    network.disk(1).restore(&copy);
    let fails = async |node| {
        let setup = network.setup(node, &network.disk(node), THREE).await;
        let cluster = Cluster::open(Setup { join_timeout: FETCH_TIMEOUT * 3, ..setup }).await;
        network.plug_in(cluster.unwrap(), node).join().await.unwrap_err().to_string()
    };
    let errors = join_all([1, 3].map(fails)).await;
    assert!(errors[0].contains("is a copy"), "{errors:?}");
    join_all([1, 3].map(|node| network.stop(node))).await;
    network.start_all(THREE, THREE).await;
    assert_eq!(keys(&network.node(1)), ["committed"]);

    // It is a full voter again, after a restart too.
    join_all([1, 2, 3].map(|node| network.stop(node))).await;
    network.start_all(&[1, 3], THREE).await;
}

#[tokio::test]
async fn moved_voter_that_an_operator_vouches_for_needs_only_a_majority() {
    let network = Network::of(THREE).await;
    set(&network.node(1), "committed", "v").await;
    join_all([1, 2, 3].map(|node| network.stop(node))).await;
    let disk = network.disk(1);
    disk.restore(&disk.copy());
    let mark = disk.path().join("original");
    std::fs::write(&mark, "").unwrap();
    network.start_all(&[1, 2], THREE).await;
    assert_eq!(keys(&network.node(1)), ["committed"]);
    assert!(!mark.exists());
}

#[tokio::test]
async fn voters_that_all_moved_to_other_disks_elect_the_one_that_has_most() {
    let network = Network::of(THREE).await;
    network.stop(3).await;
    let oldest = network.disk(3).copy();
    network.stop(2).await;
    let older = network.disk(2).copy();
    network.start(2, THREE).await.unwrap();
    set(&network.node(1), "committed", "v").await;
    join_all([1, 2].map(|node| network.stop(node))).await;

    for (node, copy) in [(1, network.disk(1).copy()), (2, older), (3, oldest)] {
        network.disk(node).restore(&copy);
    }
    let started = tokio::time::timeout(PATIENCE, network.start_all(THREE, THREE));
    started.await.unwrap();
    assert_eq!(keys(&network.node(3)), ["committed"]);
}

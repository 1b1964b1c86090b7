//! A process that ends is noticed at once, and one that only seems to does no harm.

use std::time::Duration;

use futures_util::FutureExt;
use tailrace_metadata::{Call, Command, Controller, NodeId, Policy, Registration, Timing};
use uuid::Uuid;

use super::broker;
use super::network::{Network, PATIENCE, eventually};
use super::quorum::{THREE, others, set, term};
use crate::{Cluster, Setup};

/// No timeout of these ends within a test's patience.
async fn patient(voters: &[i32]) -> Network {
    Network::with(voters, |_, setup| Setup { fetch_timeout: PATIENCE * 3, ..setup }).await
}

async fn await_dead(cluster: &Cluster, nodes: &[i32]) {
    let is_so = || cluster.dead_nodes().iter().map(|node| &node.0).eq(nodes);
    eventually(async || is_so().then_some(())).await;
}

async fn decide(leader: &Cluster, call: Call) {
    let timing = Timing { session: Duration::MAX, rebalance_every: None };
    let policy = Policy { min_isr: None, allows_unclean: false };
    let mut controller = Controller::new(Duration::ZERO, timing);
    let (plan, _) = controller.handle(Duration::ZERO, &leader.image(), &|_| policy, call);
    for decision in plan.decisions {
        leader.write_as_leader(Command::Decide(decision)).await.unwrap();
    }
}

#[tokio::test]
async fn survivors_of_a_dead_leader_elect_without_a_timeout() {
    let network = patient(THREE).await;
    let dead = network.leader().await;
    network.stop(dead).await;
    let leader = network.node(network.leader().await);
    assert_eq!(leader.dead_nodes(), [NodeId(dead)]);
    set(&leader, "k", "v").await;
}

#[tokio::test]
async fn voter_that_takes_a_live_leader_for_dead_deposes_nobody() {
    let network = patient(THREE).await;
    let leader = network.leader().await;
    let mistaken = others(leader)[0];
    let before = term(&network.node(leader)).await;
    network.reset_link(Some([leader, mistaken]));
    await_dead(&network.node(mistaken), &[leader]).await;
    for round in 0..20 {
        set(&network.node(leader), "k", &round.to_string()).await;
    }
    network.reset_link(None);
    await_dead(&network.node(mistaken), &[]).await;
    await_dead(&network.node(leader), &[]).await;
    assert_eq!(term(&network.node(mistaken)).await, before);
}

#[tokio::test]
async fn failover_is_awaited_until_the_dead_broker_is_no_longer_active() {
    let network = patient(THREE).await;
    let leader = network.node(network.leader().await);
    let dead = others(leader.node().0)[0];
    let registration = Registration {
        broker: broker(dead),
        incarnation: Uuid::nil(),
        directory: Uuid::nil(),
        stopped_cleanly_in: None,
        is_ready: true,
    };
    decide(&leader, Call::Register(registration)).await;
    // It asks the broker, and goes on with the answer.
    let mut failover = Box::pin(leader.await_failover());
    assert!((&mut failover).now_or_never().is_none());
    tokio::time::timeout(PATIENCE / 20, failover).await.unwrap();

    network.stop(dead).await;
    await_dead(&leader, &[dead]).await;
    let mut failover = Box::pin(leader.await_failover());
    assert!((&mut failover).now_or_never().is_none());
    let epoch = leader.image().status(NodeId(dead)).unwrap().epoch;
    decide(&leader, Call::Leave(NodeId(dead), epoch)).await;
    assert!(failover.now_or_never().is_some());
}

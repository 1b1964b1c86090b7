//! Sees the death of a process, which closes its connections and its listeners.
//!
//! Every node holds an idle connection to each voter. A node that has lost all of its connections is
//! dialled, and is dead if that is refused. No timeout leads to that verdict, so a busy machine cannot.

use std::collections::BTreeSet;
use std::io::ErrorKind::{
    BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof,
};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tailrace_config::Address;
use tailrace_metadata::{Endpoint, NodeId};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};

use super::frame::within;
use super::links::MAX_IDLE;
use super::messages::Request;
use super::node::{Metrics, Node};
use super::types::RaftId;

/// The least time between two dials of one lifeline.
const REDIAL_EVERY: Duration = Duration::from_millis(250);
/// Before each dial of a voter. A dying process resets one, and a proxy in front of a dead one resets all.
const PAUSES_MS: [u64; 4] = [0, 5, 25, 100];
/// A live broker's lifeline is back by then, even if its listeners cannot be reached from here.
const RECONNECT_WITHIN: Duration = Duration::from_millis(50);
/// A listener that takes longer, as one behind a firewall does, says nothing either way.
const CONNECT_WITHIN: Duration = Duration::from_millis(250);

/// Returns when Raft has stopped.
pub async fn hold_lifelines(node: &Node) {
    let others = |now: &Metrics| -> BTreeSet<RaftId> {
        now.membership_config.voter_ids().filter(|id| id.node != node.id.node).collect()
    };
    loop {
        let voters = others(&node.metrics());
        tokio::select! {
            _ = join_all(voters.iter().map(|&id| hold(node, id))), if !voters.is_empty() => {}
            changed = node.until(|now| others(now) != voters) => if changed.is_err() { return },
        }
    }
}

async fn hold(node: &Node, voter: RaftId) {
    let peers = node.peers();
    let mut held;
    loop {
        let began = Instant::now();
        // An idle one is replaced before it is closed, so that the voter always has one.
        let greeted = match peers.address_of(voter.node) {
            Some(address) => Some(peers.greet(&address, Some(&node.cluster_id), Some(voter)).await),
            None => None,
        };
        if matches!(&greeted, Some(Err(error)) if error.kind() == ConnectionRefused) {
            peers.presence.note_refusal(voter.node);
        }
        held = greeted.and_then(Result::ok);
        if let Some((wire, _, greeting)) = &mut held
            && greeting.refusal.is_none()
            && wire.receive(MAX_IDLE, 0).await.is_err_and(|error| error.kind() != TimedOut)
        {
            peers.presence.suspect(voter.node);
        }
        sleep_until(began + REDIAL_EVERY).await;
    }
}

/// It does not return.
pub async fn dial_suspects(node: &Node) {
    let presence = &node.peers().presence;
    let mut changes = presence.changes();
    let mut dials = FuturesUnordered::new();
    loop {
        for loss in presence.take_suspects() {
            dials.push(async move { presence.conclude(loss, is_dead(node, loss.node).await) });
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(()) = dials.next() => {}
        }
    }
}

/// Returns once each other voter that is an active broker has answered, or has lost its connections.
/// The caller bounds the time. Callers that come together share one round.
///
/// The kernel closes a dead process's sockets one by one, so a client may know of a death first.
pub async fn call_roll(node: &Node) {
    let asked_at = Instant::now();
    let mut called_at = node.roll_called_at.lock().await;
    if called_at.is_some_and(|at| at > asked_at) {
        return;
    }
    let (began, image, presence) = (Instant::now(), node.image(), &node.peers().presence);
    let call = async |id: RaftId| {
        let mut changes = presence.changes();
        let lost = async {
            while !presence.possible_deaths().iter().any(|loss| loss.node == id.node) {
                let _ = changes.changed().await;
            }
        };
        // Every release answers it, if only to say that it does not lead. The leader first sends a heartbeat.
        tokio::select! {
            Ok(_) = node.links.call(id, Request::Barrier) => {}
            () = lost => {}
        }
    };
    let voters = Vec::from_iter(node.metrics().membership_config.voter_ids());
    let brokers =
        voters.into_iter().filter(|id| id.node != node.id.node && image.is_active(id.node));
    join_all(brokers.map(call)).await;
    *called_at = Some(began);
}

async fn is_dead(node: &Node, suspect: NodeId) -> bool {
    let is_voter = node.metrics().membership_config.voter_ids().any(|id| id.node == suspect);
    match node.peers().address_of(suspect).filter(|_| is_voter) {
        Some(address) => is_voter_dead(node, &address).await,
        None => is_broker_dead(node, suspect).await,
    }
}

async fn is_voter_dead(node: &Node, address: &Address) -> bool {
    for pause_ms in PAUSES_MS {
        sleep(Duration::from_millis(pause_ms)).await;
        let greeted = node.peers().greet(address, Some(&node.cluster_id), None).await;
        match greeted.map_err(|error| error.kind()) {
            Err(ConnectionRefused) => break,
            Err(ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof) => {}
            _ => return false,
        }
    }
    true
}

/// One that does not vote has only the listeners that it registered.
async fn is_broker_dead(node: &Node, suspect: NodeId) -> bool {
    sleep(RECONNECT_WITHIN).await;
    let image = node.image();
    let is_lost = node.peers().presence.possible_deaths().iter().any(|loss| loss.node == suspect);
    let Some(broker) = image.broker(suspect).filter(|_| is_lost && image.is_active(suspect)) else {
        return false;
    };
    let connect = async |Endpoint { host, port, .. }: &Endpoint| {
        let connected = within(CONNECT_WITHIN, TcpStream::connect((host.as_str(), *port))).await;
        connected.map(drop).map_err(|error| error.kind())
    };
    let outcomes = join_all(broker.endpoints.iter().map(connect)).await;
    let may_live = |outcome| matches!(outcome, &(Ok(()) | Err(TimedOut)));
    outcomes.contains(&Err(ConnectionRefused)) && !outcomes.iter().any(may_live)
}

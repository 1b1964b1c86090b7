//! Says who leads, takes over when this node is elected, and hands over when it is asked to.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use tailrace_metadata::{Command, Endpoint, FeatureLevel};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::node::{Admission, Metrics, Node};
use super::types::{RaftId, Vote};
use crate::error::ClusterError;
use crate::roster::{Member, Roster};

/// Returns when Raft has stopped. `first_level` is that of a cluster which this process is founding.
pub async fn lead(node: &Node, first_level: FeatureLevel) {
    let taken_over = watch::Sender::new(None);
    tokio::select! {
        _ = take_over(node, first_level, &taken_over) => {}
        () = publish(node, taken_over.subscribe()) => {}
    }
    node.process.leadership.send_replace(None);
}

async fn take_over(
    node: &Node,
    first_level: FeatureLevel,
    done: &watch::Sender<Option<Vote>>,
) -> Result<(), ClusterError> {
    loop {
        let last = *done.borrow();
        let is_new = |now: &Metrics| now.state == ServerState::Leader && Some(now.vote) != last;
        let vote = node.until(is_new).await?.vote;
        let (controller, cluster_id) = (node.id.node, node.cluster_id.clone());
        let is_founded = !node.image().cluster_id().is_empty();
        let feature_level = if is_founded { FeatureLevel::FIRST } else { first_level };
        let command = Command::TakeOver { controller, cluster_id, feature_level };
        tokio::select! {
            written = node.raft.client_write(command) => {
                match written {
                    Ok(it) => {
                        done.send_replace(Some(Vote { leader_id: it.log_id.leader_id, ..vote }));
                    }
                    // Until a quorum has answered its first message, a leader takes no writes.
                    Err(_) => sleep(node.peers().timing.retry() / 5).await,
                }
            }
            _ = node.until(|now| now.vote != vote) => {}
        }
    }
}

async fn publish(node: &Node, mut taken_over: watch::Receiver<Option<Vote>>) {
    let (mut metrics, timing) = (node.watch(), node.peers().timing);
    // The leader from before a restart is no news for the log.
    let stored = node.raft.with_raft_state(|it| *it.vote_ref()).await.ok();
    loop {
        let (vote, is_leader, has_peers, acked) = {
            let now = metrics.borrow_and_update();
            let has_peers = now.membership_config.voter_ids().any(|id| id != node.id);
            (now.vote, now.state == ServerState::Leader, has_peers, now.last_quorum_acked)
        };
        let is_news = |known: &mut Option<Vote>| {
            (vote.committed && Some(vote) > *known).then(|| *known = Some(vote)).is_some()
        };
        if node.leader.send_if_modified(is_news) && has_peers && Some(vote) != stored {
            let (leader, term) = (vote.leader_id.node_id.node, vote.leader_id.term);
            tracing::info!("node {leader} was elected to lead the metadata quorum in term {term}");
        }
        let is_heard = !has_peers || acked.is_some_and(|at| at.elapsed() < timing.silence());
        let leads = is_leader && is_heard && *taken_over.borrow_and_update() == Some(vote);
        let term = leads.then_some(vote.leader_id.term);
        let changed =
            node.process.leadership.send_if_modified(|it| std::mem::replace(it, term) != term);
        if changed && leads {
            node.process.admission.send_replace(Admission::Granted);
        } else if changed && is_leader && !is_heard {
            tracing::warn!("this node no longer leads: too few voters answer it");
        }
        tokio::select! {
            changed = metrics.changed() => if changed.is_err() { return },
            _ = taken_over.changed() => {}
            () = sleep(timing.heartbeat()), if leads && has_peers => {}
        }
    }
}

/// A leader with a full disk can commit nothing, not even an election, so it lets another lead.
pub async fn give_way_when_full(node: &Node) {
    let period = node.peers().timing.0;
    loop {
        sleep(period / 2).await;
        if node.leads() && !node.process.store.disk.has_room().await {
            hand_over(node).await;
            // The others may be full too.
            sleep(5 * period).await;
        }
    }
}

/// A leader whose disk hangs lets another lead, if the others' disks are well. They are if they soon
/// commit a blank entry without it. Where all are slow together, the lead stays put.
pub async fn give_way_when_hung(node: &Node) {
    let (timing, disk) = (node.peers().timing, &node.process.store.disk);
    // The blank entry is itself a slow write, and must not be the reason for the next.
    let (mut tried_at_index, mut retry_at_stall) = (None, Duration::ZERO);
    loop {
        sleep(timing.retry() * 2).await;
        let stalled = disk.stalled_for();
        if stalled < timing.stall() * 2 {
            continue;
        }
        let Ok(now) = node.as_leader() else { continue };
        let is_due = now.last_log_index != tried_at_index || stalled >= retry_at_stall;
        if !is_due || now.membership_config.voter_ids().count() < 2 || !disk.has_room().await {
            continue;
        }
        let written = timeout(timing.stall(), node.raft.write_blank()).await;
        // A stall that all disks shared ends here too by then.
        sleep(timing.heartbeat()).await;
        tried_at_index = node.metrics().last_log_index;
        retry_at_stall = (stalled * 2).max(timing.0 * 5);
        if matches!(written, Ok(Ok(_))) && disk.stalled_for() >= stalled + timing.heartbeat() {
            tracing::warn!(
                "a write to {} has taken over {stalled:.1?}, so this node hands over the metadata quorum",
                node.process.store.dir().display()
            );
            hand_over(node).await;
        }
    }
}

pub async fn hand_over(node: &Node) {
    let Ok(now) = node.as_leader() else { return };
    let timing = node.peers().timing;
    let heirs = now.membership_config.voter_ids().filter(|&id| id != node.id);
    let heirs = heirs.filter_map(|id| Some((matched(&now, id), silence_of(&now, id)?, id)));
    let heir = heirs
        .filter(|(_, silence, _)| *silence < timing.silence())
        .max_by_key(|&(matched, silence, _)| (matched, std::cmp::Reverse(silence)));
    let Some((_, _, heir)) = heir else { return };
    let handing = async {
        if node.raft.trigger().transfer_leader(heir).await.is_ok() {
            node.succeeded(Some(now.vote), false).await;
        }
    };
    if timeout(timing.0, handing).await.is_err() {
        tracing::warn!("node {} did not take over the metadata quorum in time", heir.node);
    }
}

pub fn roster(node: &Node) -> Result<Roster, ClusterError> {
    let now = node.as_leader()?;
    let wall_clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let member = |id: RaftId, matched, silence: Option<Duration>| Member {
        node: id.node,
        directory: id.directory,
        matched,
        last_contact_ms: silence.map(|it| wall_clock.saturating_sub(it).as_millis() as i64),
        endpoint: node.peers().reach.as_ref().zip(node.peers().address_of(id.node)).map(
            |(reach, at)| Endpoint {
                listener: reach.listener.clone(),
                host: at.host,
                port: at.port,
            },
        ),
    };
    let voters: BTreeSet<_> = now.membership_config.voter_ids().collect();
    let voter = |&id: &RaftId| match id == node.id {
        true => member(id, now.last_log_index, Some(Duration::ZERO)),
        false => member(id, matched(&now, id), silence_of(&now, id)),
    };
    let observers = node.observers.recent().into_iter().filter(|it| !voters.contains(&it.id));
    Ok(Roster {
        leader: node.id.node,
        term: now.current_term,
        committed: now.local_committed.map_or(0, |it| it.index),
        voters: voters.iter().map(voter).collect(),
        observers: observers
            .map(|it| member(it.id, it.matched, Some(it.seen_at.elapsed())))
            .collect(),
    })
}

fn matched(now: &Metrics, voter: RaftId) -> Option<u64> {
    Some(now.replication.as_ref()?.get(&voter)?.as_ref()?.index)
}

fn silence_of(now: &Metrics, voter: RaftId) -> Option<Duration> {
    Some(now.heartbeat.as_ref()?.get(&voter)?.as_ref()?.elapsed())
}

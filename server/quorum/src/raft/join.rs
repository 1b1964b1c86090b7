//! A node's way from an open store to a place in a quorum that has a leader.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{format_id, random_id};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::doubt::end_doubt;
use super::forming::{Step, next_step};
use super::forward::to_leader;
use super::host::{Founding, Host};
use super::messages::{Card, Request, Response};
use super::node::{Admission, Metrics, Node, failed};
use super::timing::TIMEOUT;
use crate::error::ClusterError;

const REMINDER: Duration = Duration::from_secs(10);

/// What the node is waiting for.
type Waiting = watch::Sender<String>;

pub async fn join(host: &Host) -> Result<(), ClusterError> {
    let (peers, limit) = (&host.process.peers, host.join_timeout);
    if peers.others().is_empty() {
        let founding = Founding { voters: vec![peers.me], level: peers.supported_level };
        let node = host.start(&host.own_cluster_id, founding).await?;
        let voters = node.voters().await?;
        if voters == [peers.me].into() {
            let leading = timeout(TIMEOUT, lead_alone(&node)).await;
            leading.map_err(|_| ClusterError::TimedOut(TIMEOUT))??;
            end_doubt(&node).await?;
            if peers.reach.is_some() {
                // A peer with a higher vote could depose it, and then it must campaign again.
                host.mingle();
            }
            return Ok(());
        }
        if peers.reach.is_none() {
            let voters: Vec<_> = voters.iter().map(|it| it.node.0).collect();
            return Err(ClusterError::Excluded(format!(
                "it cannot run alone, since its data belongs to a cluster with the voters \
                 {voters:?}; set controller.quorum.voters"
            )));
        }
    }
    let waiting = Waiting::new("the voters to answer".into());
    let mut admission = host.process.admission.subscribe();
    let refusal = async {
        let _ = admission.wait_for(|it| matches!(it, Admission::Refused(_))).await;
        match &*admission.borrow() {
            Admission::Refused(why) => why.clone(),
            _ => "the leader refused it".to_owned(),
        }
    };
    tokio::select! {
        joined = find_place(host, &waiting) => joined,
        why = refusal => Err(ClusterError::Excluded(why)),
        never = remind(&waiting, peers.timing.0) => match never {},
        () = sleep(limit) => Err(ClusterError::NoQuorum(limit, waiting.borrow().clone())),
    }
}

/// Wins the election without waiting for a timeout.
async fn lead_alone(node: &Node) -> Result<(), ClusterError> {
    node.raft.trigger().elect(false).await.map_err(failed)?;
    let mut leadership = node.process.leadership.subscribe();
    tokio::select! {
        _ = leadership.wait_for(Option::is_some) => Ok(()),
        stopped = node.until(|_| false) => stopped.map(drop),
    }
}

async fn remind(waiting: &Waiting, first_after: Duration) -> Infallible {
    sleep(first_after / 2).await;
    loop {
        tracing::info!("the metadata quorum is waiting for {}", *waiting.borrow());
        sleep(REMINDER).await;
    }
}

async fn find_place(host: &Host, waiting: &Waiting) -> Result<(), ClusterError> {
    check_own_address(host).await?;
    if host.card().await.map_err(failed)?.is_empty {
        find_cluster(host, waiting).await?;
    } else {
        let node = host.start(&host.own_cluster_id, Founding::default()).await?;
        check_strangers(&node, waiting).await?;
        host.mingle();
    }
    let node = host.node()?;
    let voters: Vec<_> = node.voters().await?.iter().map(|it| it.node.0).collect();
    waiting.send_replace(match host.process.doubt.is_raised() {
        false => format!("a leader, which takes a majority of the voters {voters:?}"),
        true => format!(
            "a leader that the others elect, or all of the voters {voters:?}, since its store is a copy; \
             if that lacks nothing of the original, create the file {} and start again",
            host.process.store.dir().join(super::store::ORIGINAL_MARK).display()
        ),
    });
    let mut admission = host.process.admission.subscribe();
    tokio::select! {
        _ = admission.wait_for(|it| *it == Admission::Granted) => {}
        stopped = node.until(|_| false) => return stopped.map(drop),
    }
    catch_up(&node).await?;
    end_doubt(&node).await?;
    if node.peers().wants_to_vote() {
        // So that whoever restarts voters in turn does not stop the next too soon.
        let votes = |now: &Metrics| {
            let voters = now.committed_membership_config.membership().get_joint_config();
            matches!(voters.as_slice(), [voters] if voters.contains(&node.id))
        };
        if timeout(node.peers().timing.dial() * 2, node.until(votes)).await.is_err() {
            tracing::warn!("this node does not vote until the leader lists it and can reach it");
        }
    }
    Ok(())
}

/// Returns once the local image shows every write that was answered before the call.
pub async fn catch_up(node: &Node) -> Result<(), ClusterError> {
    match to_leader(node, Request::Barrier).await? {
        Response::Index(index) => node.applied(index).await,
        other => Err(other.into_error()),
    }
}

/// Before Raft starts, since a copy of a voter's directory would vote in its name.
async fn check_own_address(host: &Host) -> Result<(), ClusterError> {
    let peers = &host.process.peers;
    if let Some(address) = peers.listed_at(peers.me.node)
        && let Ok(card) = peers.probe(address, None).await
        && card.incarnation != host.process.incarnation
    {
        return Err(ClusterError::Excluded(format!(
            "controller.quorum.voters has node.id {} at {address}, where another process answers as {}",
            peers.me.node, card.id
        )));
    }
    Ok(())
}

/// A lone broker can elect itself, and must not serve as if it were part of the listed cluster. So it
/// waits for every listed voter, any of which may hold that cluster.
async fn check_strangers(node: &Node, waiting: &Waiting) -> Result<(), ClusterError> {
    let (peers, voters) = (node.peers(), node.voters().await?);
    let unknown: Vec<_> =
        peers.listed().filter(|&it| voters.iter().all(|voter| voter.node != it)).collect();
    let is_stranger = |it: &&Card| !it.is_empty && it.cluster_id.as_ref() != Some(&node.cluster_id);
    loop {
        let probes = unknown.iter().map(|&it| peers.probe_node(it, &node.cluster_id));
        let cards = join_all(probes).await;
        let strangers: Vec<_> =
            cards.iter().flatten().filter(is_stranger).map(|it| it.id.node.0).collect();
        if !strangers.is_empty() && strangers.len() >= voters.len() {
            return Err(ClusterError::Excluded(format!(
                "its data belongs to cluster {}, and that of the voters {strangers:?} does not",
                node.cluster_id
            )));
        }
        let absent = unknown.iter().zip(&cards).filter(|(_, card)| card.is_none());
        let absent: Vec<_> = absent.map(|(id, _)| id.0).collect();
        if absent.is_empty() || voters != [node.id].into() {
            return Ok(());
        }
        waiting.send_replace(format!(
            "voters {absent:?}, since it formed its cluster alone and theirs may be another"
        ));
        sleep(peers.timing.retry() * 2).await;
    }
}

/// Returns once the store holds something that a leader wrote, which settles its cluster for good.
async fn find_cluster(host: &Host, waiting: &Waiting) -> Result<(), ClusterError> {
    let peers = &host.process.peers;
    let mut has_campaigned = false;
    loop {
        let addresses = peers.others();
        let probes = join_all(addresses.iter().map(|it| peers.probe(it, None)));
        let others: Vec<_> = tokio::select! {
            cards = probes => cards.into_iter().flatten().collect(),
            filled = filled(host) => return filled,
        };
        let own = host.card().await.map_err(failed)?;
        if !own.is_empty {
            return Ok(());
        }
        match next_step(&own, &others) {
            Step::Wait(what) => drop(waiting.send_replace(what)),
            Step::Join(id) if own.cluster_id.as_ref() == Some(&id) => {}
            Step::Join(id) => {
                waiting.send_replace(format!("a leader of cluster {id}"));
                host.start(&id, Founding::default()).await?;
                host.mingle();
            }
            Step::Found(voters) => {
                let levels = others.iter().map(|card| card.supported_level);
                let level = levels.fold(own.supported_level, Ord::min);
                host.start(&format_id(random_id()), Founding { voters, level }).await?;
            }
            Step::Campaign => {
                host.mingle();
                // There is no leader to wait out. If this fails, the timeouts try again.
                if !std::mem::replace(&mut has_campaigned, true) {
                    host.node()?.raft.trigger().elect(true).await.map_err(failed)?;
                }
            }
        }
        sleep(peers.timing.retry() * 2).await;
    }
}

async fn filled(host: &Host) -> Result<(), ClusterError> {
    while host.card().await.map_err(failed)?.is_empty {
        sleep(host.process.peers.timing.retry()).await;
    }
    Ok(())
}

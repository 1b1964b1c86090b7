//! Which cluster an empty node belongs to, judged from what the listed voters say of themselves.
//!
//! The voter with the lowest id founds a cluster, once every voter has said that it is empty. Each
//! founding has a new cluster id, so one that was cut short is simply abandoned.

use std::collections::BTreeMap;

use tailrace_metadata::NodeId;

use super::messages::Card;
use super::types::RaftId;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// With what it waits for.
    Wait(String),
    Join(String),
    Found(Vec<RaftId>),
    /// Every voter has joined the cluster that this node founded.
    Campaign,
}

/// `others` are the cards of those that answered.
pub fn next_step(own: &Card, others: &[Card]) -> Step {
    let mut clusters: BTreeMap<&String, usize> = BTreeMap::new();
    // A voter does not join a cluster that has not been told of it, as one at a mistyped address has not.
    let is_voter = own.listed.contains(&own.id.node);
    let is_host = |it: &&Card| !it.is_empty && (!is_voter || it.listed.contains(&own.id.node));
    for id in others.iter().filter(is_host).filter_map(|it| it.cluster_id.as_ref()) {
        *clusters.entry(id).or_default() += 1;
    }
    if !clusters.is_empty() {
        let is_clear =
            |count| clusters.len() == 1 || count * 2 > own.listed.len().max(others.len());
        return match clusters.iter().find(|(_, count)| is_clear(**count)) {
            Some((&id, _)) => Step::Join(id.clone()),
            None => Step::Wait(format!("the voters to be of one cluster, and not {clusters:?}")),
        };
    }
    if !is_voter {
        return Step::Wait("a voter that has formed the cluster".into());
    }
    let card_of = |node: &NodeId| [own].into_iter().chain(others).find(|it| it.id.node == *node);
    let founder = card_of(&own.listed[0]);
    if let Some(Card { cluster_id: Some(id), founders, id: founder, .. }) = founder
        && *founder != own.id
        && founders.contains(&own.id)
    {
        return Step::Join(id.clone());
    }
    let absent: Vec<_> =
        own.listed.iter().filter(|it| card_of(it).is_none()).map(|it| it.0).collect();
    if !absent.is_empty() {
        return Step::Wait(format!("voters {absent:?}, since a new cluster needs all of them"));
    }
    if let Some(odd) = others.iter().find(|it| it.listed != own.listed) {
        let node = odd.id.node;
        return Step::Wait(format!("node {node} to have the same ids in controller.quorum.voters"));
    }
    let voters: Vec<_> = own.listed.iter().filter_map(card_of).map(|it| it.id).collect();
    if voters[0] == own.id && voters != own.founders {
        return Step::Found(voters);
    }
    if voters[0] == own.id && others.iter().all(|it| it.cluster_id == own.cluster_id) {
        return Step::Campaign;
    }
    Step::Wait("the first election".into())
}

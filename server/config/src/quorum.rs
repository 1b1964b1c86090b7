//! Works out this node's roles, the voters, and the listener that carries their traffic.
//!
//! A node whose settings name no other can do without its controller listener.

use std::collections::BTreeMap;
use std::time::Duration;

use super::address::{Address, voter};
use super::finding::Report;
use super::keys::{
    CONTROLLER_LISTENER_NAMES, CONTROLLER_QUORUM_BOOTSTRAP_SERVERS as SERVERS,
    CONTROLLER_QUORUM_FETCH_TIMEOUT_MS, CONTROLLER_QUORUM_VOTERS as VOTERS,
    DEFAULT_REPLICATION_FACTOR, INITIAL_BROKER_REGISTRATION_TIMEOUT_MS, NODE_ID,
    PROCESS_ROLES as ROLES,
};
use super::layers::{Entry, Layers, Source};
use super::setting::items;

const MIN_FETCH_TIMEOUT_MS: u64 = 200;

/// This node's part in the metadata quorum.
#[derive(Clone, Debug)]
pub struct QuorumConfig {
    pub voters: BTreeMap<i32, Address>,
    /// `controller.quorum.bootstrap.servers`, on a node that is only a broker and lists no voters.
    pub seeds: Vec<Address>,
    /// Whether `process.roles` lets it hold partitions.
    pub is_broker: bool,
    /// Whether it is a broker whose settings name no other node.
    pub can_run_alone: bool,
    pub fetch_timeout: Duration,
    pub join_timeout: Duration,
}

pub(super) fn resolve(layers: &Layers, report: &mut Report) -> QuorumConfig {
    let node = layers.get(NODE_ID);
    let listed = |key| layers.find(key).filter(|entry| items(&entry.value).next().is_some());
    let has_role = |role| listed(ROLES).map(|entry| items(&entry.value).any(|it| it == role));
    let voters = listed(VOTERS).map(|entry| voters(entry, report)).unwrap_or_default();
    let mut seeds = Vec::new();
    if let Some(entry) = listed(SERVERS)
        && voters.is_empty()
        && has_role("controller") == Some(false)
    {
        seeds = servers(entry, report);
    }
    let is_broker = has_role("broker") != Some(false);
    let has_others = !seeds.is_empty() || voters.keys().any(|&it| it != node);
    if let Some(Entry { origin, value, .. }) = listed(ROLES) {
        match (has_role("controller") == Some(true), voters.contains_key(&node)) {
            (true, false) if has_others || !is_broker => {
                report.error(origin, format!("{ROLES}={value} needs node {node} in {VOTERS}"));
            }
            (false, true) if has_others => {
                let message = format!("{ROLES} lacks controller, but {VOTERS} has node {node}");
                report.error(origin, message);
            }
            (false, _) if !has_others => {
                let message = format!("{ROLES} lacks controller, but {VOTERS} names no other node");
                report.error(origin, format!("{message}; list the voters, or add the role"));
            }
            _ => {}
        }
    }
    let can_run_alone = is_broker && !has_others;
    let is_blank_variable =
        |it: &&Entry| it.value.is_empty() && it.origin.source() == Source::Environment;
    if let Some(entry) = layers.entries.iter().rfind(|it| it.is(VOTERS)).filter(is_blank_variable)
        && listed(ROLES).is_some()
        && listed(SERVERS).is_none()
    {
        report.error(&entry.origin, format!("{VOTERS} is blank, and {ROLES} asks for a quorum"));
    }
    if let Some(entry) = listed(VOTERS).or(listed(SERVERS))
        && !can_run_alone
        && listed(CONTROLLER_LISTENER_NAMES).is_none()
    {
        report.error(&entry.origin, format!("{} needs controller.listener.names", entry.key));
    }
    if let Some(entry) = layers.find(DEFAULT_REPLICATION_FACTOR)
        && entry.value != "1"
        && can_run_alone
    {
        let message = format!("topics that use {}={} cannot be created", entry.key, entry.value);
        report.warn(&entry.origin, format!("{message} while this is the only broker"));
    }
    let fetch_timeout_ms = layers.get(CONTROLLER_QUORUM_FETCH_TIMEOUT_MS).max(MIN_FETCH_TIMEOUT_MS);
    let join_timeout_ms = layers.get(INITIAL_BROKER_REGISTRATION_TIMEOUT_MS).unwrap_or(0);
    QuorumConfig {
        voters,
        seeds,
        is_broker,
        can_run_alone,
        fetch_timeout: Duration::from_millis(fetch_timeout_ms),
        join_timeout: Duration::from_millis(join_timeout_ms),
    }
}

fn voters(entry: &Entry, report: &mut Report) -> BTreeMap<i32, Address> {
    let is_one = items(&entry.value).count() == 1;
    let mut voters = BTreeMap::new();
    for (id, at) in items(&entry.value).filter_map(voter) {
        if !is_one && (at.host.is_empty() || at.port == 0) {
            report.error(&entry.origin, format!("{VOTERS} needs a host and a port for node {id}"));
        } else if voters.values().any(|it| *it == at) {
            report.error(&entry.origin, format!("{VOTERS} names {at} twice"));
        }
        if voters.insert(id, at).is_some() {
            report.error(&entry.origin, format!("{VOTERS} names node {id} twice"));
        }
    }
    voters
}

fn servers(entry: &Entry, report: &mut Report) -> Vec<Address> {
    items(&entry.value).map(Address::parse).collect::<Option<_>>().unwrap_or_else(|| {
        report.error(&entry.origin, format!("{SERVERS} must be a list of HOST:PORT"));
        Vec::new()
    })
}

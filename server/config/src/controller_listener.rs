//! Works out whether this node binds a controller listener, and with what protocol.

use super::broker::BrokerConfig;
use super::finding::Report;
use super::keys::{CONTROLLER_QUORUM_VOTERS, LISTENERS, NODE_ID};
use super::layers::{Entry, Layers};
use super::listeners::{Listener, Names, check_own_client_auth, secure};
use super::quorum::QuorumConfig;
use super::registry;
use super::setting::items;

pub(super) fn resolve(
    layers: &Layers,
    listen: Option<&str>,
    quorum: &QuorumConfig,
    report: &mut Report,
) -> Option<Listener> {
    let names = Names::of(layers).controllers;
    let is_voter = quorum.voters.contains_key(&layers.get(NODE_ID));
    let mut bound = None;
    if let Some(entry) = layers.find(LISTENERS) {
        let all = items(&entry.value).filter_map(Listener::parse);
        for mut listener in all.filter(|it| names.contains(&it.name)) {
            let why = if quorum.can_run_alone && listen.is_some() {
                continue;
            } else if !is_voter {
                "this node is not in controller.quorum.voters".to_owned()
            } else if listener.name != names[0] || bound.is_some() {
                "only the first of controller.listener.names is".to_owned()
            } else if !quorum.can_run_alone {
                protect(&mut listener, layers, entry, report);
                bound = Some(listener);
                continue;
            } else {
                let mut trial = Report::default();
                protect(&mut listener.clone(), layers, entry, &mut trial);
                let Err(faults) = trial.finish() else {
                    protect(&mut listener, layers, entry, report);
                    bound = Some(listener);
                    continue;
                };
                format!("the node runs alone, because of {}", faults.errors()[0])
            };
            report.warn(&entry.origin, format!("listener {} is not bound: {why}", listener.name));
        }
    }
    if let (Some(name), Some(entry)) = (names.first(), layers.find(CONTROLLER_QUORUM_VOTERS))
        && is_voter
        && !quorum.can_run_alone
        && bound.is_none()
    {
        report.error(&entry.origin, format!("this node is a voter, so listeners needs {name}"));
    }
    bound
}

/// Warns of the keys of a controller listener that this node neither binds nor calls.
pub(super) fn note_idle_keys(layers: &Layers, config: &BrokerConfig, report: &mut Report) {
    if !config.quorum.can_run_alone || config.controller_listener.is_some() {
        return;
    }
    let names = Names::of(layers).controllers;
    for Entry { key, origin, .. } in &layers.of_listeners {
        let listener = registry::split_listener(key).map(|(name, _)| name.to_ascii_uppercase());
        if listener.is_some_and(|name| names.contains(&name)) {
            let why = "a lone broker binds no controller listener";
            report.warn(origin, format!("{key} has no effect: {why}"));
        }
    }
}

fn protect(listener: &mut Listener, layers: &Layers, entry: &Entry, report: &mut Report) {
    secure(listener, layers, entry, report);
    let (names, name) = (Names::of(layers), &listener.name);
    if !names.is_secure(listener)
        && items(&entry.value).filter_map(Listener::parse).any(|it| names.is_secure(&it))
    {
        let why =
            "other listeners are secured, and whoever reaches this one can change all metadata";
        match names.is_mapped(name) {
            true => report.warn(&entry.origin, format!("listener {name} is plaintext: {why}")),
            false => report.error(
                &entry.origin,
                format!("listener {name} must be in listener.security.protocol.map: {why}"),
            ),
        }
    }
    check_own_client_auth(layers, listener, &names, report);
}

//! Works out whether this node binds a controller listener, and with what protocol.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use super::address::host_and_port;
use super::finding::Report;
use super::keys::{
    ADVERTISED_LISTENERS, CONTROLLER_QUORUM_BOOTSTRAP_SERVERS as SERVERS,
    CONTROLLER_QUORUM_VOTERS as VOTERS, LISTENERS, NODE_ID,
};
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
        for mut listener in Listener::list(&entry.value).filter(|it| names.contains(&it.name)) {
            let why = if quorum.can_run_alone && listen.is_some() {
                continue;
            } else if !is_voter {
                "this node is not in controller.quorum.voters".to_owned()
            } else if listener.name != names[0] || bound.is_some() {
                "only the first of controller.listener.names is".to_owned()
            } else {
                let mut trial = Report::default();
                if quorum.can_run_alone {
                    protect(&mut listener.clone(), layers, entry, &mut trial);
                }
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
    if let (Some(name), Some(entry)) = (names.first(), layers.find(VOTERS))
        && is_voter
        && !quorum.can_run_alone
        && bound.is_none()
    {
        report.error(&entry.origin, format!("this node is a voter, so listeners needs {name}"));
    }
    bound
}

/// Warns of the keys of controller listeners, for a node that neither binds nor calls one.
pub(super) fn note_idle_keys(layers: &Layers, report: &mut Report) {
    let names = Names::of(layers).controllers;
    for entry in &layers.of_listeners {
        let listener = registry::split_listener(&entry.key);
        if listener.is_some_and(|(name, _)| names.contains(&name.to_ascii_uppercase())) {
            report.ignore(entry, "a lone broker binds no controller listener");
        }
    }
}

fn protect(listener: &mut Listener, layers: &Layers, entry: &Entry, report: &mut Report) {
    secure(listener, layers, entry, report);
    let (names, name) = (Names::of(layers), &listener.name);
    if !names.is_secure(listener) && Listener::list(&entry.value).any(|it| names.is_secure(&it)) {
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

/// Checks that a node which is about to be its own quorum was not pointed at another. Kafka's own
/// `server.properties` names the node itself there, and the same line with another node's address asks
/// to join that node. It looks a host up only where the text does not tell.
pub(super) fn check_bootstrap_servers(layers: &Layers, report: &mut Report) {
    let Some(Entry { value, origin, .. }) = layers.find(SERVERS) else { return };
    let names = Names::of(layers).controllers;
    let controllers = |key| -> Vec<Listener> {
        let all = layers.find(key).into_iter().flat_map(|entry| Listener::list(&entry.value));
        all.filter(|it| names.contains(&it.name)).collect()
    };
    let (bound, advertised) = (controllers(LISTENERS), controllers(ADVERTISED_LISTENERS));
    let is_own = |(host, port): (&str, u16)| {
        let is_named = |it: &Listener| it.port == port && it.host.eq_ignore_ascii_case(host);
        bound.iter().chain(&advertised).any(is_named)
            || bound.iter().any(|it| it.port == port && reaches(host, &it.host))
    };
    if let Some(other) = items(value).find(|it| !host_and_port(it).is_some_and(is_own)) {
        let message = format!(
            "{SERVERS} names {other}, which is not this node's controller listener, and a \
             controller cannot join through it; list each controller as ID@HOST:PORT in {VOTERS}"
        );
        report.error(origin, message);
    }
}

/// Whether a connection to `host` arrives at a listener that is bound to `bound`.
fn reaches(host: &str, bound: &str) -> bool {
    let (targets, own) = (look_up(host), look_up(bound));
    if bound.is_empty() || own.iter().any(IpAddr::is_unspecified) {
        // Only an address of this machine can be bound.
        return targets.iter().any(|&address| UdpSocket::bind((address, 0)).is_ok());
    }
    targets.iter().any(|address| own.contains(address))
}

fn look_up(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect()
}

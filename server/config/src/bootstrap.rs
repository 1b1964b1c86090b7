//! Checks that a node which is about to be its own quorum was not pointed at another.
//!
//! Kafka's own `server.properties` names the node itself in `controller.quorum.bootstrap.servers`.
//! The same line with another node's address asks to join that node.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use super::address::host_and_port;
use super::finding::Report;
use super::keys::{
    ADVERTISED_LISTENERS, CONTROLLER_QUORUM_BOOTSTRAP_SERVERS as SERVERS,
    CONTROLLER_QUORUM_VOTERS as VOTERS, LISTENERS,
};
use super::layers::{Entry, Layers};
use super::listeners::{Listener, Names};
use super::setting::items;

/// It looks a host up only where the text does not tell.
pub(super) fn check_is_own(layers: &Layers, report: &mut Report) {
    let Some(Entry { value, origin, .. }) = layers.find(SERVERS) else { return };
    let names = Names::of(layers).controllers;
    let controllers = |key| -> Vec<Listener> {
        let all = layers.find(key).into_iter().flat_map(|entry| items(&entry.value));
        all.filter_map(Listener::parse).filter(|it| names.contains(&it.name)).collect()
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

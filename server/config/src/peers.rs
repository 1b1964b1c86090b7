//! Which listeners and mechanisms carry the traffic between nodes.
//!
//! The checks are Kafka's. A lone broker calls nobody, so it only warns of what fails them.

use super::finding::Report;
use super::keys::{
    ADVERTISED_LISTENERS, INTER_BROKER_LISTENER_NAME as NAME, LISTENERS, SASL_ENABLED_MECHANISMS,
    SASL_MECHANISM_CONTROLLER_PROTOCOL, SASL_MECHANISM_INTER_BROKER_PROTOCOL as MECHANISM,
    SECURITY_INTER_BROKER_PROTOCOL as PROTOCOL,
};
use super::layers::{Entry, Layers};
use super::listeners::{Listener, Names};
use super::protocol::SecurityProtocol;
use super::quorum::QuorumConfig;
use super::scoped::Scoped;
use super::setting::items;

/// How this node reaches others of one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// In upper case. A lone broker need not have it.
    pub listener: String,
    pub protocol: SecurityProtocol,
    /// It matters only if the protocol has SASL, and may be one that this version lacks.
    pub mechanism: String,
}

/// The route to the first of `controller.listener.names`.
pub(super) fn controller(layers: &Layers) -> Option<Route> {
    let names = Names::of(layers);
    let listener = names.controllers.first()?.clone();
    let protocol = names.protocol_of(&listener)?;
    Some(Route { listener, protocol, mechanism: layers.get(SASL_MECHANISM_CONTROLLER_PROTOCOL) })
}

pub(super) fn inter_broker(layers: &Layers, quorum: &QuorumConfig, report: &mut Report) -> Route {
    let names = Names::of(layers);
    let listener = layers.get(NAME).unwrap_or_else(|| layers.get(PROTOCOL));
    let listener = listener.to_ascii_uppercase();
    let protocol = names.protocol_of(&listener).unwrap_or(SecurityProtocol::Plaintext);
    let route = Route { listener, protocol, mechanism: layers.get(MECHANISM) };

    let is_alone = quorum.can_run_alone || !quorum.is_broker;
    let asked = layers.find(NAME).or(layers.find(PROTOCOL));
    if let Some(Entry { origin, .. }) = asked.or(layers.find(LISTENERS).filter(|_| !is_alone))
        && let Err(why) = check(&route, &names, layers)
    {
        match is_alone {
            true => report.warn(origin, format!("{why}; a lone broker can do without it")),
            false => report.error(origin, why),
        }
    }
    route
}

fn check(route: &Route, names: &Names, layers: &Layers) -> Result<(), String> {
    let Route { listener, protocol, mechanism } = route;
    if layers.find(NAME).is_some() && layers.find(PROTOCOL).is_some() {
        return Err(format!("only one of {NAME} and {PROTOCOL} may be set"));
    }
    let fault = |why| Err(format!("the listener between brokers is {listener}, which {why}"));
    if names.protocol_of(listener).is_none() {
        return fault("is not in listener.security.protocol.map");
    }
    if names.controllers.contains(listener) {
        return fault("is in controller.listener.names");
    }
    let list = layers.find(ADVERTISED_LISTENERS).map(|entry| entry.value.clone());
    let list = list.unwrap_or_else(|| layers.get(LISTENERS));
    if !Listener::list(&list).any(|it| it.name == *listener) {
        return fault("is not among the advertised listeners");
    }
    let enabled = Scoped::new(layers, listener).get(SASL_ENABLED_MECHANISMS);
    if protocol.has_sasl() && !items(&enabled).any(|it| it == mechanism) {
        return Err(format!("{MECHANISM} is {mechanism:.20}, which {listener} has not enabled"));
    }
    Ok(())
}

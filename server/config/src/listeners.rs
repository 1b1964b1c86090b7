//! Works out the client listeners, and the protocol of each.

use std::collections::HashMap;
use std::net::IpAddr;

use super::address::{host_and_port, is_name};
use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Layers, Origin, Source};
use super::protocol::SecurityProtocol;
use super::registry;
use super::sasl::{self, SaslConfig};
use super::scoped::Scoped;
use super::setting::items;
use super::tls::{self, TlsConfig};
use super::users::Mechanism;

const PLAINTEXT: &str = "PLAINTEXT";

/// A listener for clients, or for other controllers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Empty for all interfaces. An IPv6 address has no brackets.
    pub host: String,
    /// 0 lets the kernel choose.
    pub port: u16,
    /// The host that clients are told to use. `None` is the bound address.
    pub advertised_host: Option<String>,
    /// The port that clients are told to use. `None` is the bound port.
    pub advertised_port: Option<u16>,
    /// Set if its protocol is `SSL` or `SASL_SSL`.
    pub tls: Option<TlsConfig>,
    /// Set if its protocol is `SASL_PLAINTEXT` or `SASL_SSL`.
    pub sasl: Option<SaslConfig>,
}

impl Listener {
    fn new(name: &str, (host, port): (&str, u16)) -> Listener {
        let (name, host) = (name.to_ascii_uppercase(), host.to_owned());
        Listener { name, host, port, ..Listener::default() }
    }

    fn parse(item: &str) -> Option<Listener> {
        let (name, address) = item.split_once("://")?;
        let address = host_and_port(address)?;
        (!name.is_empty() && is_name(name)).then(|| Listener::new(name, address))
    }

    /// The sound items of a list. Its faults are reported elsewhere.
    pub(super) fn list(list: &str) -> impl Iterator<Item = Listener> {
        items(list).filter_map(Listener::parse)
    }
}

/// The client listeners to bind: for a broker at least one, unless an error was reported.
pub(super) fn resolve(
    layers: &Layers,
    listen: Option<&str>,
    is_broker: bool,
    report: &mut Report,
) -> Vec<Listener> {
    let names = Names::read(layers, report);
    let configured = layers.find(LISTENERS);

    if !is_broker {
        let clients = configured.filter(|entry| !names.clients(entry, report).is_empty());
        let flag = listen.map(|_| &Origin::Flag("--listen"));
        if let Some(origin) = flag.or(clients.map(|entry| &entry.origin)) {
            let message = "a node without broker in process.roles has no listener for clients";
            report.error(origin, message.to_owned());
        }
        return Vec::new();
    }
    let mut listeners = match configured {
        Some(entry) => names.clients(entry, report),
        None => Listener::list(LISTENERS.setting.default).collect(),
    };
    if let Some(listen) = listen {
        // An address is no request to give up TLS or SASL.
        if let (Some(entry), Some(secure)) =
            (configured, listeners.iter().find(|it| names.is_secure(it)))
        {
            let why = format!("--listen would replace {} with a {PLAINTEXT} listener", secure.name);
            report.refuse(entry, &why);
        }
        listeners = from_flag(listen, report).into_iter().collect();
    } else if let Some(entry) = configured {
        check_bindable(entry, &listeners, &names, report);
    }
    if let Some(entry) = configured.or(layers.find(LISTENER_SECURITY_PROTOCOL_MAP)) {
        for listener in &mut listeners {
            secure(listener, layers, entry, report);
        }
    }
    check_client_auth(layers, &listeners, &names, report);
    check_own_keys(layers, &listeners, &names, report);
    if let Some(entry) = layers.find(ADVERTISED_LISTENERS) {
        let advertised = names.clients(entry, report);
        if listen.is_none() || entry.origin.source() > Source::File {
            advertise(entry, advertised, &mut listeners, listen.is_some(), report);
        }
        let is_local = |host: &str| {
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let remote =
            listeners.iter().filter_map(|l| l.advertised_host.as_ref()).find(|h| !is_local(h));
        if let (Some(host), None, None) = (remote, configured, listen) {
            let message = format!(
                "{host} is advertised, but without listeners the broker binds only 127.0.0.1:9092"
            );
            report.warn(&entry.origin, message);
        }
    }
    listeners
}

/// Gives `listener` the TLS and SASL of its protocol. `entry` is blamed if that fails.
pub(super) fn secure(listener: &mut Listener, layers: &Layers, entry: &Entry, report: &mut Report) {
    let (name, origin) = (&listener.name, &entry.origin);
    let protocol = Names::of(layers).protocol(listener);
    if name.contains('.') && protocol != SecurityProtocol::Plaintext {
        let message = format!("listener {name} needs a name with no dot, for its own settings");
        report.error(origin, message);
    }
    let values = Scoped::new(layers, name);
    let (has_tls, has_sasl) = (protocol.has_tls(), protocol.has_sasl());
    let tls = has_tls.then(|| tls::resolve(&values, has_sasl, origin, report));
    let sasl = has_sasl.then(|| sasl::resolve(&values, origin, report));
    if matches!(tls, Some(None)) || matches!(sasl, Some(None)) {
        let message =
            format!("listener {name} is not started, since its security could not be set up");
        report.error(origin, message);
    }
    (listener.tls, listener.sasl) = (tls.flatten(), sasl.flatten());
}

/// Whoever asks one listener for client certificates must not find it open to all.
pub(super) fn check_own_client_auth(
    layers: &Layers,
    listener: &Listener,
    names: &Names,
    report: &mut Report,
) {
    let asked = Scoped::new(layers, &listener.name).own(SSL_CLIENT_AUTH);
    if let Some(entry) = asked.filter(|it| it.value != "none")
        && !names.protocol(listener).has_tls()
    {
        report.refuse(entry, "it reaches no listener with TLS");
    }
}

/// The shared key may be there for the controller, or for other brokers that use the same file.
fn check_client_auth(layers: &Layers, listeners: &[Listener], names: &Names, report: &mut Report) {
    listeners.iter().for_each(|listener| check_own_client_auth(layers, listener, names, report));
    let mut all = listeners.iter().map(|it| &it.name).chain(&names.controllers);
    if let Some(entry) = layers.find(SSL_CLIENT_AUTH).filter(|it| it.value != "none")
        && !all.any(|name| names.protocol_of(name).is_some_and(SecurityProtocol::has_tls))
    {
        report.ignore(entry, "no listener for clients uses TLS");
    }
}

/// A TLS or SASL key that reaches no listener would leave one less secure than was meant.
fn check_own_keys(layers: &Layers, listeners: &[Listener], names: &Names, report: &mut Report) {
    for entry @ Entry { key, origin, .. } in &layers.of_listeners {
        let Some((name, setting)) = registry::per_listener(key) else { continue };
        let name = name.to_ascii_uppercase();
        if !setting.is_security() || names.controllers.contains(&name) {
            continue;
        }
        let Some(listener) = listeners.iter().find(|it| it.name == name) else {
            let message = format!("{key} has no effect: there is no listener named {name}");
            match listeners.iter().any(|it| names.is_secure(it)) {
                true => report.error(origin, message),
                false => report.warn(origin, message),
            }
            continue;
        };
        let protocol = names.protocol(listener).name();
        let family = if setting.name.starts_with("ssl.") { "SSL" } else { "SASL" };
        let mechanism = registry::split_listener(key)
            .and_then(|(_, rest)| rest.strip_suffix(setting.name)?.strip_suffix('.'));
        let lacks = |prefix: &str, sasl: &SaslConfig| {
            let named = Mechanism::named(&prefix.to_ascii_uppercase());
            sasl.mechanisms.iter().all(|it| Some(it.0) != named)
        };
        if !protocol.contains(family) {
            report.ignore(entry, &format!("listener {name} uses {protocol}"));
        } else if mechanism.zip(listener.sasl.as_ref()).is_some_and(|(it, sasl)| lacks(it, sasl)) {
            report.ignore(entry, &format!("listener {name} has no such mechanism"));
        }
    }
}

fn from_flag(listen: &str, report: &mut Report) -> Option<Listener> {
    let address = host_and_port(listen.trim());
    if address.is_none() {
        let message =
            format!("expected HOST:PORT, such as 0.0.0.0:9092 or [::1]:0, not `{listen}`");
        report.error(&Origin::Flag("--listen"), message);
    }
    address.map(|address| Listener::new(PLAINTEXT, address))
}

fn check_bindable(entry: &Entry, listeners: &[Listener], names: &Names, report: &mut Report) {
    let all: Vec<_> = items(&entry.value).map(Listener::parse).collect();
    if all.iter().all(|it| it.as_ref().is_some_and(|it| names.is_controller(it))) {
        report.error(&entry.origin, "listeners has no listener for clients".to_owned());
    }
    let mut bound = HashMap::new();
    for Listener { name, host, port, .. } in listeners.iter().filter(|l| l.port != 0) {
        if let Some(other) = bound.insert((host, port), name) {
            report.error(&entry.origin, format!("listeners {other} and {name} share port {port}"));
        }
    }
}

fn advertise(
    entry: &Entry,
    advertised: Vec<Listener>,
    listeners: &mut [Listener],
    replaced_by_flag: bool,
    report: &mut Report,
) {
    for Listener { name, host, port, .. } in advertised {
        if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            let message = format!("advertised.listeners: clients cannot connect to {host}");
            report.error(&entry.origin, message);
        } else if let Some(listener) = listeners.iter_mut().find(|l| l.name == name) {
            listener.advertised_host = Some(host).filter(|host| !host.is_empty());
            listener.advertised_port = Some(port).filter(|&port| port != 0);
        } else if replaced_by_flag {
            let message = format!("{name} is not advertised: --listen leaves only {PLAINTEXT}");
            report.warn(&entry.origin, message);
        } else {
            let message = format!("advertised.listeners names {name}, which is not in listeners");
            report.error(&entry.origin, message);
        }
    }
}

/// What listener names mean.
pub(super) struct Names {
    pub controllers: Vec<String>,
    protocols: HashMap<String, SecurityProtocol>,
}

impl Names {
    /// For layers whose faults are reported elsewhere.
    pub fn of(layers: &Layers) -> Names {
        Names::read(layers, &mut Report::default())
    }

    pub fn is_mapped(&self, name: &str) -> bool {
        self.protocols.contains_key(name)
    }

    /// A controller's listener is plaintext unless it is mapped, which it must be beside a secure one.
    pub fn protocol_of(&self, name: &str) -> Option<SecurityProtocol> {
        let is_controller = self.controllers.iter().any(|it| it == name);
        self.protocols.get(name).copied().or(is_controller.then_some(SecurityProtocol::Plaintext))
    }

    fn read(layers: &Layers, report: &mut Report) -> Names {
        let controllers = layers.get(CONTROLLER_LISTENER_NAMES);
        let controllers = items(&controllers).map(str::to_ascii_uppercase).collect();
        let mut protocols =
            HashMap::from(SecurityProtocol::ALL.map(|it| (it.name().to_owned(), it)));
        if let Some(entry) = layers.find(LISTENER_SECURITY_PROTOCOL_MAP) {
            let map = entry.value.to_ascii_uppercase();
            let mut mapped = HashMap::new();
            for (name, protocol) in items(&map).filter_map(|item| item.split_once(':')) {
                let (name, protocol) = (name.trim(), protocol.trim());
                if mapped.insert(name, protocol).is_some_and(|earlier| earlier != protocol) {
                    report
                        .error(&entry.origin, format!("{} gives {name} two protocols", entry.key));
                }
                protocols.extend(SecurityProtocol::named(protocol).map(|it| (name.to_owned(), it)));
            }
        }
        Names { controllers, protocols }
    }

    fn is_controller(&self, listener: &Listener) -> bool {
        self.controllers.contains(&listener.name)
    }

    fn protocol(&self, listener: &Listener) -> SecurityProtocol {
        self.protocol_of(&listener.name).unwrap_or(SecurityProtocol::Plaintext)
    }

    pub fn is_secure(&self, listener: &Listener) -> bool {
        self.protocol(listener) != SecurityProtocol::Plaintext
    }

    /// The client listeners in a list.
    fn clients(&self, entry: &Entry, report: &mut Report) -> Vec<Listener> {
        let Entry { key, value, origin } = entry;
        let mut clients: Vec<Listener> = Vec::new();
        for item in items(value) {
            let Some(listener) = Listener::parse(item) else {
                let item = LISTENERS.setting.shown(item);
                report.error(origin, format!("{key} must list NAME://HOST:PORT, not `{item}`"));
                continue;
            };
            if self.is_controller(&listener) {
                continue;
            }
            let name = &listener.name;
            if !self.protocols.contains_key(name) {
                let message =
                    format!("{key} names {name}, which is not in listener.security.protocol.map");
                report.error(origin, message);
            }
            if clients.iter().any(|earlier| earlier.name == *name) {
                report.error(origin, format!("{key} names {name} twice"));
            }
            clients.push(listener);
        }
        clients
    }
}

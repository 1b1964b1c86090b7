//! A listener's settings as this node uses them to connect to the same listener of another.
//!
//! They are read only when asked for, so a lone broker needs none of them.

use super::finding::Report;
use super::keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM as NAME_CHECK;
use super::keys::{SASL_JAAS_CONFIG, SSL_KEY_PASSWORD};
use super::layers::Origin;
use super::listeners::Names;
use super::login_module::{self, Found};
use super::oauth::{self, TokenConfig};
use super::protocol::SecurityProtocol;
use super::scoped::Scoped;
use super::tls::{self, Store, TlsConfig};
use super::users::{Login, Mechanism};

pub struct Outgoing {
    pub protocol: SecurityProtocol,
    /// Set if the protocol has TLS.
    pub tls: Option<OutgoingTls>,
    /// Set if the protocol has SASL.
    pub login: Option<Credential>,
}

/// What a login is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credential {
    Password(Login),
    Token(Box<TokenConfig>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutgoingTls {
    /// The key store, to show to a peer that asks. It has no `client_auth`.
    pub own: Option<TlsConfig>,
    /// `None` for the system's.
    pub authorities: Option<Store>,
    /// Whether the peer's certificate must name its host.
    pub checks_name: bool,
    pub suites: Vec<rustls::CipherSuite>,
}

pub(super) fn resolve(values: &Scoped<'_>, mechanism: &str) -> Result<Outgoing, String> {
    let listener = values.listener;
    let protocol = Names::of(values.layers).protocol_of(listener);
    let protocol =
        protocol.ok_or_else(|| format!("{listener} is not in listener.security.protocol.map"))?;
    let tls = protocol.has_tls().then(|| outgoing_tls(values)).transpose()?;
    let login = protocol.has_sasl().then(|| login(values, mechanism)).transpose()?;
    Ok(Outgoing { protocol, tls, login })
}

pub(super) fn outgoing_tls(values: &Scoped<'_>) -> Result<OutgoingTls, String> {
    let checks_name =
        match values.find(NAME_CHECK).map(|it| it.value.to_ascii_lowercase()).as_deref() {
            None | Some("https") => true,
            Some("") => false,
            Some(_) => return Err(format!("{NAME_CHECK} must be https, or empty")),
        };
    let mut report = Report::default();
    let suites = tls::suites(values, &mut report).unwrap_or_default();
    let asked: Option<&Origin> =
        tls::KEY_STORE.into_iter().find_map(|key| Some(&values.find(key)?.origin));
    let own = asked.and_then(|origin| tls::identity(values, origin, &mut report));
    report.finish().map_err(|error| error.to_string())?;
    let own = own.map(|identity| TlsConfig {
        identity,
        key_password: tls::hidden(values, SSL_KEY_PASSWORD),
        client_auth: None,
        suites: suites.clone(),
    });
    Ok(OutgoingTls { own, authorities: tls::trust_store(values)?, checks_name, suites })
}

fn login(values: &Scoped<'_>, name: &str) -> Result<Credential, String> {
    let mechanism = Mechanism::named(name)
        .ok_or_else(|| format!("the mechanism {name:.20} is not {}", Mechanism::NAMES))?;
    let own = format!("{}.{SASL_JAAS_CONFIG}", name.to_ascii_lowercase());
    let key = format!("listener.name.{}.{own}", values.listener.to_ascii_lowercase());
    let missing = format!(
        "{key} needs a username and a password, to log in to other nodes; \
         or give them in the KafkaServer section of a JAAS file"
    );
    let module = login_module::of_listener(values, mechanism).map_err(|(_, why)| why)?;
    credential(values, mechanism, module.as_ref())?.ok_or(missing)
}

/// `None` if the mechanism needs a username and a password, and `module` lacks one.
pub(super) fn credential(
    values: &Scoped<'_>,
    mechanism: Mechanism,
    module: Option<&Found>,
) -> Result<Option<Credential>, String> {
    if mechanism == Mechanism::OAuthBearer {
        return Ok(Some(Credential::Token(Box::new(oauth::token(values, module)?))));
    }
    let Some(module) = module else { return Ok(None) };
    let option = |name| module.option(name).map_err(|(_, why)| why);
    let both = option("username")?.zip(option("password")?);
    Ok(both.map(|(user, password)| Credential::Password(Login::new(mechanism, user, password))))
}

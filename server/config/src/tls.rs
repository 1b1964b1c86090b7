//! A listener's TLS settings. No key or certificate is read here.

use std::fmt;
use std::path::PathBuf;

use rustls::crypto::ring::ALL_CIPHER_SUITES;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Origin};
use super::name_rules::NameRules;
use super::registry::Key;
use super::scoped::Scoped;
use super::setting::{Hidden, items};

pub(super) const KEY_STORE: [Key<String>; 3] =
    [SSL_KEYSTORE_LOCATION, SSL_KEYSTORE_KEY, SSL_KEYSTORE_CERTIFICATE_CHAIN];
const TRUST_STORE: [Key<String>; 2] = [SSL_TRUSTSTORE_LOCATION, SSL_TRUSTSTORE_CERTIFICATES];

/// How one listener speaks TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsConfig {
    /// The broker's key and its certificates.
    pub identity: Store,
    pub key_password: Option<Hidden>,
    /// `None` if clients are not asked for a certificate.
    pub client_auth: Option<ClientAuth>,
    /// The suites on offer, which decide the versions. Never empty.
    pub suites: Vec<rustls::CipherSuite>,
}

/// What is asked of a client's certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientAuth {
    pub is_required: bool,
    pub authorities: Store,
    pub names: NameRules,
}

/// Where keys or certificates are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    /// The setting that gave it, for messages.
    pub key: String,
    pub place: Place,
    pub password: Option<Hidden>,
    /// The name of the password's setting.
    pub password_key: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    File(PathBuf),
    /// PEM text.
    Inline(Hidden),
}

/// Names the setting, and the file if there is one.
impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => write!(f, "{}={}", self.key, path.display()),
            Place::Inline(_) => f.write_str(&self.key),
        }
    }
}

/// `origin` is where the listener was asked for. `None` only after an error has been reported.
pub(super) fn resolve(
    values: &Scoped<'_>,
    has_sasl: bool,
    origin: &Origin,
    report: &mut Report,
) -> Option<TlsConfig> {
    let identity = identity(values, origin, report);
    let suites = suites(values, report);
    let client_auth = match asks_for_certificates(values, has_sasl, report) {
        Some(entry) => Some(client_auth(values, entry, report)?),
        None => None,
    };
    let key_password = hidden(values, SSL_KEY_PASSWORD);
    Some(TlsConfig { identity: identity?, key_password, client_auth, suites: suites? })
}

pub(super) fn hidden(values: &Scoped<'_>, key: Key<String>) -> Option<Hidden> {
    values.find(key).map(|entry| Hidden(entry.value.clone()))
}

pub(super) fn identity(values: &Scoped<'_>, origin: &Origin, report: &mut Report) -> Option<Store> {
    let (name, password_key) = (values.listener, SSL_KEYSTORE_PASSWORD);
    let keys = KEY_STORE;
    let found = match keys.map(|key| values.find(key)) {
        [Some(file), None, None] => Ok((file, Place::File(file.value.clone().into()))),
        [None, Some(key), Some(chain)] => {
            Ok((key, Place::Inline(Hidden(format!("{}\n{}", key.value, chain.value)))))
        }
        [None, None, None] => Err((
            origin,
            format!("listeners cannot be honoured: {name} uses TLS, so set {}", keys[0]),
        )),
        [Some(file), Some(text), _] | [Some(file), _, Some(text)] => {
            Err((&text.origin, format!("{name} has both {} and {}", file.key, text.key)))
        }
        [None, Some(text), None] | [None, None, Some(text)] => {
            Err((&text.origin, format!("{name} needs both {} and {}", keys[1], keys[2])))
        }
    };
    let (entry, place) = found.map_err(|(origin, why)| report.error(origin, why)).ok()?;
    let password = hidden(values, password_key);
    Some(Store { key: entry.key.clone(), place, password, password_key: password_key.name() })
}

/// The entry that asks for client certificates, if one does.
fn asks_for_certificates<'a>(
    values: &Scoped<'a>,
    has_sasl: bool,
    report: &mut Report,
) -> Option<&'a Entry> {
    let entry = values.find(SSL_CLIENT_AUTH).filter(|entry| entry.value != "none")?;
    if has_sasl && values.own(SSL_CLIENT_AUTH).is_none() {
        let (name, prefix) = (values.listener, values.listener.to_ascii_lowercase());
        let message = format!(
            "{SSL_CLIENT_AUTH} does not apply to {name}, which uses SASL; \
             to ask for certificates there, set listener.name.{prefix}.{SSL_CLIENT_AUTH}"
        );
        report.warn(&entry.origin, message);
        return None;
    }
    Some(entry)
}

pub(super) fn trust_store(values: &Scoped<'_>) -> Result<Option<Store>, String> {
    let (name, password_key) = (values.listener, SSL_TRUSTSTORE_PASSWORD);
    let (entry, place) = match TRUST_STORE.map(|key| values.find(key)) {
        [Some(file), None] => (file, Place::File(file.value.clone().into())),
        [None, Some(text)] => (text, Place::Inline(Hidden(text.value.clone()))),
        [Some(file), Some(text)] => {
            return Err(format!("{name} has both {} and {}", file.key, text.key));
        }
        [None, None] => return Ok(None),
    };
    let password = hidden(values, password_key);
    Ok(Some(Store { key: entry.key.clone(), place, password, password_key: password_key.name() }))
}

fn client_auth(values: &Scoped<'_>, asked: &Entry, report: &mut Report) -> Option<ClientAuth> {
    let [file, text] = TRUST_STORE;
    let missing = || format!("{} on {} needs {file} or {text}", asked.key, values.listener);
    let found = trust_store(values).and_then(|store| store.ok_or_else(missing));
    let authorities = found.map_err(|why| report.error(&asked.origin, why)).ok()?;
    let names = match values.find(SSL_PRINCIPAL_MAPPING_RULES) {
        Some(Entry { key, value, origin }) => NameRules::parse(value)
            .map_err(|why| report.error(origin, format!("{key} cannot be used: {why}")))
            .ok()?,
        None => NameRules::default(),
    };

    Some(ClientAuth { is_required: asked.value == "required", authorities, names })
}

pub(super) fn suites(values: &Scoped<'_>, report: &mut Report) -> Option<Vec<rustls::CipherSuite>> {
    let version = |suite: &SupportedCipherSuite| version_name(suite.version()).to_owned();
    let iana = |suite: &SupportedCipherSuite| {
        suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
    };
    let mut suites = ALL_CIPHER_SUITES.to_vec();
    narrow(&mut suites, values.find(SSL_ENABLED_PROTOCOLS), version, report)?;
    narrow(&mut suites, values.find(SSL_CIPHER_SUITES), iana, report)?;
    Some(suites.iter().map(SupportedCipherSuite::suite).collect())
}

fn version_name(version: &SupportedProtocolVersion) -> &'static str {
    let names = [(&TLS12, "TLSv1.2"), (&TLS13, "TLSv1.3")];
    names.into_iter().find(|(known, _)| *known == version).map_or("", |(_, name)| name)
}

/// Keeps the suites whose `name` is in the entry's list. An empty list keeps all.
fn narrow(
    suites: &mut Vec<SupportedCipherSuite>,
    entry: Option<&Entry>,
    name: impl Fn(&SupportedCipherSuite) -> String,
    report: &mut Report,
) -> Option<()> {
    let Some(Entry { key, value, origin }) = entry.filter(|entry| !entry.value.is_empty()) else {
        return Some(());
    };
    let mut choices: Vec<String> = suites.iter().map(&name).collect();
    choices.dedup();
    suites.retain(|suite| items(value).any(|item| item == name(suite)));
    let is_partial = items(value).any(|item| !choices.iter().any(|choice| choice == item));
    if suites.is_empty() {
        report.error(origin, format!("{key} must name one of {}", choices.join(", ")));
        return None;
    } else if is_partial {
        let mut kept: Vec<String> = suites.iter().map(&name).collect();
        kept.dedup();
        report.warn(origin, format!("of {key}, only these are offered: {}", kept.join(", ")));
    }
    Some(())
}

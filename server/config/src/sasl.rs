//! A listener's SASL settings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::Report;
use super::jaas;
use super::keys::*;
use super::layers::{Entry, Origin};
use super::registry::Key;
use super::scoped::Scoped;
use super::setting::{Hidden, items};
use super::users::Mechanism;

const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

/// Keys with which Java code would decide who gets in.
const PLUG_INS: [Key<String>; 2] = [SASL_SERVER_CALLBACK_HANDLER_CLASS, SASL_LOGIN_CLASS];

/// How the clients of one listener authenticate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaslConfig {
    /// `sasl.enabled.mechanisms`, each with its `connections.max.reauth.ms`. Never empty.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    /// The `user_NAME` options of PLAIN's `sasl.jaas.config`.
    pub plain_users: BTreeMap<String, Hidden>,
    pub max_receive_bytes: usize,
    pub failure_delay: Duration,
}

/// `origin` is where the listener was asked for. `None` only after an error has been reported.
pub(super) fn resolve(
    values: &Scoped<'_>,
    origin: &Origin,
    report: &mut Report,
) -> Option<SaslConfig> {
    read(values, origin, report).map_err(|(origin, why)| report.error(&origin, why)).ok()
}

type Fault = (Origin, String);

fn read(values: &Scoped<'_>, origin: &Origin, report: &mut Report) -> Result<SaslConfig, Fault> {
    let listener = values.listener;
    let origin = values.find(SASL_ENABLED_MECHANISMS).map_or(origin, |entry| &entry.origin);
    let unusable = |what: &str| {
        let message = format!(
            "listeners cannot be honoured: {listener} would use {what}; set \
             sasl.enabled.mechanisms to some of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512"
        );
        (origin.clone(), message)
    };
    let mut config = SaslConfig {
        mechanisms: Vec::new(),
        plain_users: BTreeMap::new(),
        max_receive_bytes: values.get(SASL_SERVER_MAX_RECEIVE_SIZE),
        failure_delay: Duration::from_millis(
            values.layers.get(CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
        ),
    };
    for name in items(&values.get(SASL_ENABLED_MECHANISMS)) {
        let mechanism = Mechanism::named(name)
            .ok_or_else(|| unusable(&format!("{name:.20}, which this version lacks")))?;
        let find = |key| values.of_mechanism(mechanism, key).or_else(|| values.find(key));
        if let Some(Entry { key, origin, .. }) =
            PLUG_INS.into_iter().filter_map(find).find(|entry| !entry.value.is_empty())
        {
            let message = format!("{key} cannot be honoured: Java plug-ins cannot be loaded");
            return Err((origin.clone(), message));
        }
        if mechanism == Mechanism::Plain {
            let entry = values.of_mechanism(mechanism, SASL_JAAS_CONFIG).ok_or_else(|| {
                let prefix = format!("listener.name.{}", listener.to_ascii_lowercase());
                let message =
                    format!("{listener} has no PLAIN users: set {prefix}.plain.sasl.jaas.config");
                (origin.clone(), message)
            })?;
            config.plain_users = plain_users(&entry.value)
                .map_err(|why| (entry.origin.clone(), format!("{}: {why}", entry.key)))?;
        }
        let key = CONNECTIONS_MAX_REAUTH_MS;
        let own = values.of_mechanism(mechanism, key);
        let lifetime_ms = own.map_or_else(|| values.get(key), |entry| key.read(Some(&entry.value)));
        let lifetime = lifetime_ms.filter(|&ms| ms > 0).map(Duration::from_millis);
        config.mechanisms.push((mechanism, lifetime));
    }
    if config.mechanisms.is_empty() {
        return Err(unusable("no mechanism"));
    }
    if let Some(Entry { key, origin, .. }) = values.find(SASL_JAAS_CONFIG) {
        let message = format!("{key} has no effect on {listener}: it needs a mechanism's prefix");
        report.warn(origin, message);
    }
    Ok(config)
}

fn plain_users(text: &str) -> Result<BTreeMap<String, Hidden>, String> {
    let module = jaas::parse(text)?;
    if module.class != PLAIN_MODULE {
        return Err(format!("the login module must be {PLAIN_MODULE}"));
    }
    let mut users = BTreeMap::new();
    for (number, (key, password)) in (1..).zip(module.options) {
        let Some(name) = key.strip_prefix("user_") else { continue };
        if name.is_empty() || password.is_empty() {
            return Err(format!("option {number} has an empty name or password"));
        }
        if password.contains("${") {
            return Err(format!("option {number} holds a placeholder, and those are not expanded"));
        }
        users.insert(name.to_owned(), Hidden(password));
    }
    if users.is_empty() {
        return Err("it has no user_NAME=\"PASSWORD\"".into());
    }
    Ok(users)
}

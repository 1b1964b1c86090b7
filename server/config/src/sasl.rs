//! A listener's SASL settings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Origin};
use super::login_module::{self, Fault};
use super::oauth::{self, ValidatorConfig};
use super::registry::Key;
use super::scoped::Scoped;
use super::setting::{Hidden, items};
use super::users::Mechanism;

/// Keys with which Java code would decide who gets in.
const PLUG_INS: [Key<String>; 2] = [SASL_SERVER_CALLBACK_HANDLER_CLASS, SASL_LOGIN_CLASS];

/// How the clients of one listener authenticate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaslConfig {
    /// `sasl.enabled.mechanisms`, each with its `connections.max.reauth.ms`. Never empty.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    /// The `user_NAME` options of PLAIN's login module.
    pub plain_users: BTreeMap<String, Hidden>,
    /// Set if OAUTHBEARER is among the mechanisms.
    pub tokens: Option<ValidatorConfig>,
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

fn read(values: &Scoped<'_>, origin: &Origin, report: &mut Report) -> Result<SaslConfig, Fault> {
    let listener = values.listener;
    let origin = values.find(SASL_ENABLED_MECHANISMS).map_or(origin, |entry| &entry.origin);
    let unusable = |what: &str| {
        let message = format!(
            "listeners cannot be honoured: {listener} would use {what}; set \
             sasl.enabled.mechanisms to some of {}",
            Mechanism::NAMES
        );
        (origin.clone(), message)
    };
    let mut config = SaslConfig {
        mechanisms: Vec::new(),
        plain_users: BTreeMap::new(),
        tokens: None,
        max_receive_bytes: values.get(SASL_SERVER_MAX_RECEIVE_SIZE),
        failure_delay: Duration::from_millis(
            values.layers.get(CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
        ),
    };
    for name in items(&values.get(SASL_ENABLED_MECHANISMS)) {
        let mechanism = Mechanism::named(name)
            .ok_or_else(|| unusable(&format!("{name:.20}, which this version lacks")))?;
        let is_plug_in = |entry: &&Entry| {
            !oauth::is_built_in(&entry.value, &["OAuthBearerValidatorCallbackHandler"])
        };
        if let Some(Entry { key, origin, .. }) =
            PLUG_INS.into_iter().filter_map(|key| values.find_for(mechanism, key)).find(is_plug_in)
        {
            let message = format!("{key} cannot be honoured: Java plug-ins cannot be loaded");
            return Err((origin.clone(), message));
        }
        match mechanism {
            Mechanism::Plain => config.plain_users = plain_users(values, origin)?,
            Mechanism::OAuthBearer => {
                config.tokens = Some(oauth::validator(values, origin, report)?);
            }
            Mechanism::ScramSha256 | Mechanism::ScramSha512 => {}
        }
        let lifetime_ms = values.get_for(mechanism, CONNECTIONS_MAX_REAUTH_MS);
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

fn plain_users(values: &Scoped<'_>, origin: &Origin) -> Result<BTreeMap<String, Hidden>, Fault> {
    let (listener, class) = (values.listener, login_module::class_of(Mechanism::Plain));
    let found = login_module::of_listener(values, Mechanism::Plain)?.ok_or_else(|| {
        let message = format!(
            "{listener} has no PLAIN users: set listener.name.{}.plain.sasl.jaas.config, or put \
             {class} in the KafkaServer section of a JAAS file",
            listener.to_ascii_lowercase()
        );
        (origin.clone(), message)
    })?;
    if found.module.class != class {
        return Err(found.fault(&format!("the login module must be {class}")));
    }
    let mut users = BTreeMap::new();
    for (number, (key, password)) in (1..).zip(&found.module.options) {
        let Some(name) = key.strip_prefix("user_") else { continue };
        if name.is_empty() || password.is_empty() {
            return Err(found.fault(&format!("option {number} has an empty name or password")));
        }
        if password.contains("${") {
            let why = format!("option {number} holds a placeholder that nothing fills in");
            return Err(found.fault(&why));
        }
        users.insert(name.to_owned(), Hidden(password.clone()));
    }
    if users.is_empty() {
        return Err(found.fault("it has no user_NAME=\"PASSWORD\""));
    }
    Ok(users)
}

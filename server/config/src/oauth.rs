//! OAUTHBEARER's settings: how a listener checks tokens, and how a client gets one.

use std::fmt;
use std::time::Duration;

use url::{Host, Url};

use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Layers, Origin};
use super::login_module::{self, Fault, Found};
use super::outgoing::{self, OutgoingTls};
use super::registry::Key;
use super::scoped::Scoped;
use super::setting::{Hidden, items};
use super::users::Mechanism::OAuthBearer;

const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer.";

/// A place at the identity provider, or a file that stands in for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthEndpoint {
    /// The setting that gave it, for messages.
    pub key: String,
    /// Its scheme is `https`, `http` or `file`, and it holds no password.
    pub url: Url,
    /// Set for `https`, from the `ssl.` options of the login module.
    pub tls: Option<OutgoingTls>,
}

/// How a listener checks tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidatorConfig {
    pub jwks: OAuthEndpoint,
    pub refresh: Duration,
    pub first_backoff: Duration,
    pub longest_backoff: Duration,
    /// `None` accepts any.
    pub issuer: Option<String>,
    /// Empty accepts any.
    pub audiences: Vec<String>,
    pub clock_skew: Duration,
    /// The claim that names the user.
    pub subject_claim: String,
}

/// How a client gets tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenConfig {
    pub endpoint: OAuthEndpoint,
    /// With the secret, it is empty only for a file.
    pub client_id: String,
    pub client_secret: Hidden,
    pub scope: Option<String>,
}

impl fmt::Display for OAuthEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.url)
    }
}

impl OAuthEndpoint {
    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    fn read(entry: &Entry, module: Option<&Found>) -> Result<OAuthEndpoint, Fault> {
        let Entry { key, value, origin } = entry;
        let is_sound = |url: &Url| match url.scheme() {
            "https" | "http" => url.username().is_empty() && url.password().is_none(),
            "file" => url.to_file_path().is_ok(),
            _ => false,
        };
        let url = Url::parse(value).ok().filter(is_sound).ok_or_else(|| {
            let forms = "https://HOST/PATH, http://HOST/PATH or file:///PATH";
            (origin.clone(), format!("{key} must be {forms}, with no user or password"))
        })?;
        let options = module.iter().flat_map(|it| &it.module.options).cloned();
        let entries = options.map(|(key, value)| Entry { key, value, origin: origin.clone() });
        let layers = Layers { entries: entries.collect(), of_listeners: Vec::new() };
        let tls = (url.scheme() == "https")
            .then(|| outgoing::outgoing_tls(&Scoped::new(&layers, "the login module")));
        let tls = tls.transpose().map_err(|why| (origin.clone(), why))?;
        Ok(OAuthEndpoint { key: key.clone(), url, tls })
    }
}

/// Whether a class is one of Kafka's own `names`, whose work is built in.
pub(super) fn is_built_in(class: &str, names: &[&str]) -> bool {
    let name = class.strip_prefix(PACKAGE).map(|it| it.trim_start_matches("secured."));
    name.is_some_and(|it| names.contains(&it))
}

fn check_class(values: &Scoped<'_>, key: Key<String>, names: &[&str]) -> Result<(), Fault> {
    match values.find_for(OAuthBearer, key) {
        Some(Entry { key, value, origin }) if !is_built_in(value, names) => {
            let known = names.join(" or ");
            let why =
                format!("Java plug-ins cannot be loaded, and only Kafka's {known} is built in");
            Err((origin.clone(), format!("{key} cannot be honoured: {why}")))
        }
        _ => Ok(()),
    }
}

/// `origin` is where the mechanism was enabled.
pub(super) fn validator(
    values: &Scoped<'_>,
    origin: &Origin,
    report: &mut Report,
) -> Result<ValidatorConfig, Fault> {
    check_class(values, OAUTH_VALIDATOR_CLASS, &["DefaultJwtValidator", "BrokerJwtValidator"])?;
    let listener = values.listener;
    let entry = values.find_for(OAuthBearer, OAUTH_JWKS_URL).ok_or_else(|| {
        let why = "unsigned tokens are never accepted";
        (origin.clone(), format!("OAUTHBEARER on {listener} needs {OAUTH_JWKS_URL}: {why}"))
    })?;
    let module = login_module::of_listener(values, OAuthBearer)?;
    let jwks = OAuthEndpoint::read(entry, module.as_ref())?;
    if jwks.url.scheme() == "http" && !jwks.is_loopback() {
        let why = "whoever can alter its answers can log in as anyone";
        report.warn(&entry.origin, format!("{} is not https: {why}", entry.key));
    }
    let mut expected = |key: Key<String>, waiver: Key<bool>| {
        let value = values.get_for(OAuthBearer, key);
        if value.is_empty() && !values.get_for(OAuthBearer, waiver) {
            let message = format!("OAUTHBEARER on {listener} needs {key}, or {waiver}=true");
            return Err((entry.origin.clone(), message));
        } else if value.is_empty() {
            report.warn(&entry.origin, format!("{listener} accepts tokens without checking {key}"));
        }
        Ok(value)
    };
    let issuer = expected(OAUTH_EXPECTED_ISSUER, OAUTH_ALLOW_UNVERIFIED_ISSUER)?;
    let audiences = expected(OAUTH_EXPECTED_AUDIENCE, OAUTH_ALLOW_UNVERIFIED_AUDIENCE)?;
    let millis = |key: Key<u64>| Duration::from_millis(values.get_for(OAuthBearer, key));
    Ok(ValidatorConfig {
        jwks,
        refresh: millis(OAUTH_JWKS_REFRESH_MS),
        first_backoff: millis(OAUTH_JWKS_BACKOFF_MS),
        longest_backoff: millis(OAUTH_JWKS_BACKOFF_MAX_MS),
        issuer: Some(issuer).filter(|it| !it.is_empty()),
        audiences: items(&audiences).map(str::to_owned).collect(),
        clock_skew: Duration::from_secs(values.get_for(OAuthBearer, OAUTH_CLOCK_SKEW_SECONDS)),
        subject_claim: values.get_for(OAuthBearer, OAUTH_SUB_CLAIM_NAME),
    })
}

/// For a client, and for a node that calls another.
pub(super) fn token(values: &Scoped<'_>, module: Option<&Found>) -> Result<TokenConfig, String> {
    let retrievers = ["DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever"];
    check_class(values, SASL_LOGIN_CALLBACK_HANDLER_CLASS, &["OAuthBearerLoginCallbackHandler"])
        .and_then(|()| check_class(values, OAUTH_RETRIEVER_CLASS, &retrievers))
        .map_err(|(_, why)| why)?;
    let entry = values.find_for(OAuthBearer, OAUTH_TOKEN_URL).ok_or_else(|| {
        format!("logging in with OAUTHBEARER needs {OAUTH_TOKEN_URL}: no unsigned token is made")
    })?;
    let endpoint = OAuthEndpoint::read(entry, module).map_err(|(_, why)| why)?;
    let given = |key: Key<String>, option: &str| -> Result<Option<String>, String> {
        if let Some(entry) = values.find_for(OAuthBearer, key) {
            return Ok(Some(entry.value.clone()));
        }
        let found = module.map(|it| it.option(option)).transpose().map_err(|(_, why)| why)?;
        Ok(found.flatten().map(str::to_owned))
    };
    let (id, secret) =
        (given(OAUTH_CLIENT_ID, "clientId")?, given(OAUTH_CLIENT_SECRET, "clientSecret")?);
    if endpoint.url.scheme() != "file" && (id.is_none() || secret.is_none()) {
        return Err(format!(
            "{} needs {OAUTH_CLIENT_ID} and {OAUTH_CLIENT_SECRET}, or clientId and clientSecret \
             in the login module; this version signs no assertions",
            entry.key
        ));
    }
    Ok(TokenConfig {
        endpoint,
        client_id: id.unwrap_or_default(),
        client_secret: Hidden(secret.unwrap_or_default()),
        scope: given(OAUTH_SCOPE, "scope")?,
    })
}

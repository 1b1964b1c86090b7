//! A Kafka client's properties file, as far as it says how to connect. No message holds a secret.

use std::path::Path;

use super::finding::Report;
use super::inputs::Inputs;
use super::keys::*;
use super::layers::{Entry, Layers, Origin};
use super::outgoing::{self, Credential, Outgoing};
use super::properties::{self, Property};
use super::protocol::SecurityProtocol;
use super::registry::Key;
use super::scoped::Scoped;
use super::users::{Login, Mechanism};
use super::{container, login_module, providers};

const MAX_FILE_BYTES: u64 = 1 << 20;

const GENERAL_KEYS: [&str; 4] =
    ["bootstrap.servers", "client.id", "security.protocol", CONFIG_PROVIDERS.name()];
const SASL_KEYS: [&str; 4] =
    ["sasl.mechanism", "sasl.jaas.config", "sasl.username", "sasl.password"];
const OAUTH_KEYS: [Key<String>; 6] = [
    OAUTH_CLIENT_ID,
    OAUTH_CLIENT_SECRET,
    OAUTH_RETRIEVER_CLASS,
    OAUTH_SCOPE,
    OAUTH_TOKEN_URL,
    SASL_LOGIN_CALLBACK_HANDLER_CLASS,
];
/// A store's type is known from its content.
const TLS_KEYS: [Key<String>; 13] = [
    SSL_CIPHER_SUITES,
    SSL_ENABLED_PROTOCOLS,
    SSL_ENDPOINT_IDENTIFICATION_ALGORITHM,
    SSL_KEY_PASSWORD,
    SSL_KEYSTORE_CERTIFICATE_CHAIN,
    SSL_KEYSTORE_KEY,
    SSL_KEYSTORE_LOCATION,
    SSL_KEYSTORE_PASSWORD,
    SSL_KEYSTORE_TYPE,
    SSL_TRUSTSTORE_CERTIFICATES,
    SSL_TRUSTSTORE_LOCATION,
    SSL_TRUSTSTORE_PASSWORD,
    SSL_TRUSTSTORE_TYPE,
];

/// What a client's properties file says.
#[non_exhaustive]
pub struct ClientFile {
    /// `bootstrap.servers`
    pub bootstrap_servers: Option<String>,
    /// `client.id`
    pub client_id: Option<String>,
    /// A line for each key that has no effect.
    pub warnings: Vec<String>,
    pub outgoing: Outgoing,
}

impl ClientFile {
    /// Reads the file, and none of the stores that it names. As for Kafka's tools, `KAFKA_OPTS` may
    /// name a JAAS file.
    pub fn read(path: &Path) -> Result<ClientFile, String> {
        ClientFile::read_with(path, &Inputs::process_env())
    }

    pub(super) fn read_with(path: &Path, env: &[(String, String)]) -> Result<ClientFile, String> {
        let blame = |why| format!("{}: {why}", path.display());
        let mut entries = Vec::from_iter(container::jaas_file(env));
        entries.extend(self::entries(path).map_err(blame)?);
        let mut report = Report::default();
        let is_used = |key: &str| GENERAL_KEYS.contains(&key) || SASL_KEYS.contains(&key);
        providers::expand(&mut entries, env, is_used, &mut report);
        let findings = report.finish().map_err(|error| error.to_string())?;
        let mut file = resolve(&Layers { entries, of_listeners: Vec::new() }).map_err(blame)?;
        file.warnings.extend(findings.iter().map(ToString::to_string));
        Ok(file)
    }
}

fn entries(path: &Path) -> Result<Vec<Entry>, String> {
    let bytes = properties::read(path, MAX_FILE_BYTES).map_err(|error| error.to_string())?;
    let bytes = bytes.ok_or("it is larger than 1 MiB")?;
    let entry = |Property { line, pair }| {
        let (key, value) = pair.map_err(|why| format!("line {line}: {why}"))?;
        Ok(Entry { key, value, origin: Origin::File { path: path.into(), line: Some(line) } })
    };
    properties::parse(&properties::decode(&bytes)?).into_iter().map(entry).collect()
}

fn value<'a>(layers: &'a Layers, key: &str) -> Option<&'a str> {
    layers.entries.iter().rfind(|it| it.key == key).map(|it| &*it.value).filter(|it| !it.is_empty())
}

fn resolve(layers: &Layers) -> Result<ClientFile, String> {
    let name = value(layers, "security.protocol").unwrap_or("PLAINTEXT").to_ascii_uppercase();
    let protocol = SecurityProtocol::named(&name)
        .ok_or("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
    let values = Scoped::new(layers, "the client");
    let tls = protocol.has_tls().then(|| outgoing::outgoing_tls(&values)).transpose()?;
    let login = protocol.has_sasl().then(|| login(&values)).transpose()?;
    let has_tokens = matches!(login, Some(Credential::Token(_)));
    let warning = |Entry { key, origin, .. }: &Entry| {
        let applies = match key.as_str() {
            key if GENERAL_KEYS.contains(&key) || key == JAAS_FILE.name() => true,
            key if has_tokens && OAUTH_KEYS.map(Key::name).contains(&key) => true,
            key if TLS_KEYS.map(Key::name).contains(&key) => protocol.has_tls(),
            key if SASL_KEYS.contains(&key) => protocol.has_sasl(),
            // It may be a piece of a secret whose line lacks its backslash.
            key if !key.contains('.') => return Some(format!("{origin}: this line is ignored")),
            key => return Some(format!("{origin}: {key} is ignored")),
        };
        (!applies).then(|| format!("{origin}: {key} is ignored, as security.protocol is {name}"))
    };
    Ok(ClientFile {
        bootstrap_servers: value(layers, "bootstrap.servers").map(str::to_owned),
        client_id: value(layers, "client.id").map(str::to_owned),
        warnings: layers.entries.iter().filter_map(warning).collect(),
        outgoing: Outgoing { protocol, tls, login },
    })
}

fn login(values: &Scoped<'_>) -> Result<Credential, String> {
    const MISSING: &str = "SASL needs a username and a password in sasl.jaas.config or in the \
                           KafkaClient section of a JAAS file, or sasl.username and sasl.password";
    let layers = values.layers;
    let mechanism = value(layers, "sasl.mechanism")
        .and_then(|it| Mechanism::named(&it.to_ascii_uppercase()))
        .ok_or_else(|| format!("sasl.mechanism must be {}", Mechanism::NAMES))?;
    match ["sasl.jaas.config", "sasl.username", "sasl.password"].map(|key| value(layers, key)) {
        [_, None, None] => {
            let module = login_module::of_client(layers, mechanism).map_err(|(_, why)| why)?;
            outgoing::credential(values, mechanism, module.as_ref())?.ok_or_else(|| MISSING.into())
        }
        _ if mechanism == Mechanism::OAuthBearer => {
            Err("OAUTHBEARER takes no sasl.username or sasl.password".into())
        }
        [None, Some(user), Some(password)] => {
            Ok(Credential::Password(Login::new(mechanism, user, password)))
        }
        [Some(_), ..] => Err("sasl.jaas.config excludes sasl.username and sasl.password".into()),
        _ => Err(MISSING.into()),
    }
}

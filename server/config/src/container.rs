//! What the scripts of Kafka's container image do with variables, beyond turning them into keys.

use std::path::Path;

use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Origin};
use super::listeners::{Listener, Names};
use super::properties;
use super::protocol::SecurityProtocol;
use super::registry::Key;
use super::setting::items;

const SECRETS: &str = "/etc/kafka/secrets";

/// Variables that name a store in [`SECRETS`].
const STORES: [(&str, Key<String>); 2] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", SSL_KEYSTORE_LOCATION),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", SSL_TRUSTSTORE_LOCATION),
];

/// Variables that name a file there which holds a password.
const PASSWORDS: [(&str, Key<String>); 3] = [
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", SSL_KEYSTORE_PASSWORD),
    ("KAFKA_SSL_KEY_CREDENTIALS", SSL_KEY_PASSWORD),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", SSL_TRUSTSTORE_PASSWORD),
];

/// Whether it is one of the variables that stand for a key of another name.
pub(super) fn is_convention(variable: &str) -> bool {
    STORES.iter().chain(&PASSWORDS).any(|(name, _)| *name == variable)
}

/// The entries that those variables, and `KAFKA_OPTS`, stand for.
pub(super) fn entries(env: &[(String, String)], report: &mut Report) -> Vec<Entry> {
    let given = |(variable, key): &(&str, Key<String>)| {
        let (_, value) = env.iter().rfind(|(name, _)| name == variable)?;
        let name = Some(properties::trim(value)).filter(|it| !it.is_empty())?;
        let value = Path::new(SECRETS).join(name).display().to_string();
        Some(Entry { key: key.to_string(), value, origin: Origin::Variable((*variable).into()) })
    };
    let mut entries: Vec<Entry> = STORES.iter().filter_map(given).chain(jaas_file(env)).collect();
    for entry in PASSWORDS.iter().filter_map(given) {
        let read = properties::read_text(Path::new(&entry.value)).and_then(|text| {
            properties::whole_value(&text).map_err(|why| format!("{}: {why}", entry.value))
        });
        match read {
            Ok(value) => entries.push(Entry { value, ..entry }),
            Err(why) => report.error(&entry.origin, format!("cannot read {}: {why}", entry.key)),
        }
    }
    entries
}

/// The JAAS file among the JVM's options in `KAFKA_OPTS`.
pub(super) fn jaas_file(env: &[(String, String)]) -> Option<Entry> {
    let (variable, options) = env.iter().rfind(|(name, _)| name == "KAFKA_OPTS")?;
    let mut options = options.split_whitespace().rev().map(|it| it.replace(['"', '\''], ""));
    let path = options.find_map(|option| {
        // Java takes a second `=` to mean that no other file counts, and a URL as well as a path.
        let path = option.strip_prefix("-Djava.security.auth.login.config=")?;
        Some(path.trim_start_matches('=').trim_start_matches("file:").to_owned())
    })?;
    let origin = Origin::Variable(variable.clone());
    Some(Entry { key: JAAS_FILE.to_string(), value: path, origin })
}

/// Without `listeners`, binds the names and ports of `KAFKA_ADVERTISED_LISTENERS`.
pub(super) fn derive_listeners(entries: &mut Vec<Entry>, report: &mut Report) {
    let last = |key: Key<String>| entries.iter().rfind(|it| it.is(key));
    let origin = Origin::Variable("KAFKA_ADVERTISED_LISTENERS".into());
    let Some(advertised) = last(ADVERTISED_LISTENERS).filter(|it| it.origin == origin) else {
        return;
    };
    let is_controller = last(PROCESS_ROLES).is_some_and(|it| items(&it.value).eq(["controller"]));
    let own = Listener::list(&advertised.value).map(|it| format!("{}://:{}", it.name, it.port));
    let value = own.collect::<Vec<_>>().join(",");
    let is_set = entries.iter().any(|it| it.is(LISTENERS) && !it.value.is_empty());
    // The default listener has this name, and stays on loopback.
    let is_default = Listener::list(&advertised.value).map(|it| it.name).eq(["PLAINTEXT"]);
    if is_controller || is_set || is_default || value.is_empty() {
        return;
    }
    report.warn(&origin, format!("{LISTENERS} is not set, so it is {value}, on every interface"));
    entries.retain(|it| !it.is(LISTENERS));
    entries.push(Entry { key: LISTENERS.to_string(), value, origin });
}

/// `security.protocol` is a client's key, which Kafka's Compose examples give to brokers too.
pub(super) fn take_client_protocol(entries: &mut Vec<Entry>) -> Option<Entry> {
    entries.extract_if(.., |it| it.key == "security.protocol").last()
}

/// Whoever takes that key for the broker's must not be left with a listener that lacks it.
pub(super) fn check_client_protocol(
    entry: &Entry,
    listeners: &[Listener],
    names: &Names,
    report: &mut Report,
) {
    let asked = SecurityProtocol::named(&entry.value.to_ascii_uppercase());
    if listeners.is_empty() || listeners.iter().any(|it| names.protocol_of(&it.name) == asked) {
        report.ignore(entry, "it is a client's key");
    } else {
        let why = "it is a client's key, and no listener has that protocol; \
                   set listeners and listener.security.protocol.map";
        report.refuse(entry, why);
    }
}

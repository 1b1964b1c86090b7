//! Warns of files that hold secrets and that others than their owner may read.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::finding::Report;
use super::keys::{
    JAAS_FILE, SSL_KEYSTORE_CERTIFICATE_CHAIN, SSL_KEYSTORE_LOCATION, SSL_TRUSTSTORE_CERTIFICATES,
};
use super::layers::{Entry, Layers, Origin};
use super::listeners::Listener;
use super::registry;
use super::scoped::Scoped;

/// Kafka types these as passwords, but they are public.
const CERTIFICATES: [&str; 2] =
    [SSL_KEYSTORE_CERTIFICATE_CHAIN.name(), SSL_TRUSTSTORE_CERTIFICATES.name()];

/// Takes every entry, since one that is overridden is in the file all the same.
pub(super) fn check_settings_file(entries: &[Entry], report: &mut Report) {
    if let Some(Entry { key, origin: origin @ Origin::File { path, .. }, .. }) =
        entries.iter().find(|entry| is_secret(entry))
        && is_exposed(path)
    {
        report.warn(origin, format!("{key} holds a secret, {}", advice(path)));
    }
}

pub(super) fn check_key_files(listeners: &[Listener], layers: &Layers, report: &mut Report) {
    let mut seen = HashSet::new();
    for listener in listeners.iter().filter(|it| it.tls.is_some()) {
        let values = Scoped::new(layers, &listener.name);
        if let Some(Entry { key, value, origin }) = values.find(SSL_KEYSTORE_LOCATION)
            && seen.insert(value)
            && is_exposed(Path::new(value))
        {
            report.warn(origin, format!("{key} names a private key, {}", advice(Path::new(value))));
        }
    }
}

pub(super) fn check_jaas_file(listeners: &[Listener], layers: &Layers, report: &mut Report) {
    if let Some(Entry { value, origin, .. }) = layers.find(JAAS_FILE)
        && listeners.iter().any(|it| it.sasl.is_some())
        && is_exposed(Path::new(value))
    {
        report.warn(origin, format!("a JAAS file holds secrets, {}", advice(Path::new(value))));
    }
}

/// A placeholder keeps one secret elsewhere, but a login module or a list of users may have more.
fn is_kept_elsewhere(value: &str) -> bool {
    let has = |pattern| regex_lite::Regex::new(pattern).expect("it is a constant").is_match(value);
    has(r"\$\{[^}:]+:[^}]*\}")
        && !has(r#"\b(password|clientSecret|user_[^\s=]*)\s*=\s*["']?([^$"'\s]|\$[^{])"#)
}

fn is_secret(Entry { key, value, .. }: &Entry) -> bool {
    let setting = registry::any_broker_key(key);
    !value.is_empty()
        && setting.is_some_and(|it| it.is_sensitive() && !CERTIFICATES.contains(&it.name))
        && !is_kept_elsewhere(value)
}

fn is_exposed(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o044 != 0)
}

fn advice(path: &Path) -> String {
    format!("and others than the file's owner may read it; chmod go-r {}", path.display())
}

//! The store of tiered storage, from our keys or from those of Aiven's plug-in.
//!
//! A store that cannot be made out never stops the start: it gets a warning, and tiering stays off.

use std::path::PathBuf;
use std::time::Duration;

use super::finding::Report;
use super::keys::*;
use super::layers::{Entry, Layers};
use super::registry::Key;
use super::setting::{Hidden, literal_hint};

/// The settings of tiered storage. Every duration is above zero and under 25 days.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteConfig {
    pub store: StoreConfig,
    pub timeout: Duration,
    pub task_interval: Duration,
    /// `remote.log.manager.task.retry.backoff.ms`, or `max_backoff` if that is less.
    pub backoff: Duration,
    pub max_backoff: Duration,
}

/// Where remote segments are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreConfig {
    /// A directory, which need not exist yet.
    Directory(PathBuf),
    S3(S3Config),
}

/// A bucket and how to reach it. What is `None` is left to the `AWS_*` variables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Config {
    /// Not empty.
    pub bucket: String,
    /// Without a slash at either end. May be empty.
    pub prefix: String,
    /// An http or https URL, without credentials or a trailing slash.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Whether the bucket goes in a request's path rather than in its host name.
    pub is_path_style: Option<bool>,
    /// The access key's id, and its secret.
    pub keys: Option<(String, Hidden)>,
    pub asks_instance: bool,
}

/// The entry to blame, and what is wrong with it. The text never quotes the value.
struct Fault<'a>(&'a Entry, String);

impl RemoteConfig {
    pub(super) fn resolve(layers: &Layers, report: &mut Report) -> Option<RemoteConfig> {
        let flag = layers.find(REMOTE_SYSTEM_ENABLE).filter(|flag| flag.value == "true");
        let named =
            [REMOTE_URL, RSM_BUCKET, RSM_ROOT].into_iter().find_map(|name| layers.find(name));
        let Some((flag, named)) = flag.zip(named) else {
            if let Some(Entry { origin, .. }) = flag {
                report.warn(origin, format!("tiering stays off: name a store in {REMOTE_URL}"));
            } else {
                let keys = [REMOTE_URL, RSM_BUCKET, RSM_ROOT, REMOTE_ENDPOINT, RSM_ENDPOINT];
                let entry = keys.into_iter().find_map(|it| layers.find(it))?;
                report.ignore(entry, &format!("{REMOTE_SYSTEM_ENABLE} is not true"));
            }
            return None;
        };
        let store = store(layers, named)
            .map_err(|Fault(Entry { key, origin, .. }, why)| {
                report.warn(origin, format!("tiering stays off: {key} {why}"));
            })
            .ok()?;
        note_unused(layers, named, &store, report);
        if !named.is(REMOTE_URL) {
            let message = format!(
                "{} names the store, but objects that the plug-in wrote there are not read",
                named.key
            );
            report.warn(&named.origin, message);
        }
        for (name, what) in
            [(REMOTE_COPY_RATE, "uploading a topic's history"), (REMOTE_FETCH_RATE, "a replay")]
        {
            if layers.get(name) == i64::MAX as u64 {
                let message = format!(
                    "tiering has no throttle in {name}, so {what} can fill the network; \
                     set it here or while the broker runs"
                );
                report.warn(&flag.origin, message);
            }
        }
        let duration = |key: Key<u64>| Duration::from_millis(layers.get(key).min(i32::MAX as u64));
        let max_backoff = duration(REMOTE_TASK_RETRY_BACKOFF_MAX_MS);
        Some(RemoteConfig {
            store,
            timeout: duration(REMOTE_TIMEOUT_MS),
            task_interval: duration(REMOTE_TASK_INTERVAL_MS),
            backoff: duration(REMOTE_TASK_RETRY_BACKOFF_MS).min(max_backoff),
            max_backoff,
        })
    }
}

fn store<'a>(layers: &'a Layers, named: &'a Entry) -> Result<StoreConfig, Fault<'a>> {
    let value = text(named)?;
    let (bucket, prefix) = if !named.is(REMOTE_URL) {
        let prefix = layers.find(RSM_PREFIX).map(|it| folder(it, text(it)?)).transpose()?;
        if named.is(RSM_ROOT) {
            let path = [value].into_iter().chain(prefix.filter(|it| !it.is_empty()));
            return Ok(StoreConfig::Directory(path.collect()));
        }
        (value, prefix.unwrap_or_default())
    } else if let Some(path) = value.strip_prefix("file://") {
        return Ok(StoreConfig::Directory(path.into()));
    } else {
        let place = value.strip_prefix("s3://").unwrap_or(value);
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        (bucket, folder(named, prefix)?)
    };
    if !is_word(bucket) {
        let why = "needs a bucket's name, of letters, digits, dots, hyphens and underscores";
        return Err(Fault(named, why.to_owned()));
    }
    let service = layers.find(REMOTE_ENDPOINT).or(layers.find(RSM_ENDPOINT));
    Ok(StoreConfig::S3(S3Config {
        bucket: bucket.to_owned(),
        prefix: prefix.to_owned(),
        endpoint: service.map(endpoint).transpose()?,
        region: layers.find(RSM_REGION).map(region).transpose()?,
        is_path_style: layers.find(RSM_PATH_STYLE).map(boolean).transpose()?,
        keys: keys(layers)?,
        asks_instance: layers.get(REMOTE_INSTANCE_CREDENTIALS),
    }))
}

fn text(entry: &Entry) -> Result<&str, Fault<'_>> {
    match literal_hint(&entry.value) {
        Some(hint) => Err(Fault(entry, format!("cannot be used: {hint}"))),
        None => Ok(&entry.value),
    }
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b))
}

fn folder<'a>(entry: &'a Entry, prefix: &'a str) -> Result<&'a str, Fault<'a>> {
    let prefix = prefix.trim_matches('/');
    let is_odd = |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
    if !prefix.is_empty() && prefix.split('/').any(is_odd) {
        let why = "has a prefix with `//`, `.`, `..` or a control character";
        return Err(Fault(entry, why.to_owned()));
    }
    Ok(prefix)
}

fn endpoint(entry: &Entry) -> Result<String, Fault<'_>> {
    let url = text(entry)?.trim_end_matches('/');
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b".-_:[]/~%".contains(&b);
    if rest.is_some_and(|rest| !rest.starts_with(['/', ':']) && rest.bytes().all(is_plain)) {
        return Ok(url.to_owned());
    }
    Err(Fault(entry, "must be an http or https URL with a host, and no credentials".to_owned()))
}

fn region(entry: &Entry) -> Result<String, Fault<'_>> {
    let name = Some(text(entry)?).filter(|name| is_word(name)).map(str::to_owned);
    name.ok_or_else(|| Fault(entry, "must be a region's name, such as eu-west-1".to_owned()))
}

fn boolean(entry: &Entry) -> Result<bool, Fault<'_>> {
    let value = text(entry)?.to_ascii_lowercase();
    value.parse().map_err(|_| Fault(entry, "must be true or false".to_owned()))
}

fn keys(layers: &Layers) -> Result<Option<(String, Hidden)>, Fault<'_>> {
    match (layers.find(RSM_KEY_ID), layers.find(RSM_SECRET_KEY)) {
        (Some(id), Some(secret)) => Ok(Some((text(id)?.into(), Hidden(text(secret)?.into())))),
        (Some(id), None) => Err(Fault(id, format!("needs {RSM_SECRET_KEY}"))),
        (None, Some(secret)) => Err(Fault(secret, format!("needs {RSM_KEY_ID}"))),
        (None, None) => Ok(None),
    }
}

/// Warns of each key that the chosen store makes idle.
fn note_unused(layers: &Layers, named: &Entry, store: &StoreConfig, report: &mut Report) {
    let mut overridden = |names: &[Key<String>], winner: &Entry| {
        let entries = names.iter().filter_map(|&name| layers.find(name));
        for Entry { key, origin, .. } in entries.filter(|entry| entry.key != winner.key) {
            let message = format!("{key} is overridden by {} at {}", winner.key, winner.origin);
            report.warn(origin, message);
        }
    };
    overridden(
        if named.is(REMOTE_URL) { &[RSM_BUCKET, RSM_ROOT, RSM_PREFIX] } else { &[RSM_ROOT] },
        named,
    );
    if let StoreConfig::Directory(_) = store {
        let names =
            [REMOTE_ENDPOINT, RSM_ENDPOINT, RSM_REGION, RSM_PATH_STYLE, RSM_KEY_ID, RSM_SECRET_KEY];
        for entry in names.into_iter().filter_map(|name| layers.find(name)) {
            report.ignore(entry, "the store is a directory");
        }
    } else if let Some(ours) = layers.find(REMOTE_ENDPOINT) {
        overridden(&[RSM_ENDPOINT], ours);
    }
}

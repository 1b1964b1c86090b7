//! Says what an unknown key was probably meant to be.
//!
//! Spelling alone misleads: `log.segment.ms` looks most like `log.segment.bytes`, but it is the topic
//! key `segment.ms` behind the broker's prefix. So each setting is matched under all its names.

use super::registry;
use super::setting::{Level, Setting};

/// Longer than any real key. Bounds both the comparison and the message.
const KEY_CHARS_MAX: usize = 100;

/// How many slips of the hand a key may hold and still be taken for a real one.
const TYPOS_MAX: usize = 2;

/// The broker key that `key` is a misspelling of, if it is that close to one.
pub(super) fn misspelt(key: &str) -> Option<&'static str> {
    let key = shortened(key);
    let key = registry::split_listener(&key).map_or(key.as_str(), |(_, rest)| rest);
    let (distance, name) = nearest(key, broker_keys());
    (distance <= TYPOS_MAX).then_some(name)
}

fn broker_keys() -> impl Iterator<Item = (&'static Setting, &'static str)> {
    registry::broker_keys().map(|setting| (setting, setting.name))
}

/// `fate` is what becomes of the key, such as "ignored".
pub(super) fn unknown_broker_key(key: &str, fate: &str) -> String {
    match registry::topic_key(key) {
        Some(setting) if setting.level == Level::Broker => {
            return format!("{key} is a topic key and is {fate} here; use {}", setting.name);
        }
        Some(_) => return format!("{key} is a topic key and is {fate} here; set it on a topic"),
        None => {}
    }
    let key = shortened(key);
    let (prefix, rest) = match registry::split_listener(&key) {
        Some((_, rest)) => key.split_at(key.len() - rest.len()),
        None => ("", key.as_str()),
    };
    let (_, nearest) = nearest(rest, broker_keys());
    format!("unknown key {key} is {fate}; the nearest real key is {prefix}{nearest}")
}

pub(super) fn unknown_topic_key(key: &str) -> String {
    let key = shortened(key);
    let settings = registry::all().filter_map(|s| Some((s, registry::principal(s).topic_key?)));
    match registry::principal_of(&key).map(|setting| setting.topic_key) {
        Some(Some(topic_key)) => format!("{key} is a broker key; on a topic, use {topic_key}"),
        Some(None) => format!("{key} is a broker key and cannot be set on a topic"),
        None => {
            let (_, nearest) = nearest(&key, settings);
            format!("unknown topic key {key}; the nearest real key is {nearest}")
        }
    }
}

fn shortened(key: &str) -> String {
    key.chars().take(KEY_CHARS_MAX).collect()
}

/// The answer of the candidate that has the closest name, after its distance.
fn nearest(
    key: &str,
    candidates: impl Iterator<Item = (&'static Setting, &'static str)>,
) -> (usize, &'static str) {
    let key = key.to_lowercase().replace(['_', '-'], ".");
    // What variables leave behind when pasted into a file, or when meant for another image.
    let key = key.trim_start_matches("kafka.").trim_start_matches("cfg.");
    let distance = |name: &str| strsim::osa_distance(key, name);
    let closest = candidates.map(|(setting, answer)| {
        let as_topic_key = setting.topic_key.map_or(usize::MAX, |topic_key| {
            distance(topic_key).min(distance(&format!("log.{topic_key}")))
        });
        (distance(setting.name).min(as_topic_key), answer)
    });
    closest.min_by_key(|(distance, _)| *distance).unwrap_or((usize::MAX, ""))
}

//! Says what an unknown key was probably meant to be.
//!
//! Spelling alone misleads: `log.segment.ms` looks most like `log.segment.bytes`, but it is the topic
//! key `segment.ms` behind the broker's prefix. So each setting is matched under all its names.

use super::registry;
use super::setting::{Level, Setting};

/// Longer than any real key. Bounds both the comparison and the message.
const KEY_CHARS_MAX: usize = 100;

/// `fate` is what becomes of the key, such as "ignored".
pub(super) fn unknown_broker_key(key: &str, fate: &str) -> String {
    match registry::topic_key(key) {
        Some((setting, _)) if setting.level == Level::Broker => {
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
    let settings = registry::all().map(|(s, _)| s).filter(|s| s.level == Level::Broker);
    let nearest = nearest(rest, settings.map(|setting| (setting, setting.name)));
    format!("unknown key {key} is {fate}; the nearest real key is {prefix}{nearest}")
}

pub(super) fn unknown_topic_key(key: &str) -> String {
    let key = shortened(key);
    let settings =
        registry::all().filter_map(|(s, _)| Some((s, registry::principal(s).topic_key?)));
    match registry::broker_key(&key).map(|(setting, _)| registry::principal(setting).topic_key) {
        Some(Some(topic_key)) => format!("{key} is a broker key; on a topic, use {topic_key}"),
        Some(None) => format!("{key} is a broker key and cannot be set on a topic"),
        None => {
            format!("unknown topic key {key}; the nearest real key is {}", nearest(&key, settings))
        }
    }
}

fn shortened(key: &str) -> String {
    key.chars().take(KEY_CHARS_MAX).collect()
}

/// The answer of the candidate that has the closest name.
fn nearest(
    key: &str,
    candidates: impl Iterator<Item = (&'static Setting, &'static str)>,
) -> &'static str {
    let key = key.to_lowercase().replace(['_', '-'], ".");
    // What variables leave behind when pasted into a file, or when meant for another image.
    let key = key.trim_start_matches("kafka.").trim_start_matches("cfg.");
    let distance = |name: &str| strsim::osa_distance(key, name);
    let closest = candidates.min_by_key(|(setting, _)| {
        let as_topic_key = setting.topic_key.map_or(usize::MAX, |topic_key| {
            distance(topic_key).min(distance(&format!("log.{topic_key}")))
        });
        distance(setting.name).min(as_topic_key)
    });
    closest.map_or("", |(_, answer)| answer)
}

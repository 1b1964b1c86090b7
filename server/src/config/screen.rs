//! Judges each entry by itself: is the key known, is the value sound, will it be honoured.

use std::collections::HashMap;

use super::finding::{Origin, Report};
use super::layers::{Entry, Layers, scaled};
use super::setting::{Kind, Setting, Status, items, literal_hint};
use super::{registry, suggest};

/// Reports on the entries and keeps those that set a known broker key to a sound value: the
/// broker's, and those of single listeners.
pub(super) fn screen(entries: Vec<Entry>, report: &mut Report) -> (Layers, Vec<Entry>) {
    let last: HashMap<&str, &Entry> = entries.iter().map(|e| (e.key.as_str(), e)).collect();
    let controllers = last.get("controller.listener.names").map_or("", |entry| &entry.value);
    let (mut kept, mut overrides) = (Vec::new(), Vec::new());
    let mut after_secret = false;
    for entry in &entries {
        let Entry { key, origin, .. } = entry;
        let winner = last[key.as_str()];
        let per_listener = registry::per_listener(key);
        let known = match per_listener {
            Some((listener, setting, status)) => {
                Some((setting, listener_status(listener, setting, status, controllers)))
            }
            None => registry::broker_key(key),
        };
        let Some((setting, status)) = known else {
            report.warn(origin, unknown(entry, after_secret));
            continue;
        };
        after_secret = setting.is_sensitive();
        let parsed = setting.parse(key, &entry.value);
        if !std::ptr::eq(winner, entry) {
            note_hidden(entry, winner, parsed.as_ref().err(), report);
        } else {
            match &parsed {
                Ok(value) => judge(entry, value, setting, status, report),
                Err(why) => report.error(origin, why.clone()),
            }
        }
        if let Ok(value) = parsed {
            if per_listener.is_some() { &mut overrides } else { &mut kept }
                .push(Entry { value, ..entry.clone() });
        }
    }
    let layers = Layers(kept);
    compare_synonyms(&layers, report);
    (layers, overrides)
}

fn listener_status(listener: &str, setting: &Setting, status: Status, controllers: &str) -> Status {
    if items(controllers).any(|name| name.eq_ignore_ascii_case(listener)) {
        return Status::NoEffect("a lone broker binds no controller listener");
    }
    let is_security =
        ["ssl.", "sasl.", "connections.max.reauth."].iter().any(|it| setting.name.starts_with(it));
    match status {
        Status::Honoured if !is_security => {
            Status::NoEffect("only TLS and SASL settings apply to single listeners")
        }
        other => other,
    }
}

fn unknown(entry: &Entry, after_secret: bool) -> String {
    let key = &entry.key;
    if let Some(reason) = registry::foreign(key) {
        return format!("{key} has no effect: {reason}");
    }
    // A secret that spans lines and lacks a backslash turns into keys.
    let plain = |b: u8| b.is_ascii_lowercase() || b == b'.';
    let looks_like_key = key.contains('.') && key.bytes().all(plain);
    if after_secret && !looks_like_key && matches!(entry.origin, Origin::File { .. }) {
        return "unknown key, not shown because it may belong to the secret above it; \
                to continue a value, end the line with a backslash"
            .to_owned();
    }
    suggest::unknown_broker_key(key, "ignored")
}

/// A higher layer is meant to hide a lower one. A repeat within a layer is usually a mistake.
fn note_hidden(entry: &Entry, winner: &Entry, fault: Option<&String>, report: &mut Report) {
    let Entry { key, origin, value } = entry;
    if let Some(fault) = fault {
        report.warn(origin, format!("{fault}; {} replaces it", winner.origin));
    } else if origin.source() == winner.origin.source() && *value != winner.value {
        report.warn(origin, format!("{key} is set again at {}, which wins", winner.origin));
    }
}

fn judge(entry: &Entry, value: &str, setting: &Setting, status: Status, report: &mut Report) {
    let Entry { key, origin, .. } = entry;
    match status {
        Status::Honoured => {
            // Taken literally, such a path would start the broker on a new, empty directory.
            let is_text = matches!(setting.kind, Kind::String | Kind::List);
            if let Some(hint) = literal_hint(value).filter(|_| is_text && !setting.is_lenient) {
                report.error(origin, format!("{key} cannot be `{}`: {hint}", setting.shown(value)));
            }
        }
        Status::Refused(_) if value == setting.default => {}
        Status::NoEffect(reason) => report.warn(origin, format!("{key} has no effect: {reason}")),
        Status::Refused(_) if value.is_empty() => {}
        Status::Refused(reason) => {
            report.error(origin, format!("{key} cannot be honoured: {reason}"));
        }
    }
}

fn compare_synonyms(layers: &Layers, report: &mut Report) {
    for (setting, _) in registry::all().filter(|(setting, _)| !setting.synonyms.is_empty()) {
        let Some(winner) = layers.winner(setting) else { continue };
        let value = layers.resolve(setting).0;
        for member in registry::family(setting) {
            let Some(Entry { key, origin, value: own }) = layers.entry(member) else { continue };
            if value == Some(scaled(member, own)) {
                continue;
            }
            let other = format!("{} at {}", winner.key, winner.origin);
            if setting.name == "node.id" && origin.source() == winner.origin.source() {
                report.error(origin, format!("{key} differs from {other}; set only node.id"));
            } else {
                report.warn(origin, format!("{key} is overridden by {other}"));
            }
        }
    }
}

//! Judges each entry by itself: is the key known, is the value sound, will it be honoured.

use std::collections::HashMap;

use super::finding::Report;
use super::keys::{HTTP_LISTENER, NODE_ID};
use super::layers::{Entry, Layers, Origin, Source};
use super::setting::{Kind, Setting, Status, literal_hint};
use super::{registry, stakes, suggest};

/// Reports on the entries and keeps those that set a known broker key to a sound value: the
/// broker's, and those of single listeners.
pub(super) fn screen(entries: Vec<Entry>, report: &mut Report) -> Layers {
    let last: HashMap<&str, &Entry> = entries.iter().map(|e| (e.key.as_str(), e)).collect();
    let mut layers = Layers::default();
    let mut after_secret = false;
    for entry in &entries {
        let Entry { key, origin, .. } = entry;
        let winner = last[key.as_str()];
        let per_listener = registry::per_listener(key).map(|(_, setting)| setting);
        let Some(setting) = per_listener.or_else(|| registry::broker_key(key)) else {
            judge_unknown(entry, after_secret, report);
            continue;
        };
        let status = match setting.status {
            Status::Honoured if per_listener.is_some() && !setting.is_security() => {
                Status::NoEffect("only TLS and SASL settings apply to single listeners")
            }
            status => status,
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
            if per_listener.is_some() { &mut layers.of_listeners } else { &mut layers.entries }
                .push(Entry { value, ..entry.clone() });
        }
    }
    compare_synonyms(&layers, report);
    layers
}

/// A key that we cannot place stops the start if running without it could cost data.
fn judge_unknown(entry: &Entry, after_secret: bool, report: &mut Report) {
    let Entry { key, value, origin } = entry;
    if let Some(reason) = registry::foreign(key) {
        if registry::PROTECTIONS.contains(&key.as_str()) && !["", "false"].contains(&&**value) {
            report.refuse(entry, reason);
        } else {
            report.ignore(entry, reason);
        }
        return;
    }
    // In `export KAFKA_X=1` or `- KAFKA_X=1`, what was meant for the key is read as the value.
    let misplaced = value.split_once('=').filter(|_| !key.contains('.')).map(|(start, _)| start);
    let subject = stakes::subject(key)
        .or_else(|| stakes::subject(misplaced?))
        .or_else(|| stakes::subject(suggest::misspelt(key)?));
    // A secret that spans lines and lacks a backslash turns into keys.
    let plain = |b: u8| b.is_ascii_lowercase() || b == b'.';
    let looks_like_key = key.contains('.') && key.bytes().all(plain);
    let message = if after_secret && !looks_like_key && matches!(origin, Origin::File { .. }) {
        "unknown key, not shown because it may belong to the secret above it; \
         to continue a value, end the line with a backslash"
            .to_owned()
    } else {
        suggest::unknown_broker_key(key, if subject.is_some() { "refused" } else { "ignored" })
    };
    match subject {
        Some(subject) => {
            report.error(origin, format!("this looks meant for {subject}, but {message}"));
        }
        None => report.warn(origin, message),
    }
}

/// A higher layer is meant to hide a lower one. A repeat within a layer is usually a mistake, and so
/// is a blank, which is what a shell or Compose makes of a variable that is not set.
fn note_hidden(entry: &Entry, winner: &Entry, fault: Option<&String>, report: &mut Report) {
    let Entry { key, origin, value } = entry;
    let is_same_layer = origin.source() == winner.origin.source();
    if *value == winner.value {
        return;
    }
    if let Some(fault) = fault {
        report.warn(origin, format!("{fault}; {} replaces it", winner.origin));
    } else if winner.value.is_empty() {
        let message = format!("{key} is blank here, which hides its value at {origin}");
        // A blank is the documented way to turn the HTTP listener off.
        if stakes::subject(key).is_some() && key != HTTP_LISTENER.name() {
            report.error(&winner.origin, format!("{message}; remove one of the two"));
        } else {
            report.warn(&winner.origin, message);
        }
    } else if is_same_layer && origin.source() == Source::Environment {
        // Variables have no order.
        report.error(origin, format!("{key} has another value in {}; unset one", winner.origin));
    } else if is_same_layer {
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
        Status::Refused(_) if value == setting.default || value.is_empty() => {}
        Status::NoEffect(reason) => report.ignore(entry, reason),
        Status::Refused(reason) => report.refuse(entry, reason),
    }
}

fn compare_synonyms(layers: &Layers, report: &mut Report) {
    for setting in registry::all().filter(|setting| !setting.synonyms.is_empty()) {
        let Some(winner) = layers.winner(setting) else { continue };
        let value = layers.resolve(setting).0;
        let mut is_stronger = true;
        for member in setting.family() {
            is_stronger &= member.name != winner.key;
            let Some(Entry { key, origin, value: own }) = layers.entry(member) else { continue };
            if value == Some(member.scaled(own)) {
                continue;
            }
            let other = format!("{} at {}", winner.key, winner.origin);
            if setting.name == NODE_ID.name() && origin.source() == winner.origin.source() {
                report.error(origin, format!("{key} differs from {other}; set only node.id"));
            } else if is_stronger
                && winner.origin.source() == Source::Environment
                && stakes::subject(key) == Some("retention")
            {
                // Kafka would go by this key, and the variable may have stood unnoticed beside it.
                report.error(origin, format!("{key} differs from {other}; remove one of the two"));
            } else {
                report.warn(origin, format!("{key} is overridden by {other}"));
            }
        }
    }
}

//! Whether a change of retention, cleanup policy or tiering puts stored records up for deletion.

use anyhow::Result;
use tailrace_config::{TopicKey, keys};
use tailrace_runtime::now_ms;

use super::Edit;
use super::owner::{self, Owner, Setting};
use crate::admin::layout::Layout;
use crate::admin::offsets::{self, EARLIEST, Position};
use crate::admin::session::Session;
use crate::units;

const KEYS: [(&str, &str, &str); 4] = [
    described(keys::RETENTION_MS, "604800000"),
    described(keys::RETENTION_BYTES, "-1"),
    described(keys::CLEANUP_POLICY, "delete"),
    described(keys::REMOTE_STORAGE_ENABLE, "false"),
];

/// A topic's key, the broker's key that can be set live, and Kafka's default.
const fn described<T>(key: TopicKey<T>, default: &str) -> (&str, &str, &str) {
    (key.name(), key.setting.name, default)
}

/// What a topic keeps. `i64::MAX` is no limit.
struct Policy {
    ms: i64,
    bytes: i64,
    compacts: bool,
    is_tiered: bool,
}

impl Policy {
    /// As it would be after `edits` of the values that have `source`.
    fn after(settings: &[Setting], source: i8, edits: &[Edit]) -> Policy {
        let [ms, bytes, cleanup, tiered] = KEYS.map(|(key, broker_key, default)| {
            let edit = edits.iter().find(|it| it.0 == key || it.0 == broker_key);
            let synonyms =
                settings.iter().filter(|it| it.name.as_str() == key).flat_map(|it| &it.synonyms);
            let kept = synonyms.filter(|it| edit.is_none() || it.source != source);
            let kept =
                kept.filter_map(|it| Some((it.source, in_ms(&it.name, it.value.as_deref()?))));
            let set = edit.and_then(|it| Some((source, it.1.clone()?)));
            kept.chain(set).min_by_key(|it| it.0).map_or(default.to_owned(), |it| it.1)
        });
        let limit = |text: &str| {
            let limit =
                text.trim().parse().ok().filter(|it| *it >= 0 && cleanup.contains("delete"));
            limit.unwrap_or(i64::MAX)
        };
        Policy {
            ms: limit(&ms),
            bytes: limit(&bytes),
            compacts: cleanup.contains("compact"),
            is_tiered: tiered.trim().eq_ignore_ascii_case("true"),
        }
    }
}

fn in_ms(key: &str, value: &str) -> String {
    match (key.rsplit('.').next(), value.parse::<i64>()) {
        (Some("hours"), Ok(hours)) => hours.saturating_mul(3_600_000).to_string(),
        (Some("minutes"), Ok(minutes)) => minutes.saturating_mul(60_000).to_string(),
        _ => value.to_owned(),
    }
}

/// A line for each topic that holds records which it keeps now, and would not after the edits.
pub fn of(session: &mut Session, owner: &Owner, edits: &[Edit]) -> Result<Vec<String>> {
    if !edits.iter().any(|(key, _)| KEYS.iter().any(|it| key == it.0 || key == it.1)) {
        return Ok(Vec::new());
    }
    let topics = match owner {
        Owner::Topic(name) => vec![name.clone()],
        _ => Layout::existing(session, None)?.0.into_keys().collect(),
    };
    let mut losses = Vec::new();
    for (topic, settings) in
        owner::of_topics(session, owner.route(), &topics, &KEYS.map(|it| it.0))?
    {
        let [old, new] = [&[], edits].map(|edits| Policy::after(&settings, owner.source(), edits));
        if let Some(loss) = loss(session, &topic, &old, &new)? {
            losses.push(format!("Topic {topic} {loss}."));
        }
    }
    Ok(losses)
}

fn loss(session: &mut Session, topic: &str, old: &Policy, new: &Policy) -> Result<Option<String>> {
    let starts_compacting = new.compacts && !old.compacts;
    let stops_tiering = old.is_tiered && !new.is_tiered;
    if new.ms >= old.ms && new.bytes >= old.bytes && !starts_compacting && !stops_tiering {
        return Ok(None);
    }
    let layout = Layout::of_topic(session, topic)?;
    let partitions = layout.partitions();
    let starts = offsets::list(session, &partitions, EARLIEST, false)?;
    if starts == Position::End.resolve(session, &partitions, false)? {
        return Ok(None);
    }
    if starts_compacting {
        return Ok(Some("would keep only the last record of each key".into()));
    }
    if stops_tiering {
        return Ok(Some("would lose all that it has in the remote store".into()));
    }
    if new.ms < old.ms {
        let mut first_since = |ms| Position::Time(ms).resolve(session, &partitions, false);
        if first_since(0)? != first_since((now_ms() - new.ms).max(0))? {
            let age = units::time(new.ms as f64 / 1e3);
            return Ok(Some(format!("has records older than {age}")));
        }
    }
    if new.bytes < old.bytes {
        // A broker tells only the local size.
        let sizes = if old.is_tiered { Default::default() } else { layout.sizes(session) };
        if partitions.iter().any(|it| sizes.get(it).is_none_or(|size| *size > new.bytes)) {
            let size = units::bytes(new.bytes as f64);
            return Ok(Some(format!("has a partition that may hold over {size}")));
        }
    }
    Ok(None)
}

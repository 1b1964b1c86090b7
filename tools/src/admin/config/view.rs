//! Shows each value with its source, and the values that it hides.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Get;
use super::owner::{DEFAULT, Owner, Setting, TOPIC, source_name};
use super::stand_ins::overruled_by;
use crate::admin::layout::GLANCE;
use crate::admin::session::Session;
use crate::units;

/// A setting, as one of its owner's.
struct Found<'a> {
    /// The owner, if every broker was asked.
    broker: Option<i32>,
    setting: &'a Setting,
    all: &'a [Setting],
}

pub fn get(session: &mut Session, args: Get) -> Result<()> {
    let (owner, mut answers) = (args.target.owner(), Vec::new());
    if let Some(owner) = &owner {
        owner.require(session)?;
        answers.push((None, owner.settings(session)?));
    } else {
        for id in session.broker_ids() {
            let settings = session.retry_within(GLANCE, |it| Owner::Broker(id).settings(it));
            answers.extend(session.tolerate(settings).map(|all| (Some(id), all)));
        }
    }
    let mut found = Vec::from_iter(answers.iter().flat_map(|(broker, all)| {
        all.iter().map(move |setting| Found { broker: *broker, setting, all })
    }));
    for key in args.keys.iter().filter(|key| !found.iter().any(|it| it.setting.name.contains(*key)))
    {
        match &owner {
            // The cluster has only the keys that are set on it.
            Some(Owner::Cluster) => {}
            Some(owner) => bail!("{owner} has no setting {key}"),
            None if found.is_empty() => {}
            None => bail!("brokers have no setting {key}; for a topic's, give --topic"),
        }
    }
    let (whole, parts): (Vec<_>, Vec<_>) =
        args.keys.iter().partition(|key| found.iter().any(|it| it.setting.name.as_str() == *key));
    found.retain(|Found { setting, .. }| match args.keys[..] {
        [] => args.all || setting.config_source != DEFAULT,
        _ => {
            whole.iter().any(|key| setting.name.as_str() == *key)
                || parts.iter().any(|part| setting.name.contains(*part))
        }
    });
    found.sort_by(|a, b| a.setting.name.cmp(&b.setting.name));
    let is_json = session.report.is_json;
    let rows = Vec::from_iter(found.iter().map(|&Found { broker, setting, all }| {
        let mut row = if is_json { as_json(setting) } else { as_cells(setting) };
        let Some(fields) = row.as_object_mut() else { return row };
        if matches!(owner, None | Some(Owner::Broker(_))) {
            let in_force = match overruled_by(setting, all) {
                Some(key) if !is_json => json!(format!("no, see {key}")),
                decider => json!(decider.is_none()),
            };
            fields.shift_insert(2, "in_force".into(), in_force);
        }
        if let Some(broker) = broker {
            fields.shift_insert(0, "broker".into(), json!(broker));
        }
        row
    }));
    let if_empty = "Nothing is set here. For a topic or a broker, --all shows the defaults.";
    session.report.rows(&rows, if_empty)
}

/// The values that are set on the topic itself.
pub fn overrides(session: &mut Session, topic: &str) -> Result<Vec<Value>> {
    let settings =
        session.retry_within(GLANCE, |it| Owner::Topic(topic.to_owned()).settings(it))?;
    let row = if session.report.is_json { as_json } else { as_cells };
    Ok(settings.iter().filter(|it| it.config_source == TOPIC).map(row).collect())
}

/// The first synonym is the value in force, under the name that it was set by.
fn as_json(setting: &Setting) -> Value {
    let hidden = setting.synonyms.iter().skip(1).map(|it| {
        json!({ "key": *it.name, "value": it.value.as_deref(), "source": source_name(it.source) })
    });
    json!({
        "key": *setting.name,
        "value": setting.value.as_deref(),
        "source": source_name(setting.config_source),
        "set_as": setting.synonyms.first().map(|it| it.name.as_str()),
        "read_only": setting.read_only,
        "sensitive": setting.is_sensitive,
        "hides": Value::from_iter(hidden),
    })
}

fn as_cells(setting: &Setting) -> Value {
    let shown = |key: &str, value: Option<&str>| match value {
        None if setting.is_sensitive => "(secret)".to_owned(),
        value => with_unit(key, value.unwrap_or_default()),
    };
    let hidden = setting.synonyms.iter().skip(1).map(|it| {
        format!("{} {}={}", source_name(it.source), it.name, shown(&it.name, it.value.as_deref()))
    });
    let alias = setting.synonyms.first().filter(|it| it.name != setting.name);
    let alias = alias.map(|it| format!(" ({})", it.name)).unwrap_or_default();
    json!({
        "key": *setting.name,
        "value": shown(&setting.name, setting.value.as_deref()),
        "source": format!("{}{alias}", source_name(setting.config_source)),
        "hides": Vec::from_iter(hidden).join("; "),
    })
}

/// `604800000 (7.0 d)`
fn with_unit(key: &str, value: &str) -> String {
    // The largest values mean "no limit".
    match value.parse::<i64>().ok().filter(|it| (1024..1 << 60).contains(it)) {
        Some(ms) if key.ends_with(".ms") => format!("{value} ({})", units::time(ms as f64 / 1e3)),
        Some(count) if key.contains(".byte") => format!("{value} ({})", units::bytes(count as f64)),
        _ => value.to_owned(),
    }
}

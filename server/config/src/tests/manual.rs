//! Renders `docs/reference/settings.md`: a written introduction, then tables from the registry.

use crate::registry::{self, FOREIGN, Group};
use crate::setting::{Kind, Level, Scope, Setting, Status};

fn render() -> String {
    let mut page = include_str!("manual.md").to_owned();
    let mut section = |heading: &str, wanted: fn(Status) -> bool| {
        page += &format!("\n## {heading}\n");
        registry::groups().filter(|group| wanted(status(group))).for_each(|g| page += &table(g));
    };
    section("Honoured settings", |s| s == Status::Honoured);
    section("Refused settings", |s| matches!(s, Status::Refused(_)));
    section("Settings without effect", |s| matches!(s, Status::NoEffect(_)));
    page += "\n## Keys from older Kafkas and from plug-ins\n\n";
    page += "In a broker's settings these give a warning. On a topic they are refused.\n\n";
    page += "| Keys | Why they have no effect |\n|---|---|\n";
    for (reason, keys) in FOREIGN {
        page += &format!("| {} | {reason} |\n", code_list(keys));
    }
    page
}

fn status(group: &Group) -> Status {
    group.settings[0].status
}

fn table(group: &Group) -> String {
    let mut text = format!("\n### {}\n\n", group.title);
    match status(group) {
        Status::Honoured => {}
        Status::NoEffect(reason) => text += &format!("No effect: {reason}.\n\n"),
        Status::Refused(reason) => text += &format!("Only the default is accepted: {reason}.\n\n"),
    }
    let has_help = group.settings.iter().any(|setting| !setting.help.is_empty());
    text += "| Key | Values | Default | Scope |";
    text += if has_help { " Meaning |\n|---|---|---|---|---|\n" } else { "\n|---|---|---|---|\n" };
    for setting in group.settings {
        let mut cells =
            vec![key(setting), values(setting), default(setting), scope(setting).into()];
        cells.extend(has_help.then(|| setting.help.to_owned()));
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text
}

fn key(setting: &Setting) -> String {
    match setting.topic_key {
        Some(topic_key) if setting.level == Level::Broker => {
            format!("`{}`<br>topic: `{topic_key}`", setting.name)
        }
        _ => format!("`{}`", setting.name),
    }
}

fn values(setting: &Setting) -> String {
    let kind = format!("{:?}", setting.kind).to_lowercase();
    let Setting { min, max, choices, .. } = *setting;
    let (lowest, highest) = setting.kind.limits();
    match setting.kind {
        Kind::List if !choices.is_empty() => format!("list of {}", code_list(choices)),
        _ if !choices.is_empty() => code_list(choices),
        _ if max < highest => format!("{kind}, {min} to {max}"),
        _ if min > lowest => format!("{kind}, from {min}"),
        _ => kind,
    }
}

fn default(setting: &Setting) -> String {
    let code = |value: &str| match value {
        "" => "none".to_owned(),
        _ => format!("`{}`", value.replace(',', ", ")),
    };
    let synonyms = Vec::from_iter(setting.synonyms.iter().map(|it| it.name));
    match setting.kafka_default {
        Some(kafka) => format!("{} (Kafka: {})", code(setting.default), code(kafka)),
        None if synonyms.is_empty() => code(setting.default),
        None => format!("from {}", code_list(&synonyms)),
    }
}

fn scope(setting: &Setting) -> &'static str {
    match (setting.level, setting.scope) {
        (Level::Topic, _) => "topic only",
        _ if setting.is_start_up_only() => "start-up",
        (_, Scope::ReadOnly) => "read-only",
        (_, Scope::PerBroker) => "per-broker",
        (_, Scope::ClusterWide) => "cluster-wide",
    }
}

fn code_list(words: &[&str]) -> String {
    words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

#[test]
fn manual_matches_the_registry() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/settings.md");
    if std::env::var_os("TAILRACE_UPDATE_DOCS").is_some() {
        std::fs::write(path, render()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == render(),
        "docs/reference/settings.md is stale: run this test with TAILRACE_UPDATE_DOCS=1"
    );
}

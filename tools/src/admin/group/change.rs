//! Moves and deletes a group's offsets.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{DeleteGroupsRequest, GroupId, OffsetDeleteRequest};
use serde_json::json;

use super::description::{CLASSIC, SHARE};
use super::{commits, description, share};
use crate::admin::layout::{Layout, Partition, nest};
use crate::admin::offsets::Position;
use crate::admin::options::Consent;
use crate::admin::refusal::check;
use crate::admin::report::table;
use crate::admin::session::{Session, To, text};
use crate::admin::terminal::{confirm, count};

#[derive(clap::Args)]
pub struct Reset {
    group: String,
    /// The next record that the group is to read
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Position,
    /// These topics [default: those in which the group has offsets]
    #[arg(short, long, value_name = "TOPIC,...", value_delimiter = ',')]
    topic: Vec<String>,
    /// Only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Delete {
    #[arg(required = true)]
    groups: Vec<String>,
    /// Delete only the offsets in this topic
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

pub fn reset(session: &mut Session, args: Reset) -> Result<()> {
    let group = &args.group;
    let found = description::find(session, group)?;
    let (kind, members) = found.map_or((CLASSIC, 0), |it| (it.kind, it.members.len()));
    ensure!(
        members == 0 || args.dry_run,
        "group {group} has {}; stop its consumers first",
        count(members, "member")
    );
    let old = commits::positions(session, group, kind)?;
    let partitions = match &args.topic[..] {
        [] => Layout::around(session, old.keys())?.partitions(),
        topics => Layout::of(session, topics)?.select(&args.partition)?,
    };
    ensure!(!partitions.is_empty(), "group {group} has no offsets; name a topic with --topic");
    let new = args.to.resolve(session, &partitions, false)?;
    let rows = Vec::from_iter(new.iter().map(|(it, offset)| {
        json!({ "topic": it.topic, "partition": it.index, "old_offset": old.get(it), "new_offset": offset })
    }));
    if !args.dry_run {
        let action = format!("replace {} of group {group}", count(new.len(), "offset"));
        confirm(args.consent, &table(&rows), &action)?;
        commits::reposition(session, group, kind, &new)?;
    }
    session.report.rows(&rows, "")
}

pub fn delete(session: &mut Session, args: Delete) -> Result<()> {
    for group in &args.groups {
        let members = description::require(session, group)?.members.len();
        ensure!(
            members == 0 || args.topic.is_some(),
            "group {group} has {}; stop its consumers first",
            count(members, "member")
        );
    }
    let what = |group: &str| match &args.topic {
        Some(topic) => format!("the offsets in {topic} of group {group}"),
        None => format!("group {group} and its offsets"),
    };
    confirm(args.consent, &[], &format!("delete {}", what(&args.groups.join(", "))))?;
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for group in &args.groups {
        let deleted = match &args.topic {
            Some(topic) => delete_offsets(session, group, topic),
            None => {
                let request =
                    DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]);
                session.ask(To::Coordinator(group), &request, |response| {
                    response.results.iter().try_for_each(|it| check(it.error_code))
                })
            }
        };
        let deleted = deleted.with_context(|| format!("cannot delete {}", what(group)));
        if session.tolerate(deleted).is_some() {
            rows.push(json!({ "group": group, "topic": args.topic, "deleted": true }));
            lines.push(format!("Deleted {}.", what(group)));
        }
    }
    session.report.either(&rows, &lines)
}

fn delete_offsets(session: &mut Session, group: &str, topic: &str) -> Result<()> {
    if description::require(session, group)?.kind == SHARE {
        return share::delete(session, group, topic);
    }
    let mut offsets = commits::fetch(session, group, false)?;
    offsets.retain(|it, _| it.topic == topic);
    ensure!(!offsets.is_empty(), "there are none");
    let partition =
        |it: &Partition| OffsetDeleteRequestPartition::default().with_partition_index(it.index);
    let topic =
        |name, all| OffsetDeleteRequestTopic::default().with_name(name).with_partitions(all);
    let request = OffsetDeleteRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(nest(offsets.keys(), partition, topic));
    session.ask(To::Coordinator(group), &request, |response| {
        check(response.error_code)?;
        response.topics.iter().flat_map(|it| &it.partitions).try_for_each(|it| check(it.error_code))
    })
}

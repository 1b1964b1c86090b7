//! Reads and writes a group's committed offsets.

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::description::SHARE;
use super::share;
use crate::admin::layout::{Partition, known, nest};
use crate::admin::offsets::Offsets;
use crate::admin::refusal::check;
use crate::admin::session::{Session, To, text};

/// Where a group of this kind is to go on.
pub fn positions(session: &mut Session, group: &str, kind: &str) -> Result<Offsets> {
    if kind == SHARE { Ok(share::fetch(session, group)?.0) } else { fetch(session, group, false) }
}

/// Moves a group of this kind that has no members.
pub fn reposition(session: &mut Session, group: &str, kind: &str, offsets: &Offsets) -> Result<()> {
    match kind {
        SHARE => share::store(session, group, offsets),
        _ => store(session, group, (text(""), -1), offsets),
    }
}

/// With `stable`, it waits for the transactions that hold offsets of the group.
pub fn fetch(session: &mut Session, group: &str, stable: bool) -> Result<Offsets> {
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(None)
        .with_require_stable(stable);
    let offsets = session.ask(To::Coordinator(group), &request, |response| {
        check(response.error_code)?;
        let mut offsets = Offsets::new();
        for topic in &response.topics {
            for it in &topic.partitions {
                check(it.error_code)?;
                let partition = Partition::new(&topic.name, it.partition_index);
                offsets.extend(known(it.committed_offset).map(|offset| (partition, offset)));
            }
        }
        Ok(offsets)
    });
    offsets.with_context(|| format!("cannot read the offsets of group {group}"))
}

/// `member` is an id and a generation: empty and -1 from outside the group.
pub fn store(
    session: &mut Session,
    group: &str,
    member: (StrBytes, i32),
    offsets: &Offsets,
) -> Result<()> {
    let partition = |it: &Partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(it.index)
            .with_committed_offset(offsets[it])
    };
    let topic =
        |name, all| OffsetCommitRequestTopic::default().with_name(name).with_partitions(all);
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_member_id(member.0)
        .with_generation_id_or_member_epoch(member.1)
        .with_topics(nest(offsets.keys(), partition, topic));
    let stored = session.ask(To::Coordinator(group), &request, |response| {
        response.topics.iter().flat_map(|it| &it.partitions).try_for_each(|it| check(it.error_code))
    });
    stored.with_context(|| format!("cannot commit the offsets of group {group}"))
}

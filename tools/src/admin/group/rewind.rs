//! Brings back the groups that had read records which have been given up. New records take those
//! offsets, and a group that stayed where it was would skip them.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest};

use super::{commits, description, share, view};
use crate::admin::layout::{Layout, Partition};
use crate::admin::offsets::Offsets;
use crate::admin::refusal::check;
use crate::admin::session::{Session, To, topic_name};

/// For each group in some partitions: from where it is to go on, to the end of what it is done with.
pub struct Readers(Vec<(String, BTreeMap<Partition, Range<i64>>)>);

impl Readers {
    /// Call it while the partitions have no leader, so that no offset is one of a new record.
    pub fn of(session: &mut Session, is_wanted: impl Fn(&Partition) -> bool) -> Readers {
        let mut readers = Vec::new();
        for (group, (_, listed)) in view::all(session) {
            let fetched = commits::positions(session, &group, &listed.group_type);
            let mut offsets = session.tolerate(fetched).unwrap_or_default();
            offsets.retain(|partition, _| is_wanted(partition));
            let mut spans = BTreeMap::new();
            for (partition, start) in offsets {
                let done_to = match listed.group_type.as_str() {
                    description::SHARE => share::done_to(session, &group, &partition),
                    _ => Ok(None),
                };
                spans
                    .insert(partition, start..session.tolerate(done_to).flatten().unwrap_or(start));
            }
            readers.extend((!spans.is_empty()).then_some((group, spans)));
        }
        Readers(readers)
    }

    /// Moves each group that is past the records which `partition` kept from `epoch` and before, to
    /// where those end. Returns the groups that it moved, with that offset, and complains of the rest.
    pub fn rewind(
        &self,
        session: &mut Session,
        partition: &Partition,
        epoch: i32,
    ) -> Vec<(String, i64)> {
        if !self.0.iter().any(|(_, offsets)| offsets.contains_key(partition)) {
            return Vec::new();
        }
        let end = session.retry(|session| end_of_epoch(session, partition, epoch));
        let end = end.with_context(|| format!("groups may be past the end of {partition}"));
        let Some(end) = session.tolerate(end) else { return Vec::new() };
        let mut moved = Vec::new();
        for (group, spans) in &self.0 {
            let Some(span) = spans.get(partition).filter(|it| it.end > end) else { continue };
            let end = span.start.min(end);
            let Partition { topic, index } = partition;
            let stored = store(session, group, (partition, end)).with_context(|| {
                format!(
                    "group {group} may skip new records of {partition}; stop its consumers, and run \
                     tailrace group reset {group} --topic {topic} --partition {index} --to {end}"
                )
            });
            moved.extend(session.tolerate(stored).map(|()| (group.clone(), end)));
        }
        moved
    }
}

fn store(session: &mut Session, group: &str, (partition, offset): (&Partition, i64)) -> Result<()> {
    let described = description::require(session, group)?;
    ensure!(described.members.is_empty(), "it has members");
    commits::reposition(
        session,
        group,
        described.kind,
        &Offsets::from([(partition.clone(), offset)]),
    )
}

fn end_of_epoch(session: &mut Session, partition: &Partition, epoch: i32) -> Result<i64> {
    let leader = Layout::around(session, [partition])?.leader(partition)?;
    let asked = OffsetForLeaderPartition::default()
        .with_partition(partition.index)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic_name(&partition.topic))
        .with_partitions(vec![asked]);
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_topics(vec![topic]);
    let response = session.call(To::Broker(leader), &request)?;
    let answer = response.topics.iter().flat_map(|it| &it.partitions).next();
    let answer = answer.context("the answer is empty")?;
    check(answer.error_code)?;
    ensure!(answer.end_offset >= 0, "its leader does not know epoch {epoch}");
    Ok(answer.end_offset)
}

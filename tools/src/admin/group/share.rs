//! Reads and changes a share group's start offsets.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest, GroupId, ReadShareGroupStateRequest,
};
use tailrace_coordinator::partition_for;
use tailrace_coordinator::share::{NO_EPOCH, STATE_TOPIC, ShareKey, StateRequest};
use tailrace_metadata::{PartitionKey, TopicId};

use crate::admin::layout::{Layout, Partition, known, nest};
use crate::admin::offsets::Offsets;
use crate::admin::refusal::check;
use crate::admin::session::{Session, To, text, topic_name};

/// The start offsets, and the lags that the broker knows. A lag leaves out the records past the start
/// offset that the group is done with.
pub fn fetch(session: &mut Session, group: &str) -> Result<(Offsets, BTreeMap<Partition, i64>)> {
    let all = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(None);
    let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![all]);
    let found = session.ask(To::Coordinator(group), &request, |mut response| {
        let described = response.groups.pop().context("the answer is empty")?;
        check(described.error_code)?;
        let (mut starts, mut lags) = (Offsets::new(), BTreeMap::new());
        for topic in &described.topics {
            for it in &topic.partitions {
                check(it.error_code)?;
                let partition = Partition::new(&topic.topic_name, it.partition_index);
                starts.extend(known(it.start_offset).map(|offset| (partition.clone(), offset)));
                lags.extend(known(it.lag).map(|lag| (partition, lag)));
            }
        }
        Ok((starts, lags))
    });
    found.with_context(|| format!("cannot read the offsets of group {group}"))
}

pub fn store(session: &mut Session, group: &str, offsets: &Offsets) -> Result<()> {
    let partition = |it: &Partition| {
        AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(it.index)
            .with_start_offset(offsets[it])
    };
    let topic = |name, all| {
        AlterShareGroupOffsetsRequestTopic::default().with_topic_name(name).with_partitions(all)
    };
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(nest(offsets.keys(), partition, topic));
    let stored = session.ask(To::Coordinator(group), &request, |response| {
        check(response.error_code)?;
        response
            .responses
            .iter()
            .flat_map(|it| &it.partitions)
            .try_for_each(|it| check(it.error_code))
    });
    stored.with_context(|| format!("cannot set the offsets of group {group}"))
}

pub fn delete(session: &mut Session, group: &str, topic: &str) -> Result<()> {
    let topic = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic_name(topic));
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(vec![topic]);
    session.ask(To::Coordinator(group), &request, |response| {
        check(response.error_code)?;
        response.responses.iter().try_for_each(|it| check(it.error_code))
    })
}

/// The offset after the last record past its start that the group is done with, if there is one.
pub fn done_to(session: &mut Session, group: &str, partition: &Partition) -> Result<Option<i64>> {
    let found = session.retry(|session| {
        let layout = Layout::of(session, &[partition.topic.clone(), STATE_TOPIC.to_owned()])?;
        let topic = TopicId(layout.0[&partition.topic].topic_id);
        let place = PartitionKey { topic, index: partition.index };
        let key = ShareKey { group: group.into(), partition: place }.to_string();
        let index = partition_for(&key, layout.0[STATE_TOPIC].partitions.len());
        let home = Partition::new(STATE_TOPIC, index.context("it has no coordinator")?);
        let request = ReadShareGroupStateRequest::new(group, vec![(place, NO_EPOCH)]);
        let response = session.call(To::Broker(layout.leader(&home)?), &request)?;
        let mut answers = ReadShareGroupStateRequest::answers(response);
        let (_, state) = answers.pop().context("the answer is empty")?;
        check(state.as_ref().err().map_or(0, |code| code.code()))?;
        let batches = state.into_iter().flat_map(|it| it.batches);
        Ok(batches.filter(|it| it.progress.is_done()).map(|it| it.last + 1).max())
    });
    found.with_context(|| format!("group {group} may skip new records of {partition}"))
}

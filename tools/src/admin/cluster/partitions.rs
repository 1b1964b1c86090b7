//! Reads what the judgement of health needs to know of partitions.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest};
use tailrace_protocol::client::ClientError;
use tailrace_report::health;

use crate::admin::layout::{Layout, Partition, ids, known};
use crate::admin::refusal::check_with;
use crate::admin::session::{Session, To, topic_name};

pub type Facts = BTreeMap<Partition, health::Partition>;

/// What Metadata tells.
pub fn outlined(layout: &Layout) -> Facts {
    let facts = layout.iter().map(|(place, it)| {
        let facts = health::Partition {
            leader: known(it.leader_id.0),
            replicas: ids(&it.replica_nodes),
            isr: ids(&it.isr_nodes),
            offline: ids(&it.offline_replicas),
            ..Default::default()
        };
        (place, facts)
    });
    facts.collect()
}

/// The same with the awaited replicas, or nothing from a Kafka that is too old to tell them.
pub fn detailed(session: &mut Session, topics: &[String]) -> Result<Facts> {
    let topics = topics.iter().map(|name| TopicRequest::default().with_name(topic_name(name)));
    let mut request = DescribeTopicPartitionsRequest::default().with_topics(topics.collect());
    let mut all = Facts::new();
    loop {
        let response = match session.ask(To::Any, &request, Ok) {
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::Unsupported { .. })) => {
                return Ok(all);
            }
            response => response.context("cannot describe the partitions")?,
        };
        for topic in &response.topics {
            let Some(name) = &topic.name else { continue };
            for it in &topic.partitions {
                let lists = it.eligible_leader_replicas.as_ref().zip(it.last_known_elr.as_ref());
                let facts = health::Partition {
                    leader: known(it.leader_id.0),
                    replicas: ids(&it.replica_nodes),
                    isr: ids(&it.isr_nodes),
                    offline: ids(&it.offline_replicas),
                    awaited: lists.map(|(eligible, last)| [ids(eligible), ids(last)].concat()),
                    ..Default::default()
                };
                all.insert(Partition::new(name, it.partition_index), facts);
            }
        }
        let Some(next) = response.next_cursor else { return Ok(all) };
        let next = Cursor::default()
            .with_topic_name(next.topic_name)
            .with_partition_index(next.partition_index);
        ensure!(request.cursor.as_ref() != Some(&next), "the broker repeats a page of partitions");
        request.cursor = Some(next);
    }
}

/// The replicas that reassignments are adding.
pub fn adding(session: &mut Session) -> Result<BTreeMap<Partition, Vec<i32>>> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_topics(None)
        .with_timeout_ms(session.timeout_ms());
    session.ask(To::Any, &request, |response| {
        check_with(response.error_code, &response.error_message)?;
        let moves = response.topics.iter().flat_map(|topic| {
            let place = |index| Partition::new(&topic.name, index);
            topic
                .partitions
                .iter()
                .map(move |it| (place(it.partition_index), ids(&it.adding_replicas)))
        });
        Ok(moves.collect())
    })
}

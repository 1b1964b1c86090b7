//! The assignors, which share the subscribed partitions out among a group's members.

mod range;
mod uniform;

use std::collections::BTreeMap;

use tailrace_config::Assignor;
use tailrace_metadata::TopicId;

use super::model::Partitions;

/// A member, as an assignor sees it.
pub struct Subscriber<'a> {
    pub id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Those that it reads and that exist, in order, each with its number of partitions.
    pub topics: Vec<(TopicId, i32)>,
    /// What it was last assigned. Stored records may say anything here.
    pub target: &'a Partitions,
}

/// A topic that somebody reads.
struct Topic {
    id: TopicId,
    partitions: i32,
    /// As indexes into the members, in order. Never empty.
    readers: Vec<usize>,
}

/// A target for each member, in their order. Every partition goes to exactly one of its topic's readers.
pub fn assign(assignor: Assignor, members: &[Subscriber<'_>]) -> Vec<Partitions> {
    let mut topics = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for &(id, partitions) in &member.topics {
            let topic = topics.entry(id).or_insert(Topic { id, partitions, readers: Vec::new() });
            topic.readers.push(index);
        }
    }
    let topics = Vec::from_iter(topics.into_values());
    let partition_count: usize = topics.iter().map(|it| it.partitions as usize).sum();
    let targets = match assignor {
        Assignor::Range => range::assign(members, topics),
        Assignor::Uniform => uniform::assign(members, topics),
    };
    let assigned_count: usize = targets.iter().map(Partitions::len).sum();
    assert_eq!(assigned_count, partition_count, "{assignor:?} has lost or doubled a partition");
    targets
}

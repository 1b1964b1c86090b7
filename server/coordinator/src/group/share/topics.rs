//! [`StatefulTopics`]: the partitions for which a group has, is getting or is losing a state at the
//! share coordinators. Each is listed before its state is made and until that is deleted, so that no
//! state is ever left behind.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_metadata::{Image, PartitionKey, Topic, TopicId};

use super::model::StateWork;
use crate::codec::Text;

/// Estimates of what these take in memory, which is more than they take in a record.
const TOPIC_BYTES: usize = 384;
const PARTITION_BYTES: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatefulTopic {
    pub name: Text,
    /// Those that may be assigned.
    pub ready: BTreeSet<i32>,
    /// Those whose states may not exist yet.
    pub pending: BTreeSet<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatefulTopics {
    pub kept: BTreeMap<TopicId, StatefulTopic>,
    /// With their names. None is also kept.
    pub deleting: BTreeMap<TopicId, Text>,
}

fn keys(
    topic: TopicId,
    indexes: impl IntoIterator<Item = i32>,
) -> impl Iterator<Item = PartitionKey> {
    indexes.into_iter().map(move |index| PartitionKey { topic, index })
}

impl StatefulTopics {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.deleting.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        let kept = self.kept.values();
        let kept =
            kept.map(|it| it.name.len() + (it.ready.len() + it.pending.len()) * PARTITION_BYTES);
        let texts: usize = kept.chain(self.deleting.values().map(|name| name.len())).sum();
        texts + (self.kept.len() + self.deleting.len()) * TOPIC_BYTES
    }

    pub fn ready(&self) -> impl Iterator<Item = PartitionKey> {
        self.kept.iter().flat_map(|(&id, topic)| keys(id, topic.ready.iter().copied()))
    }

    /// Lists these partitions of a topic that is not being deleted, and takes the memory for that from
    /// `room_bytes`. False if there is too little, and then it lists none.
    pub fn add(
        &mut self,
        topic: &Topic,
        indexes: impl Iterator<Item = i32>,
        room_bytes: &mut usize,
    ) -> bool {
        assert!(!self.deleting.contains_key(&topic.id), "{} is being deleted", topic.name);
        let known = self.kept.get(&topic.id);
        let is_new = |index: &i32| {
            known.is_none_or(|it| !it.ready.contains(index) && !it.pending.contains(index))
        };
        let new = Vec::from_iter(indexes.filter(is_new));
        let topic_bytes = if known.is_some() { 0 } else { TOPIC_BYTES + topic.name.len() };
        let Some(left_bytes) = room_bytes.checked_sub(topic_bytes + new.len() * PARTITION_BYTES)
        else {
            return false;
        };
        *room_bytes = left_bytes;
        let first =
            || StatefulTopic { name: topic.name.as_str().into(), ..StatefulTopic::default() };
        self.kept.entry(topic.id).or_insert_with(first).pending.extend(new);
        true
    }

    /// False if the group has no state in it.
    pub fn begin_deleting(&mut self, id: TopicId) -> bool {
        if let Some(topic) = self.kept.remove(&id) {
            self.deleting.insert(id, topic.name);
        }
        self.deleting.contains_key(&id)
    }

    /// The share coordinators drop the states of deleted topics by themselves.
    pub fn drop_deleted(&mut self, image: &Image) {
        self.kept.retain(|&id, _| image.topic_by_id(id).is_some());
        self.deleting.retain(|&id, _| image.topic_by_id(id).is_some());
    }

    pub fn has_work(&self) -> bool {
        !self.deleting.is_empty() || self.kept.values().any(|it| !it.pending.is_empty())
    }

    pub fn next_work(&self, image: &Image) -> StateWork {
        if self.deleting.is_empty() {
            let pending =
                self.kept.iter().flat_map(|(&id, it)| keys(id, it.pending.iter().copied()));
            return StateWork::Create(pending.collect());
        }
        let topics = self.deleting.keys().filter_map(|&id| image.topic_by_id(id));
        StateWork::Delete(
            topics.flat_map(|it| keys(it.id, 0..it.partitions.len() as i32)).collect(),
        )
    }

    pub fn finish(&mut self, work: &StateWork) {
        match work {
            StateWork::Create(partitions) => {
                for key in partitions {
                    if let Some(topic) = self.kept.get_mut(&key.topic) {
                        topic.ready.extend(topic.pending.take(&key.index));
                    }
                }
            }
            StateWork::Delete(partitions) => {
                partitions.iter().for_each(|key| _ = self.deleting.remove(&key.topic));
            }
        }
    }
}

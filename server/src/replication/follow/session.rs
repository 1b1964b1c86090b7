//! A follower's side of a fetch session: each request names only what has changed since the last.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tailrace_metadata::PartitionKey;
use tailrace_metadata::replica::Position;

use crate::replication::tags;

#[derive(Default)]
pub struct Session {
    /// 0 until the leader has given one.
    id: i32,
    epoch: i32,
    /// In order of key, which keeps each topic's together.
    wanted: BTreeMap<PartitionKey, Position>,
    /// Those that have come, moved or gone since the last request.
    changed: BTreeSet<PartitionKey>,
    /// With no session, the partitions take turns to come first.
    turn: usize,
}

impl Session {
    /// Says where the next request asks for a partition from, or that it does not.
    pub fn want(&mut self, key: PartitionKey, position: Option<Position>) {
        let before = match position {
            Some(position) => self.wanted.insert(key, position),
            None => self.wanted.remove(&key),
        };
        if before != position {
            self.changed.insert(key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// The next request, with its partitions and session filled in.
    pub fn request(&mut self, partition_max_bytes: i32) -> FetchRequest {
        let mut news: Vec<(&PartitionKey, &Position)> = Vec::new();
        let mut gone: Vec<&PartitionKey> = Vec::new();
        let changed = std::mem::take(&mut self.changed);
        if self.id == 0 {
            news.extend(&self.wanted);
            self.turn = (self.turn + 1) % news.len().max(1);
            news.rotate_left(self.turn);
        } else {
            news.extend(changed.iter().filter_map(|key| self.wanted.get_key_value(key)));
            gone.extend(changed.iter().filter(|key| !self.wanted.contains_key(key)));
        }
        let topics = news.chunk_by(|a, b| a.0.topic == b.0.topic).map(|run| {
            let partitions = run.iter().map(|(key, position)| {
                FetchPartition::default()
                    .with_partition(key.index)
                    .with_current_leader_epoch(position.leader_epoch.0)
                    .with_fetch_offset(position.end.0)
                    .with_last_fetched_epoch(position.last_epoch.map_or(-1, |it| it.0))
                    .with_log_start_offset(position.start.0)
                    .with_partition_max_bytes(partition_max_bytes)
                    .with_unknown_tagged_fields(tags::of_compacted(position.compacted))
            });
            FetchTopic::default()
                .with_topic_id(run[0].0.topic.0)
                .with_partitions(partitions.collect())
        });
        let forgotten = gone.chunk_by(|a, b| a.topic == b.topic).map(|run| {
            let indexes = run.iter().map(|key| key.index).collect();
            ForgottenTopic::default().with_topic_id(run[0].topic.0).with_partitions(indexes)
        });
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// What the last request asked of a partition.
    pub fn asked(&self, key: PartitionKey) -> Option<Position> {
        self.wanted.get(&key).copied()
    }

    pub fn take_in(&mut self, response: &FetchResponse) -> Result<(), ResponseError> {
        self.id = response.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        ResponseError::try_from_code(response.error_code).map_or(Ok(()), Err)
    }
}

//! A follower's side of a fetch session: each request names only what has changed since the last.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tailrace_metadata::PartitionKey;
use tailrace_metadata::replica::Position;

#[derive(Default)]
pub struct Session {
    /// 0 until the leader has given one.
    id: i32,
    epoch: i32,
    sent: BTreeMap<PartitionKey, Position>,
    /// With no session, the partitions take turns to come first.
    turn: usize,
}

impl Session {
    /// A request for just `wanted`, with its partitions and session filled in.
    pub fn request(
        &mut self,
        wanted: BTreeMap<PartitionKey, Position>,
        partition_max_bytes: i32,
    ) -> FetchRequest {
        let is_news = |(key, it): &(&_, &_)| self.id == 0 || self.sent.get(*key) != Some(*it);
        let mut news: Vec<_> = wanted.iter().filter(is_news).collect();
        if self.id == 0 {
            self.turn = (self.turn + 1) % news.len().max(1);
            news.rotate_left(self.turn);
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
            });
            FetchTopic::default()
                .with_topic_id(run[0].0.topic.0)
                .with_partitions(partitions.collect())
        });
        let gone: Vec<_> =
            self.sent.keys().filter(|key| self.id != 0 && !wanted.contains_key(key)).collect();
        let forgotten = gone.chunk_by(|a, b| a.topic == b.topic).map(|run| {
            let indexes = run.iter().map(|key| key.index).collect();
            ForgottenTopic::default().with_topic_id(run[0].topic.0).with_partitions(indexes)
        });
        let request = FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect());
        self.sent = wanted;
        request
    }

    /// What the last request asked of a partition.
    pub fn asked(&self, key: PartitionKey) -> Option<Position> {
        self.sent.get(&key).copied()
    }

    pub fn take_in(&mut self, response: &FetchResponse) -> Result<(), ResponseError> {
        self.id = response.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        ResponseError::try_from_code(response.error_code).map_or(Ok(()), Err)
    }
}

//! A member of each protocol, and what a test asks of their group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::{self, *};
use tailrace_metadata::PartitionKey;

use crate::codec::{Reader, Text, put_text};
use crate::group::consumer::{
    ConsumerDescription, ConsumerHeartbeat, HeartbeatAnswer, Matches, Partitions, Progress,
};
use crate::group::model::{Identity, Join, Protocol, State, SyncRequest};
use crate::group::step::Ticket;
use crate::group::tests::rig::*;

pub fn names(names: &[&str]) -> Option<Arc<BTreeSet<Text>>> {
    Some(Arc::new(names.iter().map(|&name| name.into()).collect()))
}

/// Partitions of the topic `read`.
pub fn read(indexes: impl IntoIterator<Item = i32>) -> Partitions {
    indexes.into_iter().map(|index| PartitionKey { topic: topic_id(1), index }).collect()
}

impl Rig {
    /// An expression here matches the names that start with it.
    pub fn send(&mut self, beat: &ConsumerHeartbeat) -> Result<HeartbeatAnswer, ResponseError> {
        match self.table.consumer_heartbeat(GROUP, beat, &mut self.step).map_err(|it| it.code)? {
            Progress::Answered(answer) => Ok(answer),
            Progress::Unmatched(asked) => {
                assert!(beat.matches.is_none(), "the group asks for the same matches again");
                let all = asked.image.topics().map(|it| Text::from(it.name.as_str()));
                let topics = Arc::new(all.filter(|it| it.starts_with(&*asked.pattern)).collect());
                let version = asked.image.version() as i64;
                let matches = Some((asked.pattern, Matches { topics, version, matched_at_ms: 0 }));
                self.send(&ConsumerHeartbeat { matches, ..beat.clone() })
            }
        }
    }

    pub fn consumer_group(&self) -> ConsumerDescription {
        self.table.describe_consumer(GROUP, &self.step).unwrap()
    }

    pub fn listed(&self) -> Option<(&'static str, State)> {
        self.table.list().next().map(|it| (it.kind, it.state))
    }

    /// A stable group of members with these ids.
    pub fn of_consumers<const N: usize>(ids: [&str; N]) -> (Rig, [Consumer; N]) {
        let (mut rig, mut members) = (Rig::new(), ids.map(Consumer::new));
        rig.settle(&mut members);
        (rig, members)
    }

    /// A member needs three heartbeats to give partitions up, and another to take them.
    #[track_caller]
    pub fn settle(&mut self, members: &mut [Consumer]) {
        for _ in 0..4 {
            for member in members.iter_mut() {
                member.beat(self).unwrap();
            }
        }
        assert_eq!(self.listed(), Some(("consumer", State::Stable)));
    }
}

/// It gives partitions up as soon as it is told to, and says so in its next heartbeat.
#[derive(Clone)]
pub struct Consumer {
    /// Its next heartbeat, but for the partitions.
    pub next: ConsumerHeartbeat,
    pub owned: Partitions,
}

impl Consumer {
    pub fn new(id: &str) -> Consumer {
        let next = ConsumerHeartbeat {
            identity: Identity { member_id: id.into(), instance_id: None },
            topics: names(&["read"]),
            rebalance_timeout_ms: Some(REBALANCE_MS as i32),
            may_rematch: true,
            ..ConsumerHeartbeat::default()
        };
        Consumer { next, owned: Partitions::new() }
    }

    pub fn of_instance(id: &str, instance: &str) -> Consumer {
        let mut member = Consumer::new(id);
        member.next.identity.instance_id = Some(instance.into());
        member
    }

    pub fn of_pattern(id: &str, pattern: &str) -> Consumer {
        let mut member = Consumer::new(id);
        (member.next.topics, member.next.pattern) = (None, Some(pattern.into()));
        member
    }

    pub fn request(&self) -> ConsumerHeartbeat {
        ConsumerHeartbeat { owned: Some(Arc::new(self.owned.clone())), ..self.next.clone() }
    }

    pub fn beat(&mut self, rig: &mut Rig) -> Result<HeartbeatAnswer, ResponseError> {
        let answer = rig.send(&self.request());
        match &answer {
            Ok(answer) => {
                self.next.epoch = answer.epoch;
                self.owned = answer.assignment.clone().expect("the heartbeat had every field");
            }
            Err(_) => (self.next.epoch, self.owned) = (0, Partitions::new()),
        }
        answer
    }

    pub fn leave(&mut self, rig: &mut Rig, epoch: i32) -> Result<(), ResponseError> {
        let left = rig.send(&ConsumerHeartbeat { epoch, ..self.next.clone() });
        (self.next.epoch, self.owned) = (0, Partitions::new());
        left.map(drop)
    }
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions) {
    out.put_i32(1);
    put_text(out, "read");
    out.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|key| out.put_i32(key.index));
}

fn take_partitions(reader: &mut Reader<'_>) -> Partitions {
    let topics = reader.list(|topic| topic.text().and_then(|_| topic.list(Reader::i32)));
    let topics: Vec<Vec<i32>> = topics.unwrap();
    read(topics.concat())
}

pub fn assignment(partitions: &Partitions, user_data: &[u8]) -> Bytes {
    let mut out = vec![0, 1];
    put_partitions(&mut out, partitions);
    crate::codec::put_bytes(&mut out, user_data);
    out.into()
}

enum Stage {
    MustJoin,
    Joining(Ticket),
    Syncing(Ticket),
    Reading,
}

/// A classic member that reads the topic `read`. As a leader, it deals out the partitions in turn.
pub struct Classic {
    pub identity: Identity,
    pub generation: i32,
    pub owned: Partitions,
    pub user_data: &'static [u8],
    is_cooperative: bool,
    stage: Stage,
}

impl Classic {
    pub fn new(is_cooperative: bool) -> Classic {
        let (identity, owned) = Default::default();
        Classic {
            identity,
            generation: -1,
            owned,
            user_data: b"",
            is_cooperative,
            stage: Stage::MustJoin,
        }
    }

    pub fn join_request(&self) -> Join {
        let mut metadata = vec![0, 1, 0, 0, 0, 1];
        put_text(&mut metadata, "read");
        metadata.put_i32(-1);
        put_partitions(&mut metadata, &self.owned);
        let protocols = vec![Protocol { name: "range".into(), metadata: metadata.into() }];
        Join { protocols, ..again(&self.identity) }
    }

    /// Sends its next request, or takes the answer to the last.
    pub fn step(&mut self, rig: &mut Rig) {
        let stage = match self.stage {
            Stage::MustJoin => {
                if !self.is_cooperative {
                    self.owned.clear();
                }
                Ok(Stage::Joining(rig.join(&self.join_request())))
            }
            Stage::Joining(ticket) => self.sync_once_joined(rig, ticket),
            Stage::Syncing(ticket) => match rig.synced(ticket) {
                None => return,
                Some(synced) => synced.map(|bytes| self.take(&bytes)),
            },
            Stage::Reading => {
                rig.heartbeat(&self.identity, self.generation).map(|()| Stage::Reading)
            }
        };
        self.stage = stage.unwrap_or_else(|code| {
            assert!([RebalanceInProgress, IllegalGeneration, UnknownMemberId].contains(&code));
            if code != RebalanceInProgress {
                self.owned.clear();
            }
            if code == UnknownMemberId {
                self.identity.member_id = "".into();
            }
            Stage::MustJoin
        });
    }

    fn sync_once_joined(&mut self, rig: &mut Rig, ticket: Ticket) -> Result<Stage, ResponseError> {
        let Some(joined) = rig.joined(ticket) else { return Ok(Stage::Joining(ticket)) };
        let joined = joined.map_err(|it| it.code)?;
        (self.identity.member_id, self.generation) = (joined.member_id, joined.generation);
        let holdings = Vec::from_iter(joined.members.iter().map(|(_, metadata)| {
            // Past the version, the one topic and the user data.
            take_partitions(&mut Reader::new(&metadata[16..]))
        }));
        let parts = joined.members.iter().enumerate().map(|(place, (who, _))| {
            let mut part = read((place as i32..PARTITIONS).step_by(holdings.len()));
            part.retain(|key| {
                holdings[place].contains(key) || !holdings.iter().any(|it| it.contains(key))
            });
            (who.member_id.clone(), assignment(&part, self.user_data))
        });
        let sync = SyncRequest {
            identity: self.identity.clone(),
            generation: self.generation,
            assignments: parts.collect(),
            ..SyncRequest::default()
        };
        let ticket = rig.ticket();
        rig.table.sync(GROUP, &sync, ticket, &mut rig.step);
        Ok(Stage::Syncing(ticket))
    }

    /// One that has lost a partition joins again, so that another may have it.
    fn take(&mut self, assignment: &[u8]) -> Stage {
        let new = assignment.get(2..).map(|it| take_partitions(&mut Reader::new(it)));
        let old = std::mem::replace(&mut self.owned, new.unwrap_or_default());
        if old.is_subset(&self.owned) { Stage::Reading } else { Stage::MustJoin }
    }
}

/// Fails if a partition has two readers.
#[track_caller]
pub fn partitions_read(consumers: &[Consumer], classics: &[Classic]) -> Partitions {
    let each = consumers.iter().map(|it| &it.owned).chain(classics.iter().map(|it| &it.owned));
    let all = Vec::from_iter(each.flatten().copied());
    let distinct = Partitions::from_iter(all.iter().copied());
    assert_eq!(distinct.len(), all.len(), "a partition has two readers");
    distinct
}

/// Has every member take turns for long enough, and checks that they end up reading everything.
#[track_caller]
pub fn converge(rig: &mut Rig, consumers: &mut [Consumer], classics: &mut [Classic]) {
    for _ in 0..40 {
        for at in 0..consumers.len() {
            let _ = consumers[at].beat(rig);
            partitions_read(consumers, classics);
        }
        for at in 0..classics.len() {
            classics[at].step(rig);
            partitions_read(consumers, classics);
        }
        rig.wait(500);
    }
    assert_eq!(rig.listed().map(|it| it.1), Some(State::Stable));
    assert_eq!(partitions_read(consumers, classics), read(0..PARTITIONS));
}

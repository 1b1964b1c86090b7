//! The five requests that brokers send a share coordinator. Each names a group and some partitions, so
//! one trait takes them all between the wire and a table.

use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, InvalidRequest};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_metadata::{PartitionKey, TopicId};

use super::machine::ShareMachine;
use super::model::{
    Initialization, Keyed, NO_EPOCH, Outcome, ShareKey, State, StateBatch, Summary,
};
use crate::codec::Text;
use crate::group::OFFSETS_TOPIC;
use crate::runtime::partition_for;

/// A tagged field of ours: the leader epoch of the group coordinator that asks for a deletion.
const COORDINATOR_EPOCH_TAG: i32 = 10_000;

pub trait StateRequest: Request<Response: Send> + Send + Sync + 'static {
    /// What it asks, and is answered, for one partition.
    type Asked: Send + 'static;
    type Answer: Send + 'static;

    /// The one that brokers send each other.
    const VERSION: i16;

    fn new(group: &str, asked: Keyed<Self::Asked>) -> Self;

    /// Its group, and each partition's part unless that makes no sense.
    fn open(self) -> (Text, Keyed<Outcome<Self::Asked>>);

    fn respond(answers: Keyed<Outcome<Self::Answer>>) -> Self::Response;

    fn answers(response: Self::Response) -> Keyed<Outcome<Self::Answer>>;

    fn apply(
        machine: &mut ShareMachine,
        key: &ShareKey,
        asked: Self::Asked,
    ) -> Outcome<Self::Answer>;
}

/// Each topic's id, with its items.
fn nest<T>(mut items: Keyed<T>) -> Vec<(TopicId, Vec<(i32, T)>)> {
    items.sort_by_key(|(key, _)| *key);
    let mut topics: Vec<(TopicId, Vec<_>)> = Vec::new();
    for (PartitionKey { topic, index }, item) in items {
        match topics.last_mut() {
            Some((last, items)) if *last == topic => items.push((index, item)),
            _ => topics.push((topic, vec![(index, item)])),
        }
    }
    topics
}

/// The closures fill in and read one partition's fields, in the request and in the response.
macro_rules! state_request {
    (
        $request:ident v $version:literal: $asked:ty => $answer:ty;
        $asking:ident::$topic:ident, $answering:ident::$result:ident;
        ask: $ask:expr, asked: $read_asked:expr,
        answer: $put_answer:expr, answered: $read_answer:expr,
        apply: $apply:expr $(,)?
    ) => {
        impl StateRequest for $request {
            type Asked = $asked;
            type Answer = $answer;
            const VERSION: i16 = $version;

            fn new(group: &str, asked: Keyed<$asked>) -> Self {
                let ask: fn($asking::PartitionData, $asked) -> $asking::PartitionData = $ask;
                let topics = nest(asked).into_iter().map(|(topic, items)| {
                    let partitions = items.into_iter().map(|(index, asked)| {
                        ask($asking::PartitionData::default().with_partition(index), asked)
                    });
                    $asking::$topic::default()
                        .with_topic_id(topic.0)
                        .with_partitions(partitions.collect())
                });
                Self::default()
                    .with_group_id(StrBytes::from(group.to_owned()))
                    .with_topics(topics.collect())
            }

            fn open(self) -> (Text, Keyed<Outcome<$asked>>) {
                let read: fn($asking::PartitionData) -> Option<$asked> = $read_asked;
                let asked = self.topics.into_iter().flat_map(|entry| {
                    let topic = TopicId(entry.topic_id);
                    entry.partitions.into_iter().map(move |data| {
                        (
                            PartitionKey { topic, index: data.partition },
                            read(data).ok_or(InvalidRequest),
                        )
                    })
                });
                (self.group_id.as_str().into(), asked.collect())
            }

            fn respond(answers: Keyed<Outcome<$answer>>) -> Self::Response {
                let put: fn($answering::PartitionResult, $answer) -> $answering::PartitionResult =
                    $put_answer;
                let topics = nest(answers).into_iter().map(|(topic, items)| {
                    let partitions = items.into_iter().map(|(index, answer)| {
                        let result = $answering::PartitionResult::default().with_partition(index);
                        match answer {
                            Ok(answer) => put(result, answer),
                            Err(code) => result
                                .with_error_code(code.code())
                                .with_error_message(Some(code.to_string().into())),
                        }
                    });
                    $answering::$result::default()
                        .with_topic_id(topic.0)
                        .with_partitions(partitions.collect())
                });
                Self::Response::default().with_results(topics.collect())
            }

            fn answers(response: Self::Response) -> Keyed<Outcome<$answer>> {
                let read: fn($answering::PartitionResult) -> Option<$answer> = $read_answer;
                let answers = response.results.into_iter().flat_map(|entry| {
                    let topic = TopicId(entry.topic_id);
                    entry.partitions.into_iter().map(move |result| {
                        let key = PartitionKey { topic, index: result.partition };
                        match ResponseError::try_from_code(result.error_code) {
                            Some(code) => (key, Err(code)),
                            None => (key, read(result).ok_or(ResponseError::CorruptMessage)),
                        }
                    })
                });
                answers.collect()
            }

            fn apply(
                machine: &mut ShareMachine,
                key: &ShareKey,
                asked: $asked,
            ) -> Outcome<$answer> {
                let apply: fn(&mut ShareMachine, &ShareKey, $asked) -> Outcome<$answer> = $apply;
                apply(machine, key, asked)
            }
        }
    };
}

/// Two messages have batches, each of a type of its own.
macro_rules! put_batches {
    ($module:ident, $batches:expr) => {
        Vec::from_iter($batches.iter().map(|batch| {
            let (state, deliveries) = batch.progress.numbers();
            $module::StateBatch::default()
                .with_first_offset(batch.first)
                .with_last_offset(batch.last)
                .with_delivery_state(state)
                .with_delivery_count(deliveries)
        }))
    };
}

macro_rules! read_batches {
    ($batches:expr) => {
        $batches
            .iter()
            .map(|it| {
                StateBatch::new(
                    it.first_offset,
                    it.last_offset,
                    it.delivery_state,
                    it.delivery_count,
                )
            })
            .collect::<Option<Vec<_>>>()
    };
}

state_request! {
    InitializeShareGroupStateRequest v 0: Initialization => ();
    initialize_share_group_state_request::InitializeStateData,
    initialize_share_group_state_response::InitializeStateResult;
    ask: |data, asked| data.with_state_epoch(asked.state_epoch).with_start_offset(asked.start_offset),
    asked: |data| {
        Some(Initialization { state_epoch: data.state_epoch, start_offset: data.start_offset })
    },
    answer: |result, ()| result,
    answered: |_| Some(()),
    apply: |machine, key, asked| machine.table.initialize(key, asked, &mut machine.context),
}

// What is asked is the reader's leader epoch.
state_request! {
    ReadShareGroupStateRequest v 0: i32 => State;
    read_share_group_state_request::ReadStateData,
    read_share_group_state_response::ReadStateResult;
    ask: |data, leader_epoch| data.with_leader_epoch(leader_epoch),
    asked: |data| Some(data.leader_epoch),
    answer: |result, state| {
        result
            .with_state_epoch(state.state_epoch)
            .with_start_offset(state.start_offset)
            .with_state_batches(put_batches!(read_share_group_state_response, state.batches))
    },
    answered: |result| {
        Some(State {
            state_epoch: result.state_epoch,
            leader_epoch: NO_EPOCH,
            start_offset: result.start_offset,
            batches: read_batches!(result.state_batches)?,
        })
    },
    apply: |machine, key, leader_epoch| machine.table.read(key, leader_epoch, &mut machine.context),
}

// Version 1 adds a count that the table works out by itself.
state_request! {
    WriteShareGroupStateRequest v 0: State => ();
    write_share_group_state_request::WriteStateData,
    write_share_group_state_response::WriteStateResult;
    ask: |data, state| {
        data.with_state_epoch(state.state_epoch)
            .with_leader_epoch(state.leader_epoch)
            .with_start_offset(state.start_offset)
            .with_state_batches(put_batches!(write_share_group_state_request, state.batches))
    },
    asked: |data| {
        Some(State {
            state_epoch: data.state_epoch,
            leader_epoch: data.leader_epoch,
            start_offset: data.start_offset,
            batches: read_batches!(data.state_batches)?,
        })
    },
    answer: |result, ()| result,
    answered: |_| Some(()),
    apply: |machine, key, state| machine.table.write(key, &state, &mut machine.context),
}

state_request! {
    DeleteShareGroupStateRequest v 0: Option<i32> => ();
    delete_share_group_state_request::DeleteStateData,
    delete_share_group_state_response::DeleteStateResult;
    ask: |data, epoch| {
        let tag = epoch.map(|it| (COORDINATOR_EPOCH_TAG, it.to_be_bytes().to_vec().into()));
        data.with_unknown_tagged_fields(tag.into_iter().collect())
    },
    asked: |data| match data.unknown_tagged_fields.get(&COORDINATOR_EPOCH_TAG) {
        Some(tag) => Some(Some(i32::from_be_bytes(tag[..].try_into().ok()?))),
        None => Some(None),
    },
    answer: |result, ()| result,
    answered: |_| Some(()),
    apply: |machine, key, epoch| {
        // A later epoch must wait too, so that none before it is served once it has been.
        let home = machine.image.topic(OFFSETS_TOPIC).and_then(|offsets| {
            offsets.partition(partition_for(&key.group, offsets.partitions.len())?)
        });
        if epoch.is_some() && epoch != home.map(|it| it.leader_epoch.0) {
            return Err(FencedLeaderEpoch);
        }
        machine.table.delete(key);
        Ok(())
    },
}

state_request! {
    ReadShareGroupStateSummaryRequest v 1: () => Summary;
    read_share_group_state_summary_request::ReadStateSummaryData,
    read_share_group_state_summary_response::ReadStateSummaryResult;
    ask: |data, ()| data.with_leader_epoch(NO_EPOCH),
    asked: |_| Some(()),
    answer: |result, summary| {
        result
            .with_state_epoch(summary.state_epoch)
            .with_leader_epoch(summary.leader_epoch)
            .with_start_offset(summary.start_offset)
            .with_delivery_complete_count(summary.done_count)
    },
    answered: |result| {
        Some(Summary {
            state_epoch: result.state_epoch,
            leader_epoch: result.leader_epoch,
            start_offset: result.start_offset,
            done_count: result.delivery_complete_count,
        })
    },
    apply: |machine, key, ()| Ok(machine.table.summary(key)),
}

//! A member of a share group, and the requests that tests make about one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::requests::unique_name;
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, outcome};

use crate::groups::calls::{Group, Outcome};
use crate::groups::consumer::group_setting;

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// A first offset, a last, and a type for all of them or for each.
pub type Ack<'a> = (i64, i64, &'a [i8]);

/// A first offset, a last, and a delivery count.
pub type Run = (i64, i64, i16);

pub const SETTINGS: [(&str, &str); 4] = [
    ("offsets.topic.num.partitions", "1"),
    ("share.coordinator.state.topic.num.partitions", "1"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    // No lock ends in a test that does not ask for it.
    ("group.share.max.record.lock.duration.ms", "3600000"),
];

pub fn broker(backend: Backend, more: &[(&str, &str)]) -> TestBroker {
    TestBroker::embedded(backend, &[&SETTINGS[..], more].concat())
}

/// A new group that starts at the earliest offset, and has these settings too.
pub fn group(client: &mut Client, settings: &[(&str, &str)]) -> GroupId {
    let id = GroupId(unique_name().0);
    let usual =
        [("share.auto.offset.reset", "earliest"), ("share.record.lock.duration.ms", "3600000")];
    for (key, value) in usual.iter().chain(settings) {
        let answer = client.call(&group_setting(&id, key, value));
        assert_eq!(answer.responses[0].error_code, 0, "{answer:?}");
    }
    id
}

pub struct Member {
    /// Its next heartbeat, which has every field.
    pub beat: ShareGroupHeartbeatRequest,
    pub topic: Topic,
    pub session_epoch: i32,
}

impl Member {
    pub fn new(group: &GroupId, id: &str, topic: &Topic) -> Member {
        let beat = ShareGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(id.to_owned().into())
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]));
        Member { beat, topic: topic.clone(), session_epoch: 0 }
    }

    /// One that has a partition, and its connection.
    pub fn join(broker: &TestBroker, group: &GroupId, id: &str, topic: &Topic) -> (Member, Client) {
        let (mut member, mut client) =
            (Member::new(group, id, topic), Group::at(broker, group).client);
        member.await_partitions(&mut client, 1);
        (member, client)
    }

    pub fn await_partitions(&mut self, client: &mut Client, count: usize) {
        eventually("the member has its partitions", || {
            let answer = client.call(&self.beat);
            self.beat.member_epoch = outcome(answer.error_code, answer.member_epoch).ok()?;
            let own = answer
                .assignment?
                .topic_partitions
                .into_iter()
                .find(|it| it.topic_id == self.topic.id)?;
            (own.partitions.len() == count).then_some(())
        });
    }

    pub fn leave_request(&self) -> ShareGroupHeartbeatRequest {
        self.beat.clone().with_member_epoch(-1)
    }

    fn next_epoch(&mut self) -> i32 {
        self.session_epoch += 1;
        self.session_epoch - 1
    }

    /// The next request of its session, for up to 500 records of partition 0 and with no wait.
    pub fn fetch_request(&mut self, acks: &[Ack<'_>]) -> ShareFetchRequest {
        use share_fetch_request::*;
        let batch = |&(first, last, types): &Ack<'_>| {
            AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        };
        let partition = FetchPartition::default()
            .with_acknowledgement_batches(acks.iter().map(batch).collect());
        ShareFetchRequest::default()
            .with_group_id(Some(self.beat.group_id.clone()))
            .with_member_id(Some(self.beat.member_id.clone()))
            .with_share_session_epoch(self.next_epoch())
            .with_min_bytes(1)
            .with_max_records(500)
            .with_batch_size(500)
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic.id).with_partitions(vec![partition]),
            ])
    }

    pub fn ack_request(&mut self, acks: &[Ack<'_>]) -> ShareAcknowledgeRequest {
        use share_acknowledge_request::*;
        let batch = |&(first, last, types): &Ack<'_>| {
            AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        };
        let partition = AcknowledgePartition::default()
            .with_acknowledgement_batches(acks.iter().map(batch).collect());
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.beat.group_id.clone()))
            .with_member_id(Some(self.beat.member_id.clone()))
            .with_share_session_epoch(self.next_epoch())
            .with_is_renew_ack(acks.iter().any(|(_, _, types)| types.contains(&RENEW)))
            .with_topics(vec![
                AcknowledgeTopic::default()
                    .with_topic_id(self.topic.id)
                    .with_partitions(vec![partition]),
            ])
    }

    /// What it can have now.
    pub fn glance(&mut self, client: &mut Client) -> Vec<Run> {
        runs(&client.call(&self.fetch_request(&[])))
    }

    /// Waits for records, which the wait of one fetch must notice.
    pub fn take(&mut self, client: &mut Client) -> Vec<Run> {
        runs(&client.call(&self.patient_request()))
    }

    pub fn patient_request(&mut self) -> ShareFetchRequest {
        self.fetch_request(&[]).with_max_wait_ms(tailrace_kit::requests::FOREVER_MS)
    }

    pub fn ack(&mut self, client: &mut Client, acks: &[Ack<'_>]) -> Outcome {
        let answer = client.call(&self.ack_request(acks));
        outcome(answer.error_code, ())?;
        outcome(answer.responses[0].partitions[0].error_code, ())
    }
}

pub fn runs(answer: &ShareFetchResponse) -> Vec<Run> {
    let partitions = answer.responses.iter().flat_map(|it| &it.partitions);
    let is_sound =
        partitions.clone().all(|it| (it.error_code, it.acknowledge_error_code) == (0, 0));
    assert!(answer.error_code == 0 && is_sound, "{answer:?}");
    partitions
        .flat_map(|it| &it.acquired_records)
        .map(|it| (it.first_offset, it.last_offset, it.delivery_count))
        .collect()
}

/// Without a topic, it asks for all.
pub fn offsets_request(
    group: &GroupId,
    topic: Option<(&TopicName, &[i32])>,
) -> DescribeShareGroupOffsetsRequest {
    use describe_share_group_offsets_request::*;
    let topic = topic.map(|(name, indexes)| {
        DescribeShareGroupOffsetsRequestTopic::default()
            .with_topic_name(name.clone())
            .with_partitions(indexes.to_vec())
    });
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group.clone());
    DescribeShareGroupOffsetsRequest::default()
        .with_groups(vec![group.with_topics(topic.map(|it| vec![it]))])
}

/// The start offset and the lag of each partition that has a state.
pub fn offsets(client: &mut Client, group: &GroupId) -> Outcome<Vec<(i64, i64)>> {
    let group = client.call(&offsets_request(group, None)).groups.remove(0);
    outcome(group.error_code, ())?;
    let partitions = group.topics.iter().flat_map(|it| &it.partitions);
    partitions.map(|it| outcome(it.error_code, (it.start_offset, it.lag))).collect()
}

/// Each is a partition and its new start offset.
pub fn reset_request(
    group: &GroupId,
    topic: &TopicName,
    starts: &[(i32, i64)],
) -> AlterShareGroupOffsetsRequest {
    use alter_share_group_offsets_request::*;
    let partition = |&(index, offset): &(i32, i64)| {
        AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(index)
            .with_start_offset(offset)
    };
    let topic = AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(topic.clone())
        .with_partitions(starts.iter().map(partition).collect());
    AlterShareGroupOffsetsRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

pub fn forget_request(group: &GroupId, topic: &TopicName) -> DeleteShareGroupOffsetsRequest {
    let topic = delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic::default()
        .with_topic_name(topic.clone());
    DeleteShareGroupOffsetsRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

pub fn description(group: &GroupId) -> ShareGroupDescribeRequest {
    ShareGroupDescribeRequest::default().with_group_ids(vec![group.clone()])
}

/// As a share key has it.
pub fn id_text(topic: &Topic) -> String {
    URL_SAFE_NO_PAD.encode(topic.id)
}

/// The requests that brokers send about one share partition.
pub struct StateOf {
    pub group: StrBytes,
    pub topic: Topic,
    pub index: i32,
}

/// A request about `$of`, whose partition has these fields too.
macro_rules! about {
    ($of:ident, $request:ident, $module:ident::$topic:ident { $($field:ident: $value:expr),* }) => {{
        let partition = $module::PartitionData::default().with_partition($of.index)$(.$field($value))*;
        let topic = $module::$topic::default().with_topic_id($of.topic.id).with_partitions(vec![partition]);
        $request::default().with_group_id($of.group.clone()).with_topics(vec![topic])
    }};
}

impl StateOf {
    pub fn new(group: &GroupId, topic: &Topic) -> StateOf {
        StateOf { group: group.0.clone(), topic: topic.clone(), index: 0 }
    }

    pub fn find(&self) -> FindCoordinatorRequest {
        let key = format!("{}:{}:{}", self.group, id_text(&self.topic), self.index);
        FindCoordinatorRequest::default().with_key_type(2).with_coordinator_keys(vec![key.into()])
    }

    /// Waits until its coordinator, which `client` must be connected to, has loaded.
    pub fn await_coordinator(&self, client: &mut Client) {
        eventually("the share coordinator has loaded", || {
            client.call(&self.find());
            outcome(client.call(&self.summary()).results[0].partitions[0].error_code, ()).ok()
        });
    }

    pub fn initialize(
        &self,
        state_epoch: i32,
        start_offset: i64,
    ) -> InitializeShareGroupStateRequest {
        about!(
            self,
            InitializeShareGroupStateRequest,
            initialize_share_group_state_request::InitializeStateData {
                with_state_epoch: state_epoch,
                with_start_offset: start_offset
            }
        )
    }

    pub fn read(&self, leader_epoch: i32) -> ReadShareGroupStateRequest {
        about!(
            self,
            ReadShareGroupStateRequest,
            read_share_group_state_request::ReadStateData { with_leader_epoch: leader_epoch }
        )
    }

    /// The epochs are the state's and the leader's. Each batch has its offsets, state and delivery count.
    pub fn write(
        &self,
        epochs: (i32, i32),
        start_offset: i64,
        batches: &[(i64, i64, i8, i16)],
    ) -> WriteShareGroupStateRequest {
        let batches = batches.iter().map(|&(first, last, state, count)| {
            write_share_group_state_request::StateBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_delivery_state(state)
                .with_delivery_count(count)
        });
        about!(
            self,
            WriteShareGroupStateRequest,
            write_share_group_state_request::WriteStateData {
                with_state_epoch: epochs.0,
                with_leader_epoch: epochs.1,
                with_start_offset: start_offset,
                with_state_batches: batches.collect()
            }
        )
    }

    pub fn summary(&self) -> ReadShareGroupStateSummaryRequest {
        about!(
            self,
            ReadShareGroupStateSummaryRequest,
            read_share_group_state_summary_request::ReadStateSummaryData {}
        )
    }

    pub fn delete(&self) -> DeleteShareGroupStateRequest {
        about!(
            self,
            DeleteShareGroupStateRequest,
            delete_share_group_state_request::DeleteStateData {}
        )
    }
}

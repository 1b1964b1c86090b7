//! A client that is bound to one group.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::requests::unique_name;
use tailrace_kit::{Client, TestBroker, Topic, eventually, outcome};

/// Long enough that no member times out on a loaded machine.
const TIMEOUT_MS: i32 = 300_000;

pub type Outcome<T = ()> = Result<T, ResponseError>;

pub struct Group {
    pub id: GroupId,
    pub client: Client,
    /// The metadata that members join with.
    pub subscription: Bytes,
}

impl Group {
    /// A group that does not exist yet.
    pub fn new(broker: &TestBroker) -> Group {
        Group::at(broker, &GroupId(unique_name().0))
    }

    /// Returns once the group's coordinator has loaded it.
    pub fn at(broker: &TestBroker, id: &GroupId) -> Group {
        Group::over(broker.client(), id)
    }

    /// The same, on a connection to its coordinator.
    pub fn over(client: Client, id: &GroupId) -> Group {
        let subscription = Bytes::from_static(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        let mut group = Group { id: id.clone(), client, subscription };
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]);
        eventually("the coordinator is ready", || {
            outcome(group.client.call(&find).coordinators[0].error_code, ()).ok()?;
            outcome(group.client.call(&ListGroupsRequest::default()).error_code, ()).ok()?;
            group.try_offsets().ok()
        });
        group
    }

    pub fn subscribe(&mut self, topic: &Topic) {
        let head = [0, 0, 0, 0, 0, 1, 0, topic.name.len() as u8];
        self.subscription = [&head, topic.name.as_bytes(), &[0; 4]].concat().into();
    }

    pub fn join_request(&self, member_id: &StrBytes) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
        JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member_id.clone())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol.with_metadata(self.subscription.clone())])
    }

    /// An id for a new member to join with.
    pub fn invitation(&mut self) -> StrBytes {
        let response = self.client.call(&self.join_request(&"".into()));
        assert_eq!(outcome(response.error_code, ()), Err(ResponseError::MemberIdRequired));
        response.member_id
    }

    /// Makes the group stable in generation 1, with one member, and returns its id.
    pub fn form(&mut self) -> StrBytes {
        let member = self.invitation();
        assert_eq!(self.client.call(&self.join_request(&member)).generation_id, 1);
        assert_eq!(self.sync(&member, 1, &[(&member, "all")]), Ok("all".into()));
        member
    }

    pub fn sync_request(
        &self,
        member: &StrBytes,
        generation: i32,
        parts: &[(&StrBytes, &'static str)],
    ) -> SyncGroupRequest {
        let part = |&(id, part): &(&StrBytes, &'static str)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(part.into())
        };
        SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.clone())
            .with_generation_id(generation)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some("range".into()))
            .with_assignments(parts.iter().map(part).collect())
    }

    pub fn sync(
        &mut self,
        member: &StrBytes,
        generation: i32,
        parts: &[(&StrBytes, &'static str)],
    ) -> Outcome<Bytes> {
        let response = self.client.call(&self.sync_request(member, generation, parts));
        outcome(response.error_code, response.assignment)
    }

    pub fn heartbeat_request(&self, member: &StrBytes, generation: i32) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(self.id.clone());
        request.with_member_id(member.clone()).with_generation_id(generation)
    }

    pub fn heartbeat(&mut self, member: &StrBytes, generation: i32) -> Outcome {
        outcome(self.client.call(&self.heartbeat_request(member, generation)).error_code, ())
    }

    pub fn leave(&mut self, member: &StrBytes, version: i16) -> Outcome {
        let request = LeaveGroupRequest::default().with_group_id(self.id.clone());
        let request = match version {
            ..3 => request.with_member_id(member.clone()),
            _ => {
                request.with_members(vec![MemberIdentity::default().with_member_id(member.clone())])
            }
        };
        let response = self.client.call_version(&request, version);
        outcome(response.error_code, ())?;
        outcome(if version < 3 { 0 } else { response.members[0].error_code }, ())
    }

    /// A commit from outside the group, with leader epoch 3 and metadata "note".
    pub fn commit_request(&self, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(3)
                .with_committed_metadata(Some("note".into()))
        };
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(offsets.iter().map(partition).collect());
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    /// The outcomes, by partition number.
    pub fn send_commit(&mut self, request: &OffsetCommitRequest, version: i16) -> Vec<Outcome> {
        let mut partitions = self.client.call_version(request, version).topics.remove(0).partitions;
        partitions.sort_by_key(|it| it.partition_index);
        partitions.iter().map(|it| outcome(it.error_code, ())).collect()
    }

    pub fn commit(&mut self, topic: &Topic, offset: i64) -> Outcome {
        self.send_commit(&self.commit_request(topic, &[(0, offset)]), 9)[0]
    }

    fn try_offsets(&mut self) -> Outcome<Vec<(i64, i32, String)>> {
        let all =
            OffsetFetchRequestGroup::default().with_group_id(self.id.clone()).with_topics(None);
        let mut response = self.client.call(&OffsetFetchRequest::default().with_groups(vec![all]));
        let group = response.groups.remove(0);
        let mut found: Vec<_> = (group.topics.into_iter().flat_map(|it| it.partitions))
            .map(|it| {
                (it.committed_offset, it.committed_leader_epoch, it.metadata.unwrap().to_string())
            })
            .collect();
        found.sort();
        outcome(group.error_code, found)
    }

    /// Each offset with its leader epoch and metadata, lowest first.
    pub fn offsets(&mut self) -> Vec<(i64, i32, String)> {
        self.try_offsets().unwrap()
    }

    pub fn delete_offset(&mut self, topic: &Topic) -> Outcome<Outcome> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default().with_group_id(self.id.clone());
        let response = self.client.call(&request.with_topics(vec![topic]));
        outcome(response.error_code, ())?;
        Ok(outcome(response.topics[0].partitions[0].error_code, ()))
    }

    pub fn describe(&mut self, version: i16) -> DescribedGroup {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![self.id.clone()])
            .with_include_authorized_operations(version >= 3);
        self.client.call_version(&request, version).groups.remove(0)
    }

    pub fn state(&mut self) -> String {
        self.describe(5).group_state.to_string()
    }

    pub fn delete(&mut self, version: i16) -> Outcome {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        outcome(self.client.call_version(&request, version).results[0].error_code, ())
    }
}

/// What [`Group::offsets`] shows of these, when [`Group::commit`] stored them.
pub fn noted(offsets: &[i64]) -> Vec<(i64, i32, String)> {
    offsets.iter().map(|&it| (it, 3, "note".to_owned())).collect()
}

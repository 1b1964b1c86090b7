//! The consumer protocol on a running broker, and a member of it for other tests.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use tailrace_kit::batches::batch;
use tailrace_kit::requests::name;
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends, outcome};

use super::calls::{Group, Outcome};
use crate::acls::rig::{self as acls, DESCRIBE, READ, allow};

on_both_backends!(members_their_expressions_and_the_groups_settings_outlive_a_restart);

/// It gives partitions up as soon as it is told to, and says so in its next heartbeat.
pub struct Consumer {
    /// Its next heartbeat, which has every field.
    pub next: ConsumerGroupHeartbeatRequest,
}

impl Consumer {
    pub fn new(group: &GroupId, id: &str, topics: &[&Topic]) -> Consumer {
        let next = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(id.to_owned().into())
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(topics.iter().map(|it| it.name.clone()).collect()))
            .with_topic_partitions(Some(Vec::new()));
        Consumer { next }
    }

    pub fn of_pattern(group: &GroupId, id: &str, pattern: &str) -> Consumer {
        let pattern = Some(pattern.to_owned().into());
        Consumer { next: Consumer::new(group, id, &[]).next.with_subscribed_topic_regex(pattern) }
    }

    /// Returns how many partitions it then has.
    pub fn take(&mut self, answer: ConsumerGroupHeartbeatResponse) -> Outcome<usize> {
        outcome(answer.error_code, ())?;
        (self.next.member_id, self.next.member_epoch) =
            (answer.member_id.unwrap(), answer.member_epoch);
        let topics = answer.assignment.unwrap().topic_partitions.into_iter().map(|it| {
            TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
        });
        let topics = self.next.topic_partitions.insert(topics.collect());
        Ok(topics.iter().map(|it| it.partitions.len()).sum())
    }

    pub fn beat(&mut self, client: &mut Client) -> Outcome<usize> {
        self.take(client.call(&self.next))
    }

    pub fn await_partitions(&mut self, client: &mut Client, count: usize) {
        eventually("the member has its partitions", || {
            (self.beat(client) == Ok(count)).then_some(())
        });
    }

    /// With only the fields that are always needed.
    pub fn bare(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.next.group_id.clone())
            .with_member_id(self.next.member_id.clone())
            .with_instance_id(self.next.instance_id.clone())
            .with_member_epoch(epoch)
    }
}

pub fn description(group: &GroupId) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()])
}

fn describe(client: &mut Client, group: &GroupId) -> DescribedGroup {
    client.call(&description(group)).groups.remove(0)
}

pub fn group_setting(group: &GroupId, key: &str, value: &str) -> IncrementalAlterConfigsRequest {
    let config = AlterableConfig::default()
        .with_name(key.to_owned().into())
        .with_value(Some(value.to_owned().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(32)
        .with_resource_name(group.0.clone())
        .with_configs(vec![config]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn members_their_expressions_and_the_groups_settings_outlive_a_restart(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.topic.num.partitions", "1")]);
    let Group { id, mut client, .. } = Group::new(&broker);
    client.create_named(&name("orders-eu"), 2, &[]);
    client.create_named(&name("old-orders-eu"), 1, &[]);
    let setting = group_setting(&id, "consumer.heartbeat.interval.ms", "7000");
    assert_eq!(client.call(&setting).responses[0].error_code, 0);
    let mut member = Consumer::of_pattern(&id, "member", r"orders-\w+");
    assert_eq!(member.beat(&mut client), Ok(2));
    let before = describe(&mut client, &id);

    let broker = broker.restart(backend);
    let mut client = Group::at(&broker, &id).client;
    assert_eq!(describe(&mut client, &id), before);
    let answer = client.call(&member.next);
    assert_eq!((answer.member_epoch, answer.heartbeat_interval_ms), (before.group_epoch, 7000));
    client.create_named(&name("orders-us"), 3, &[]);
    member.await_partitions(&mut client, 5);
}

#[test]
fn lag_follows_a_members_commits() {
    let settings =
        [("offsets.topic.num.partitions", "1"), ("tailrace.http.listener", "127.0.0.1:0")];
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    let mut group = Group::new(&broker);
    let topic = group.client.create_topic(1, &[]);
    group.client.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    let mut member = Consumer::new(&group.id, "member", &[&topic]);
    assert_eq!(member.beat(&mut group.client), Ok(1));
    let commit = group
        .commit_request(&topic, &[(0, 1)])
        .with_member_id(member.next.member_id)
        .with_generation_id_or_member_epoch(member.next.member_epoch);
    assert_eq!(group.send_commit(&commit, 9), [Ok(())]);
    eventually("the lag is reported", || {
        let lag = broker.metrics().find("tailrace_group_lag_records", &[("group", &group.id)]);
        lag.filter(|&records| records == 2.0)
    });
}

#[test]
fn expression_stands_only_for_topics_that_the_member_may_describe_as_its_rights_change() {
    let acls::Rig { broker, root, alice } = &mut acls::Rig::start(Backend::Epoll);
    let id = Group::over(Client::connect(&broker.listener("PLAINTEXT")), &GroupId("g".into())).id;
    root.create_named(&name("t-shown"), 1, &[]);
    let hidden = root.create_named(&name("t-hidden"), 2, &[]);
    acls::create(root, &[allow(READ, acls::GROUP, "g"), allow(DESCRIBE, acls::TOPIC, "t-shown")]);
    let mut member = Consumer::of_pattern(&id, "alice", "t-.*");
    assert_eq!(member.beat(alice), Ok(1));
    assert_eq!(describe(alice, &id).error_code, 0);

    let mut other = Consumer::new(&id, "root", &[&hidden]);
    other.await_partitions(root, 2);
    let denied = describe(alice, &id);
    assert_eq!((denied.error_code, denied.members.len()), (TopicAuthorizationFailed.code(), 0));

    root.call(&other.bare(-1));
    acls::create(root, &[allow(DESCRIBE, acls::TOPIC, "t-hidden")]);
    member.await_partitions(alice, 3);
}

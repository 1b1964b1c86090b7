//! Scripts for committed offsets, and for deleting them and their groups.

use bytes::BytesMut;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use tailrace_kit::batches::batch;
use tailrace_kit::{Topic, requests};

use super::endings::producer;
use super::groups::{await_coordinator, enter, join, leave, sync};
use super::side::{Side, text};
use crate::transactions::calls::{self as transactions, Protocol};

pub fn commit(
    group: &GroupId,
    topic: &Topic,
    index: i32,
    note: Option<&str>,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(index)
        .with_committed_offset(42)
        .with_committed_leader_epoch(0)
        .with_committed_metadata(note.map(text));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

/// Asks in every version for partitions 0, 1 and 9 of `topic`, or for all that is committed.
fn fetch(side: &mut Side, label: &str, group: &GroupId, topic: Option<&Topic>) {
    let name = topic.map(|topic| topic.name.clone());
    for version in side.versions::<OffsetFetchRequest>().filter(|&v| v > 1 || topic.is_some()) {
        let request = if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_partition_indexes(vec![0, 1, 9]);
            let topics = name.clone().map(|name| vec![topic.with_name(name)]);
            OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(topics)
        } else {
            let topic = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0, 1, 9]);
            let topics = name.clone().map(|name| vec![topic.with_name(name)]);
            let group = OffsetFetchRequestGroup::default().with_group_id(group.clone());
            OffsetFetchRequest::default().with_groups(vec![group.with_topics(topics)])
        };
        side.ask_in(label, version, &request);
    }
}

pub fn delete(group: &GroupId, topic: &Topic, indexes: &[i32]) -> OffsetDeleteRequest {
    let partition = |&index| OffsetDeleteRequestPartition::default().with_partition_index(index);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(indexes.iter().map(partition).collect());
    OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

pub fn commits(side: &mut Side) {
    await_coordinator(side);
    let (topic, missing) = (side.topic("read", 2, &[]), side.missing_topic());
    let group = side.group("simple");
    fetch(side, "unknown group", &group, Some(&topic));
    fetch(side, "all of an unknown group", &group, None);
    let plain = commit(&group, &topic, 0, Some("note"));
    let from = |generation, member: &str| {
        plain.clone().with_generation_id_or_member_epoch(generation).with_member_id(text(member))
    };
    side.sweep("generation of an unknown group", 0, &from(3, "nobody"));
    for version in side.versions::<OffsetCommitRequest>() {
        side.ask_in("commit", version, &plain);
        fetch(side, &format!("after commit {version}"), &group, Some(&topic));
    }
    side.sweep("null note", 0, &commit(&group, &topic, 1, None));
    side.sweep("long note", 0, &commit(&group, &topic, 1, Some(&"x".repeat(4097))));
    side.sweep("missing topic", 0, &commit(&group, &missing, 0, None));
    side.sweep("missing partition", 0, &commit(&group, &topic, 9, None));
    side.sweep("nameless group", 0, &commit(&GroupId::default(), &topic, 0, None));
    // Other scripts must not find it, and its name cannot take their prefix.
    let nameless = DeleteGroupsRequest::default().with_groups_names(vec![GroupId::default()]);
    side.ask("delete nameless group", &nameless);
    fetch(side, "all", &group, None);
    fetch(side, "of a missing topic", &group, Some(&missing));
    side.ask("describe", &DescribeGroupsRequest::default().with_groups(vec![group.clone()]));

    let member = enter(side, "member", 9, join(&group, "", &["a"]));
    side.sweep("before sync", 0, &from(1, &member));
    side.ask("sync", &sync(&group, 1, &member, &[&member]));
    side.sweep("member", 0, &from(1, &member));
    side.sweep("old generation", 0, &from(0, &member));
    side.sweep("stranger", 0, &from(1, "nobody"));
    side.sweep("outsider", 0, &plain);

    let internal = requests::name("__consumer_offsets");
    let id = side.ask("offsets topic", &requests::metadata(&[&internal])).topics[0].topic_id;
    let internal = Topic { name: internal, id };
    side.ask("produce to it", &requests::produce(&internal, [(0, batch(&["x"]))]));
}

/// The versions that name topics by id.
pub fn offsets_by_id(side: &mut Side) {
    await_coordinator(side);
    transactions::await_coordinator(&mut side.client);
    let (topic, missing) = (side.topic("read", 2, &[]), side.missing_topic());
    let (group, nil) = (side.group("by-id"), Topic { id: Default::default(), ..topic.clone() });
    let fetch = |side: &mut Side, label: &str, topic: Option<&Topic>| {
        let wanted = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0, 1, 9]);
        let asked = OffsetFetchRequestGroup::default()
            .with_group_id(group.clone())
            .with_topics(topic.map(|it| vec![wanted.with_topic_id(it.id)]));
        side.ask_in(label, 10, &OffsetFetchRequest::default().with_groups(vec![asked]));
    };
    fetch(side, "unknown group", Some(&topic));
    let plain = commit(&group, &topic, 0, Some("note"));
    side.ask_in("generation", 10, &plain.clone().with_generation_id_or_member_epoch(3));
    side.ask_in("commit", 10, &plain);
    side.ask_in("missing partition", 10, &commit(&group, &topic, 9, None));
    let mut producer = producer(side, "stages", Protocol::V2);
    let stranger = producer.offset_request(&side.group("unknown"), &topic, 1);
    side.ask_in("stage in unknown group", 6, &stranger.with_generation_id_or_member_epoch(3));
    for (label, topic) in [("missing", &missing), ("nil", &nil), ("known", &topic)] {
        side.ask_in(&format!("commit {label}"), 10, &commit(&group, topic, 1, None));
        side.ask_in(&format!("stage {label}"), 6, &producer.offset_request(&group, topic, 7));
        fetch(side, &format!("fetch {label}"), Some(topic));
    }
    producer.finish(&mut side.client, true);
    fetch(side, "all", None);

    side.client.delete_topic(&topic);
    side.settle();
    let again = side.topic("read", 2, &[]);
    side.ask_in("commit to deleted", 10, &plain);
    fetch(side, "deleted", Some(&topic));
    fetch(side, "made again", Some(&again));
}

pub fn deletions(side: &mut Side) {
    await_coordinator(side);
    let [read, other] = ["read", "other"].map(|name| side.topic(name, 2, &[]));
    let missing = side.missing_topic();
    let [consumers, foreign, unknown] = ["consumers", "foreign", "unknown"].map(|n| side.group(n));
    for (topic, index) in [(&read, 0), (&read, 1), (&other, 0)] {
        side.client.call(&commit(&consumers, topic, index, None));
    }
    let mut subscription = BytesMut::from(&[0, 0][..]);
    let topics = ConsumerProtocolSubscription::default().with_topics(vec![read.name.0.clone()]);
    topics.encode(&mut subscription, 0).unwrap();
    let mut request = join(&consumers, "", &["range"]).with_protocol_type(text("consumer"));
    request.protocols[0].metadata = subscription.freeze();
    let member = enter(side, "consumer", 9, request);
    enter(side, "foreigner", 9, join(&foreign, "", &["a"]));

    side.ask("unknown group", &delete(&unknown, &read, &[0]));
    side.ask("nameless group", &delete(&GroupId::default(), &read, &[0]));
    side.ask("not consumers", &delete(&foreign, &read, &[0]));
    side.ask("subscribed", &delete(&consumers, &read, &[0]));
    side.ask("not subscribed", &delete(&consumers, &other, &[0, 1, 9]));
    side.ask("missing topic", &delete(&consumers, &missing, &[0]));
    fetch(side, "left", &consumers, None);
    let groups = |ids: &[&GroupId]| {
        DeleteGroupsRequest::default().with_groups_names(ids.iter().map(|&id| id.clone()).collect())
    };
    side.sweep("refused", 0, &groups(&[&consumers, &unknown]));

    side.ask("leave", &leave(&consumers, &member, 5));
    side.ask("of an empty group", &delete(&consumers, &read, &[0]));
    fetch(side, "left at last", &consumers, None);
    side.sweep("delete once and again", 0, &groups(&[&consumers]));
    fetch(side, "of a deleted group", &consumers, None);
}

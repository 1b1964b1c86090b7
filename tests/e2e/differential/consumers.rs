//! Scripts for the consumer protocol.
//!
//! An assignor may give a member any of a topic's partitions, so only how many is compared.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use tailrace_kit::Topic;

use super::groups::{await_coordinator, enter, heartbeat, join, leave, list, sync};
use super::offsets::{commit, delete};
use super::side::{Side, text};
use crate::groups::consumer::{Consumer, description, group_setting};
use crate::transactions::calls::{self, Producer, Protocol};

/// A group that is assigned at every change, so that no answer depends on the time.
fn prompt_group(side: &mut Side, name: &str) -> GroupId {
    await_coordinator(side);
    let group = side.group(name);
    let setting = group_setting(&group, "consumer.assignment.interval.ms", "0");
    assert_eq!(side.client.call(&setting).responses[0].error_code, 0);
    side.settle();
    group
}

fn send(
    side: &mut Side,
    label: &str,
    version: i16,
    request: &ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let answer = side.ask_tidied(label, version, request, |_, response| {
        let topics = response.assignment.iter_mut().flat_map(|it| &mut it.topic_partitions);
        topics.for_each(|topic| topic.partitions.fill(0));
    });
    answer.unwrap()
}

fn beat(side: &mut Side, label: &str, member: &mut Consumer) {
    let answer = send(side, label, 1, &member.next);
    member.take(answer).unwrap();
}

fn inspect(side: &mut Side, state: &str, group: &GroupId) {
    let request = description(group).with_include_authorized_operations(true);
    for version in side.versions::<ConsumerGroupDescribeRequest>() {
        side.ask_tidied(&format!("describe {state}"), version, &request, |_, response| {
            for member in response.groups.iter_mut().flat_map(|it| &mut it.members) {
                member.subscribed_topic_names.sort();
                for assignment in [&mut member.assignment, &mut member.target_assignment] {
                    assignment.topic_partitions.sort_by_key(|it| it.topic_name.clone());
                    assignment.topic_partitions.iter_mut().for_each(|it| it.partitions.fill(0));
                }
            }
        });
    }
    list(side, &format!("list {state}"), 5, &ListGroupsRequest::default());
}

pub fn consumer_refusals(side: &mut Side) {
    let (group, topic) = (prompt_group(side, "strict"), side.topic("read", 1, &[]));
    let mut member = Consumer::new(&group, "member", &[&topic]);
    let good = || member.next.clone();
    let owned =
        consumer_group_heartbeat_request::TopicPartitions::default().with_partitions(vec![0]);
    for (label, request) in [
        ("no group id", good().with_group_id(GroupId::default())),
        ("no member id", good().with_member_id(text("")).with_member_epoch(1)),
        ("blank instance", good().with_instance_id(Some(text(" ")))),
        ("blank rack", good().with_rack_id(Some(text("")))),
        ("no timeout", good().with_rebalance_timeout_ms(-1)),
        ("no partitions", good().with_topic_partitions(None)),
        ("some partitions", good().with_topic_partitions(Some(vec![owned]))),
        ("no subscription", good().with_subscribed_topic_names(None)),
        ("bad assignor", good().with_server_assignor(Some(text("sticky")))),
        ("bad epoch", member.bare(-3)),
        ("away without an instance", member.bare(-2)),
        ("heartbeat to no group", member.bare(1)),
        ("leave no group", member.bare(-1)),
    ] {
        side.sweep(label, 0, &request);
    }
    side.ask("no id of its own", &good().with_member_id(text("")));
    side.ask("bad expression", &good().with_subscribed_topic_regex(Some(text("("))));
    inspect(side, "unknown", &group);
    side.sweep("describe nameless", 0, &description(&GroupId::default()));

    beat(side, "join", &mut member);
    side.sweep("stranger", 0, &member.bare(2).with_member_id(text("nobody")));
    side.sweep("stranger leaves", 0, &member.bare(-1).with_member_id(text("nobody")));
    side.sweep("older epoch", 0, &member.bare(1));
    side.sweep("newer epoch", 0, &member.bare(3));
    side.sweep("as classic", 0, &DescribeGroupsRequest::default().with_groups(vec![group.clone()]));
    side.ask("classic heartbeat", &heartbeat(&group, 2, "member"));
    side.ask("classic sync", &sync(&group, 2, "member", &[]));
    side.ask("foreign join", &join(&group, "", &["a"]));

    let classic = side.group("classic");
    enter(side, "foreigner", 9, join(&classic, "", &["a"]));
    side.sweep("join a foreign group", 0, &Consumer::new(&classic, "member", &[&topic]).next);
    side.sweep("describe classic", 0, &description(&classic));
}

pub fn consumer_rebalancing(side: &mut Side) {
    let [topic, other] =
        [("read", 4), ("other", 2)].map(|(name, count)| side.topic(name, count, &[]));
    let group = prompt_group(side, "pair");
    let mut first = Consumer::new(&group, "", &[&topic]);
    first.next.rack_id = Some(text("rack"));
    let answer = send(side, "first joins", 0, &first.next);
    side.alias(answer.member_id.as_ref().unwrap(), "first");
    first.take(answer).unwrap();
    beat(side, "first acknowledges", &mut first);
    side.sweep("steady", 0, &first.bare(first.next.member_epoch));
    inspect(side, "alone", &group);

    let mut second = Consumer::new(&group, "second", &[&topic]);
    beat(side, "second waits", &mut second);
    inspect(side, "reconciling", &group);
    beat(side, "first is told", &mut first);
    send(side, "first is silent about it", 1, &first.bare(first.next.member_epoch));
    inspect(side, "revoking", &group);
    send(side, "first gives up", 1, &first.next);
    beat(side, "first has missed the answer", &mut first);
    beat(side, "second takes over", &mut second);
    inspect(side, "pair", &group);
    for filter in ["Consumer", "classic"] {
        let request = ListGroupsRequest::default().with_types_filter(vec![text(filter)]);
        list(side, &format!("list type {filter}"), 5, &request);
    }
    list(side, "list in an old version", 0, &ListGroupsRequest::default());

    second.next.subscribed_topic_names = Some(vec![other.name.clone()]);
    second.next.server_assignor = Some(text("range"));
    beat(side, "second changes topics", &mut second);
    beat(side, "second gives up", &mut second);
    beat(side, "first takes all", &mut first);
    inspect(side, "apart", &group);
    first.next = first.next.with_member_epoch(0).with_topic_partitions(Some(Vec::new()));
    beat(side, "first joins again", &mut first);

    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    side.ask("delete in use", &deletion);
    send(side, "second leaves", 1, &second.bare(-1));
    inspect(side, "assigning", &group);
    side.ask("first is removed", &leave(&group, &first.next.member_id, 5));
    inspect(side, "empty", &group);
    side.ask("delete", &deletion);
    inspect(side, "deleted", &group);
}

pub fn consumer_instances(side: &mut Side) {
    let (group, topic) = (prompt_group(side, "static"), side.topic("read", 2, &[]));
    let [mut old, mut new] = ["old", "new"].map(|id| Consumer {
        next: Consumer::new(&group, id, &[&topic]).next.with_instance_id(Some(text("host"))),
    });
    let mut retry = Consumer::new(&side.group("retried"), "retry", &[&topic]);
    retry.next.instance_id = Some(text("host"));
    send(side, "join is lost", 1, &retry.next);
    send(side, "join again", 1, &retry.next);

    beat(side, "old joins", &mut old);
    side.sweep("new is early", 0, &new.next);
    side.sweep("new beats early", 0, &new.bare(2));
    side.sweep("unknown instance", 0, &old.bare(2).with_instance_id(Some(text("x"))));
    side.sweep("old is away", 0, &old.bare(-2));
    inspect(side, "away", &group);
    side.ask("old beats while away", &old.bare(2));
    beat(side, "new joins", &mut new);
    side.sweep("old beats", 0, &old.bare(2));
    side.sweep("old leaves", 0, &old.bare(-1));
    inspect(side, "replaced", &group);
    let mut removal = leave(&group, "", 5);
    removal.members[0].group_instance_id = Some(text("host"));
    side.ask("removed by instance", &removal);
    side.ask("removed beats", &new.bare(2));
}

/// Kafka matches in the background, so only where it ends up is compared.
pub fn consumer_expressions(side: &mut Side) {
    let named = side.topic("named", 1, &[]);
    for (name, partitions) in [("in-a", 2), ("in-b", 3), ("in-b-not", 1)] {
        side.topic(name, partitions, &[]);
    }
    let group = prompt_group(side, "matched");
    let pattern = format!(r"\Q{}\E[a-z]", side.name("in-").as_str());
    let mut member = Consumer::of_pattern(&group, "member", &pattern);
    member.await_partitions(&mut side.client, 5);
    inspect(side, "matched", &group);
    member.next.subscribed_topic_names = Some(vec![named.name]);
    member.await_partitions(&mut side.client, 6);
    inspect(side, "with a name", &group);
    member.next.subscribed_topic_regex = Some(text(""));
    beat(side, "drops the expression", &mut member);
    beat(side, "gives up", &mut member);
    inspect(side, "without", &group);
}

pub fn consumer_offsets(side: &mut Side) {
    calls::await_coordinator(&mut side.client);
    let [kept, gained, unread] = ["kept", "gained", "unread"].map(|it| side.topic(it, 1, &[]));
    let group = prompt_group(side, "committing");
    let mut member = Consumer::new(&group, "member", &[&kept]);
    beat(side, "join", &mut member);
    member.next.subscribed_topic_names = Some(vec![kept.name.clone(), gained.name.clone()]);
    assert_eq!((member.beat(&mut side.client), member.next.member_epoch), (Ok(2), 3));

    let mut producer = Producer::start(&mut side.client, Protocol::V1);
    producer.add_group(&mut side.client, &group).unwrap();
    for (label, id, epoch, topic) in [
        ("current", "member", 3, &gained),
        ("current of another topic", "member", 3, &unread),
        ("older and held since", "member", 2, &kept),
        ("older and gained since", "member", 2, &gained),
        ("older of another topic", "member", 2, &unread),
        ("newer", "member", 4, &kept),
        ("stranger", "nobody", 3, &kept),
        ("outsider", "", -1, &kept),
    ] {
        let plain = commit(&group, topic, 0, None).with_generation_id_or_member_epoch(epoch);
        side.sweep(&format!("commit {label}"), 8, &plain.with_member_id(text(id)));
        let staged =
            producer.offset_request(&group, topic, 7).with_generation_id_or_member_epoch(epoch);
        let staged = staged.with_member_id(text(id));
        side.sweep(&format!("stage {label}"), 3, &staged);
        side.ask_in(&format!("stage {label}"), 6, &staged);
        let asked = OffsetFetchRequestGroup::default()
            .with_group_id(group.clone())
            .with_member_id((!id.is_empty()).then(|| text(id)))
            .with_member_epoch(epoch)
            .with_topics(None);
        side.ask(
            &format!("fetch {label}"),
            &OffsetFetchRequest::default().with_groups(vec![asked]),
        );
    }
    producer.finish(&mut side.client, true);
    side.ask("delete subscribed", &delete(&group, &kept, &[0]));
    side.ask("delete unread", &delete(&group, &unread, &[0]));
    side.ask("leave", &member.bare(-1));
    side.sweep("commit to the empty group", 8, &commit(&group, &kept, 0, None));
    inspect(side, "empty", &group);
}

fn embedded(message: &impl Encodable) -> bytes::Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(1);
    message.encode(&mut bytes, 1).unwrap();
    bytes.freeze()
}

fn classic_join(group: &GroupId, member: &str, topic: &Topic) -> JoinGroupRequest {
    let topics = ConsumerProtocolSubscription::default().with_topics(vec![topic.name.0.clone()]);
    let mut request = join(group, member, &["range"]).with_protocol_type(text("consumer"));
    request.protocols[0].metadata = embedded(&topics);
    request
}

fn classic_sync(group: &GroupId, generation: i32, member: &str) -> SyncGroupRequest {
    sync(group, generation, member, &[])
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
}

/// The members read different topics, so that the bytes of the classic one's assignment are known.
pub fn consumer_migration(side: &mut Side) {
    let [old_topic, new_topic] = ["old", "new"].map(|it| side.topic(it, 1, &[]));
    let group = prompt_group(side, "moving");
    let old = enter(side, "classic", 9, classic_join(&group, "", &old_topic));
    let all = TopicPartition::default().with_topic(old_topic.name.clone()).with_partitions(vec![0]);
    let all = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]);
    let mut assigning = classic_sync(&group, 1, &old);
    assigning.assignments = sync(&group, 1, &old, &[&old]).assignments;
    assigning.assignments[0].assignment = embedded(&all.with_user_data(None));
    side.ask("assign", &assigning);

    let mut new = Consumer::new(&group, "new", &[&new_topic]);
    beat(side, "upgrade", &mut new);
    inspect(side, "mixed", &group);
    side.sweep("told to join", 0, &heartbeat(&group, 1, &old));
    side.ask("syncs too soon", &classic_sync(&group, 1, &old));
    side.sweep("joins", 0, &classic_join(&group, &old, &old_topic));
    side.ask("syncs in the old generation", &classic_sync(&group, 1, &old));
    side.ask(
        "syncs another protocol",
        &classic_sync(&group, 2, &old).with_protocol_name(Some(text("z"))),
    );
    side.sweep("syncs", 0, &classic_sync(&group, 2, &old));
    side.sweep("beats", 0, &heartbeat(&group, 2, &old));
    side.ask("beats in the old generation", &heartbeat(&group, 1, &old));
    for generation in 0..=3 {
        let request = commit(&group, &old_topic, 0, None).with_member_id(old.clone());
        let request = request.with_generation_id_or_member_epoch(generation);
        side.sweep(&format!("commits in {generation}"), 8, &request);
    }
    let mut unlike = classic_join(&group, "", &old_topic);
    unlike.protocols[0].name = text("other");
    side.ask("another protocol joins", &unlike);
    inspect(side, "mixed and stable", &group);

    side.ask("downgrade", &new.bare(-1));
    inspect(side, "classic again", &group);
    side.ask("told to join the classic group", &heartbeat(&group, 2, &old));
    side.ask("leads the classic group", &classic_join(&group, &old, &old_topic));
    side.ask("leaves", &leave(&group, &old, 5));

    let mut heir = Consumer::new(&group, "heir", &[&new_topic]);
    beat(side, "takes the empty group", &mut heir);
    let guest = enter(side, "guest", 9, classic_join(&group, "", &old_topic));
    side.ask("guest leaves", &leave(&group, &guest, 5));
    side.ask("heir leaves", &heir.bare(-1));
    enter(side, "last", 9, classic_join(&group, "", &old_topic));
    inspect(side, "taken back", &group);
}

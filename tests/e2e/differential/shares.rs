//! Scripts for share groups.

use kafka_protocol::messages::*;
use tailrace_kit::batches::batch;
use tailrace_kit::{Topic, eventually};

use super::groups::{await_coordinator, heartbeat, join, leave, list, sync};
use super::side::{Side, text};
use crate::acls::table::commit;
use crate::groups::consumer::{self, Consumer, group_setting};
use crate::share::calls::*;

/// A group that starts at the earliest offset, on a broker whose coordinators are ready.
fn prepare(side: &mut Side, name: &str, topic: &Topic) -> GroupId {
    await_coordinator(side);
    let group = side.group(name);
    StateOf::new(&group, topic).await_coordinator(&mut side.client);
    // Tailrace always assigns at once, and has no such setting.
    side.client.call(&group_setting(&group, "share.assignment.interval.ms", "0"));
    let setting = group_setting(&group, "share.auto.offset.reset", "earliest");
    assert_eq!(side.client.call(&setting).responses[0].error_code, 0);
    side.settle();
    group
}

/// A group may take more epochs or fewer to get its states, and a member may get any partitions.
fn send(side: &mut Side, label: &str, request: &ShareGroupHeartbeatRequest) -> i32 {
    let answer = side.ask_tidied(label, 1, request, |_, response| {
        response.member_epoch = response.member_epoch.signum();
        let topics = response.assignment.iter_mut().flat_map(|it| &mut it.topic_partitions);
        topics.for_each(|topic| topic.partitions.fill(0));
    });
    answer.unwrap().member_epoch
}

fn inspect(side: &mut Side, state: &str, group: &GroupId) {
    let request = description(group).with_include_authorized_operations(true);
    side.ask_tidied(&format!("describe {state}"), 1, &request, |_, response| {
        for group in &mut response.groups {
            (group.group_epoch, group.assignment_epoch) =
                (group.group_epoch.signum(), group.assignment_epoch.signum());
            for member in &mut group.members {
                member.member_epoch = member.member_epoch.signum();
                member.assignment.topic_partitions.iter_mut().for_each(|it| it.partitions.fill(0));
            }
        }
    });
    list(side, &format!("list {state}"), 5, &ListGroupsRequest::default());
}

pub fn share_members(side: &mut Side) {
    let topic = side.topic("read", 2, &[]);
    let group = prepare(side, "pair", &topic);
    let [mut first, mut second] = ["first", "second"].map(|id| Member::new(&group, id, &topic));
    let good = || first.beat.clone();
    for (label, request) in [
        ("no group id", good().with_group_id(GroupId::default())),
        ("no member id", good().with_member_id(text(""))),
        ("blank rack", good().with_rack_id(Some(text("")))),
        ("no subscription", good().with_subscribed_topic_names(None)),
        ("empty subscription", good().with_subscribed_topic_names(Some(Vec::new()))),
        ("bad epoch", good().with_member_epoch(-2)),
        ("heartbeat to no group", good().with_member_epoch(1)),
        ("leave no group", good().with_member_epoch(-1)),
    ] {
        side.ask(label, &request);
    }
    inspect(side, "unknown", &group);
    side.ask("describe nameless", &description(&GroupId::default()));

    first.beat.rack_id = Some(text("rack"));
    first.beat.member_epoch = send(side, "first joins", &first.beat);
    first.await_partitions(&mut side.client, 2);
    send(side, "full", &first.beat);
    send(side, "steady", &first.beat.clone().with_subscribed_topic_names(None));
    side.ask("newer epoch", &first.beat.clone().with_member_epoch(99));
    side.ask("stranger", &second.beat.clone().with_member_epoch(1));
    side.ask("stranger leaves", &second.leave_request());
    inspect(side, "alone", &group);
    second.await_partitions(&mut side.client, 1);
    first.await_partitions(&mut side.client, 1);
    inspect(side, "pair", &group);
    list(
        side,
        "list type",
        5,
        &ListGroupsRequest::default().with_types_filter(vec![text("Share")]),
    );

    side.ask("as classic", &DescribeGroupsRequest::default().with_groups(vec![group.clone()]));
    side.ask("as consumer", &consumer::description(&group));
    side.ask("consumer joins", &Consumer::new(&group, "other", &[&topic]).next);
    side.ask("classic join", &join(&group, "", &["a"]));
    side.ask("classic heartbeat", &heartbeat(&group, 1, "first"));
    side.ask("classic sync", &sync(&group, 1, "first", &[]));
    side.ask("classic leave", &leave(&group, "first", 5));
    side.ask("commit", &commit(&group, &topic));
    side.ask("fetch offsets", &crate::acls::table::offsets(&group, Some(&topic.name), 9));
    let classic = side.group("classic");
    side.client.call(&commit(&classic, &topic));
    side.ask("join a classic group", &Member::new(&classic, "first", &topic).beat);
    side.ask("describe classic", &description(&classic));

    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    side.ask("delete in use", &deletion);
    side.ask("first leaves", &first.leave_request());
    side.client.call(&second.leave_request());
    inspect(side, "empty", &group);
    side.ask("delete", &deletion);
    inspect(side, "deleted", &group);
}

/// Either broker may give a run of records in several parts.
fn fetch(side: &mut Side, label: &str, version: i16, request: &ShareFetchRequest) {
    side.ask_tidied(label, version, request, |_, response| {
        for partition in response.responses.iter_mut().flat_map(|it| &mut it.partitions) {
            partition.acquired_records.dedup_by(|next, last| {
                let is_one = (last.last_offset + 1, last.delivery_count)
                    == (next.first_offset, next.delivery_count);
                last.last_offset = if is_one { next.last_offset } else { last.last_offset };
                is_one
            });
        }
    });
}

/// Opens the member's session, with time for the partition's leader to load its state.
fn open(side: &mut Side, member: &mut Member) {
    side.client.call(&member.fetch_request(&[]).with_max_wait_ms(1000));
}

pub fn share_deliveries(side: &mut Side) {
    let topic = side.topic("read", 1, &[]);
    let group = prepare(side, "workers", &topic);
    let [mut first, mut second] = ["first", "second"].map(|id| Member::new(&group, id, &topic));
    first.await_partitions(&mut side.client, 1);
    open(side, &mut first);
    let mut batches = (0..).map(|number: i64| {
        tailrace_kit::batches::timed(
            tailrace_engine::Compression::None,
            &[1_700_000_000_000 + number; 4],
        )
    });
    let mut produce =
        |side: &mut Side| side.client.produce(&topic, 0, batches.next().unwrap()).unwrap();
    let patient = |request: ShareFetchRequest| request.with_max_wait_ms(10_000);

    fetch(side, "nothing", 2, &first.fetch_request(&[]));
    (0..3).for_each(|_| _ = produce(side));
    fetch(side, "whole batch", 1, &patient(first.fetch_request(&[])).with_max_records(2));
    let strict = patient(second.fetch_request(&[])).with_share_acquire_mode(1).with_max_records(4);
    fetch(side, "record limit", 2, &strict);
    side.ask_in(
        "each its own",
        1,
        &first.ack_request(&[(0, 3, &[ACCEPT, RELEASE, REJECT, ACCEPT])]),
    );
    fetch(side, "released", 2, &patient(first.fetch_request(&[])).with_max_records(1));
    side.ask("renew", &first.ack_request(&[(1, 1, &[RENEW])]));
    let renewal =
        |member: &mut Member| member.fetch_request(&[(1, 1, &[RENEW])]).with_is_renew_ack(true);
    fetch(
        side,
        "renew in a fetch",
        2,
        &renewal(&mut first).with_min_bytes(0).with_max_bytes(0).with_max_records(0),
    );
    side.ask(
        "unannounced renewal",
        &first.ack_request(&[(1, 1, &[RENEW])]).with_is_renew_ack(false),
    );
    let refusals: [(_, &[Ack<'_>]); 8] = [
        ("another's", &[(4, 7, &[ACCEPT])]),
        ("twice", &[(3, 3, &[ACCEPT])]),
        ("never acquired", &[(50, 51, &[ACCEPT])]),
        ("backwards", &[(1, 0, &[ACCEPT])]),
        ("out of order", &[(3, 3, &[ACCEPT]), (1, 1, &[ACCEPT])]),
        ("no type", &[(1, 1, &[])]),
        ("unknown type", &[(1, 1, &[9])]),
        ("too few types", &[(1, 3, &[ACCEPT, ACCEPT])]),
    ];
    for (label, acks) in refusals {
        side.ask(&format!("refuse {label}"), &first.ack_request(acks));
    }
    side.ask("before the start", &first.ack_request(&[(0, 0, &[ACCEPT])]));
    side.sweep("lag", 0, &offsets_request(&group, None));
    fetch(side, "accept and fetch", 2, &patient(first.fetch_request(&[(1, 1, &[ACCEPT])])));
    fetch(side, "refuse in a fetch", 2, &first.fetch_request(&[(4, 4, &[ACCEPT])]));

    let closing = second.ack_request(&[(4, 5, &[ACCEPT])]).with_share_session_epoch(-1);
    side.ask("close", &closing);
    fetch(side, "after the close", 2, &patient(first.fetch_request(&[])));
    fetch(
        side,
        "close by a fetch",
        2,
        &first.fetch_request(&[(6, 11, &[ACCEPT])]).with_share_session_epoch(-1),
    );
    side.ask("done", &offsets_request(&group, None));
}

pub fn share_sessions(side: &mut Side) {
    let (topic, missing) = (side.topic("read", 1, &[]), side.missing_topic());
    let group = prepare(side, "workers", &topic);
    let mut member = Member::new(&group, "member", &topic);
    member.await_partitions(&mut side.client, 1);
    let (opening, ack) = (member.fetch_request(&[]), member.ack_request(&[(0, 0, &[ACCEPT])]));
    for (label, request) in [
        ("no group id", opening.clone().with_group_id(None)),
        ("no member id", opening.clone().with_member_id(None)),
        ("long member id", opening.clone().with_member_id(Some(text(&"m".repeat(37))))),
        ("no session", opening.clone().with_share_session_epoch(1)),
        ("close no session", opening.clone().with_share_session_epoch(-1)),
        (
            "open and acknowledge",
            member.fetch_request(&[(0, 0, &[ACCEPT])]).with_share_session_epoch(0),
        ),
    ] {
        side.ask(&format!("fetch with {label}"), &request);
    }
    side.ask("acknowledge with no session", &ack);
    side.ask("acknowledge to open", &ack.clone().with_share_session_epoch(0));
    side.ask("acknowledge with no member id", &ack.clone().with_member_id(None));

    member.session_epoch = 0;
    open(side, &mut member);
    side.ask("fetch in another epoch", &opening.clone().with_share_session_epoch(9999));
    side.ask("acknowledge in another epoch", &ack.with_share_session_epoch(9999));
    side.ask("refuse with nothing acquired", &member.ack_request(&[(0, 0, &[ACCEPT])]));
    let forgotten = share_fetch_request::ForgottenTopic::default()
        .with_topic_id(topic.id)
        .with_partitions(vec![0]);
    side.client.produce(&topic, 0, batch(&["a"])).unwrap();
    side.ask(
        "forget",
        &member
            .fetch_request(&[])
            .with_topics(Vec::new())
            .with_forgotten_topics_data(vec![forgotten]),
    );
    side.ask("renew and fetch", &member.fetch_request(&[]).with_is_renew_ack(true));

    let mut lost = Member::new(&group, "lost", &missing);
    side.ask("refuse a fetch of a missing topic", &lost.fetch_request(&[]));
    side.ask("refuse to acknowledge in a missing topic", &lost.ack_request(&[(0, 0, &[ACCEPT])]));
}

pub fn share_offsets(side: &mut Side) {
    let (topic, other, missing) =
        (side.topic("read", 2, &[]), side.topic("other", 1, &[]), side.missing_topic());
    let group = prepare(side, "moved", &topic);
    side.client.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    let inspect = |side: &mut Side, label: &str| {
        side.sweep(&format!("all {label}"), 0, &offsets_request(&group, None));
        side.sweep(
            &format!("named {label}"),
            0,
            &offsets_request(&group, Some((&topic.name, &[0, 1]))),
        );
    };
    inspect(side, "before");
    side.ask("forget in no group", &forget_request(&group, &topic.name));
    side.ask("reset", &reset_request(&group, &topic.name, &[(0, 1)]));
    eventually("Kafka has noted the state", || offsets(&mut side.client, &group).ok()?.pop());
    inspect(side, "after a reset");
    side.ask("describe missing", &offsets_request(&group, Some((&missing.name, &[0]))));
    side.ask("reset missing", &reset_request(&group, &missing.name, &[(0, 1)]));
    side.ask("reset missing partition", &reset_request(&group, &topic.name, &[(7, 1)]));
    side.ask("forget missing", &forget_request(&group, &missing.name));
    side.ask("forget unread", &forget_request(&group, &other.name));
    let nameless = GroupId::default();
    side.ask("reset nameless", &reset_request(&nameless, &topic.name, &[(0, 1)]));
    side.ask("forget nameless", &forget_request(&nameless, &topic.name));

    let mut member = Member::new(&group, "member", &topic);
    member.await_partitions(&mut side.client, 2);
    side.ask("reset in use", &reset_request(&group, &topic.name, &[(0, 2)]));
    side.ask("forget in use", &forget_request(&group, &topic.name));
    side.client.call(&member.leave_request());
    side.ask("forget", &forget_request(&group, &topic.name));
    inspect(side, "forgotten");

    let classic = side.group("classic");
    side.client.call(&commit(&classic, &topic));
    side.ask("reset classic", &reset_request(&classic, &topic.name, &[(0, 1)]));
    side.ask("forget classic", &forget_request(&classic, &topic.name));
}

pub fn share_states(side: &mut Side) {
    let (topic, missing) = (side.topic("read", 1, &[]), side.missing_topic());
    let group = prepare(side, "stored", &topic);
    let (state, lost) = (StateOf::new(&group, &topic), StateOf::new(&group, &missing));
    side.ask_tidied("find", 6, &state.find(), |_, response| {
        response.coordinators[0].key = text("key")
    });
    side.ask_tidied("find too early", 5, &state.find(), |_, response| {
        response.coordinators[0].key = text("key")
    });
    side.sweep("summary of none", 0, &state.summary());
    side.ask("read none", &state.read(0));
    side.ask("write none", &state.write((1, 0), 0, &[]));
    side.ask("delete none", &state.delete());
    side.ask("initialize missing", &lost.initialize(1, 0));
    side.ask("read missing", &lost.read(0));
    side.ask("summary of missing", &lost.summary());
    side.ask("delete missing", &lost.delete());

    side.ask("initialize", &state.initialize(3, 5));
    side.ask("initialize again", &state.initialize(2, 5));
    side.ask("read", &state.read(2));
    side.ask_in("write", 0, &state.write((3, 2), 5, &[(5, 9, 0, 1)]));
    let mut more = state.write((3, 2), 6, &[(7, 8, 2, 1), (10, 10, 4, 2)]);
    more.topics[0].partitions[0].delivery_complete_count = 3;
    side.ask("write more", &more);
    side.ask("old leader writes", &state.write((3, 1), 9, &[]));
    side.ask("old leader reads", &state.read(1));
    side.ask("old state", &state.write((2, 2), 9, &[]));
    side.ask("read again", &state.read(2));
    side.sweep("summary", 0, &state.summary());
    side.ask("delete", &state.delete());
    side.ask("summary of deleted", &state.summary());
}

//! Scripts for the membership of groups.

use bytes::Bytes;
use kafka_protocol::ResponseError::RebalanceInProgress;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::eventually;

use super::side::{Side, text};

/// Waits until groups can be served. Kafka must first create and load its offsets topic.
pub fn await_coordinator(side: &mut Side) {
    let group = side.group("probe");
    eventually("the coordinator has loaded", || {
        side.client.call_version(&FindCoordinatorRequest::default().with_key(group.0.clone()), 3);
        let fetch = OffsetFetchRequest::default().with_group_id(group.clone());
        (side.client.call_version(&fetch, 7).error_code == 0).then_some(())
    });
}

pub fn join(group: &GroupId, member: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default()
            .with_name(text(name))
            .with_metadata(format!("likes {name}").into())
    };
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_member_id(text(member))
        .with_session_timeout_ms(120_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("script"))
        .with_protocols(protocols.iter().map(protocol).collect())
}

pub fn sync(group: &GroupId, generation: i32, member: &str, to: &[&str]) -> SyncGroupRequest {
    let share = |(position, member): (usize, &&str)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(member))
            .with_assignment(Bytes::from(format!("share {position}")))
    };
    SyncGroupRequest::default()
        .with_group_id(group.clone())
        .with_generation_id(generation)
        .with_member_id(text(member))
        .with_assignments(to.iter().enumerate().map(share).collect())
}

pub fn leave(group: &GroupId, member: &str, version: i16) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(group.clone());
    match version {
        ..3 => request.with_member_id(text(member)),
        _ => request.with_members(vec![MemberIdentity::default().with_member_id(text(member))]),
    }
}

pub fn heartbeat(group: &GroupId, generation: i32, member: &str) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_generation_id(generation)
        .with_member_id(text(member))
}

/// Joins an empty group, with the second request that newer versions need, and returns the id.
pub fn enter(side: &mut Side, alias: &str, version: i16, request: JoinGroupRequest) -> StrBytes {
    let first = side.ask_in(&format!("{alias} joins"), version, &request).unwrap();
    side.alias(&first.member_id, alias);
    if first.error_code != 0 {
        let request = request.with_member_id(first.member_id.clone());
        side.ask_in(&format!("{alias} joins with its id"), version, &request);
    }
    first.member_id
}

fn inspect(side: &mut Side, state: &str, group: &GroupId) {
    let describe = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
    side.sweep(&format!("describe {state}"), 0, &describe);
    for version in side.versions::<ListGroupsRequest>() {
        list(side, &format!("list {state}"), version, &ListGroupsRequest::default());
    }
}

pub fn list(side: &mut Side, label: &str, version: i16, request: &ListGroupsRequest) {
    side.ask_tidied(label, version, request, |side, response| {
        response.groups.retain(|group| side.owns(&group.group_id));
    });
}

pub fn coordinators(side: &mut Side) {
    await_coordinator(side);
    let group = side.group("unknown");
    let find = |version, kind, key: &str| {
        let request = FindCoordinatorRequest::default().with_key_type(kind);
        match version {
            ..4 => request.with_key(text(key)),
            _ => request.with_coordinator_keys(vec![text(key), text("other")]),
        }
    };
    for version in side.versions::<FindCoordinatorRequest>() {
        side.ask_in("find", version, &find(version, 0, &group));
        side.ask_in("find nameless", version, &find(version, 0, ""));
    }
    side.ask("find bad type", &find(6, 9, "x"));
    side.ask("find bad share", &find(6, 2, "x"));
    eventually("Kafka has made its transaction topic", || {
        let code = side.client.call(&find(6, 1, "x")).coordinators[0].error_code;
        (code != kafka_protocol::ResponseError::CoordinatorNotAvailable.code()).then_some(())
    });
    side.ask("find transaction", &find(6, 1, "x"));

    for (label, group) in [("unknown", group), ("nameless", GroupId::default())] {
        inspect(side, label, &group);
        side.sweep(&format!("join {label}"), 0, &join(&group, "nobody", &["a"]));
        side.sweep(&format!("sync {label}"), 0, &sync(&group, 1, "nobody", &[]));
        side.sweep(&format!("heartbeat {label}"), 0, &heartbeat(&group, 1, "nobody"));
        for version in side.versions::<LeaveGroupRequest>() {
            side.ask_in(&format!("leave {label}"), version, &leave(&group, "nobody", version));
        }
    }
}

pub fn joining(side: &mut Side) {
    await_coordinator(side);
    for version in side.versions::<JoinGroupRequest>() {
        let group = side.group(&format!("g{version}"));
        let member = enter(side, "first", version, join(&group, "", &["a", "b"]));
        let older = version.min(5);
        if version == older {
            side.ask_in("sync", older, &sync(&group, 1, &member, &[&member]));
            side.ask_in("leave", older, &leave(&group, &member, older));
            side.ask_in("leave again", older, &leave(&group, &member, older));
        }
    }

    let group = side.group("strict");
    let new = || join(&group, "", &["a"]);
    side.sweep("short session", 0, &new().with_session_timeout_ms(1));
    side.sweep("long session", 0, &new().with_session_timeout_ms(i32::MAX));
    side.sweep("no protocols", 0, &join(&group, "", &[]));
    side.sweep("no type", 0, &new().with_protocol_type(text("")));
    let member = enter(side, "strict", 9, new());
    side.sweep("other type", 0, &new().with_protocol_type(text("other")));
    side.sweep("other protocol", 0, &join(&group, "", &["z"]));
    side.sweep("unknown member", 0, &join(&group, "nobody", &["a"]));
    side.sweep("repeated join", 0, &join(&group, &member, &["a"]));
    side.sweep("sync old generation", 0, &sync(&group, 0, &member, &[]));
    side.sweep("sync stranger", 0, &sync(&group, 1, "nobody", &[]));
    let plain = sync(&group, 1, &member, &[]);
    side.ask("sync other protocol", &plain.clone().with_protocol_name(Some(text("z"))));
    side.ask("sync other type", &plain.clone().with_protocol_type(Some(text("other"))));
    side.sweep("sync without a share", 0, &plain);
    side.sweep("heartbeat", 0, &heartbeat(&group, 1, &member));
    side.sweep("heartbeat old generation", 0, &heartbeat(&group, 0, &member));
    side.sweep("heartbeat stranger", 0, &heartbeat(&group, 1, "nobody"));
}

pub fn rebalancing(side: &mut Side) {
    await_coordinator(side);
    let group = side.group("pair");
    let first = enter(side, "first", 9, join(&group, "", &["a", "b"]));
    inspect(side, "completing", &group);
    side.ask("heartbeat completing", &heartbeat(&group, 1, &first));
    side.ask("sync alone", &sync(&group, 1, &first, &[&first]));
    inspect(side, "stable", &group);
    let describe = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
    side.sweep("operations", 3, &describe.with_include_authorized_operations(true));
    for filter in ["Stable", "stable", "Empty", "nonsense"] {
        let request = ListGroupsRequest::default().with_states_filter(vec![text(filter)]);
        list(side, &format!("list state {filter}"), 5, &request);
    }
    for filter in ["Classic", "consumer", "nonsense"] {
        let request = ListGroupsRequest::default().with_types_filter(vec![text(filter)]);
        list(side, &format!("list type {filter}"), 5, &request);
    }

    let second = side.ask("second asks for an id", &join(&group, "", &["b"])).member_id;
    side.alias(&second, "second");
    let mut other = side.connect();
    let waiting = other.send(&join(&group, &second, &["b"]));
    eventually("the rebalance begins", || {
        let code = side.client.call(&heartbeat(&group, 1, &first)).error_code;
        (code == RebalanceInProgress.code()).then_some(())
    });
    inspect(side, "preparing", &group);
    side.ask("sync preparing", &sync(&group, 1, &first, &[]));
    side.ask("first rejoins", &join(&group, &first, &["a", "b"]));
    side.note("second joins", 9, other.receive::<JoinGroupRequest>(waiting));
    let waiting = other.send(&sync(&group, 2, &second, &[]));
    side.ask("leader syncs", &sync(&group, 2, &first, &[&first, &second]));
    side.note("follower syncs", 5, other.receive::<SyncGroupRequest>(waiting));
    side.ask("follower repeats its join", &join(&group, &second, &["b"]));
    inspect(side, "pair", &group);

    side.ask("leader leaves", &leave(&group, &first, 5));
    side.ask("heartbeat after leave", &heartbeat(&group, 2, &second));
    side.ask("second leads", &join(&group, &second, &["b"]));
    side.ask("last leaves", &leave(&group, &second, 5));
    inspect(side, "empty", &group);
    enter(side, "third", 9, join(&group, "", &["c"]));
}

pub fn static_members(side: &mut Side) {
    await_coordinator(side);
    for version in [5, 8, 9] {
        let group = side.group(&format!("static{version}"));
        let instance = Some(text("host"));
        let join =
            |member: &str| join(&group, member, &["a"]).with_group_instance_id(instance.clone());
        let sync = |member: &str| {
            sync(&group, 1, member, &[member]).with_group_instance_id(instance.clone())
        };
        let beat =
            |member: &str| heartbeat(&group, 1, member).with_group_instance_id(instance.clone());
        let label = |step: &str| format!("{step} after join {version}");

        let old = enter(side, "old", version, join(""));
        side.ask(&label("sync"), &sync(&old));
        let new = enter(side, "new", version, join(""));
        side.ask(&label("new syncs"), &sync(&new));
        side.ask(&label("new beats"), &beat(&new));
        side.ask(&label("old beats"), &beat(&old));
        side.ask(&label("old syncs"), &sync(&old));
        side.ask_in("old rejoins", version, &join(&old));
        side.ask(&label("stranger beats"), &beat(&new).with_group_instance_id(Some(text("x"))));
        inspect(side, &label("static"), &group);

        for (step, member, instance) in
            [("old leaves", &*old, "host"), ("stranger leaves", "", "x"), ("removed", "", "host")]
        {
            let mut request = leave(&group, member, 5);
            request.members[0].group_instance_id = Some(text(instance));
            side.ask(&label(step), &request);
        }
        side.ask(&label("removed beats"), &beat(&new));
    }
}

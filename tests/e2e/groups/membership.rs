//! FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends, outcome};

use super::calls::Group;

on_both_backends!(
    every_version_finds_this_broker,
    other_kinds_of_coordinator_are_refused,
    every_version_joins_syncs_heartbeats_and_leaves,
    second_member_rebalances_the_group,
    bad_requests_get_kafkas_errors,
    static_leader_returns_without_a_rebalance_and_fences_its_old_self,
    silent_member_is_evicted,
);

fn every_version_finds_this_broker(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = Group::new(&broker).client;
    for version in client.versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        let found = if version < 4 {
            let it = client.call_version(&request.with_key("a".into()), version);
            (it.error_code, format!("{}:{}", it.host, it.port))
        } else {
            let request = request.with_coordinator_keys(vec!["a".into(), "b".into()]);
            let it = client.call_version(&request, version).coordinators.remove(1);
            assert_eq!(it.key.as_str(), "b");
            (it.error_code, format!("{}:{}", it.host, it.port))
        };
        assert_eq!(found, (0, broker.address().to_owned()), "v{version}");
    }
}

fn other_kinds_of_coordinator_are_refused(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    for (key_type, code) in [(2, InvalidRequest), (9, InvalidRequest)] {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec!["a".into()]);
        let found = broker.client().call(&request.with_key_type(key_type)).coordinators.remove(0);
        assert_eq!((found.error_code, found.node_id.0, found.port), (code.code(), -1, -1));
    }
}

fn every_version_joins_syncs_heartbeats_and_leaves(backend: Backend) {
    let broker = TestBroker::any(backend);
    let groups: Vec<_> = (broker.client().versions::<JoinGroupRequest>())
        .map(|version| (version, Group::new(&broker)))
        .collect();
    // At once, because each waits out the initial delay.
    std::thread::scope(|scope| {
        for (version, group) in groups {
            scope.spawn(move || live_once(group, version));
        }
    });
}

/// The other requests go in `version` too, or in their highest.
fn live_once(mut group: Group, version: i16) {
    let mut joined = group.client.call_version(&group.join_request(&"".into()), version);
    if version >= 4 {
        assert_eq!((joined.error_code, joined.generation_id), (MemberIdRequired.code(), -1));
        assert_eq!(joined.protocol_name.is_none(), version >= 7);
        joined = group.client.call_version(&group.join_request(&joined.member_id), version);
    }
    let member = joined.member_id;
    assert!(member.starts_with("tailrace-tests-"), "{member}");
    assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &member));
    assert_eq!(joined.protocol_name.as_deref(), Some("range"));
    assert_eq!(joined.protocol_type.as_deref(), (version >= 7).then_some("consumer"));
    assert_eq!(joined.members[0].metadata, group.subscription);

    let sync = group.sync_request(&member, 1, &[(&member, "mine")]);
    let synced = group.client.call_version(&sync, version.min(5));
    assert_eq!((synced.error_code, synced.assignment), (0, "mine".into()));
    assert_eq!(synced.protocol_name.as_deref(), (version >= 5).then_some("range"));
    let heartbeat = group.heartbeat_request(&member, 1);
    assert_eq!(group.client.call_version(&heartbeat, version.min(4)).error_code, 0);
    assert_eq!(group.leave(&member, version.min(5)), Ok(()));
    assert_eq!(group.leave(&member, version.min(5)), Err(UnknownMemberId));
    assert_eq!(group.state(), "Empty");
}

fn second_member_rebalances_the_group(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut one = Group::new(&broker);
    let (a, mut two) = (one.form(), Group::at(&broker, &one.id));
    let b = two.invitation();
    let joining = two.client.send(&two.join_request(&b));
    let told = eventually("the first member is told", || one.heartbeat(&a, 1).err());
    assert_eq!((told, one.sync(&a, 1, &[])), (RebalanceInProgress, Err(RebalanceInProgress)));
    assert_eq!(one.state(), "PreparingRebalance");

    let leader = one.client.call(&one.join_request(&a));
    let follower = two.client.receive::<JoinGroupRequest>(joining);
    assert_eq!((leader.generation_id, leader.members.len()), (2, 2));
    assert_eq!((follower.generation_id, &follower.leader, follower.members.len()), (2, &a, 0));
    assert_eq!((one.state().as_str(), one.heartbeat(&a, 2)), ("CompletingRebalance", Ok(())));

    let syncing = two.client.send(&two.sync_request(&b, 2, &[]));
    assert!(two.client.stays_silent());
    assert_eq!(one.sync(&a, 2, &[(&b, "all")]), Ok("".into()));
    assert_eq!(two.client.receive::<SyncGroupRequest>(syncing).assignment, "all");
    assert_eq!(one.leave(&a, 5), Ok(()));
    assert_eq!(two.heartbeat(&b, 2), Err(RebalanceInProgress));
}

fn bad_requests_get_kafkas_errors(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut group, stranger) = (Group::new(&broker), "stranger".into());
    assert_eq!(group.heartbeat(&stranger, 1), Err(UnknownMemberId));
    assert_eq!(group.sync(&stranger, 1, &[]), Err(UnknownMemberId));
    assert_eq!(group.leave(&stranger, 5), Err(UnknownMemberId));

    let member = group.form();
    let join = || group.join_request(&"".into());
    let joins = [
        (join().with_group_id(GroupId::default()), InvalidGroupId),
        (join().with_session_timeout_ms(5_999), InvalidSessionTimeout),
        (join().with_session_timeout_ms(1_800_001), InvalidSessionTimeout),
        (join().with_protocol_type("connect".into()), InconsistentGroupProtocol),
        (join().with_protocols(Vec::new()), InconsistentGroupProtocol),
        (join().with_member_id(stranger), UnknownMemberId),
    ];
    for (request, code) in joins {
        assert_eq!(outcome(group.client.call(&request).error_code, ()), Err(code));
    }
    for name in [None, Some("sticky".into())] {
        let request = group.sync_request(&member, 1, &[]).with_protocol_name(name);
        assert_eq!(group.client.call(&request).error_code, InconsistentGroupProtocol.code());
    }
    assert_eq!(group.sync(&member, 2, &[]), Err(IllegalGeneration));
    assert_eq!(group.heartbeat(&member, 2), Err(IllegalGeneration));
    assert_eq!(group.heartbeat(&member, 1), Ok(()));
}

fn static_leader_returns_without_a_rebalance_and_fences_its_old_self(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut group = Group::new(&broker);
    let join = group.join_request(&"".into()).with_group_instance_id(Some("one".into()));
    let first = group.client.call(&join).member_id;
    group.sync(&first, 1, &[(&first, "kept")]).unwrap();

    let second = group.client.call_version(&join, 8);
    assert_eq!((second.generation_id, &second.leader, second.members.len()), (1, &first, 0));
    let third = group.client.call_version(&join, 9);
    assert_eq!(
        (third.generation_id, &third.leader, third.skip_assignment),
        (1, &third.member_id, true)
    );
    assert_eq!(third.members[0].group_instance_id, join.group_instance_id);
    assert_eq!(group.sync(&third.member_id, 1, &[]), Ok("kept".into()));
    let stale = group.heartbeat_request(&first, 1).with_group_instance_id(Some("one".into()));
    assert_eq!(group.client.call(&stale).error_code, FencedInstanceId.code());
}

fn silent_member_is_evicted(backend: Backend) {
    let settings =
        [("group.min.session.timeout.ms", "1"), ("group.initial.rebalance.delay.ms", "0")];
    let broker = TestBroker::embedded(backend, &settings);
    let mut group = Group::new(&broker);
    let join = group.join_request(&"".into()).with_session_timeout_ms(50);
    let joined = group.client.call_version(&join, 3);
    assert_eq!(joined.generation_id, 1);
    eventually("the group is empty", || (group.state() == "Empty").then_some(()));
    assert_eq!(group.heartbeat(&joined.member_id, 1), Err(UnknownMemberId));
}

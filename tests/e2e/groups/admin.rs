//! ListGroups, DescribeGroups and DeleteGroups.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use tailrace_kit::{Backend, TestBroker, on_both_backends};

use super::calls::{Group, noted};

on_both_backends!(
    every_version_lists_and_filters,
    every_version_describes,
    every_version_deletes_only_a_group_without_members,
);

fn every_version_lists_and_filters(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let (mut live, mut simple) = (Group::new(&broker), Group::new(&broker));
    live.form();
    simple.commit(&topic, 1).unwrap();
    let versions = client.versions::<ListGroupsRequest>();
    let mut list = |states: &[&'static str], types: &[&'static str], version| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|&it| it.into()).collect())
            .with_types_filter(types.iter().map(|&it| it.into()).collect());
        let groups = client.call_version(&request, version).groups;
        let ours = [&live.id, &simple.id].map(|id| groups.iter().find(|it| it.group_id == *id));
        (ours.into_iter().flatten())
            .map(|it| format!("{}/{}/{}", it.protocol_type, it.group_state, it.group_type))
            .collect::<Vec<_>>()
    };
    for version in versions {
        let expected = match version {
            ..4 => ["consumer//", "//"],
            4 => ["consumer/Stable/", "/Empty/"],
            _ => ["consumer/Stable/classic", "/Empty/classic"],
        };
        assert_eq!(list(&[], &[], version), expected);
    }
    assert_eq!(list(&["STABLE", "nonsense"], &[], 4), ["consumer/Stable/"]);
    assert_eq!(list(&["empty"], &["Classic"], 5), ["/Empty/classic"]);
    assert!(list(&[], &["consumer"], 5).is_empty());
}

fn every_version_describes(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut group, mut absent) = (Group::new(&broker), Group::new(&broker));
    let member_id = group.form();
    for version in group.client.versions::<DescribeGroupsRequest>() {
        let it = group.describe(version);
        let names = [&it.group_state, &it.protocol_type, &it.protocol_data].map(|it| it.as_str());
        assert_eq!((it.error_code, names), (0, ["Stable", "consumer", "range"]));
        assert_eq!(it.authorized_operations, if version >= 3 { 3400 } else { i32::MIN });
        let member = &it.members[0];
        assert_eq!((&member.member_id, &member.member_metadata), (&member_id, &group.subscription));
        assert_eq!((&*member.client_id, &*member.client_host), ("tailrace-tests", "/127.0.0.1"));
        assert_eq!(member.member_assignment, "all");

        let it = absent.describe(version);
        let code = if version >= 6 { GroupIdNotFound.code() } else { 0 };
        assert_eq!((it.error_code, it.group_state.as_str()), (code, "Dead"));
    }
}

fn every_version_deletes_only_a_group_without_members(backend: Backend) {
    let (broker, client, topic) = TestBroker::with_topic(backend, 1);
    let (mut live, mut simple) = (Group::new(&broker), Group::new(&broker));
    let member = live.form();
    for version in client.versions::<DeleteGroupsRequest>() {
        assert_eq!(live.delete(version), Err(NonEmptyGroup));
        simple.commit(&topic, 1).unwrap();
        assert_eq!((simple.delete(version), simple.offsets()), (Ok(()), noted(&[])));
        assert_eq!(simple.delete(version), Err(GroupIdNotFound));
    }
    live.leave(&member, 5).unwrap();
    assert_eq!((live.delete(2), live.state().as_str()), (Ok(()), "Dead"));
}

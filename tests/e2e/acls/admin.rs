//! CreateAcls, DescribeAcls and DeleteAcls, and the fields that list a caller's rights.

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation, SecurityDisabled};
use kafka_protocol::messages::*;
use tailrace_kit::{Backend, TestBroker, requests};

use super::rig::*;
use super::table::{Answer, commit};

#[test]
fn without_an_authorizer_the_acl_apis_say_so() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let mut client = broker.client();
    let codes = [
        client.call(&creation(&[on_cluster(ALL)])).codes(),
        client.call(&description(every_acl())).codes(),
        client.call(&deletion(every_acl())).codes(),
    ];
    assert_eq!(codes.map(Vec::from_iter), [[SecurityDisabled.code()]; 3]);
}

#[test]
fn bad_acl_is_refused_and_its_neighbours_are_created() {
    let mut rig = Rig::start(Backend::Epoll);
    let good = || allow(READ, TOPIC, "t");
    let acls = [
        good(),
        good().with_operation(ANY),
        good().with_resource_type(0),
        good().with_resource_pattern_type(MATCH),
        good().with_permission_type(9),
        good().with_principal("alice".into()),
        good().with_host("10.0.0.0/40".into()),
        allow(READ, TOPIC, ""),
        allow(READ, TOPIC, &"t".repeat(1025)),
        allow(ALTER, CLUSTER, "other"),
        good(),
    ];
    let results = rig.root.call(&creation(&acls)).results;
    let codes: Vec<_> = results.iter().map(|it| it.error_code).collect();
    assert_eq!(codes, [&[0][..], &[InvalidRequest.code(); 9], &[0]].concat());
    assert_eq!(count(&mut rig.root), 1);
}

#[test]
fn request_over_the_limit_changes_nothing() {
    let Rig { root, .. } = &mut Rig::start(Backend::Epoll);
    let acls: Vec<_> = (0..10_001).map(|it| allow(READ, TOPIC, &it.to_string())).collect();
    assert_eq!(root.call(&creation(&acls)).codes(), [PolicyViolation.code()].into());
    assert_eq!(count(root), 0);
    acls.chunks(10_000).for_each(|acls| create(root, acls));
    assert_eq!(root.call(&deletion(every_acl())).codes(), [PolicyViolation.code()].into());
    assert_eq!(count(root), 10_001);
}

#[test]
fn authorized_operations_are_the_callers_own() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let (topic, group) = (root.create_topic(1, &[]), GroupId("g".into()));
    root.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec!["g".into()]));
    tailrace_kit::eventually("the group exists", || {
        root.call(&commit(&group, &topic)).codes().is_empty().then_some(())
    });
    create(root, &[allow(WRITE, TOPIC, &topic.name), allow(READ, GROUP, "g"), on_cluster(CREATE)]);
    let bits = |operation: i8| 1 << operation | 1 << DESCRIBE;

    let metadata =
        requests::metadata(&[&topic.name]).with_include_topic_authorized_operations(true);
    assert_eq!(alice.call(&metadata).topics[0].topic_authorized_operations, bits(WRITE));
    let paged = alice.call(&DescribeTopicPartitionsRequest::default());
    assert_eq!(paged.topics[0].topic_authorized_operations, bits(WRITE));
    let groups = DescribeGroupsRequest::default()
        .with_groups(vec![group])
        .with_include_authorized_operations(true);
    assert_eq!(alice.call(&groups).groups[0].authorized_operations, bits(READ));

    let cluster =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    assert_eq!(alice.call(&cluster).cluster_authorized_operations, 0);
    create(root, &[on_cluster(DESCRIBE)]);
    assert_eq!(alice.call(&cluster).cluster_authorized_operations, bits(CREATE));
}

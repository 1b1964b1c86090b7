//! The ACL APIs without an authorizer, and every API with one.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::*;
use tailrace_kit::{Client, eventually, requests};

use super::side::Side;
use crate::acls::rig::*;
use crate::acls::table::{Answer, commit, rows};
use crate::share::calls::{StateOf, id_text};
use crate::transactions::calls::await_coordinator;

pub fn no_authorizer(side: &mut Side) {
    side.sweep("create", 1, &creation(&[on_cluster(ALL)]));
    side.sweep("describe", 1, &description(every_acl()));
    side.sweep("delete", 1, &deletion(every_acl()));
}

/// Kafka's broker hears of a change after its controller has confirmed it.
fn replace_acls(root: &mut Client, acls: &[AclCreation]) {
    delete_all(root);
    eventually("the ACLs are gone", || (count(root) == 0).then_some(()));
    create(root, acls);
    eventually("the ACLs are in effect", || (count(root) == acls.len()).then_some(()));
}

/// `side` is connected as a super user.
pub fn with_authorizer(side: &mut Side, sasl_address: &str) {
    manage(side);
    let mut alice = log_in(sasl_address, "alice");
    rights(side, &mut alice);
    table(side, &mut alice, sasl_address);
}

fn manage(side: &mut Side) {
    replace_acls(&mut side.client, &[]);
    let good = || allow(READ, TOPIC, "ab");
    for (label, acl) in [
        ("no name", allow(READ, TOPIC, "")),
        ("other cluster", allow(ALTER, CLUSTER, "other")),
        ("bare principal", good().with_principal("alice".into())),
        ("bad range", good().with_host("10.0.0.0/40".into())),
    ] {
        side.ask(label, &creation(&[acl]));
    }
    let acls = [
        good(),
        allow(WRITE, TOPIC, "a")
            .with_resource_pattern_type(PREFIXED)
            .with_host("10.0.0.0/8".into()),
        allow(ALL, TOPIC, "*").with_permission_type(DENY).with_principal("Role:x".into()),
        allow(READ, GROUP, "b").with_host("example.org".into()),
    ];
    side.sweep("create", 1, &creation(&acls));
    eventually("the ACLs are in effect", || (count(&mut side.client) == acls.len()).then_some(()));
    let named = |pattern| {
        every_acl().with_resource_name_filter(Some("ab".into())).with_pattern_type_filter(pattern)
    };
    for (label, filter) in [
        ("all", every_acl()),
        ("any pattern", named(ANY)),
        ("matching", named(MATCH)),
        ("none", named(PREFIXED)),
        ("prefixed", every_acl().with_pattern_type_filter(PREFIXED)),
        ("groups", every_acl().with_resource_type_filter(GROUP)),
        ("principal", every_acl().with_principal_filter(Some("Role:x".into()))),
        ("host", every_acl().with_host_filter(Some("*".into()))),
        ("operation", every_acl().with_operation(READ)),
        ("denials", every_acl().with_permission_type(DENY)),
    ] {
        side.ask(&format!("describe {label}"), &description(filter));
    }
    side.ask("delete none", &deletion(named(PREFIXED)));
    side.ask("delete matching", &deletion(named(MATCH)));
}

/// The answers to a caller who has some rights, but not all that it asks for.
fn rights(side: &mut Side, alice: &mut Client) {
    let (topic, group) = (side.topic("seen", 1, &[]), side.group("seen"));
    let (missing, new) = (side.missing_topic(), side.name("new"));
    eventually("the group exists", || {
        side.client
            .call(&FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]));
        side.client.call(&commit(&group, &topic)).codes().is_empty().then_some(())
    });
    await_coordinator(&mut side.client);
    let acls = [
        allow(ALTER, TOPIC, &topic.name),
        allow(DESCRIBE, TOPIC, &missing.name),
        allow(CREATE, TOPIC, &new),
        allow(READ, GROUP, &group),
        on_cluster(CLUSTER_ACTION),
    ];
    replace_acls(&mut side.client, &acls);
    std::mem::swap(&mut side.client, alice);
    let metadata = requests::metadata(&[&topic.name, &missing.name, &new])
        .with_include_topic_authorized_operations(true);
    side.sweep("metadata", 8, &metadata);
    side.ask("auto-create", &metadata.with_allow_auto_topic_creation(true));
    side.ask("all topics", &MetadataRequest::default().with_topics(None));
    side.ask("all partitions", &DescribeTopicPartitionsRequest::default());
    side.ask(
        "cluster",
        &DescribeClusterRequest::default().with_include_cluster_authorized_operations(true),
    );
    side.ask(
        "group",
        &DescribeGroupsRequest::default()
            .with_groups(vec![group])
            .with_include_authorized_operations(true),
    );
    side.ask("groups", &ListGroupsRequest::default());
    side.ask("fetch", &requests::fetch(&topic, [(0, 0)]));
    side.ask("produce", &requests::produce(&topic, [(0, tailrace_kit::batches::batch(&["a"]))]));
    side.ask("delete missing", &requests::delete_topic(&missing.name, 6));
    let by_id =
        delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(topic.id);
    side.ask(
        "delete by id",
        &DeleteTopicsRequest::default().with_topics(vec![by_id]).with_timeout_ms(30_000),
    );
    side.ask("create topic", &requests::create_topics([requests::new_topic(&new, 1, &[])]));
    side.ask_in("dirs", 2, &DescribeLogDirsRequest::default().with_topics(None));
    std::mem::swap(&mut side.client, alice);
}

/// A denial is compared in full. Other scripts compare successes, so here only their codes are.
fn table(side: &mut Side, alice: &mut Client, sasl_address: &str) {
    let topic = side.topic("t", 1, &[]);
    side.alias(&id_text(&topic), "t");
    StateOf::new(&side.group("probe"), &topic).await_coordinator(&mut side.client);
    for row in rows(&topic) {
        let newest = *row.versions.end();
        // Connecting has asked for the versions already, and Kafka tells a stranger only once.
        if row.key != ApiKey::ApiVersions as i16 {
            let is_served = (row.call)(&mut Client::connect(sasl_address), newest).is_ok();
            side.note(&format!("{} to a stranger", row.label), newest, is_served);
        }
        let acls: Vec<_> = row.needs.iter().map(|it| it.0.clone()).collect();
        for held in 0..acls.len() {
            replace_acls(&mut side.client, &acls[..held]);
            for version in row.versions.clone() {
                let answer = (row.call)(alice, version).unwrap();
                let label = format!("{} with {held}", row.label);
                // These are meant to differ, and the rest of the answer follows from the code.
                if row.label == "ListOffsets as replica" || row.is_by_id() {
                    side.note(&label, version, (*answer).codes().pop_first());
                } else {
                    side.note(&label, version, answer);
                }
            }
        }
        replace_acls(&mut side.client, &acls);
        let answer = (row.call)(alice, newest).unwrap();
        side.note(&format!("{} allowed", row.label), newest, (*answer).codes().pop_first());
    }
}

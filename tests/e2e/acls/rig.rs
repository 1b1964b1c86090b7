//! A broker with ACLs on, its users, and a short way to write an ACL.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use tailrace_kit::{Backend, Client, TestBroker};

use crate::sasl::{handshake, message};

pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 3;
pub const CLUSTER: i8 = 4;
pub const TRANSACTIONAL_ID: i8 = 5;

pub const ANY: i8 = 1;
pub const ALL: i8 = 2;
pub const READ: i8 = 3;
pub const WRITE: i8 = 4;
pub const CREATE: i8 = 5;
pub const DELETE: i8 = 6;
pub const ALTER: i8 = 7;
pub const DESCRIBE: i8 = 8;
pub const CLUSTER_ACTION: i8 = 9;
pub const DESCRIBE_CONFIGS: i8 = 10;
pub const ALTER_CONFIGS: i8 = 11;
pub const IDEMPOTENT_WRITE: i8 = 12;

pub const MATCH: i8 = 2;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;

/// tests/interop/test_differential.py gives Kafka the same. A user's password is its name.
pub const SETTINGS: [(&str, &str); 9] = [
    ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("super.users", "User:ANONYMOUS"),
    ("sasl.enabled.mechanisms", "PLAIN"),
    (
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required \
         user_alice=\"alice\" user_bob=\"bob\";",
    ),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "1"),
    ("share.coordinator.state.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];

pub struct Rig {
    pub broker: TestBroker,
    /// A super user.
    pub root: Client,
    pub alice: Client,
}

impl Rig {
    pub fn start(backend: Backend) -> Rig {
        Rig::on(TestBroker::embedded(backend, &SETTINGS))
    }

    pub fn on(broker: TestBroker) -> Rig {
        let root = Client::connect(&broker.listener("PLAINTEXT"));
        Rig { root, alice: log_in(&broker.listener("SASL_PLAINTEXT"), "alice"), broker }
    }
}

pub fn log_in(address: &str, user: &str) -> Client {
    let mut client = Client::connect(address);
    assert_eq!(client.call(&handshake("PLAIN")).error_code, 0);
    assert_eq!(client.call(&message(&format!("\0{user}\0{user}"))).error_code, 0);
    client
}

/// Lets alice do this from anywhere.
pub fn allow(operation: i8, kind: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_resource_pattern_type(LITERAL)
        .with_principal("User:alice".into())
        .with_host("*".into())
        .with_operation(operation)
        .with_permission_type(ALLOW)
}

pub fn on_cluster(operation: i8) -> AclCreation {
    allow(operation, CLUSTER, "kafka-cluster")
}

pub fn creation(acls: &[AclCreation]) -> CreateAclsRequest {
    CreateAclsRequest::default().with_creations(acls.to_vec())
}

#[track_caller]
pub fn create(root: &mut Client, acls: &[AclCreation]) {
    let results = root.call(&creation(acls)).results;
    assert!(results.iter().all(|it| it.error_code == 0), "{results:?}");
}

pub fn every_acl() -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn deletion(filter: DeleteAclsFilter) -> DeleteAclsRequest {
    DeleteAclsRequest::default().with_filters(vec![filter])
}

pub fn description(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type)
}

pub fn delete_all(root: &mut Client) {
    assert_eq!(root.call(&deletion(every_acl())).filter_results[0].error_code, 0);
}

pub fn count(root: &mut Client) -> usize {
    root.call(&description(every_acl())).resources.iter().map(|it| it.acls.len()).sum()
}

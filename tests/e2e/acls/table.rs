//! Every API, with the ACLs that it needs and the code for a caller who lacks each.
//!
//! The differential test plays the same rows against Kafka.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, Topic, requests};
use tailrace_protocol::client::{ClientError, spoken_versions};

use super::rig::*;
use crate::share::calls::{self as share, Member, StateOf};
use crate::transactions::calls::{ABORT, Producer, Protocol, await_coordinator, producers_request};
use crate::{control, quotas, sasl};

pub trait Answer: Debug {
    /// Its nonzero error codes, at any depth.
    fn codes(&self) -> BTreeSet<i16> {
        let text = format!("{self:?}").replace("partition_error_code", "error_code");
        let text = text.replace("acknowledge_error_code", "error_code");
        let codes =
            text.split(" error_code: ").skip(1).map(|it| it.split([',', ' ']).next().unwrap());
        codes.map(|it| it.parse().unwrap()).filter(|&it| it != 0).collect()
    }
}

impl<T: Debug> Answer for T {}

type Call = Box<dyn Fn(&mut Client, i16) -> Result<Box<dyn Answer>, ClientError>>;

pub struct Row {
    pub key: i16,
    pub label: String,
    pub versions: RangeInclusive<i16>,
    /// Each ACL, with the code for a caller who has only the others. The first is checked first.
    pub needs: Vec<(AclCreation, ResponseError)>,
    /// What the newest version answers to a caller who has them all, if not success.
    pub then: Option<ResponseError>,
    /// Another operation that does as well as the one that it needs.
    pub or: Option<i8>,
    pub call: Call,
}

fn row<R: Request<Response: Debug + 'static>>(
    needs: &[&(AclCreation, ResponseError)],
    request: impl Fn(i16) -> R + 'static,
) -> Row {
    Row {
        key: R::KEY,
        label: format!("{:?}", ApiKey::try_from(R::KEY).unwrap()),
        versions: spoken_versions::<R>().min..=spoken_versions::<R>().max,
        needs: needs.iter().map(|&it| it.clone()).collect(),
        then: None,
        or: None,
        call: Box::new(move |client, version| {
            Ok(Box::new(client.try_call_version(&request(version), version)?))
        }),
    }
}

fn fixed<R: Request<Response: Debug + 'static> + Clone + 'static>(
    needs: &[&(AclCreation, ResponseError)],
    request: R,
) -> Row {
    row(needs, move |_| request.clone())
}

impl Row {
    fn case(self, case: &str) -> Row {
        Row { label: format!("{} {case}", self.label), ..self }
    }

    fn only(self, versions: RangeInclusive<i16>) -> Row {
        Row { versions, ..self }
    }

    fn then(self, code: ResponseError) -> Row {
        Row { then: Some(code), ..self }
    }

    fn or(self, operation: i8) -> Row {
        Row { or: Some(operation), ..self }
    }

    /// Whether it names a topic by its id.
    pub fn is_by_id(&self) -> bool {
        self.label.ends_with("by id")
    }
}

fn on_topic(operation: i8, name: &str) -> (AclCreation, ResponseError) {
    (allow(operation, TOPIC, name), TopicAuthorizationFailed)
}

fn cluster(operation: i8) -> (AclCreation, ResponseError) {
    (on_cluster(operation), ClusterAuthorizationFailed)
}

/// In an order in which each succeeds. The last deletes the topic.
pub fn rows(topic: &Topic) -> Vec<Row> {
    [
        of_records(topic),
        of_groups(topic),
        of_share_groups(topic),
        of_transactions(topic),
        of_settings(topic),
        of_cluster(topic),
        of_control(topic),
        of_topics(topic),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn of_records(topic: &Topic) -> Vec<Row> {
    let [read, write, describe, delete] =
        [READ, WRITE, DESCRIBE, DELETE].map(|it| on_topic(it, &topic.name));
    let replica = (on_cluster(CLUSTER_ACTION), TopicAuthorizationFailed);
    let produce = requests::produce(topic, [(0, batch(&["a"]))]);
    let fetch = requests::fetch(topic, [(0, 0)]);
    let state = fetch_request::ReplicaState::default().with_replica_id(BrokerId(7));
    let list = requests::list_offsets(topic, 0, requests::LATEST);
    let epoch = requests::end_of_epoch(topic, 0, 0);
    let cut = delete_records_request::DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![Default::default()]);
    let init = requests::init_producer_id();

    vec![
        fixed(&[&write], produce.clone()).only(3..=12),
        fixed(&[&write], produce).only(13..=13).case("by id"),
        fixed(&[&read], fetch.clone()).only(4..=12),
        fixed(&[&read], fetch.clone()).only(13..=18).case("by id"),
        fixed(&[&replica], fetch.clone().with_replica_id(BrokerId(7)))
            .only(4..=12)
            .case("as replica")
            .then(NotLeaderOrFollower),
        fixed(&[&replica], fetch.with_replica_state(state))
            .only(15..=18)
            .case("as replica by id")
            .then(NotLeaderOrFollower),
        fixed(&[&describe], list.clone()),
        fixed(&[&describe], list.with_replica_id(BrokerId(7))).case("as replica"),
        fixed(&[&describe], epoch.clone()).only(3..=4),
        fixed(&[&describe], epoch.clone().with_replica_id(BrokerId(-2))).only(2..=2),
        fixed(&[&replica], epoch.with_replica_id(BrokerId(7))).only(3..=4).case("as replica"),
        fixed(
            &[&delete],
            DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(30_000),
        ),
        fixed(&[&cluster(IDEMPOTENT_WRITE)], init.clone()),
        fixed(&[&(write.0, ClusterAuthorizationFailed)], init).case("as writer"),
    ]
}

pub fn commit(group: &GroupId, topic: &Topic) -> OffsetCommitRequest {
    let offsets = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![Default::default()]);
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![offsets])
}

/// Without a topic, it asks for all.
pub fn offsets(group: &GroupId, topic: Option<&TopicName>, version: i16) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let wanted = OffsetFetchRequestTopic::default().with_partition_indexes(vec![0]);
        let wanted = topic.map(|name| vec![wanted.with_name(name.clone())]);
        return request.with_group_id(group.clone()).with_topics(wanted);
    }
    let wanted = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0]);
    let wanted = topic.map(|name| vec![wanted.with_name(name.clone())]);
    let group = OffsetFetchRequestGroup::default().with_group_id(group.clone());
    request.with_groups(vec![group.with_topics(wanted)])
}

fn offsets_by_id(group: &GroupId, topic: &Topic) -> OffsetFetchRequest {
    let mut request = offsets(group, Some(&topic.name), 10);
    request.groups[0].topics.as_mut().unwrap()[0].topic_id = topic.id;
    request
}

pub fn join(group: &GroupId, metadata: Vec<u8>) -> JoinGroupRequest {
    let protocol =
        join_group_request::JoinGroupRequestProtocol::default().with_name("range".into());
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol.with_metadata(metadata.into())])
}

fn of_groups(topic: &Topic) -> Vec<Row> {
    let (id, name) = (GroupId(topic.name.0.clone()), topic.name.clone());
    let [read, describe, delete] =
        [READ, DESCRIBE, DELETE].map(|it| (allow(it, GROUP, &id), GroupAuthorizationFailed));
    let [read_topic, describe_topic] = [READ, DESCRIBE].map(|it| on_topic(it, &name));
    let transaction = (allow(DESCRIBE, TRANSACTIONAL_ID, &id), TransactionalIdAuthorizationFailed);
    let find = FindCoordinatorRequest::default();
    let (find_one, find_many) =
        (find.clone().with_key(id.0.clone()), find.with_coordinator_keys(vec![id.0.clone()]));
    let stranger = StrBytes::from("stranger");
    let sync = SyncGroupRequest::default()
        .with_group_id(id.clone())
        .with_member_id(stranger.clone())
        .with_protocol_type(Some("consumer".into()))
        .with_protocol_name(Some("range".into()));
    let leave = LeaveGroupRequest::default().with_group_id(id.clone());
    let leaver = leave_group_request::MemberIdentity::default().with_member_id(stranger.clone());
    let forget = offset_delete_request::OffsetDeleteRequestTopic::default()
        .with_name(name.clone())
        .with_partitions(vec![Default::default()]);
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(id.clone())
        .with_member_id(stranger.clone())
        .with_member_epoch(1)
        .with_subscribed_topic_names(Some(vec![name.clone()]));
    let group = id.clone();
    vec![
        fixed(&[&describe], find_one).only(0..=3),
        fixed(&[&describe], find_many.clone()).only(4..=6),
        fixed(&[&transaction], find_many.with_key_type(1)).only(4..=6).case("of transaction"),
        fixed(&[&read, &read_topic], commit(&id, topic)),
        fixed(&[&read, &read_topic], commit(&id, topic)).only(10..=10).case("by id"),
        fixed(&[&describe, &describe_topic], offsets_by_id(&id, topic)).only(10..=10).case("by id"),
        row(&[&describe, &describe_topic], move |version| offsets(&group, Some(&name), version)),
        fixed(&[&read], join(&id, vec![0; 10]).with_member_id(stranger.clone()))
            .then(UnknownMemberId),
        fixed(&[&read], sync).then(UnknownMemberId),
        fixed(
            &[&read],
            HeartbeatRequest::default().with_group_id(id.clone()).with_member_id(stranger.clone()),
        )
        .then(UnknownMemberId),
        fixed(&[&read], leave.clone().with_member_id(stranger)).only(0..=2).then(UnknownMemberId),
        fixed(&[&read], leave.with_members(vec![leaver])).only(3..=5).then(UnknownMemberId),
        fixed(&[&describe], DescribeGroupsRequest::default().with_groups(vec![id.clone()])),
        fixed(&[&read, &describe_topic], beat).then(GroupIdNotFound),
        fixed(
            &[&describe],
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![id.clone()]),
        )
        .then(GroupIdNotFound),
        fixed(&[], ListGroupsRequest::default()),
        fixed(
            &[&delete, &read_topic],
            OffsetDeleteRequest::default().with_group_id(id.clone()).with_topics(vec![forget]),
        ),
        fixed(&[&delete], DeleteGroupsRequest::default().with_groups_names(vec![id])),
    ]
}

/// The share group that the rows of `topic` name.
pub fn share_group(topic: &Topic) -> GroupId {
    GroupId(format!("{}-share", topic.name.as_str()).into())
}

/// The share coordinator must be ready.
fn of_share_groups(topic: &Topic) -> Vec<Row> {
    let (id, name) = (share_group(topic), &topic.name);
    let [read, describe, delete] =
        [READ, DESCRIBE, DELETE].map(|it| (allow(it, GROUP, &id), GroupAuthorizationFailed));
    let [read_topic, describe_topic] = [READ, DESCRIBE].map(|it| on_topic(it, name));
    let (broker, state) = (cluster(CLUSTER_ACTION), StateOf::new(&id, topic));
    let [mut member, mut idler] = ["member", "idler"].map(|name| Member::new(&id, name, topic));
    let (fetch, opening) =
        (member.fetch_request(&[]), idler.fetch_request(&[]).with_topics(Vec::new()));
    let ack = idler.ack_request(&[(0, 0, &[share::ACCEPT])]);
    let acknowledge = Row {
        call: Box::new({
            let ack = ack.clone();
            move |client, version| {
                client.try_call_version(&opening, version)?;
                Ok(Box::new(client.try_call_version(&ack, version)?))
            }
        }),
        ..fixed(&[&read, &read_topic], ack)
    };
    vec![
        fixed(&[&read, &describe_topic], member.beat.with_member_epoch(1)).then(GroupIdNotFound),
        fixed(&[&describe], share::description(&id)).then(GroupIdNotFound),
        fixed(&[&broker], state.find()).only(6..=6).case("of share partition"),
        fixed(&[&broker], state.initialize(1, 0)),
        fixed(&[&broker], state.read(0)),
        fixed(&[&broker], state.write((1, 0), 0, &[])),
        fixed(&[&broker], state.summary()),
        fixed(&[&read, &read_topic], fetch).case("by id"),
        acknowledge.case("by id").then(InvalidRecordState),
        fixed(&[&broker], state.delete()),
        fixed(&[&describe, &describe_topic], share::offsets_request(&id, Some((name, &[0])))),
        fixed(&[&read, &read_topic], share::reset_request(&id, name, &[(0, 0)])),
        fixed(&[&delete, &read_topic], share::forget_request(&id, name)),
    ]
}

/// An impostor gets as far as the coordinator, and so opens nothing.
fn of_transactions(topic: &Topic) -> Vec<Row> {
    let (name, group) = (&topic.name, GroupId(topic.name.0.clone()));
    let [write, describe] = [WRITE, DESCRIBE]
        .map(|it| (allow(it, TRANSACTIONAL_ID, name), TransactionalIdAuthorizationFailed));
    let [read_topic, write_topic] = [READ, WRITE].map(|it| on_topic(it, name));
    let read_group = (allow(READ, GROUP, name), GroupAuthorizationFailed);
    let new = Producer { name: name.0.clone().into(), ..Producer::new(Protocol::V2) };
    let impostor = new.impostor().in_epoch(0);
    let marker = impostor.marker_request(name, 9, ABORT);
    let refused = [
        fixed(&[&write, &write_topic], impostor.produce_request(topic, 0, "a"))
            .only(3..=12)
            .case("in transaction"),
        fixed(&[&write, &write_topic], impostor.add_request(topic, &[0], 3)).only(0..=3),
        fixed(&[&cluster(CLUSTER_ACTION)], impostor.add_request(topic, &[0], 4))
            .only(4..=5)
            .case("as broker"),
        fixed(&[&write, &read_group], impostor.add_group_request(&group)),
        fixed(&[&write, &read_group, &read_topic], impostor.offset_request(&group, topic, 0)),
        fixed(&[&write, &read_group, &read_topic], impostor.offset_request(&group, topic, 0))
            .only(6..=6)
            .case("by id"),
        fixed(&[&write], impostor.end_request(ABORT)),
    ];
    let mut rows = vec![
        fixed(&[&write], new.init_request()).case("in transaction"),
        fixed(&[&cluster(CLUSTER_ACTION)], marker.clone()).or(ALTER).then(UnknownTopicOrPartition),
        fixed(&[&cluster(ALTER)], marker)
            .or(CLUSTER_ACTION)
            .case("as operator")
            .then(UnknownTopicOrPartition),
        fixed(&[&read_topic], producers_request(topic, &[0])),
        fixed(&[&describe], new.describe_request()),
        fixed(&[], ListTransactionsRequest::default()),
    ];
    rows.extend(refused.map(|it| it.then(InvalidProducerIdMapping)));
    rows
}

fn of_settings(topic: &Topic) -> Vec<Row> {
    let mut rows = Vec::new();
    let name = &topic.name.0;
    for (case, code, name, [describe, alter]) in [
        ("of topic", 2, name, [DESCRIBE_CONFIGS, ALTER_CONFIGS].map(|it| on_topic(it, name))),
        ("of broker", 4, &"1".into(), [DESCRIBE_CONFIGS, ALTER_CONFIGS].map(cluster)),
    ] {
        let described = describe_configs_request::DescribeConfigsResource::default()
            .with_resource_type(code)
            .with_resource_name(name.clone());
        let replaced = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(code)
            .with_resource_name(name.clone());
        let edited = incremental_alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(code)
            .with_resource_name(name.clone());
        let three = [
            fixed(&[&describe], DescribeConfigsRequest::default().with_resources(vec![described])),
            fixed(
                &[&alter],
                AlterConfigsRequest::default()
                    .with_resources(vec![replaced])
                    .with_validate_only(true),
            ),
            fixed(
                &[&alter],
                IncrementalAlterConfigsRequest::default().with_resources(vec![edited]),
            ),
        ];
        rows.extend(three.map(|it| it.case(case)));
    }
    rows.push(fixed(&[&cluster(DESCRIBE_CONFIGS)], ListConfigResourcesRequest::default()));
    rows
}

fn of_cluster(topic: &Topic) -> Vec<Row> {
    let user = topic.name.as_str();
    let quota = quotas::alteration(&[("user", Some(user))], &[("producer_byte_rate", Some(1e9))]);
    let named = describe_user_scram_credentials_request::UserName::default()
        .with_name(topic.name.0.clone());
    let others = every_acl().with_principal_filter(Some("User:other".into()));
    let acl = allow(READ, GROUP, "other").with_principal("User:other".into());
    let dirs = DescribeLogDirsRequest::default().with_topics(None);
    vec![
        fixed(&[], ApiVersionsRequest::default()).only(0..=2),
        fixed(&[], DescribeClusterRequest::default()),
        // Versions 1 and 2 have no field for the error.
        fixed(&[&cluster(DESCRIBE)], dirs).only(3..=4).or(CLUSTER_ACTION),
        fixed(&[&cluster(ALTER_CONFIGS)], quota),
        fixed(&[&cluster(DESCRIBE_CONFIGS)], DescribeClientQuotasRequest::default()),
        fixed(&[&cluster(ALTER)], sasl::change(&[], vec![sasl::upsertion(user, "password")])),
        fixed(
            &[&cluster(DESCRIBE)],
            DescribeUserScramCredentialsRequest::default().with_users(Some(vec![named])),
        ),
        fixed(&[&cluster(ALTER)], creation(&[acl])),
        fixed(&[&cluster(DESCRIBE)], description(others.clone())),
        fixed(&[&cluster(ALTER)], deletion(others)),
    ]
}

fn of_control(topic: &Topic) -> Vec<Row> {
    let [alter, describe] = [ALTER, DESCRIBE].map(cluster);
    // The true partition's offsets and times are not Kafka's.
    let mut quorum = control::quorum();
    quorum.topics[0].partitions[0].partition_index = 1;
    vec![
        fixed(&[&alter], control::election(control::PREFERRED, topic, &[0]))
            .then(ElectionNotNeeded),
        fixed(&[&alter], control::reassignment(topic, &[(0, Some(&[1]))])),
        fixed(&[&describe], control::listing(topic, &[0])),
        fixed(&[&alter], control::relocation("/nowhere", topic, &[0])).then(LogDirNotFound),
        fixed(&[&describe], quorum).then(UnknownTopicOrPartition),
        fixed(&[&alter], control::unregistration(9)).then(BrokerIdNotRegistered),
        fixed(&[&alter], control::feature_update(&[("unknown", 1)])).then(InvalidUpdateVersion),
    ]
}

fn of_topics(topic: &Topic) -> Vec<Row> {
    let name = topic.name.clone();
    let [describe, alter, delete] = [DESCRIBE, ALTER, DELETE].map(|it| on_topic(it, &name));
    let new = requests::name(&format!("{}-new", name.as_str()));
    let create = requests::create_topics([requests::new_topic(&new, 1, &[])]);
    let by_id =
        metadata_request::MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
    let paged = describe_topic_partitions_request::TopicRequest::default().with_name(name.clone());
    let more = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(name.clone())
        .with_count(2)
        .with_assignments(None);
    let doomed =
        delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(topic.id);
    let on_whole = (on_cluster(CREATE), TopicAuthorizationFailed);
    vec![
        fixed(&[&describe], requests::metadata(&[&name]).with_allow_auto_topic_creation(true)),
        fixed(&[&describe], MetadataRequest::default().with_topics(Some(vec![by_id])))
            .only(12..=13)
            .case("by id"),
        fixed(&[&describe], DescribeTopicPartitionsRequest::default().with_topics(vec![paged])),
        fixed(
            &[&alter],
            CreatePartitionsRequest::default().with_topics(vec![more]).with_timeout_ms(30_000),
        ),
        fixed(&[&on_whole], create.clone().with_validate_only(true)).case("anywhere"),
        fixed(&[&on_topic(CREATE, &new)], create),
        row(&[&on_topic(DELETE, &new)], move |version| requests::delete_topic(&new, version)),
        fixed(
            &[&delete],
            DeleteTopicsRequest::default().with_topics(vec![doomed]).with_timeout_ms(30_000),
        )
        .only(6..=6)
        .case("by id"),
    ]
}

/// Every ACL that does not give `needed`: each other operation, and that one for another user.
fn all_but(needed: &AclCreation) -> Vec<AclCreation> {
    let implies = |it: i8| match needed.operation {
        DESCRIBE => [READ, WRITE, DELETE, ALTER].contains(&it),
        DESCRIBE_CONFIGS => it == ALTER_CONFIGS,
        _ => false,
    };
    let others = (READ..=IDEMPOTENT_WRITE).filter(|&it| it != needed.operation && !implies(it));
    let for_bob = needed.clone().with_principal("User:bob".into());
    others.map(|it| needed.clone().with_operation(it)).chain([for_bob]).collect()
}

#[test]
fn every_advertised_api_has_a_row() {
    let mut rig = Rig::start(Backend::Epoll);
    let apis = rig.root.call_version(&ApiVersionsRequest::default(), 0).api_keys;
    // `Rig::start` has shown that these two need neither a session nor an ACL.
    let login = [ApiKey::SaslHandshake as i16, ApiKey::SaslAuthenticate as i16];
    let covered: BTreeSet<_> =
        rows(&Topic::unknown()).iter().map(|it| it.key).chain(login).collect();
    assert_eq!(covered, apis.iter().map(|it| it.api_key).collect());
}

#[test]
fn unauthenticated_caller_is_hung_up_on() {
    let mut rig = Rig::start(Backend::Epoll);
    for row in rows(&rig.root.create_topic(1, &[])) {
        let mut stranger = Client::connect(&rig.broker.listener("SASL_PLAINTEXT"));
        let is_closed =
            matches!((row.call)(&mut stranger, *row.versions.end()), Err(ClientError::Closed));
        assert_eq!(is_closed, row.key != ApiKey::ApiVersions as i16, "{}", row.label);
    }
}

#[test]
fn caller_needs_each_acl_of_a_row_and_no_other() {
    let Rig { broker: _broker, mut root, mut alice } = Rig::start(Backend::Epoll);
    let topic = root.create_topic(1, &[]);
    await_coordinator(&mut root);
    StateOf::new(&GroupId("probe".into()), &topic).await_coordinator(&mut root);
    for row in rows(&topic) {
        let needed: Vec<_> = row.needs.iter().map(|it| it.0.clone()).collect();
        for (missing, code) in &row.needs {
            let rest = needed.iter().filter(|&it| it != missing).cloned();
            let useless = all_but(missing).into_iter().filter(|it| Some(it.operation) != row.or);
            create(&mut root, &rest.chain(useless).collect::<Vec<_>>());
            let is_hidden = row.is_by_id()
                && ![GROUP, TRANSACTIONAL_ID].contains(&missing.resource_type)
                && hides_topic(missing);
            let code = if is_hidden { UnknownTopicId } else { *code };
            for version in row.versions.clone() {
                let answer = (row.call)(&mut alice, version).unwrap();
                assert_eq!(
                    (*answer).codes(),
                    [code.code()].into(),
                    "{} v{version}: {answer:?}",
                    row.label
                );
            }
            delete_all(&mut root);
        }
        create(&mut root, &needed);
        let answer = (row.call)(&mut alice, *row.versions.end()).unwrap();
        let expected = row.then.iter().map(ResponseError::code).collect();
        assert_eq!((*answer).codes(), expected, "{}: {answer:?}", row.label);
        delete_all(&mut root);
    }
}

/// Whether [`all_but`] this leaves the caller unable to describe the topic.
fn hides_topic(missing: &AclCreation) -> bool {
    missing.resource_type != TOPIC || missing.operation == DESCRIBE
}

/// Not a row, since Kafka denies it.
#[test]
fn broker_may_ask_for_log_directories_and_learns_of_no_topic() {
    let Rig { broker: _broker, mut root, mut alice } = Rig::start(Backend::Epoll);
    root.create_topic(1, &[]);
    create(&mut root, &[on_cluster(CLUSTER_ACTION)]);
    let answer = alice.call(&DescribeLogDirsRequest::default().with_topics(Some(Vec::new())));
    assert_eq!((answer.error_code, answer.results.len()), (0, 1), "{answer:?}");
    assert!(answer.results[0].topics.is_empty(), "{answer:?}");
}

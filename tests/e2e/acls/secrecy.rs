//! What a caller learns of a topic that it may not describe: nothing.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, Topic, eventually, requests};

use super::rig::*;
use super::table::{Answer, commit, join, offsets, rows, share_group};
use crate::share::calls::reset_request;
use crate::transactions::calls::{Producer, Protocol, await_coordinator};

fn make_group(root: &mut Client, group: &GroupId, topics: &[&Topic]) {
    root.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]));
    for topic in topics {
        eventually("the offset is committed", || {
            root.call(&commit(group, topic)).codes().is_empty().then_some(())
        });
    }
}

#[test]
fn answers_are_the_same_whether_or_not_the_topic_exists() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let topic = root.create_topic(1, &[]);
    make_group(root, &GroupId(topic.name.0.clone()), &[&topic]);
    let reset = reset_request(&share_group(&topic), &topic.name, &[(0, 0)]);
    eventually("the share group starts", || root.call(&reset).codes().is_empty().then_some(()));
    let groups = [READ, DESCRIBE].map(|it| allow(it, GROUP, "*"));
    create(root, &[&groups[..], &[DESCRIBE, DESCRIBE_CONFIGS].map(on_cluster)].concat());
    create(root, &[allow(WRITE, TRANSACTIONAL_ID, "*")]);
    await_coordinator(root);
    // Their answers change from one call to the next.
    let changing = [ApiKey::DescribeLogDirs as i16, ApiKey::InitProducerId as i16];
    let mut ask_all = || {
        let mut answers = Vec::new();
        for row in rows(&topic).iter().filter(|it| !changing.contains(&it.key)) {
            for version in row.versions.clone() {
                answers.push(format!(
                    "{} v{version}: {:?}",
                    row.label,
                    (row.call)(alice, version).unwrap()
                ));
            }
        }
        answers
    };
    let present = ask_all();
    // It keeps the group in being.
    let other = root.create_topic(1, &[]);
    make_group(root, &GroupId(topic.name.0.clone()), &[&other]);
    root.delete_topic(&topic);
    for (present, absent) in present.iter().zip(ask_all()) {
        assert_eq!(*present, absent);
    }
    assert_eq!(root.describe(&topic.name), Err(UnknownTopicOrPartition));
}

#[test]
fn listings_leave_the_topic_out() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let [shown, hidden] =
        ["a-shown", "b-hidden"].map(|it| root.create_named(&requests::name(it), 1, &[]));
    let group = GroupId("g".into());
    make_group(root, &group, &[&shown, &hidden]);
    for (group, topic) in [("g-1", &shown), ("g-2", &hidden)] {
        let group = GroupId(group.into());
        let names =
            [&[0, 0, 0, 0, 0, 1, 0, topic.name.len() as u8], topic.name.as_bytes(), &[0; 4]]
                .concat();
        let member = root.call_version(&join(&group, names.clone()), 3).member_id;
        let share = sync_group_request::SyncGroupRequestAssignment::default()
            .with_member_id(member.clone())
            .with_assignment(names.into());
        let sync = SyncGroupRequest::default()
            .with_group_id(group)
            .with_generation_id(1)
            .with_member_id(member);
        assert_eq!(root.call_version(&sync.with_assignments(vec![share]), 3).error_code, 0);
    }
    create(
        root,
        &[
            allow(DESCRIBE, TOPIC, &shown.name),
            allow(DESCRIBE, GROUP, "*"),
            on_cluster(DESCRIBE),
            on_cluster(DESCRIBE_CONFIGS),
        ],
    );
    let groups = DescribeGroupsRequest::default()
        .with_groups(["g-1", "g-2"].map(|it| GroupId(it.into())).into());
    let listings = |client: &mut Client| {
        [
            format!("{:?}", client.call(&MetadataRequest::default().with_topics(None))),
            format!("{:?}", client.call(&DescribeTopicPartitionsRequest::default())),
            format!("{:?}", client.call(&DescribeLogDirsRequest::default().with_topics(None))),
            format!("{:?}", client.call(&ListConfigResourcesRequest::default())),
            format!("{:?}", client.call_version(&offsets(&group, None, 7), 7)),
            format!("{:?}", client.call_version(&offsets(&group, None, 9), 9)),
            format!("{:?}", client.call(&groups)),
        ]
    };
    for (whole, screened) in listings(root).iter().zip(listings(alice)) {
        assert!(whole.contains("b-hidden"), "{whole}");
        assert!(screened.contains("a-shown") && !screened.contains("b-hidden"), "{screened}");
    }
    let page = DescribeTopicPartitionsRequest::default().with_response_partition_limit(1);
    assert_eq!(alice.call(&page).next_cursor, None);
}

#[test]
fn groups_are_listed_to_those_who_may_describe_them_or_the_cluster() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let topic = root.create_topic(1, &[]);
    ["a", "b"].into_iter().for_each(|it| make_group(root, &GroupId(it.into()), &[&topic]));
    for (acl, expected) in
        [(on_cluster(CREATE), 0), (allow(READ, GROUP, "a"), 1), (on_cluster(DESCRIBE), 2)]
    {
        create(root, &[acl]);
        assert_eq!(alice.call(&ListGroupsRequest::default()).groups.len(), expected);
    }
}

#[test]
fn asking_for_a_topic_creates_it_only_with_the_right_to_create() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let name = requests::name("new");
    let request = requests::metadata(&[&name]).with_allow_auto_topic_creation(true);
    for lone in [CREATE, DESCRIBE] {
        delete_all(root);
        create(root, &[allow(lone, TOPIC, &name)]);
        assert_eq!(alice.call(&request).topics[0].error_code, TopicAuthorizationFailed.code());
        assert_eq!(root.describe(&name), Err(UnknownTopicOrPartition));
    }
    create(root, &[allow(CREATE, TOPIC, &name)]);
    assert_eq!(alice.call(&request).topics[0].error_code, UnknownTopicOrPartition.code());
    assert_eq!(alice.call(&request).topics[0].partitions.len(), 1);
}

#[test]
fn creator_sees_the_settings_only_with_the_right_to_describe_them() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    create(root, &[on_cluster(CREATE), allow(DESCRIBE_CONFIGS, TOPIC, "open")]);
    let mut make = |name| {
        let request = requests::create_topics([requests::new_topic(&requests::name(name), 1, &[])]);
        alice.call(&request).topics.remove(0)
    };
    let (open, shut) = (make("open"), make("shut.1"));
    assert!(open.num_partitions == 1 && !open.configs.unwrap().is_empty());
    assert_eq!(
        (shut.error_code, shut.topic_config_error_code),
        (0, TopicAuthorizationFailed.code())
    );
    assert_eq!((shut.num_partitions, shut.configs), (-1, Some(Vec::new())));
    assert!(!make("shut_1").error_message.unwrap().contains("shut.1"));
}

#[test]
fn topic_that_may_not_be_described_cannot_be_deleted_by_name() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let (topic, absent) = (root.create_topic(1, &[]), requests::unique_name());
    let hide = |name: &TopicName| allow(DESCRIBE, TOPIC, name).with_permission_type(DENY);
    create(root, &[allow(ALL, TOPIC, "*"), hide(&topic.name), hide(&absent)]);
    for name in [&topic.name, &absent] {
        let codes = alice.call(&requests::delete_topic(name, 6)).codes();
        assert_eq!(codes, [TopicAuthorizationFailed.code()].into());
    }
    assert!(root.describe(&topic.name).is_ok());
}

#[test]
fn denied_topic_between_allowed_ones_gets_only_its_own_answer() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let topics = [(); 3].map(|()| root.create_topic(1, &[]));
    create(root, &[&topics[0], &topics[2]].map(|it| allow(ALL, TOPIC, &it.name)));
    let expected = [0, TopicAuthorizationFailed.code(), 0];

    let each = topics.iter().map(|it| requests::produce(it, [(0, batch(&["a"]))]));
    let all = each.reduce(|a, b| {
        ProduceRequest::default()
            .with_acks(-1)
            .with_topic_data([a.topic_data, b.topic_data].concat())
    });
    let produced = alice.call_version(&all.unwrap(), 12).responses;
    assert!(produced.iter().map(|it| it.partition_responses[0].error_code).eq(expected));

    let each = topics.iter().flat_map(|it| requests::fetch(it, [(0, 0)]).topics);
    let fetched =
        alice.call_version(&FetchRequest::default().with_topics(each.collect()), 12).responses;
    assert!(fetched.iter().map(|it| it.partitions[0].error_code).eq(expected));

    let each = topics.iter().flat_map(|it| requests::list_offsets(it, 0, requests::LATEST).topics);
    let listed = alice.call(&ListOffsetsRequest::default().with_topics(each.collect())).topics;
    let ends = listed.iter().map(|it| (it.partitions[0].error_code, it.partitions[0].offset));
    assert!(ends.eq(expected.into_iter().zip([1, -1, 1])));
    assert_eq!(root.end_offset(&topics[1], 0), 0);
}

#[test]
fn transactions_are_shown_without_the_ids_and_topics_that_the_caller_may_not_describe() {
    let Rig { root, alice, .. } = &mut Rig::start(Backend::Epoll);
    let [seen, hidden] = [(); 2].map(|()| root.create_topic(1, &[]));
    let [mut own, _other] = [(); 2].map(|()| Producer::start(root, Protocol::V2));
    own.write(root, &seen, 0, "a");
    own.write(root, &hidden, 0, "a");
    create(
        root,
        &[allow(DESCRIBE, TRANSACTIONAL_ID, &own.name), allow(DESCRIBE, TOPIC, &seen.name)],
    );

    let topics = own.describe(alice).unwrap().topics;
    assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.topic)), [seen.name]);
    let listed = alice.call(&ListTransactionsRequest::default()).transaction_states;
    assert_eq!(Vec::from_iter(listed.into_iter().map(|it| it.transactional_id)), [own.name]);
}

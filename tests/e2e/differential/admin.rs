//! Scripts for the cluster's description, and for creating, growing and deleting topics.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use tailrace_kit::requests::{create_topics, delete_topic, metadata, name, new_topic};

use super::side::{Side, text};

pub fn cluster(side: &mut Side) {
    let software = |name| {
        ApiVersionsRequest::default()
            .with_client_software_name(text(name))
            .with_client_software_version(text("1"))
    };
    side.sweep("versions", 0, &software("tests"));
    side.sweep("bad software", 3, &software("two words"));

    let describe = DescribeClusterRequest::default;
    let own = Some(side.client.call(&describe()).cluster_id);
    for (label, cluster, node) in [
        ("meant", own.clone(), 1),
        ("other node", own.clone(), 7),
        ("other cluster", Some(text("other")), 1),
        ("cluster alone", own, -1),
        ("node alone", None, 1),
    ] {
        let request = software("tests").with_cluster_id(cluster).with_node_id(node);
        let answer = side.connect().call(&request);
        side.note(label, 5, answer.error_code);
    }
    side.sweep("cluster", 0, &describe());
    side.sweep("operations", 0, &describe().with_include_cluster_authorized_operations(true));
    side.sweep("controllers", 1, &describe().with_endpoint_type(2));
    side.sweep("bad endpoint", 1, &describe().with_endpoint_type(9));

    let (topic, missing) = (side.topic("known", 2, &[]), side.missing_topic());
    side.sweep("known", 0, &metadata(&[&topic.name]).with_allow_auto_topic_creation(true));
    side.sweep("no topics", 1, &metadata(&[]).with_allow_auto_topic_creation(true));
    side.sweep("mixed", 4, &metadata(&[&topic.name, &missing.name, &name("a/b"), &topic.name]));
    let operations = metadata(&[&topic.name]).with_include_topic_authorized_operations(true);
    side.sweep("topic operations", 8, &operations);
    let by_id = |id| MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    let ids = metadata(&[]).with_topics(Some(vec![by_id(topic.id), by_id(missing.id)]));
    side.sweep("by id", 12, &ids);
    let new = side.name("new");
    side.ask("auto-create", &metadata(&[&new]).with_allow_auto_topic_creation(true));
}

pub fn topics(side: &mut Side) {
    let taken = side.topic("tak.en", 1, &[]);
    let plain = |label, partitions| new_topic(&side.name(label), partitions, &[]);
    let placed = |label, index, broker: i32| {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![broker.into()]);
        plain(label, -1).with_replication_factor(-1).with_assignments(vec![assignment])
    };
    let refused = create_topics([
        new_topic(&taken.name, 1, &[]),
        new_topic(&name("a/b"), 1, &[]),
        new_topic(&side.name("unknown-key"), 1, &[("no.such.key", "1")]),
        new_topic(&side.name("bad-value"), 1, &[("retention.ms", "soon")]),
        plain("tak_en", 1),
        plain("twice", 1),
        plain("twice", 1),
        plain("no-partitions", 0),
        plain("no-replicas", 1).with_replication_factor(0),
        plain("two-replicas", 1).with_replication_factor(2),
        placed("unknown-broker", 0, 7),
        placed("gap", 1, 1),
        placed("both", 0, 1).with_num_partitions(1),
    ]);
    let checked = create_topics([plain("defaults", -1), placed("placed", 0, 1)]);
    let huge = create_topics([plain("huge", i32::MAX)]);
    side.sweep("refused", 0, &refused);
    side.ask("huge", &huge);
    // `topic_settings` compares the settings that come back.
    let without_settings = |_: &Side, response: &mut CreateTopicsResponse| {
        response.topics.iter_mut().flat_map(|topic| &mut topic.configs).for_each(Vec::clear);
    };
    for version in side.versions::<CreateTopicsRequest>() {
        let checked = checked.clone().with_validate_only(true);
        side.ask_tidied("validate", version, &checked, without_settings);
        let request = create_topics([new_topic(&side.name(&format!("new-{version}")), 2, &[])]);
        side.ask_tidied("create", version, &request, without_settings);
    }

    let missing = side.missing_topic();
    for version in side.versions::<DeleteTopicsRequest>() {
        let doomed = side.topic(&format!("doomed-{version}"), 1, &[]);
        side.ask_in("delete", version, &delete_topic(&doomed.name, version));
        side.ask_in("delete missing", version, &delete_topic(&missing.name, version));
    }
    let by_id = |id| DeleteTopicState::default().with_name(None).with_topic_id(id);
    let both = by_id(taken.id).with_name(Some(taken.name.clone()));
    let states = [
        ("neither", by_id(uuid::Uuid::nil())),
        ("both", both),
        ("missing id", by_id(missing.id)),
        ("id", by_id(taken.id)),
    ];
    for (label, state) in states {
        side.ask(
            &format!("delete by {label}"),
            &delete_topic(&taken.name, 6).with_topics(vec![state]),
        );
    }
}

pub fn partitions(side: &mut Side) {
    let [a, b] = ["a", "b"].map(|label| side.topic(label, 2, &[]).name);
    let missing = side.missing_topic().name;
    let grow = |name: &TopicName, count, brokers: Option<&[&[i32]]>| {
        let assignment = |ids: &&[i32]| {
            CreatePartitionsAssignment::default()
                .with_broker_ids(ids.iter().map(|&id| id.into()).collect())
        };
        CreatePartitionsTopic::default()
            .with_name(name.clone())
            .with_count(count)
            .with_assignments(brokers.map(|brokers| brokers.iter().map(assignment).collect()))
    };
    let request =
        |topics| CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(30_000);
    let refusals = [
        ("same count", vec![grow(&a, 2, None)]),
        ("fewer", vec![grow(&a, 1, None), grow(&b, -1, None)]),
        ("missing", vec![grow(&missing, 3, None)]),
        ("twice", vec![grow(&a, 3, None), grow(&a, 4, None)]),
        ("unknown broker", vec![grow(&a, 3, Some(&[&[7]]))]),
        ("too few assignments", vec![grow(&a, 4, Some(&[&[1]]))]),
        ("bad replicas", vec![grow(&a, 3, Some(&[&[1, 1]])), grow(&b, 3, Some(&[&[]]))]),
    ];
    for (label, topics) in refusals {
        side.sweep(label, 0, &request(topics));
    }
    side.sweep("validate", 0, &request(vec![grow(&a, 9, None)]).with_validate_only(true));
    for version in side.versions::<CreatePartitionsRequest>() {
        side.ask_in("grow", version, &request(vec![grow(&b, 3 + i32::from(version), None)]));
    }
    side.ask("assign", &request(vec![grow(&a, 3, Some(&[&[1]]))]));
    side.settle();

    let describe = |names: &[&TopicName], limit, cursor: Option<(&TopicName, i32)>| {
        let topic = |&name: &&TopicName| TopicRequest::default().with_name(name.clone());
        let cursor = cursor.map(|(name, index)| {
            Cursor::default().with_topic_name(name.clone()).with_partition_index(index)
        });
        DescribeTopicPartitionsRequest::default()
            .with_topics(names.iter().map(topic).collect())
            .with_response_partition_limit(limit)
            .with_cursor(cursor)
    };
    let pages = [
        ("whole", describe(&[&b, &a, &missing, &name("x/y")], 100, None)),
        ("first page", describe(&[&b, &a], 2, None)),
        ("page ends with topic", describe(&[&b, &a], 3, None)),
        ("middle page", describe(&[&a, &b], 3, Some((&a, 2)))),
        ("last page", describe(&[&a, &b], 100, Some((&b, 4)))),
        ("cursor past the end", describe(&[&a, &b], 100, Some((&a, 50)))),
        ("no limit", describe(&[&a], 0, None)),
        ("foreign cursor", describe(&[&a], 100, Some((&b, 0)))),
        ("negative cursor", describe(&[&a], 100, Some((&a, -1)))),
    ];
    for (label, request) in pages {
        side.ask(label, &request);
    }
}

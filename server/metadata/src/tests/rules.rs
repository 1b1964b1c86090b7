//! The state machine and the topic rules, with no Raft and no disk.

use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};

use super::{new_topic, with_brokers};
use crate::command::{Command, Outcome};
use crate::topics::{MAX_PARTITIONS, plan_creation, plan_deletion};
use crate::{
    Image, NewTopic, NodeId, Topic, TopicId, check_topic_name, encoding, parse_id, random_id,
};

fn codes(image: &Image, requests: Vec<NewTopic>) -> Vec<Option<ResponseError>> {
    let plan = plan_creation(image, requests, || TopicId(random_id()));
    plan.into_iter().map(|result| result.err().map(|refusal| refusal.code)).collect()
}

fn plan(image: &Image, request: NewTopic) -> Topic {
    Topic::clone(&plan_creation(image, vec![request], || TopicId(random_id())).remove(0).unwrap())
}

fn create(image: &mut Image, request: NewTopic) -> Arc<Topic> {
    image.create(plan(image, request), MAX_PARTITIONS).unwrap()
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect();
    let assignments = assignments.iter().map(|(index, ids)| (*index, nodes(ids))).collect();
    NewTopic { assignments, replication_factor: -1, ..new_topic("t", -1) }
}

#[test]
fn only_kafkas_topic_names_are_accepted() {
    for name in ["a", "...", "A-z_0.9", &"x".repeat(249)] {
        assert_eq!(check_topic_name(name), Ok(()));
    }
    for name in ["", ".", "..", "../x", "a b", "a\0", "é", &"x".repeat(250)] {
        assert_eq!(check_topic_name(name).unwrap_err().code, InvalidTopicException, "{name}");
    }
}

#[test]
fn each_bad_topic_gets_its_code_and_spares_the_others() {
    let mut image = with_brokers(1);
    create(&mut image, new_topic("a.b", 1));
    let factor = |name, replication_factor| NewTopic { replication_factor, ..new_topic(name, 1) };
    let (requests, expected): (Vec<_>, Vec<_>) = [
        (new_topic("a.b", 1), Some(TopicAlreadyExists)),
        (new_topic("a_b", 1), Some(InvalidTopicException)),
        (new_topic("../x", 1), Some(InvalidTopicException)),
        (new_topic("c.d", 1), None),
        (new_topic("c_d", 1), Some(InvalidTopicException)),
        (new_topic("twice", 1), Some(InvalidRequest)),
        (new_topic("twice", 1), Some(InvalidRequest)),
        (new_topic("__cluster_metadata", 1), Some(InvalidRequest)),
        (new_topic("none", 0), Some(InvalidPartitions)),
        (new_topic("negative", i32::MIN), Some(InvalidPartitions)),
        (factor("zero", 0), Some(InvalidReplicationFactor)),
        (factor("two", 2), Some(InvalidReplicationFactor)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(codes(&image, requests), expected);
}

#[test]
fn assignments_are_checked_and_then_followed() {
    let image = with_brokers(2);
    let bad: [&[(i32, &[i32])]; 7] = [
        &[(1, &[1])],
        &[(-1, &[1])],
        &[(0, &[1]), (0, &[2])],
        &[(0, &[])],
        &[(0, &[3])],
        &[(0, &[1, 1])],
        &[(0, &[1]), (1, &[1, 2])],
    ];
    for assignments in bad {
        assert_eq!(codes(&image, vec![assigned(assignments)]), [Some(InvalidReplicaAssignment)]);
    }
    let topic = plan(&image, assigned(&[(1, &[1, 2]), (0, &[2, 1])]));
    assert_eq!(topic.partitions[0].leader, Some(NodeId(2)));
    assert_eq!(topic.partitions[1].replicas, [NodeId(1), NodeId(2)]);
}

#[test]
fn one_request_creates_at_most_ten_thousand_partitions() {
    let image = with_brokers(1);
    let request = |more| codes(&image, vec![new_topic("a", 9_999), new_topic("b", more)]);
    assert_eq!(request(1), [None, None]);
    assert_eq!(request(2), [Some(PolicyViolation); 2]);
    assert_eq!(request(i32::MAX), [Some(PolicyViolation); 2]);
}

#[test]
fn conflicts_that_arise_after_planning_are_refused_when_applied() {
    let mut image = with_brokers(1);
    let topics = [("a", 2), ("a", 1), ("b", 2), ("c", 1)];
    let topics = topics.map(|(name, count)| plan(&image, new_topic(name, count))).into();
    let Outcome::Topics(results) =
        image.apply(Command::CreateTopics { topics, partition_limit: 3 })
    else {
        panic!()
    };
    let codes: Vec<_> = results.into_iter().map(|result| result.err().map(|r| r.code)).collect();
    assert_eq!(codes, [None, Some(TopicAlreadyExists), Some(PolicyViolation), None]);
}

#[test]
fn deleted_topic_is_listed_until_every_replica_has_forgotten_it() {
    let mut image = with_brokers(2);
    let id = create(&mut image, new_topic("a.b", 2)).id;
    assert!(plan_deletion(&image, &[id, id]).iter().all(Result::is_err));
    image.apply(Command::DeleteTopics { ids: vec![id] });
    assert_eq!(plan_deletion(&image, &[id]).remove(0).unwrap_err().code, UnknownTopicId);
    assert_eq!((image.topic("a.b"), image.partition_count()), (None, 0));
    create(&mut image, new_topic("a_b", 1));
    for node in [1, 1, 2] {
        assert_eq!(image.deleted().map(|(id, _)| id).collect::<Vec<_>>(), [id]);
        image.apply(Command::ForgetDeleted { node: NodeId(node), ids: vec![id] });
    }
    assert_eq!(image.deleted().len(), 0);
}

#[test]
fn ids_print_as_kafkas_and_never_look_like_a_flag() {
    assert_eq!(TopicId(uuid::Uuid::from_u128(1)).to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    for _ in 0..1000 {
        let id = TopicId(random_id());
        assert!(!id.to_string().starts_with('-'));
        assert_eq!(parse_id(&id.to_string()), Some(id.0));
    }
}

#[test]
fn version_1_commands_and_images_stay_readable() {
    let broker = r#"{"id":1,"rack":"r","endpoints":[{"listener":"L","host":"h","port":9}]}"#;
    let id = "AAAAAAAAAAAAAAAAAAAAAQ";
    let status = format!(
        r#"{{"epoch":2,"incarnation":"{id}","directory":"{id}","state":"active","since":2}}"#
    );
    let topic = |name: &str| {
        let partition = r#"{"leader":1,"leader_epoch":4,"replicas":[1],"isr":[1]}"#;
        let id = format!("{name}AAAAAAAAAAAAAAAAAAAAA");
        format!(
            r#"{{"name":"{name}","id":"{id}","configs":{{"k":"v"}},"partitions":[{partition}]}}"#
        )
    };
    let (b, c) = (topic("B"), topic("C"));
    let mut image = Image::default();
    for command in [
        r#"{"take_over":{"controller":1,"cluster_id":"c"}}"#,
        &format!(
            r#"{{"decide":{{"number":1,"brokers":[[1,[{broker},{status}]]],"partitions":[]}}}}"#
        ),
        &format!(r#"{{"create_topics":{{"topics":[{b},{c}],"partition_limit":9}}}}"#),
        r#"{"delete_topics":{"ids":["CAAAAAAAAAAAAAAAAAAAAA"]}}"#,
        r#"{"forget_deleted":{"node":2,"ids":["CAAAAAAAAAAAAAAAAAAAAA"]}}"#,
        r#"{"allocate_producer_ids":{"count":1000}}"#,
    ] {
        image.apply(encoding::decode(format!("\x01{command}").as_bytes()).unwrap());
    }
    let stored = format!(
        "\x01{{\"version\":6,\"cluster_id\":\"c\",\"controller\":1,\"brokers\":[{broker}],\
         \"standings\":[[1,{status}]],\"decisions\":1,\
         \"topics\":[{b}],\"deleted\":[[\"CAAAAAAAAAAAAAAAAAAAAA\",\"C\",[1]]],\"next_producer_id\":1000}}"
    );
    assert_eq!(String::from_utf8(image.encode().unwrap()).unwrap(), stored);
    assert_eq!(Image::decode(stored.as_bytes()).unwrap(), image);
}

#[test]
fn records_from_a_newer_release_are_refused() {
    for record in [
        "\x02{\"allocate_producer_ids\":{\"count\":1}}",
        "\x01{\"allocate_producer_ids\":{\"count\":1,\"node\":1}}",
        "\x01{\"fence_broker\":{}}",
        "",
    ] {
        assert!(encoding::decode::<Command>(record.as_bytes()).is_err(), "{record}");
    }
}

//! Changes to what exists: more partitions, and dynamic settings.

use kafka_protocol::ResponseError::*;

use super::{new_topic, with_brokers};
use crate::{
    Image, MAX_PARTITIONS, MorePartitions, NodeId, Outcome, Topic, TopicId, encoding, parse_id,
    plan_creation, plan_growth,
};

/// Brokers 1 and 2, and topic `t` with two partitions.
fn image() -> Image {
    let mut image = with_brokers(2);
    let id = || TopicId(parse_id("TAAAAAAAAAAAAAAAAAAAAA").unwrap());
    let topic = plan_creation(&image, vec![new_topic("t", 2)], id).remove(0).unwrap();
    image.create(Topic::clone(&topic), MAX_PARTITIONS).unwrap();
    image
}

fn more(total: i32, assignments: Option<&[&[i32]]>) -> MorePartitions {
    let nodes = |ids: &&[i32]| ids.iter().copied().map(NodeId).collect();
    let assignments = assignments.map(|all| all.iter().map(nodes).collect());
    MorePartitions { name: "t".into(), total, assignments }
}

#[test]
fn each_bad_growth_gets_its_code() {
    for (request, code) in [
        (more(2, None), InvalidPartitions),
        (more(i32::MIN, None), InvalidPartitions),
        (more(i32::MAX, None), PolicyViolation),
        (more(4, Some(&[&[1]])), InvalidReplicaAssignment),
        (more(3, Some(&[&[7]])), InvalidReplicaAssignment),
        (more(3, Some(&[&[1, 2]])), InvalidReplicaAssignment),
        (MorePartitions { name: "other".into(), ..more(3, None) }, UnknownTopicOrPartition),
    ] {
        let (growths, mut results) = plan_growth(&image(), vec![request]);
        assert_eq!((growths.len(), results.remove(0).unwrap_err().code), (0, code));
    }
}

#[test]
fn growth_follows_assignments_and_applies_only_to_the_size_it_was_planned_for() {
    let mut image = image();
    let (growths, _) = plan_growth(&image, vec![more(4, Some(&[&[2], &[2]]))]);
    assert_eq!(image.grow(growths[0].clone(), 3).unwrap_err().code, PolicyViolation);
    let grown = image.grow(growths[0].clone(), 4).unwrap();
    let leaders: Vec<_> = grown.partitions.iter().map(|it| it.leader.unwrap().0).collect();
    assert_eq!((leaders, image.partition_count()), (vec![1, 2, 2, 2], 4));
    assert_eq!(image.grow(growths[0].clone(), 9).unwrap_err().code, InvalidPartitions);
}

#[test]
fn stored_edits_stay_readable_and_survive_a_snapshot() {
    let mut image = image();
    let mut apply =
        |json: &str| image.apply(encoding::decode(format!("\x01{json}").as_bytes()).unwrap());
    apply(
        r#"{"add_partitions":{"growths":[{"topic":"TAAAAAAAAAAAAAAAAAAAAA","first":2,"partitions":
           [{"leader":1,"leader_epoch":0,"replicas":[1],"isr":[1]}]}],"partition_limit":9}}"#,
    );
    let outcome = apply(
        r#"{"set_configs":{"changes":[{"owner":"cluster","configs":{"k":"all"}},
           {"owner":{"broker":1},"configs":{"k":"one"}},
           {"owner":{"topic":"TAAAAAAAAAAAAAAAAAAAAA"},"configs":{"k":"t"}},
           {"owner":{"topic":"GAAAAAAAAAAAAAAAAAAAAA"},"configs":{}}]}}"#,
    );
    assert!(
        matches!(outcome, Outcome::Configs(it) if matches!(it[..], [Ok(()), Ok(()), Ok(()), Err(_)]))
    );
    let image = Image::decode(&image.encode().unwrap()).unwrap();
    let topic = image.topic("t").unwrap();
    let owners =
        [image.broker_configs(None), image.broker_configs(Some(NodeId(1))), &topic.configs];
    assert_eq!(owners.map(|configs| configs["k"].as_str()), ["all", "one", "t"]);
    assert!(image.broker_configs(Some(NodeId(2))).is_empty());
    assert_eq!(topic.partitions.len(), 3);
}

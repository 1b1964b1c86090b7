use kafka_protocol::ResponseError::*;

use super::rig::*;
use crate::group::model::{Commit, Join};

#[test]
fn members_may_commit_while_joins_are_awaited_but_not_while_the_assignment_is() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    assert_eq!(rig.commit(&offset("read", 1)), Err(UnknownMemberId));
    rig.join(&newcomer());
    assert_eq!(rig.commit_as(&a, 1, "read"), Ok(()));
    rig.join(&again(&a));
    assert_eq!(rig.commit_as(&a, 1, "other"), Err(IllegalGeneration));
    assert_eq!(rig.commit_as(&a, 2, "other"), Err(RebalanceInProgress));
    assert_eq!(rig.committed(), ["read"]);
}

#[test]
fn commit_counts_as_a_heartbeat() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    for _ in 0..3 {
        rig.wait(SESSION_MS - 1);
        assert_eq!(rig.commit_as(&a, 1, "read"), Ok(()));
    }
}

#[test]
fn offsets_without_members_expire_one_by_one_and_then_the_group_does() {
    let mut rig = Rig::new();
    rig.commit(&offset("read", 1)).unwrap();
    rig.wait(5_000);
    rig.commit(&offset("other", 1)).unwrap();
    rig.wait(RETENTION_MS - 5_001);
    assert_eq!(rig.committed(), ["other", "read"]);
    rig.wait(1);
    assert_eq!(rig.committed(), ["other"]);
    rig.wait(5_000);
    assert_eq!(rig.state(), None);
    rig.restart();
    assert_eq!(rig.state(), None);
}

#[test]
fn subscribed_offsets_last_until_the_group_has_been_empty_for_the_retention() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    rig.commit_as(&a, 1, "read").unwrap();
    rig.commit_as(&a, 1, "other").unwrap();
    rig.wait_alive(RETENTION_MS, &a, 1);
    assert_eq!(rig.committed(), ["read"]);
    rig.leave(&a).unwrap();
    rig.wait(5_000);
    rig.restart();
    rig.wait(RETENTION_MS - 5_001);
    assert_eq!(rig.committed(), ["read"]);
    rig.wait(1);
    assert_eq!(rig.state(), None);
}

#[test]
fn offsets_of_members_whose_topics_are_not_known_neither_expire_nor_can_be_deleted() {
    let mut unreadable = newcomer();
    unreadable.protocols[0].metadata.truncate(7);
    let connect = Join { protocol_type: "connect".into(), ..newcomer() };
    let cases =
        [(unreadable, Ok(vec![Err(GroupSubscribedToTopic)])), (connect, Err(NonEmptyGroup))];
    for (join, refusal) in cases {
        let (mut rig, [a]) = Rig::stable([join]);
        rig.commit_as(&a, 1, "other").unwrap();
        rig.wait_alive(2 * RETENTION_MS, &a, 1);
        assert_eq!(rig.table.delete_offsets(GROUP, &[("other".into(), 0)], &mut rig.step), refusal);
        assert_eq!(rig.committed(), ["other"]);
    }
}

#[test]
fn retention_named_in_a_commit_holds_across_a_restart() {
    let mut rig = Rig::new();
    rig.commit(&Commit { retention_ms: Some(2_000), ..offset("read", 1) }).unwrap();
    rig.commit(&Commit { retention_ms: Some(i64::MAX), ..offset("other", 1) }).unwrap();
    rig.restart();
    rig.wait(2_000);
    assert_eq!(rig.committed(), ["other"]);
    rig.wait(2 * RETENTION_MS);
    assert_eq!(rig.committed(), ["other"]);
}

#[test]
fn offsets_go_with_their_topic_even_if_its_name_is_taken_again_at_once() {
    for now in [&[("other", 2)][..], &[("other", 2), ("read", 3)]] {
        let mut rig = Rig::new();
        rig.commit(&offset("read", 1)).unwrap();
        rig.commit(&offset("other", 1)).unwrap();
        rig.see(topics(now));
        assert_eq!(rig.committed(), ["other"]);
        rig.restart();
        assert_eq!(rig.committed(), ["other"]);
    }
}

#[test]
fn offsets_of_a_topic_that_went_before_the_load_go_too() {
    let mut rig = Rig::new();
    rig.see(topics(&[("gone", 9)]));
    rig.commit(&offset("gone", 1)).unwrap();
    rig.step.image = usual_topics();
    rig.restart();
    rig.see(usual_topics());
    assert!(rig.committed().is_empty());
    assert_eq!(rig.commit(&offset("gone", 1)), Err(UnknownTopicOrPartition));
}

#[test]
fn commit_to_a_group_that_has_long_been_empty_gets_the_whole_retention() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    rig.leave(&a).unwrap();
    rig.commit(&offset("other", 1)).unwrap();
    rig.wait(RETENTION_MS - 1);
    rig.commit(&offset("read", 1)).unwrap();
    rig.wait(5_000);
    assert_eq!(rig.committed(), ["read"]);
}

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use tailrace_metadata::{Command, ConfigChange, ConfigOwner, FeatureLevel};

use super::clients::*;
use crate::group::consumer::ConsumerHeartbeat;
use crate::group::model::State;
use crate::group::tests::rig::*;

#[test]
fn partition_moves_only_once_its_reader_has_given_it_up() {
    let (mut rig, [mut old]) = Rig::of_consumers(["old"]);
    let mut new = Consumer::new("new");
    let waiting = new.beat(&mut rig).unwrap();
    assert_eq!((waiting.epoch, waiting.interval_ms, new.owned.len()), (3, 500, 0));

    let before = old.request();
    assert_eq!((old.beat(&mut rig).unwrap().epoch, old.owned.len()), (2, 3));
    // It has been told, but has not said that it has stopped reading.
    assert_eq!(rig.send(&before).unwrap().epoch, 2);
    new.beat(&mut rig).unwrap();
    assert_eq!((rig.listed(), new.owned.len()), (Some(("consumer", State::Reconciling)), 0));

    assert_eq!(old.beat(&mut rig).unwrap().epoch, 3);
    assert_eq!(new.beat(&mut rig).unwrap().interval_ms, 3_000);
    assert_eq!(partitions_read(&[old, new], &[]), read(0..PARTITIONS));
    assert_eq!(rig.listed(), Some(("consumer", State::Stable)));
}

#[test]
fn steady_heartbeat_writes_nothing_and_repeats_no_assignment() {
    let (mut rig, [member]) = Rig::of_consumers(["a"]);
    let written = rig.step.records.len();
    let (identity, epoch) = (member.next.identity, member.next.epoch);
    let answer = rig.send(&ConsumerHeartbeat { identity, epoch, ..Default::default() }).unwrap();
    assert_eq!((answer.assignment, rig.step.records.len()), (None, written));
}

#[test]
fn assignment_is_repeated_until_the_member_says_that_it_has_it() {
    let (mut rig, [mut member, mut other]) = Rig::of_consumers(["a", "b"]);
    other.leave(&mut rig, -1).unwrap();
    let (identity, epoch) = (member.next.identity.clone(), member.beat(&mut rig).unwrap().epoch);
    let bare = ConsumerHeartbeat { identity, epoch, ..Default::default() };
    assert_eq!(rig.send(&bare).unwrap().assignment, Some(read(0..PARTITIONS)));
    rig.restart();
    assert_eq!(rig.send(&bare).unwrap().assignment, Some(read(0..PARTITIONS)));
    let acknowledgement = ConsumerHeartbeat { owned: Some(Arc::new(member.owned)), ..bare.clone() };
    assert_eq!([acknowledgement, bare].map(|it| rig.send(&it).unwrap().assignment), [None, None]);
}

#[test]
fn member_that_missed_an_answer_carries_on_and_one_further_behind_is_fenced() {
    let (mut rig, [mut first, mut second]) = Rig::of_consumers(["a", "b"]);
    second.leave(&mut rig, -1).unwrap();
    let lost = rig.send(&first.request()).unwrap();
    let greedy = Consumer { owned: read(0..=PARTITIONS), ..first.clone() };
    assert_eq!(rig.send(&greedy.request()), Err(FencedMemberEpoch));
    assert_eq!(first.beat(&mut rig), Ok(lost));
    for epoch in [1, first.next.epoch + 1] {
        assert_eq!(
            rig.send(&ConsumerHeartbeat { epoch, ..first.request() }),
            Err(FencedMemberEpoch)
        );
    }
}

#[test]
fn silent_member_is_removed_after_a_session_and_a_restart_gives_it_a_new_one() {
    let (mut rig, [mut alive, mut silent]) = Rig::of_consumers(["a", "b"]);
    rig.wait(SESSION_MS - 1);
    rig.restart();
    rig.wait(SESSION_MS - 1);
    alive.beat(&mut rig).unwrap();
    assert_eq!(alive.owned.len(), 3);
    rig.wait(1);
    alive.beat(&mut rig).unwrap();
    assert_eq!((alive.owned.len(), silent.beat(&mut rig)), (6, Err(UnknownMemberId)));
}

#[test]
fn member_that_will_not_give_partitions_up_is_removed_after_its_rebalance_timeout() {
    let (mut rig, [stubborn]) = Rig::of_consumers(["a"]);
    let mut new = Consumer::new("b");
    for _ in 0..REBALANCE_MS / 1000 {
        new.beat(&mut rig).unwrap();
        rig.send(&stubborn.request()).unwrap();
        assert!(new.owned.is_empty());
        rig.wait(1000);
    }
    assert_eq!(rig.send(&stubborn.request()), Err(UnknownMemberId));
    new.beat(&mut rig).unwrap();
    assert_eq!(new.owned.len(), 6);
}

#[test]
fn static_member_that_has_said_it_is_away_returns_to_its_partitions_in_the_same_epoch() {
    let mut rig = Rig::new();
    let mut members = [Consumer::of_instance("old", "host"), Consumer::new("other")];
    rig.settle(&mut members);
    let ([mut old, _], mut new) = (members, Consumer::of_instance("new", "host"));
    let (epoch, owned) = (old.next.epoch, old.owned.clone());
    assert_eq!(new.beat(&mut rig), Err(UnreleasedInstanceId));

    let late = old.request();
    old.leave(&mut rig, -2).unwrap();
    rig.restart();
    assert_eq!((new.beat(&mut rig).unwrap().epoch, new.owned), (epoch, owned));
    assert_eq!(rig.send(&late), Err(FencedInstanceId));
    assert_eq!(rig.listed(), Some(("consumer", State::Stable)));
}

#[test]
fn static_member_whose_join_was_not_answered_may_send_it_again() {
    let (mut rig, member) = (Rig::new(), Consumer::of_instance("a", "host"));
    let lost = rig.send(&member.request()).unwrap();
    assert_eq!(rig.send(&member.request()), Ok(lost));
}

#[test]
fn topics_that_come_grow_and_go_are_followed_by_name_and_by_expression() {
    for member in [Consumer::new("a"), Consumer::of_pattern("a", "rea")] {
        let (mut rig, mut members) = (Rig::new(), [member]);
        let changes: [(&[_], _); 4] =
            [(&[], 0), (&[("read", 1, 2)], 2), (&[("read", 1, 5)], 5), (&[("other", 2, 1)], 0)];
        for (version, (topics, count)) in (1..).zip(changes) {
            rig.see(image(FeatureLevel::NEWEST, 2 * version, topics));
            rig.wait(1000);
            rig.settle(&mut members);
            assert_eq!(members[0].owned, read(0..count));
        }
    }
}

#[test]
fn changes_within_the_assignment_interval_share_one_assignment() {
    let mut rig = Rig::new();
    rig.step.config.consumer.assignment_interval.default = 1000;
    let mut members = ["a", "b", "c"].map(Consumer::new);
    members.iter_mut().for_each(|it| _ = it.beat(&mut rig).unwrap());
    assert_eq!(rig.listed(), Some(("consumer", State::Assigning)));

    // A topic that is dropped is given up at once all the same.
    members[0].next.topics = names(&["other"]);
    members[0].beat(&mut rig).unwrap();
    assert!(members[0].owned.is_empty());
    rig.wait(1000);
    rig.settle(&mut members);
    assert_eq!(members.map(|it| it.owned.len()), [6, 3, 3]);
}

#[test]
fn group_uses_the_assignor_that_most_members_ask_for() {
    let (mut rig, mut members) = Rig::of_consumers(["a", "b", "c"]);
    let mut vote = |at: usize, name: &str| {
        members[at].next.assignor = Some(name.into());
        members[at].beat(&mut rig).map(|_| rig.consumer_group().assignor.name())
    };
    assert_eq!(vote(0, "range"), Ok("range"));
    assert_eq!(vote(1, "uniform"), Ok("uniform"));
    assert_eq!(vote(2, "range"), Ok("range"));
    assert_eq!(vote(2, "sticky"), Err(UnsupportedAssignor));
}

#[test]
fn groups_own_times_apply_within_the_brokers_bounds() {
    let (mut rig, [mut member]) = Rig::of_consumers(["a"]);
    let own = [("consumer.heartbeat.interval.ms", "1"), ("consumer.session.timeout.ms", "20000")];
    let configs = own.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let changes = vec![ConfigChange { owner: ConfigOwner::Group(GROUP.into()), configs }];
    let image = (*rig.step.image).clone();
    let mut state = tailrace_metadata::State { image, ..Default::default() };
    state.apply(Command::SetConfigs { changes, expected: Vec::new() });
    rig.see(Arc::new(state.image));
    assert_eq!(member.beat(&mut rig).unwrap().interval_ms, 1000);
    rig.commit_as(&member.next.identity, member.next.epoch, "read").unwrap();
    rig.wait(19_999);
    assert_eq!(rig.listed(), Some(("consumer", State::Stable)));
    rig.wait(1);
    assert_eq!(member.beat(&mut rig), Err(UnknownMemberId));
}

#[test]
fn refused_join_leaves_no_trace() {
    type Obstacle = fn(&mut Rig);
    let obstacles: [(Obstacle, _); 4] = [
        (|rig| rig.step.context.room_bytes = 100, CoordinatorNotAvailable),
        (|rig| rig.step.context.max_write_bytes = 70, UnknownServerError),
        (|rig| rig.step.config.consumer.is_enabled = false, UnsupportedVersion),
        (|rig| rig.see(image(FeatureLevel::FIRST, 0, &[("read", 1, 1)])), UnsupportedVersion),
    ];
    for (obstruct, code) in obstacles {
        let mut rig = Rig::new();
        obstruct(&mut rig);
        assert_eq!(Consumer::new("a").beat(&mut rig), Err(code));
        assert!(rig.listed().is_none() && rig.step.records.is_empty(), "{code}");
    }
}

#[test]
fn full_group_or_coordinator_keeps_its_members_and_takes_no_more() {
    let (mut rig, [mut member]) = Rig::of_consumers(["a"]);
    rig.step.config.consumer.max_size = 1;
    assert_eq!(Consumer::new("b").beat(&mut rig), Err(GroupMaxSizeReached));
    (rig.step.config.consumer.max_size, rig.step.context.room_bytes) = (2, 0);
    assert_eq!(Consumer::new("b").beat(&mut rig), Err(CoordinatorNotAvailable));

    rig.see(image(FeatureLevel::NEWEST, 1, &[("read", 1, 1000)]));
    member.beat(&mut rig).unwrap();
    assert_eq!((rig.listed(), member.owned.len()), (Some(("consumer", State::Assigning)), 6));
    rig.step.context.room_bytes = 1 << 20;
    member.beat(&mut rig).unwrap();
    assert_eq!(member.owned.len(), 1000);
}

#[test]
fn member_carries_on_when_there_is_no_room_for_more_topics_of_its_expression() {
    let (mut rig, mut members) = (Rig::new(), [Consumer::of_pattern("a", "rea")]);
    rig.settle(&mut members);
    rig.see(image(FeatureLevel::NEWEST, 1, &[("read", 1, PARTITIONS), ("ready", 3, 1)]));
    rig.wait(1000);
    for (room_bytes, count) in [(0, 6), (1 << 20, 7)] {
        rig.step.context.room_bytes = room_bytes;
        rig.settle(&mut members);
        assert_eq!(members[0].owned.len(), count);
    }
}

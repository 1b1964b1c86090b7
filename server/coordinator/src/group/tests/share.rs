//! A share group's members, and how it has its states made and deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use tailrace_metadata::{FeatureLevel, PartitionKey};

use super::rig::*;
use crate::group::share::{ShareHeartbeat, StateWork};

struct Member {
    next: ShareHeartbeat,
    partitions: Vec<PartitionKey>,
}

impl Member {
    fn new(id: &str) -> Member {
        let topics = Some(Arc::new(["read".into()].into()));
        Member {
            next: ShareHeartbeat { member_id: id.into(), topics, ..Default::default() },
            partitions: Vec::new(),
        }
    }

    /// Returns how many partitions it then has.
    fn beat(&mut self, rig: &mut Rig) -> Result<usize, ResponseError> {
        let answer =
            rig.table.share_heartbeat(GROUP, &self.next, &mut rig.step).map_err(|it| it.code)?;
        (self.next.epoch, self.next.topics) = (answer.epoch, None);
        if let Some(assignment) = answer.assignment {
            self.partitions = Vec::from_iter(assignment);
        }
        Ok(self.partitions.len())
    }

    fn leave(mut self, rig: &mut Rig) {
        self.next.epoch = -1;
        self.beat(rig).unwrap();
    }
}

impl Rig {
    /// Ends the attempt that is due, if one is.
    fn work(&mut self, has_succeeded: bool) -> Option<StateWork> {
        self.wait(0);
        let (id, work) = self.step.state_work.pop()?;
        self.table.end_state_work(&id, &work, has_succeeded, &mut self.step);
        Some(work)
    }

    fn with_member() -> (Rig, Member) {
        let (mut rig, mut member) = (Rig::new(), Member::new("first"));
        member.beat(&mut rig).unwrap();
        rig.work(true).unwrap();
        assert_eq!(member.beat(&mut rig), Ok(PARTITIONS as usize));
        (rig, member)
    }
}

fn keys(topic: u128, indexes: std::ops::Range<i32>) -> Vec<PartitionKey> {
    indexes.map(|index| PartitionKey { topic: topic_id(topic), index }).collect()
}

#[test]
fn partition_is_assigned_only_once_it_has_a_state_however_many_attempts_that_takes() {
    let (mut rig, mut member) = (Rig::new(), Member::new("first"));
    let creation = Some(StateWork::Create(keys(1, 0..PARTITIONS)));
    assert_eq!((member.beat(&mut rig), rig.work(false)), (Ok(0), creation.clone()));
    assert_eq!((member.beat(&mut rig), rig.work(true)), (Ok(0), None));
    rig.restart();
    assert_eq!((rig.work(true), member.beat(&mut rig)), (creation, Ok(6)));
}

#[test]
fn every_partition_has_a_reader_and_every_member_a_partition() {
    let (mut rig, first) = Rig::with_member();
    let mut members = vec![first];
    while members.len() < CONFIG.share.max_size {
        members.insert(0, Member::new(&members.len().to_string()));
        let counts = Vec::from_iter(members.iter_mut().map(|it| it.beat(&mut rig).unwrap()));
        let mut readers = BTreeMap::<_, usize>::new();
        members
            .iter()
            .flat_map(|it| &it.partitions)
            .for_each(|key| *readers.entry(*key).or_default() += 1);
        assert_eq!(readers.len(), PARTITIONS as usize);
        for counts in [counts, readers.into_values().collect()] {
            let (least, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
            assert!(*least >= 1 && most - least <= 1, "{counts:?}");
        }
    }
    assert_eq!(Member::new("extra").beat(&mut rig), Err(GroupMaxSizeReached));
}

#[test]
fn member_that_has_missed_answers_is_told_again_and_one_in_another_epoch_is_fenced() {
    let (mut rig, mut member) = Rig::with_member();
    for (id, count) in [("second", 3), ("third", 2)] {
        Member::new(id).beat(&mut rig).unwrap();
        for _ in 0..2 {
            let answer = rig.table.share_heartbeat(GROUP, &member.next, &mut rig.step).unwrap();
            assert_eq!(answer.assignment.map(|it| it.len()), Some(count));
        }
    }
    member.next.epoch += 1;
    assert_eq!(member.beat(&mut rig), Err(FencedMemberEpoch));
}

#[test]
fn members_outlive_a_restart_but_not_their_sessions_and_the_states_outlive_both() {
    let (mut rig, mut member) = Rig::with_member();
    let epoch = member.next.epoch;
    rig.wait(SESSION_MS - 1);
    rig.restart();
    rig.wait(SESSION_MS - 1);
    assert_eq!((member.beat(&mut rig), member.next.epoch), (Ok(6), epoch));
    rig.wait(2 * RETENTION_MS);
    assert_eq!(member.beat(&mut rig), Err(UnknownMemberId));
    assert_eq!(rig.table.share_partitions(GROUP), Ok(keys(1, 0..PARTITIONS)));
}

#[test]
fn new_partitions_and_a_topic_that_is_made_anew_get_states_of_their_own() {
    let (mut rig, mut member) = Rig::with_member();
    rig.see(image(FeatureLevel::NEWEST, 1, &[("read", 1, 8)]));
    assert_eq!(
        (member.beat(&mut rig), rig.work(true)),
        (Ok(6), Some(StateWork::Create(keys(1, 6..8))))
    );
    assert_eq!(member.beat(&mut rig), Ok(8));
    rig.see(image(FeatureLevel::NEWEST, 2, &[("read", 7, 1)]));
    assert_eq!(
        (member.beat(&mut rig), rig.work(true)),
        (Ok(0), Some(StateWork::Create(keys(7, 0..1))))
    );
    member.beat(&mut rig).unwrap();
    assert_eq!(member.partitions, keys(7, 0..1));
}

#[test]
fn group_goes_only_after_its_states_even_across_a_restart() {
    let (mut rig, member) = Rig::with_member();
    let begin = |rig: &mut Rig| {
        rig.table.begin_deleting_states(GROUP, None, &mut rig.step).map_err(|it| it.code)
    };
    assert_eq!(begin(&mut rig), Err(NonEmptyGroup));
    member.leave(&mut rig);
    assert_eq!(begin(&mut rig), Ok(vec![topic_id(1)]));
    rig.restart();
    assert_eq!(rig.table.delete(GROUP, &mut rig.step), Err(NonEmptyGroup));
    assert_eq!(rig.work(true), Some(StateWork::Delete(keys(1, 0..PARTITIONS))));
    assert_eq!(rig.table.delete(GROUP, &mut rig.step), Ok(()));
    rig.restart();
    assert_eq!(rig.table.size_bytes(), 0);
}

#[test]
fn member_that_joins_during_a_deletion_gets_new_states_after_it() {
    let (mut rig, member) = Rig::with_member();
    member.leave(&mut rig);
    rig.table.begin_deleting_states(GROUP, None, &mut rig.step).unwrap();
    let mut member = Member::new("second");
    for work in [StateWork::Delete, StateWork::Create] {
        assert_eq!(
            (member.beat(&mut rig), rig.work(true)),
            (Ok(0), Some(work(keys(1, 0..PARTITIONS))))
        );
    }
    assert_eq!(member.beat(&mut rig), Ok(6));
}

#[test]
fn share_group_and_the_other_kinds_keep_out_of_each_others_ids() {
    let (mut rig, member) = Rig::with_member();
    member.leave(&mut rig);
    assert_eq!(rig.join_now(&newcomer()).err(), Some(InconsistentGroupProtocol));
    assert_eq!(rig.commit(&offset("read", 1)), Err(GroupIdNotFound));
    let mut rig = Rig::new();
    rig.commit(&offset("read", 1)).unwrap();
    assert_eq!(Member::new("first").beat(&mut rig), Err(GroupIdNotFound));
}

#[test]
fn nothing_is_written_without_room_or_below_the_feature_level() {
    let mut rig = Rig::new();
    rig.step.context.room_bytes = 100;
    assert_eq!(Member::new("first").beat(&mut rig), Err(CoordinatorNotAvailable));
    rig.step.context.room_bytes = usize::MAX;
    rig.see(image(FeatureLevel::FIRST, 1, &[("read", 1, 1)]));
    assert_eq!(Member::new("first").beat(&mut rig), Err(UnsupportedVersion));
    assert_eq!(rig.step.records, []);
}

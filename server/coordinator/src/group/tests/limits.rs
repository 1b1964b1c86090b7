use kafka_protocol::ResponseError::*;

use super::rig::*;
use crate::group::model::Join;
use crate::group::model::State::*;

#[test]
fn full_group_turns_newcomers_away_but_not_a_returning_static_member() {
    let (mut rig, _) = Rig::stable([newcomer(), instance("one")]);
    rig.step.config.max_size = 2;
    assert_eq!(rig.join_now(&newcomer()), Err(GroupMaxSizeReached));
    assert_eq!(rig.join_now(&instance("one")).unwrap().generation, 1);
}

#[test]
fn group_over_a_lowered_limit_shrinks_after_a_restart() {
    let (mut rig, [a, b]) = Rig::stable([newcomer(), newcomer()]);
    rig.step.config.max_size = 1;
    rig.restart();
    let first = rig.join(&again(&b));
    assert_eq!(rig.join_now(&again(&a)), Err(GroupMaxSizeReached));
    assert_eq!(rig.joined(first).unwrap().unwrap().members.len(), 1);
}

#[test]
fn ids_that_never_come_back_are_bounded_and_lapse() {
    let mut rig = Rig::new();
    let join = || Join { can_retry_with_id: true, ..newcomer() };
    (0..10_000).for_each(|_| _ = rig.join(&join()));
    assert_eq!(rig.join_now(&join()), Err(CoordinatorNotAvailable));
    rig.wait(SESSION_MS);
    assert_eq!(rig.table.size_bytes(), 0);
}

#[test]
fn without_memory_what_exists_goes_on_and_nothing_new_is_kept() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    rig.commit_as(&a, 1, "read").unwrap();
    rig.step.context.room_bytes = 0;
    assert_eq!(rig.commit_as(&a, 1, "read"), Ok(()));
    assert_eq!(rig.commit_as(&a, 1, "other"), Err(CoordinatorNotAvailable));
    assert_eq!(
        rig.table.commit("new", &offset("read", 1), &mut rig.step),
        Err(CoordinatorNotAvailable)
    );
    assert_eq!(rig.join_now(&newcomer()), Err(CoordinatorNotAvailable));
    assert_eq!(rig.join_now(&again(&a)).unwrap().generation, 2);
}

#[test]
fn what_does_not_fit_in_a_batch_is_refused_and_not_written() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    let written = rig.step.records.len();
    rig.step.context.max_write_bytes = 50;
    assert_eq!(rig.commit_as(&a, 1, "read"), Err(InvalidCommitOffsetSize));
    let large = Join { protocols: vec![protocol("range", &[0; 50])], ..newcomer() };
    assert_eq!(rig.join_now(&large), Err(UnknownServerError));
    rig.join(&again(&a));
    let sync = rig.sync(&a, 2, &[]);
    assert_eq!(rig.synced(sync), Some(Err(UnknownServerError)));
    assert_eq!((rig.state(), rig.step.records.len()), (Some((PreparingRebalance, 1)), written));
}

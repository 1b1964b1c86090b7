use kafka_protocol::ResponseError::*;

use super::rig::*;
use crate::group::model::State::*;
use crate::group::model::{Identity, Join};

#[test]
fn new_process_takes_the_assignment_and_fences_the_old_even_after_a_restart() {
    let (mut rig, [a, old]) = Rig::stable([instance("one"), instance("two")]);
    let joined = rig.join_now(&instance("two")).unwrap();
    assert_eq!((joined.generation, &joined.leader), (1, &a.member_id));
    let new = Identity { member_id: joined.member_id, ..old.clone() };
    for _ in 0..2 {
        let sync = rig.sync(&new, 1, &[]);
        assert_eq!(rig.synced(sync), Some(Ok(part_of(&old))));
        assert_eq!(rig.heartbeat(&a, 1), Ok(()));
        assert_eq!(rig.heartbeat(&old, 1), Err(FencedInstanceId));
        assert_eq!(rig.commit_as(&old, 1, "read"), Err(FencedInstanceId));
        assert_eq!(rig.join_now(&again(&old)), Err(FencedInstanceId));
        assert_eq!(rig.leave(&old), Err(FencedInstanceId));
        rig.restart();
    }
}

#[test]
fn returning_leader_skips_assignment_or_is_not_told_that_it_leads() {
    let (mut rig, _) = Rig::stable([instance("one"), instance("two")]);
    let told = rig.join_now(&instance("one")).unwrap();
    assert_eq!(
        (&told.leader, told.skip_assignment, told.members.len()),
        (&told.member_id, true, 2)
    );
    let untold = rig.join_now(&Join { can_skip_assignment: false, ..instance("one") }).unwrap();
    assert_eq!(
        (untold.leader, untold.skip_assignment, untold.members),
        (told.member_id, false, vec![])
    );
}

#[test]
fn rejoin_takes_the_new_timeouts() {
    for session_ms in [6_000, 30_000] {
        let (mut rig, [old]) = Rig::stable([instance("one")]);
        rig.commit_as(&old, 1, "read").unwrap();
        rig.join_now(&Join { session_timeout_ms: session_ms, ..instance("one") }).unwrap();
        rig.wait(i64::from(session_ms) - 1);
        assert_eq!(rig.state(), Some((Stable, 1)));
        rig.wait(1);
        assert_eq!(rig.state(), Some((Empty, 0)));
    }
    let (mut rig, _) = Rig::stable([instance("one")]);
    rig.join_now(&Join { rebalance_timeout_ms: 2_000, ..instance("one") }).unwrap();
    rig.restart();
    let other = rig.join(&Join { rebalance_timeout_ms: 1_000, ..newcomer() });
    rig.wait(1_999);
    assert_eq!(rig.joined(other), None);
    rig.wait(1);
    assert_eq!(rig.joined(other).unwrap().unwrap().generation, 2);
}

#[test]
fn absent_member_keeps_its_place_in_a_rebalance_but_not_the_lead() {
    let patient = Join { session_timeout_ms: 600_000, ..instance("one") };
    let (mut rig, [absent]) = Rig::stable([patient]);
    let other = rig.join(&newcomer());
    rig.wait(REBALANCE_MS);
    let joined = rig.joined(other).unwrap().unwrap();
    assert_eq!((&joined.leader, &joined.members[0].0), (&joined.member_id, &absent));
}

#[test]
fn return_during_a_rebalance_fences_what_the_old_process_waits_for() {
    let (mut rig, [a, b]) = Rig::stable([instance("one"), instance("two")]);
    rig.join(&again(&a));
    rig.join(&again(&b));
    let sync = rig.sync(&b, 2, &[]);
    let join = rig.join(&instance("two"));
    assert_eq!(rig.synced(sync), Some(Err(FencedInstanceId)));
    assert_eq!(rig.state(), Some((PreparingRebalance, 2)));
    rig.join(&instance("two"));
    assert_eq!(rig.joined(join).unwrap().unwrap_err().code, FencedInstanceId);
}

#[test]
fn return_that_changes_the_protocol_rebalances() {
    let both = |first, second| vec![protocol(first, b""), protocol(second, b"")];
    let (mut rig, _) = Rig::stable([Join { protocols: both("a", "b"), ..instance("one") }]);
    let joined = rig.join_now(&Join { protocols: both("b", "a"), ..instance("one") }).unwrap();
    assert_eq!((joined.generation, joined.protocol.as_deref()), (2, Some("b")));
}

#[test]
fn instance_id_alone_removes_a_member() {
    let (mut rig, _) = Rig::stable([instance("one")]);
    assert_eq!(rig.leave(&instance("two").identity), Err(UnknownMemberId));
    assert_eq!(rig.leave(&instance("one").identity), Ok(()));
    assert_eq!(rig.state(), Some((Empty, 0)));
}

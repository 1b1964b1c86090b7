use kafka_protocol::ResponseError::*;

use super::rig::*;
use crate::group::model::State::*;
use crate::group::model::{Identity, Join};

fn with_protocols(names: &[&str]) -> Join {
    Join { protocols: names.iter().map(|name| protocol(name, b"")).collect(), ..newcomer() }
}

#[test]
fn first_rebalance_waits_as_long_as_members_keep_coming() {
    let mut rig = Rig::new();
    let first = rig.join(&newcomer());
    rig.wait(2_999);
    let second = rig.join(&newcomer());
    rig.wait(3_000);
    assert_eq!(rig.joined(first), None);
    rig.wait(1);
    let [leader, follower] = [first, second].map(|it| rig.joined(it).unwrap().unwrap());
    assert_eq!((leader.generation, leader.members.len(), follower.members.len()), (1, 2, 0));
    assert_eq!(follower.leader, leader.member_id);
}

#[test]
fn first_rebalance_waits_no_longer_than_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let first = rig.join(&newcomer());
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!(rig.joined(first), None);
        rig.join(&newcomer());
        rig.wait(1000);
    }
    assert_eq!(rig.joined(first).unwrap().unwrap().members.len(), 61);
}

#[test]
fn id_that_was_handed_out_holds_a_rebalance_until_it_lapses() {
    let (mut rig, [a]) = Rig::stable([newcomer()]);
    let invited = rig.join(&Join { can_retry_with_id: true, ..newcomer() });
    let refusal = rig.joined(invited).unwrap().unwrap_err();
    assert_eq!((refusal.code, rig.state()), (MemberIdRequired, Some((Stable, 1))));
    let rejoin = rig.join(&again(&a));
    rig.wait(SESSION_MS - 1);
    assert_eq!(rig.joined(rejoin), None);
    rig.wait(1);
    assert_eq!(rig.joined(rejoin).unwrap().unwrap().generation, 2);
    let late = Identity { member_id: refusal.member_id, instance_id: None };
    assert_eq!(rig.join_now(&again(&late)), Err(UnknownMemberId));
}

#[test]
fn protocol_is_the_common_one_with_most_votes() {
    let joins = [&["x", "a", "b"][..], &["b", "a"], &["y", "b", "a"]].map(with_protocols);
    let (mut rig, _) = Rig::stable(joins);
    assert_eq!(rig.table.describe(GROUP).unwrap().protocol.as_deref(), Some("b"));
    let other_type = Join { protocol_type: "connect".into(), ..with_protocols(&["b"]) };
    for join in [with_protocols(&["x", "y"]), with_protocols(&[]), other_type] {
        assert_eq!(rig.join_now(&join), Err(InconsistentGroupProtocol));
    }
    assert_eq!(rig.state(), Some((Stable, 3)));
}

#[test]
fn follower_rebalances_the_group_only_if_its_metadata_changed() {
    let (mut rig, [a, b]) = Rig::stable([newcomer(), newcomer()]);
    assert_eq!(rig.join_now(&again(&b)).unwrap().generation, 1);
    assert_eq!(rig.heartbeat(&a, 1), Ok(()));
    // This is how a cooperative member says that it has given up partitions.
    let revoked = protocol("range", b"owns less");
    rig.join(&Join { protocols: vec![revoked.clone()], ..again(&b) });
    assert_eq!(rig.heartbeat(&a, 1), Err(RebalanceInProgress));
    assert_eq!(rig.join_now(&again(&a)).unwrap().members[1], (b, revoked.metadata));
    assert_eq!(rig.heartbeat(&a, 1), Err(IllegalGeneration));
}

#[test]
fn member_that_vanishes_during_a_rebalance_goes_when_its_session_ends() {
    let (mut rig, [_leader, b]) = Rig::stable([newcomer(), newcomer()]);
    let (new, rejoin) = (rig.join(&newcomer()), rig.join(&again(&b)));
    rig.wait(SESSION_MS - 1);
    assert_eq!(rig.joined(new), None);
    rig.wait(1);
    let joined = rig.joined(rejoin).unwrap().unwrap();
    assert_eq!((joined.leader, joined.members.len()), (b.member_id, 2));
}

#[test]
fn member_that_only_heartbeats_goes_at_the_rebalance_timeout() {
    let (mut rig, [a, b]) = Rig::stable([newcomer(), newcomer()]);
    let rejoin = rig.join(&again(&a));
    rig.wait_alive(REBALANCE_MS - 1, &b, 1);
    assert_eq!(rig.state(), Some((PreparingRebalance, 2)));
    rig.wait(1);
    assert_eq!(rig.joined(rejoin).unwrap().unwrap().members.len(), 1);
    assert_eq!(rig.heartbeat(&b, 1), Err(UnknownMemberId));
}

#[test]
fn leader_that_never_assigns_is_evicted_and_its_followers_are_told() {
    for (is_alive, patience_ms) in [(false, SESSION_MS), (true, REBALANCE_MS)] {
        let (mut rig, [a, b]) = Rig::stable([newcomer(), newcomer()]);
        rig.join(&again(&a));
        rig.join(&again(&b));
        let sync = rig.sync(&b, 2, &[]);
        rig.wait_alive(patience_ms - 1, if is_alive { &a } else { &b }, 2);
        assert_eq!(rig.synced(sync), None);
        rig.wait(1);
        assert_eq!(rig.synced(sync), Some(Err(RebalanceInProgress)));
        assert_eq!(rig.state(), Some((PreparingRebalance, 1)));
    }
}

#[test]
fn group_whose_members_all_vanish_ends_empty_even_after_a_restart() {
    let (mut rig, [a, _]) = Rig::stable([newcomer(), instance("one")]);
    rig.commit_as(&a, 1, "read").unwrap();
    rig.join(&newcomer());
    rig.wait(2 * SESSION_MS);
    assert_eq!(rig.state(), Some((Empty, 0)));
    rig.restart();
    assert_eq!(rig.state(), Some((Empty, 0)));
}

#[test]
fn every_waiting_request_is_answered_when_it_is_repeated_or_its_member_leaves() {
    let (mut rig, [a, b]) = Rig::stable([newcomer(), newcomer()]);
    let (first, second) = (rig.join(&again(&a)), rig.join(&again(&a)));
    assert_eq!(rig.leave(&a), Ok(()));
    let codes = [first, second].map(|it| rig.joined(it).unwrap().unwrap_err().code);
    assert_eq!(codes, [RebalanceInProgress, UnknownMemberId]);
    assert_eq!(rig.leave(&a), Err(UnknownMemberId));
    assert_eq!(rig.join_now(&again(&b)).unwrap().leader, b.member_id);
}

#[test]
fn members_carry_on_after_a_restart_and_get_a_whole_session() {
    let (mut rig, [a, b]) = Rig::stable([newcomer(), instance("one")]);
    let before = rig.table.describe(GROUP);
    rig.wait(SESSION_MS - 1);
    rig.restart();
    assert_eq!(rig.table.describe(GROUP), before);
    rig.wait(SESSION_MS - 1);
    let sync = rig.sync(&b, 1, &[]);
    assert_eq!(rig.synced(sync), Some(Ok(part_of(&b))));
    rig.wait(1);
    assert_eq!(rig.heartbeat(&a, 1), Err(UnknownMemberId));
    assert_eq!(rig.heartbeat(&b, 1), Err(RebalanceInProgress));
}

#[test]
fn any_run_of_requests_is_answered_once_each_and_leaves_nothing_behind() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, mut joins, mut syncs) = (Rig::new(), Vec::new(), Vec::new());
        rig.step.config.max_size = 4;
        rig.step.config.offsets_retention = std::time::Duration::from_secs(5);
        for _ in 0..100 {
            let members = rig.table.describe(GROUP).into_iter().flat_map(|it| it.members);
            let members: Vec<_> = members.map(|it| it.identity).collect();
            let who = random.choice(&members).cloned().unwrap_or_default();
            let last = rig.step.joins.iter().rev().find_map(|it| it.1.as_ref().ok());
            let generation = last.map_or(0, |it| it.generation);
            match random.u8(..12) {
                0 => joins.push(rig.join(&Join { can_retry_with_id: random.bool(), ..newcomer() })),
                1 => joins.push(rig.join(&instance(["one", "two"][random.usize(..2)]))),
                2..=4 => joins.push(rig.join(&again(&who))),
                5..=7 => syncs.push(rig.sync(&who, generation, &members)),
                8 => _ = rig.leave(&who),
                9 => _ = rig.commit_as(&who, generation, "read"),
                _ => rig.wait(random.i64(0..SESSION_MS)),
            }
        }
        rig.wait(4 * REBALANCE_MS);
        assert!(joins.iter().all(|&it| rig.joined(it).is_some()), "seed {seed}");
        assert!(syncs.iter().all(|&it| rig.synced(it).is_some()), "seed {seed}");
        assert_eq!((rig.table.size_bytes(), rig.table.wake_ms()), (0, None), "seed {seed}");
        rig.restart();
        assert_eq!(rig.table.list().next(), None, "seed {seed}");
    }
}

use kafka_protocol::ResponseError::*;
use tailrace_metadata::FeatureLevel;

use super::clients::*;
use crate::group::model::{Join, State};
use crate::group::tests::rig::*;

fn classic_pair(is_cooperative: bool) -> (Rig, Vec<Classic>) {
    let (mut rig, mut classics) =
        (Rig::new(), vec![Classic::new(is_cooperative), Classic::new(is_cooperative)]);
    converge(&mut rig, &mut [], &mut classics);
    (rig, classics)
}

#[test]
fn live_group_moves_to_the_consumer_protocol_and_back_and_keeps_its_offsets() {
    for is_cooperative in [false, true] {
        let (mut rig, mut classics) = classic_pair(is_cooperative);
        rig.commit_as(&classics[0].identity, classics[0].generation, "read").unwrap();
        let mut consumers = vec![Consumer::new("new")];
        converge(&mut rig, &mut consumers, &mut classics);
        rig.restart();
        assert_eq!(
            (rig.listed(), consumers[0].owned.len()),
            (Some(("consumer", State::Stable)), 2)
        );
        rig.commit_as(&classics[0].identity, classics[0].generation, "other").unwrap();

        consumers.remove(0).leave(&mut rig, -1).unwrap();
        assert_eq!(rig.listed(), Some(("classic", State::PreparingRebalance)));
        converge(&mut rig, &mut [], &mut classics);
        rig.restart();
        assert_eq!(rig.listed(), Some(("classic", State::Stable)));
        assert_eq!(rig.committed(), ["other", "read"]);
    }
}

#[test]
fn downgrade_ends_in_a_rebalance_even_if_the_coordinator_fails_at_once() {
    let (mut rig, mut classics) = classic_pair(false);
    let mut consumers = [Consumer::new("new")];
    converge(&mut rig, &mut consumers, &mut classics);
    consumers[0].leave(&mut rig, -1).unwrap();
    rig.restart();
    converge(&mut rig, &mut [], &mut classics);
}

#[test]
fn upgrade_during_a_rebalance_sends_waiting_members_round_again() {
    let (mut rig, classics) = classic_pair(true);
    let waiting = rig.join(&Classic::new(true).join_request());
    let mut new = Consumer::new("new");
    new.beat(&mut rig).unwrap();
    assert_eq!(rig.joined(waiting).unwrap().unwrap_err().code, RebalanceInProgress);
    partitions_read(&[new], &classics);
}

#[test]
fn classic_process_takes_the_place_of_the_last_static_consumer_without_a_rebalance() {
    let (mut rig, mut classics) = classic_pair(false);
    let mut consumers = [Consumer::of_instance("new", "host")];
    converge(&mut rig, &mut consumers, &mut classics);
    let owned = consumers[0].owned.clone();
    consumers[0].leave(&mut rig, -2).unwrap();
    let mut heir = Classic::new(false);
    heir.identity.instance_id = Some("host".into());
    (0..3).for_each(|_| heir.step(&mut rig));
    assert_eq!((rig.listed(), heir.owned), (Some(("classic", State::Stable)), owned));
}

#[test]
fn policy_binds_only_a_group_that_has_members() {
    let (mut rig, classics) = classic_pair(false);
    (rig.step.config.consumer.allows_upgrade, rig.step.config.consumer.allows_downgrade) =
        (false, false);
    let mut new = Consumer::new("new");
    assert_eq!(new.beat(&mut rig), Err(GroupIdNotFound));
    classics.iter().for_each(|it| rig.leave(&it.identity).unwrap());
    new.beat(&mut rig).unwrap();
    assert_eq!(rig.join_now(&classics[0].join_request()), Err(InconsistentGroupProtocol));
    new.leave(&mut rig, -1).unwrap();
    converge(&mut rig, &mut [], &mut [Classic::new(false)]);
    assert_eq!(rig.listed(), Some(("classic", State::Stable)));
}

#[test]
fn group_that_may_not_be_downgraded_goes_on_with_only_classic_members() {
    let (mut rig, mut classics) = classic_pair(false);
    rig.step.config.consumer.allows_downgrade = false;
    let mut consumers = [Consumer::new("new")];
    converge(&mut rig, &mut consumers, &mut classics);
    consumers[0].leave(&mut rig, -1).unwrap();
    converge(&mut rig, &mut [], &mut classics);
    assert_eq!(rig.listed(), Some(("consumer", State::Stable)));
}

#[test]
fn group_whose_assignments_cannot_be_taken_over_stays_classic() {
    let mut own_assignor = Rig::new();
    let mut member = Classic::new(false);
    member.user_data = b"tasks";
    converge(&mut own_assignor, &mut [], &mut [member]);
    let (unreadable, _) = Rig::stable([newcomer()]);
    let (no_consumers, _) = Rig::stable([Join { protocol_type: "connect".into(), ..newcomer() }]);
    for mut rig in [own_assignor, unreadable, no_consumers] {
        assert_eq!(Consumer::new("new").beat(&mut rig), Err(GroupIdNotFound));
        assert_eq!(rig.listed(), Some(("classic", State::Stable)));
    }
}

#[test]
fn imported_group_has_only_its_offsets_below_the_feature_level() {
    let (mut rig, [member]) = Rig::of_consumers(["a"]);
    rig.commit_as(&member.next.identity, member.next.epoch, "read").unwrap();
    rig.step.image = image(FeatureLevel::FIRST, 0, &[("read", 1, 1)]);
    rig.restart();
    let written = rig.step.records.len();
    rig.wait(2 * SESSION_MS);
    assert_eq!((rig.listed(), rig.step.records.len()), (Some(("classic", State::Empty)), written));
    assert_eq!(rig.committed(), ["read"]);

    rig.step.image = image(FeatureLevel::CONSUMER_GROUPS, 0, &[("read", 1, 1)]);
    rig.restart();
    assert_eq!(rig.listed(), Some(("classic", State::Empty)), "its members are back");
}

#[test]
fn upgrade_at_any_point_of_a_cooperative_rebalance_gives_no_partition_two_readers() {
    for steps in 0..24 {
        let (mut rig, mut classics) = (Rig::new(), vec![Classic::new(true)]);
        converge(&mut rig, &mut [], &mut classics);
        classics.push(Classic::new(true));
        (0..steps).for_each(|step| classics[step % 2].step(&mut rig));
        converge(&mut rig, &mut [Consumer::new("new")], &mut classics);
    }
}

#[test]
fn classic_member_that_was_removed_cannot_join_with_its_partitions() {
    let (mut rig, mut classics) = classic_pair(true);
    converge(&mut rig, &mut [Consumer::new("new")], &mut classics);
    rig.leave(&classics[0].identity).unwrap();
    assert_eq!(rig.join_now(&classics[0].join_request()), Err(UnknownMemberId));
}

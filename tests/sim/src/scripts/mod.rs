//! Known ways to lose records, step by step. Each is safe, and is not without its safeguard.

mod transactions;

use fastrand::Rng;
use tailrace_engine::Offset;
use tailrace_metadata::replica::Acks;
use tailrace_metadata::{Call, Election, NodeId};

use crate::audit::{Breach, Situation};
use crate::broker::Loss;
use crate::replica::ALL;
use crate::setup::{Flaw, MAX_LAG, ROUND, Setup, key};
use crate::world::World;

const PAIR: Setup = Setup {
    brokers: 3,
    partitions: 1,
    replicas: 2,
    min_isr: 1,
    allows_unclean: false,
    is_tiered: false,
    producers: 0,
    flaw: None,
};
const UNCLEAN_PAIR: Setup = Setup { allows_unclean: true, ..PAIR };
const TRIO: Setup = Setup { replicas: 3, min_isr: 2, ..PAIR };

/// The script must pass through `situation` and leave `kept` in the log. Each flaw must cause its breach.
#[track_caller]
fn verify(
    setup: Setup,
    (situation, kept): (Situation, &[u32]),
    flaws: &[(Flaw, Breach)],
    script: impl Fn(&mut World),
) {
    let play = |flaw| {
        let mut world = World::new(Setup { flaw, ..setup }, Rng::with_seed(0), true);
        script(&mut world);
        world.heal();
        world
    };
    let world = play(None);
    assert_eq!(world.audit.breach, None);
    assert!(world.audit.situations.contains_key(&situation), "{:?}", world.audit.situations);
    let (_written_by_heal, read) = world.consumers[0].seen.records.values.split_last().unwrap();
    assert_eq!(read, kept);
    for &(flaw, breach) in flaws {
        assert_eq!(play(Some(flaw)).audit.breach.map(|it| it.0), Some(breach), "{flaw:?}");
    }
}

fn write(world: &mut World, leader: i32, count: u32) {
    (0..count).for_each(|_| world.produce(leader, 0, ALL));
    world.run(3);
}

fn await_leader(world: &mut World, node: i32) {
    world.until(|it| it.replica(node, 0).leading().is_some());
}

fn await_isr(world: &mut World, isr: &[i32]) {
    world.until(|it| it.meta(0).isr.iter().map(|it| it.0).eq(isr.iter().copied()));
    world.run(1);
}

fn restart(world: &mut World, node: i32, loss: Loss) {
    let status = |it: &World| it.quorum.latest().image.status(NodeId(node)).unwrap();
    let before = status(world).epoch;
    world.crash(node, loss);
    world.broker(node).start();
    world.until(|it| status(it).epoch > before);
    world.run(4);
}

fn replace_leader(world: &mut World, old: i32, new: i32) {
    world.broker(old).sync();
    world.crash(old, Loss::Nothing);
    world.broker(new).start();
    await_leader(world, new);
}

fn reassign(world: &mut World, target: &[i32]) {
    world.ask(Call::Reassign(vec![(key(0), Some(target.iter().copied().map(NodeId).collect()))]));
    world.run(1);
}

fn prefer(world: &mut World, replicas: &[i32]) {
    reassign(world, replicas);
    world.ask(Call::Elect(Election::Preferred, vec![key(0)]));
    await_leader(world, replicas[0]);
}

#[test]
fn kip_101_follower_keeps_what_is_above_its_high_watermark() {
    let flaws = [(Flaw::TruncatesToWatermark, Breach::Loss)];
    let setup = Setup { replicas: 3, ..PAIR };
    verify(setup, (Situation::FollowedWithStaleWatermark, &[1]), &flaws, |world| {
        world.produce(1, 0, ALL);
        world.run(1);
        // The next fetches commit the record, and their responses are lost.
        world.network.cuts.extend([(NodeId(1), NodeId(2)), (NodeId(1), NodeId(3))]);
        world.run(1);
        world.cut(2, 3);
        world.crash(1, Loss::Nothing);
        await_leader(world, 2);
        world.run(1);
        replace_leader(world, 2, 3);
    });
}

#[test]
fn kip_101_logs_converge_after_both_replicas_lose_power() {
    let flaws = [(Flaw::TruncatesToWatermark, Breach::Divergence)];
    verify(UNCLEAN_PAIR, (Situation::CutConflictingRecords, &[1, 3]), &flaws, |world| {
        write(world, 1, 1);
        world.broker(2).sync();
        write(world, 1, 1);
        world.crash(2, Loss::Tail(1));
        replace_leader(world, 1, 2);
        write(world, 2, 1);
    });
}

#[test]
fn kip_279_logs_converge_when_each_has_epochs_that_the_other_lacks() {
    let flaws = [(Flaw::IgnoresEpochs, Breach::Divergence)];
    let expected = (Situation::LeaderLackedFollowersEpoch, &[1, 4, 6, 7][..]);
    verify(UNCLEAN_PAIR, expected, &flaws, |world| {
        write(world, 1, 1);
        world.cut(1, 2);
        write(world, 1, 2);
        for (old, new, count) in [(1, 2, 1), (2, 1, 1), (1, 2, 2)] {
            replace_leader(world, old, new);
            write(world, new, count);
        }
    });
}

#[test]
fn kip_320_consumer_notices_that_what_it_read_was_replaced() {
    let flaws = [(Flaw::ConsumerIgnoresEpochs, Breach::UnnoticedTruncation)];
    verify(UNCLEAN_PAIR, (Situation::ConsumerSawTruncation, &[1, 3, 4]), &flaws, |world| {
        write(world, 1, 1);
        world.cut(1, 2);
        write(world, 1, 1);
        await_isr(world, &[1]);
        world.consume(1, 0);
        replace_leader(world, 1, 2);
        write(world, 2, 2);
        world.consume(2, 0);
    });
}

#[test]
fn kip_903_late_proposal_does_not_admit_a_wiped_follower() {
    let flaws = [(Flaw::IgnoresBrokerEpoch, Breach::Loss)];
    verify(PAIR, (Situation::ProposedEarlierRegistration, &[1]), &flaws, |world| {
        world.cut(1, 2);
        write(world, 1, 1);
        await_isr(world, &[1]);
        (world.holds_reports, world.network.cuts) = (true, Vec::new());
        world.run(3);
        world.cut(1, 2);
        restart(world, 2, Loss::Disk);
        world.holds_reports = false;
        world.run(1);
        world.crash(1, Loss::Nothing);
        world.run(10);
    });
}

#[test]
fn kip_966_last_replica_standing_does_not_lead_after_losing_its_tail() {
    let flaws = [(Flaw::IgnoresMinIsr, Breach::Loss), (Flaw::ClaimsCleanStop, Breach::Loss)];
    verify(TRIO, (Situation::LastInSyncLostCommitted, &[1]), &flaws, |world| {
        world.broker(3).is_paused = true;
        await_isr(world, &[1, 2]);
        write(world, 1, 1);
        world.broker(2).is_paused = true;
        await_isr(world, &[1]);
        write(world, 1, 1);
        restart(world, 1, Loss::Tail(usize::MAX));
        world.broker(3).is_paused = false;
        world.run(10);
    });
}

#[test]
fn later_epoch_that_committed_nothing_does_not_win_after_crashes() {
    verify(TRIO, (Situation::ElectedLongest, &[1]), &[], |world| {
        [(1, 2), (1, 3), (2, 3)].into_iter().for_each(|(a, b)| world.cut(a, b));
        world.produce(1, 0, Acks::Leader);
        prefer(world, &[2, 1, 3]);
        world.produce(2, 0, Acks::Leader);
        prefer(world, &[1, 2, 3]);
        world.network.cuts.clear();
        world.cut(1, 2);
        world.cut(2, 3);
        await_isr(world, &[1, 3]);
        world.consume(1, 0);
        world.crash(3, Loss::Nothing);
        restart(world, 1, Loss::Nothing);
    });
}

#[test]
fn cancelled_move_does_not_leave_committed_records_on_one_replica() {
    let setup = Setup { brokers: 4, replicas: 2, ..TRIO };
    verify(setup, (Situation::Wiped, &[1]), &[], |world| {
        world.broker(2).is_paused = true;
        world.broker(4).is_paused = true;
        reassign(world, &[1, 3, 4]);
        await_isr(world, &[1, 3]);
        write(world, 1, 1);
        world.ask(Call::Reassign(vec![(key(0), None)]));
        world.run(2);
        restart(world, 1, Loss::Disk);
    });
}

#[test]
fn leader_that_lost_its_disk_goes_on_from_the_end_of_the_store() {
    let setup = Setup { is_tiered: true, ..UNCLEAN_PAIR };
    verify(setup, (Situation::ConsumerReadRemote, &[1, 2, 4]), &[], |world| {
        write(world, 1, 3);
        world.upload(1, 0, Offset(2));
        world.crash(2, Loss::Disk);
        restart(world, 1, Loss::Disk);
        await_leader(world, 1);
        write(world, 1, 1);
    });
}

#[test]
fn follower_joins_only_once_the_store_has_all_that_it_lacks() {
    let setup = Setup { is_tiered: true, ..PAIR };
    verify(setup, (Situation::Acknowledged, &[1, 2, 3]), &[], |world| {
        write(world, 1, 2);
        world.cut(1, 2);
        write(world, 1, 1);
        await_isr(world, &[1]);
        // As its own retention may have done, before the topic was tiered.
        world.audit.expire(0, Offset(2));
        world.broker(2).replicas[0].log.delete_before(Offset(2));
        world.network.cuts.clear();
        world.upload(1, 0, Offset(1));
        world.run(10);
        assert_eq!(world.meta(0).isr, [NodeId(1)]);
        world.upload(1, 0, Offset(2));
        await_isr(world, &[1, 2]);
    });
}

#[test]
fn follower_drops_records_that_the_leader_can_no_longer_compare() {
    verify(PAIR, (Situation::RestartedOutOfRange, &[4]), &[], |world| {
        write(world, 1, 1);
        world.cut(1, 2);
        world.produce(1, 0, Acks::Leader);
        replace_leader(world, 1, 2);
        write(world, 2, 2);
        world.delete_records(2, 0, Offset(2));
    });
}

#[test]
fn deposed_leader_that_alone_deleted_records_joins_an_isr_that_is_too_small() {
    let setup = Setup { min_isr: 2, is_tiered: true, ..PAIR };
    for crashes in [false, true] {
        verify(setup, (Situation::Acknowledged, &[1]), &[], |world| {
            world.produce(1, 0, ALL);
            world.run(1);
            // The next fetch commits the record, and its response is lost.
            world.network.cuts.push((NodeId(1), NodeId(2)));
            world.run(1);
            world.delete_records(1, 0, Offset(1));
            match crashes {
                true => world.crash(1, Loss::Nothing),
                false => world.cut(1, 0),
            }
            await_leader(world, 2);
        });
    }
}

#[test]
fn follower_copies_again_what_was_replaced_below_its_start() {
    verify(UNCLEAN_PAIR, (Situation::RestartedBelowOwnStart, &[1, 4, 5, 6]), &[], |world| {
        write(world, 1, 1);
        world.cut(1, 2);
        write(world, 1, 2);
        await_isr(world, &[1]);
        world.retain(1, 0, Offset(2));
        replace_leader(world, 1, 2);
        write(world, 2, 3);
        world.network.cuts.clear();
        world.broker(1).start();
        await_isr(world, &[2, 1]);
        replace_leader(world, 2, 1);
    });
}

/// The first tombstone of a log.
const TOMBSTONE: Offset = Offset(3);

/// Broker 3 has a value, and is down while that is deleted and the others compact.
fn delete_behind_its_back() -> World {
    let mut world = World::new(TRIO, Rng::with_seed(0), true);
    write(&mut world, 1, 1);
    world.broker(3).sync();
    world.crash(3, Loss::Nothing);
    await_isr(&mut world, &[1, 2]);
    write(&mut world, 1, 4);
    compact(&mut world, &[1, 2]);
    world
}

fn compact(world: &mut World, nodes: &[i32]) {
    nodes.iter().for_each(|&node| world.broker(node).sync());
    world.run(20);
}

fn holders_of_tombstone(world: &World) -> Vec<i32> {
    let logs = (1..=3).map(|node| (node, &world.replica(node, 0).log));
    let holders =
        logs.filter(|(_, log)| log.end() > TOMBSTONE && !log.removed.contains(&TOMBSTONE));
    holders.map(|(node, _)| node).collect()
}

#[test]
fn tombstone_stays_through_restarts_until_every_replica_has_compacted_past_it() {
    let mut world = delete_behind_its_back();
    restart(&mut world, 1, Loss::Nothing);
    compact(&mut world, &[1, 2]);
    assert_eq!(holders_of_tombstone(&world), [1, 2]);
    world.broker(3).start();
    world.until(|it| it.meta(0).isr.len() == 3);
    world.run(20);
    assert_eq!(holders_of_tombstone(&world), [1, 2, 3]);
    compact(&mut world, &[3]);
    assert_eq!((holders_of_tombstone(&world), world.audit.breach), (vec![], None));
}

#[test]
fn unregistered_replica_holds_no_tombstone_and_starts_again_empty() {
    for restarts in [false, true] {
        let mut world = delete_behind_its_back();
        world.ask(Call::Unregister(NodeId(3)));
        world.until(|it| holders_of_tombstone(it).is_empty());
        if restarts {
            [1, 2].into_iter().for_each(|node| restart(&mut world, node, Loss::Nothing));
        }
        world.heal();
        assert_eq!(world.audit.breach, None);
        assert!(world.audit.situations.contains_key(&Situation::RestartedOutOfRange));
    }
}

#[test]
fn replica_that_was_only_away_keeps_its_log_though_the_leader_has_restarted() {
    let mut world = delete_behind_its_back();
    [1, 2].into_iter().for_each(|node| restart(&mut world, node, Loss::Nothing));
    world.heal();
    assert_eq!(world.audit.breach, None);
    assert!(!world.audit.situations.contains_key(&Situation::RestartedOutOfRange));
}

#[test]
fn replica_that_missed_a_tombstone_repairs_no_other() {
    let mut world = delete_behind_its_back();
    world.ask(Call::Unregister(NodeId(3)));
    world.until(|it| holders_of_tombstone(it).is_empty());
    world.cut(1, 2);
    world.spoil(1, 0, Offset(0)..Offset(1));
    world.broker(1).replicas[0].log.damage.scrub();
    world.broker(3).start();
    world.repair(1, 0);
    assert!(world.replica(1, 0).log.damage.is_known());
    world.network.cuts.clear();
    world.repair(1, 0);
    assert!(world.replica(1, 0).log.damage.is_empty());
}

#[test]
fn replica_that_missed_a_tombstone_keeps_its_log_while_the_leader_is_damaged() {
    let mut world = delete_behind_its_back();
    world.ask(Call::Unregister(NodeId(3)));
    world.until(|it| holders_of_tombstone(it).is_empty());
    for node in [1, 2] {
        world.spoil(node, 0, Offset(0)..Offset(1));
        world.broker(node).replicas[0].log.damage.scrub();
    }
    world.broker(3).start();
    world.run(20);
    assert_eq!(world.audit.breach, None);
    assert_eq!(world.replica(3, 0).log.end(), Offset(1));
}

#[test]
fn quiet_follower_lags_only_from_the_write_that_it_lacks() {
    let lag_rounds = MAX_LAG.div_duration_f32(ROUND) as u32;
    let mut world = World::new(PAIR, Rng::with_seed(0), true);
    write(&mut world, 1, 1);
    world.cut(1, 2);
    world.run(2 * lag_rounds);
    world.produce(1, 0, ALL);
    world.run(lag_rounds);
    assert_eq!(world.meta(0).isr.len(), 2);
    await_isr(&mut world, &[1]);
    assert_eq!(world.audit.breach, None);
}

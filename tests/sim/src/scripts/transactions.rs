//! Known ways to leave a transaction open, or to show an aborted one.

use std::ops::Range;

use super::*;
use crate::content::{Content, TxnId};

/// Its producer is none of the coordinator's.
const TXN: TxnId = TxnId { producer_id: 7, epoch: 0 };

fn transactional(setup: Setup) -> World {
    World::new(Setup { producers: 1, ..setup }, Rng::with_seed(0), true)
}

fn begin_transaction(world: &mut World) {
    world.send(1, 0, Content::Data { txn: TXN, sequence: 0 }, ALL);
    world.run(3);
}

fn end_transaction(world: &mut World, is_commit: bool) {
    world.audit.decide(TXN, is_commit);
    world.send(1, 0, Content::Marker { txn: TXN, coordinator_epoch: 0, is_commit }, ALL);
    world.run(3);
}

#[track_caller]
fn assert_heals(mut world: World) -> World {
    world.heal();
    assert_eq!(world.audit.breach, None);
    world
}

fn has_marker(world: &World, node: i32) -> bool {
    let log = &world.replica(node, 0).log;
    log.held(log.start()..log.end()).any(|(_, content)| content.marker().is_some())
}

/// Broker 3 has a transaction's record, and is cut off while that is aborted and the others compact.
fn abort_behind_its_back() -> World {
    let mut world = transactional(TRIO);
    begin_transaction(&mut world);
    (0..3).for_each(|other| world.cut(3, other));
    await_isr(&mut world, &[1, 2]);
    end_transaction(&mut world, false);
    compact(&mut world, &[1, 2]);
    world
}

#[test]
fn marker_stays_until_every_replica_has_compacted_past_it() {
    let mut world = assert_heals(abort_behind_its_back());
    assert_eq!([1, 2, 3].map(|node| has_marker(&world, node)), [true; 3]);
    compact(&mut world, &[3]);
    assert_eq!([1, 2, 3].map(|node| has_marker(&world, node)), [false; 3]);
}

#[test]
fn unregistered_replica_that_missed_a_marker_starts_again_empty() {
    let mut world = abort_behind_its_back();
    world.ask(Call::Unregister(NodeId(3)));
    world.until(|it| !has_marker(it, 1));
    let world = assert_heals(world);
    assert!(world.audit.situations.contains_key(&Situation::RestartedOutOfRange));
}

#[test]
fn empty_replica_that_missed_a_marker_forgets_its_open_transaction() {
    let mut world = abort_behind_its_back();
    world.retain(3, 0, Offset(1));
    world.ask(Call::Unregister(NodeId(3)));
    world.until(|it| !has_marker(it, 1));
    assert_heals(world);
}

/// Broker 3 starts again empty, and has had one answer from its leader.
fn copy_in_part(world: &mut World) {
    world.crash(3, Loss::Disk);
    world.broker(3).start();
    world.until(|it| it.replica(3, 0).log.end() > Offset(0));
}

#[test]
fn repair_from_a_less_compacted_replica_shows_no_aborted_record() {
    let mut world = transactional(TRIO);
    write(&mut world, 1, 1);
    begin_transaction(&mut world);
    write(&mut world, 1, 5);
    end_transaction(&mut world, false);
    compact(&mut world, &[1]);
    copy_in_part(&mut world);
    world.broker(3).sync();
    world.run(10);
    world.spoil(3, 0, Offset(1)..Offset(2));
    assert_heals(world);
}

#[test]
fn follower_that_copies_from_two_leaders_gets_the_marker_of_each_record() {
    let mut world = transactional(TRIO);
    write(&mut world, 1, 4);
    begin_transaction(&mut world);
    write(&mut world, 1, 1);
    end_transaction(&mut world, true);
    compact(&mut world, &[2, 3]);
    // The tombstone for the transaction's record.
    write(&mut world, 1, 1);
    compact(&mut world, &[1]);
    prefer(&mut world, &[2, 1, 3]);
    world.run(5);
    copy_in_part(&mut world);
    world.cut(2, 3);
    prefer(&mut world, &[1, 2, 3]);
    assert_heals(world);
}

fn give_up(world: &mut World, node: i32, hole: Range<Offset>) {
    world.spoil(node, 0, hole.clone());
    world.give_up(node, 0, hole);
}

#[test]
fn operator_ends_a_transaction_whose_commit_marker_was_given_up() {
    let mut world = transactional(PAIR);
    begin_transaction(&mut world);
    world.cut(1, 2);
    end_transaction(&mut world, true);
    await_isr(&mut world, &[1]);
    give_up(&mut world, 1, Offset(0)..Offset(2));
    world.network.cuts.clear();
    await_isr(&mut world, &[1, 2]);
    assert_eq!(Vec::from_iter(world.replica(2, 0).log.open()), [Offset(0)]);
    assert_heals(world);
}

#[test]
fn follower_that_ends_inside_a_hole_that_is_given_up_gets_its_abort() {
    let mut world = transactional(PAIR);
    begin_transaction(&mut world);
    world.cut(1, 2);
    end_transaction(&mut world, false);
    await_isr(&mut world, &[1]);
    give_up(&mut world, 1, Offset(0)..Offset(2));
    world.network.cuts.clear();
    await_isr(&mut world, &[1, 2]);
    assert_eq!(world.replica(2, 0).log.open().next(), None);
    assert_heals(world);
}

#[test]
fn stand_in_does_not_commit_the_next_transaction_of_its_producer() {
    let next = TxnId { epoch: 1, ..TXN };
    let abort = Content::Marker { txn: next, coordinator_epoch: 0, is_commit: false };
    for is_open in [false, true] {
        let mut world = transactional(PAIR);
        begin_transaction(&mut world);
        end_transaction(&mut world, true);
        world.send(1, 0, Content::Data { txn: next, sequence: 0 }, ALL);
        world.run(3);
        world.cut(1, 2);
        write(&mut world, 1, 1);
        await_isr(&mut world, &[1]);
        world.audit.decide(next, false);
        world.send(1, 0, if is_open { Content::Plain } else { abort }, ALL);
        world.run(3);
        give_up(&mut world, 1, Offset(1)..Offset(4));
        world.send(1, 0, abort, ALL);
        assert_heals(world);
    }
}

#[test]
fn repair_keeps_an_abort_that_its_donor_gave_up_unknowingly() {
    let mut world = transactional(TRIO);
    begin_transaction(&mut world);
    end_transaction(&mut world, false);
    compact(&mut world, &[1]);
    copy_in_part(&mut world);
    await_isr(&mut world, &[1, 2, 3]);
    give_up(&mut world, 3, Offset(1)..Offset(2));
    world.spoil(2, 0, Offset(1)..Offset(2));
    world.broker(2).replicas[0].log.damage.scrub();
    world.repair(2, 0);
    assert_eq!([2, 3].map(|node| has_marker(&world, node)), [true, false]);
    assert_heals(world);
}

#[test]
fn deposed_leader_that_alone_deleted_an_open_transaction_joins_an_isr_that_is_too_small() {
    let mut world = transactional(Setup { is_tiered: true, ..PAIR });
    begin_transaction(&mut world);
    world.cut(1, 2);
    world.delete_records(1, 0, Offset(1));
    world.crash(1, Loss::Nothing);
    await_leader(&mut world, 2);
    world.quorum.set_min_isr(Some(2), &mut world.audit);
    world.network.cuts.clear();
    world.broker(1).start();
    await_isr(&mut world, &[2, 1]);
    assert_eq!(world.audit.breach, None);
}

//! Turns a seed into a history: a cluster, its clients, and what goes wrong.

use fastrand::Rng;
use tailrace_metadata::{Call, Election, IsrChange, NodeId};

use super::broker::{Acks, Loss, Outage};
use super::ledger::{Ledger, Situation};
use super::setup::{Flaw, KEY, Setup};
use super::world::World;

const ROUNDS: u32 = 70;

pub fn history(seed: u64, flaw: Option<Flaw>, is_printing: bool) -> Ledger {
    let mut rng = Rng::with_seed(seed);
    let (brokers, min_isr) = (rng.i32(3..=5), [1, 2, 2, 2, 2, 3][rng.usize(..6)]);
    let replicas = rng.i32(min_isr.max(2) as i32..=brokers.min(4));
    let setup = Setup { brokers, replicas, min_isr, allows_unclean: rng.u8(..5) == 0, flaw };
    let mut world = World::new(setup, rng.fork(), is_printing);
    world.ledger.note(format_args!("{setup:?}"));
    if rng.u8(..3) == 0 {
        world.brokers.iter_mut().for_each(|it| it.min_isr += rng.usize(..2));
    }
    world.network.trouble_percent = [0, 3, 10, 20][rng.usize(..4)];
    // Each history has only some kinds of fault, so that those pile up.
    let kinds: Vec<_> = FAULTS.iter().filter(|_| rng.bool()).collect();
    let (fault_percent, write_percent) = (rng.u8(10..60), rng.u8(10..90));
    for _ in 0..ROUNDS {
        for node in 1..=brokers {
            use_and_mend(&mut world, node, write_percent, &mut rng);
        }
        world.network.cuts.retain(|_| rng.u8(..10) > 0);
        world.holds_reports &= rng.u8(..10) > 0;
        if let Some(fault) = rng.choice(&kinds).filter(|_| rng.u8(..100) < fault_percent) {
            let leader = world.meta().leader.filter(|_| rng.u8(..3) == 0);
            fault(&mut world, leader.map_or(rng.i32(1..=brokers), |it| it.0), &mut rng);
        }
        world.run(1);
        if world.ledger.breach.is_some() {
            return world.ledger;
        }
    }
    world.heal();
    world.ledger
}

fn use_and_mend(world: &mut World, node: i32, write_percent: u8, rng: &mut Rng) {
    let broker = world.broker(node);
    if !broker.is_running {
        if rng.u8(..3) == 0 {
            broker.start();
            broker.outage = (rng.u8(..20) == 0).then_some(Outage::Unopened);
            world.ledger.note(format_args!("{node} starts"));
        }
    } else if broker.is_paused {
        broker.is_paused = rng.u8(..6) > 0;
    } else if let Some(outage) = broker.outage {
        match outage {
            _ if rng.u8(..6) > 0 => {}
            Outage::Unopened => world.set_outage(node, None),
            Outage::Failed => crash(world, node, rng),
        }
    } else {
        if rng.u8(..15) == 0 {
            broker.log.sync();
        }
        if broker.leading().is_some() && rng.u8(..100) < write_percent {
            world.produce(node, if rng.bool() { Acks::All } else { Acks::One });
        }
        if rng.bool() {
            world.consume(node);
        }
    }
}

const FAULTS: [fn(&mut World, i32, &mut Rng); 14] = [
    crash,
    crash,
    crash_all,
    crash_joiner,
    stop,
    pause,
    cut_link,
    isolate,
    fail_log,
    fail_controller,
    reassign,
    cancel_move,
    elect,
    set_min_isr,
];

fn crash(world: &mut World, node: i32, rng: &mut Rng) {
    let setup = world.ledger.setup;
    let others = world.brokers.iter().filter(|it| it.node.0 != node && it.damaged_in.is_some());
    let is_in_budget = setup.allows_unclean || others.count() + 1 < setup.min_isr;
    let losses = [Loss::Nothing, Loss::Tail(rng.usize(1..4)), Loss::Tail(usize::MAX), Loss::Disk];
    world.crash(node, if is_in_budget { losses[rng.usize(..4)] } else { Loss::Nothing });
}

fn crash_all(world: &mut World, first: i32, rng: &mut Rng) {
    if rng.u8(..3) == 0 {
        let count = world.ledger.setup.brokers;
        (0..count).for_each(|step| crash(world, (first + step - 1) % count + 1, rng));
        fail_controller(world, first, rng);
        world.ledger.count_if(true, Situation::AllCrashed);
    }
}

/// Crashes a follower that is being proposed for the ISR, and delays the proposal.
fn crash_joiner(world: &mut World, _: i32, rng: &mut Rng) {
    let joiner = world.brokers.iter().find_map(|it| match it.leading()?.1.proposal()?.change {
        IsrChange::Add(node, _) => Some(node),
        IsrChange::Remove(_) => None,
    });
    if let Some(node) = joiner {
        world.holds_reports = true;
        crash(world, node.0, rng);
        fail_controller(world, node.0, rng);
    }
}

fn stop(world: &mut World, node: i32, _: &mut Rng) {
    let round = world.network.round;
    world.broker(node).begin_to_leave(round);
}

fn pause(world: &mut World, node: i32, _: &mut Rng) {
    world.ledger.note(format_args!("{node} pauses"));
    world.broker(node).is_paused = world.broker(node).is_running;
}

fn cut_link(world: &mut World, node: i32, rng: &mut Rng) {
    world.cut(node, rng.i32(0..=world.ledger.setup.brokers));
}

/// From the other brokers, and perhaps from the quorum.
fn isolate(world: &mut World, node: i32, rng: &mut Rng) {
    (rng.i32(0..2)..=world.ledger.setup.brokers).for_each(|other| world.cut(node, other));
}

fn fail_log(world: &mut World, node: i32, _: &mut Rng) {
    if world.broker(node).is_running {
        world.set_outage(node, Some(Outage::Failed));
    }
}

fn fail_controller(world: &mut World, node: i32, _: &mut Rng) {
    world.ledger.note(format_args!("the controller moves to {node}"));
    let min_isr = world.broker(node).min_isr;
    world.quorum.fail_over(min_isr, &mut world.network);
}

fn reassign(world: &mut World, _: i32, rng: &mut Rng) {
    let mut target: Vec<NodeId> = world.ledger.setup.nodes().collect();
    rng.shuffle(&mut target);
    target.truncate(rng.usize(world.ledger.setup.min_isr..=4));
    world.ask(Call::Reassign(vec![(KEY, Some(target))]));
}

fn cancel_move(world: &mut World, node: i32, rng: &mut Rng) {
    match world.meta().is_moving() {
        true => world.ask(Call::Reassign(vec![(KEY, None)])),
        false => reassign(world, node, rng),
    }
}

/// Puts `node` first, if it is a replica, so that leadership changes often.
fn elect(world: &mut World, node: i32, rng: &mut Rng) {
    if !world.meta().is_moving() {
        let mut target = world.meta().replicas.clone();
        target.sort_by_key(|it| it.0 != node);
        world.ask(Call::Reassign(vec![(KEY, Some(target))]));
    }
    let is_unclean = world.ledger.setup.allows_unclean && rng.bool();
    let election = if is_unclean { Election::Unclean } else { Election::Preferred };
    world.ask(Call::Elect(election, vec![KEY]));
}

fn set_min_isr(world: &mut World, _: i32, rng: &mut Rng) {
    let min_isr = (rng.u8(..3) > 0).then(|| world.ledger.setup.min_isr + rng.usize(..2));
    world.ledger.note(format_args!("the topic's min ISR becomes {min_isr:?}"));
    world.quorum.set_min_isr(min_isr, &mut world.ledger);
}

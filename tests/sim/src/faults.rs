//! Turns a seed into a history: a cluster, its clients, and what goes wrong.

use fastrand::Rng;
use tailrace_engine::Offset;
use tailrace_metadata::replica::Acks;
use tailrace_metadata::{Ailment, Call, Election, IsrChange, NodeId, PartitionMeta};

use crate::audit::{Audit, Situation};
use crate::broker::Loss;
use crate::replica::{ALL, Outage, Replica};
use crate::setup::{Flaw, Setup, key};
use crate::world::World;

const ROUNDS: u32 = 70;

/// How busy the clients and retention are.
#[derive(Clone, Copy)]
struct Load {
    write_percent: u8,
    delete_percent: u8,
}

/// Where a fault strikes. Some take the whole broker.
#[derive(Clone, Copy)]
struct Target {
    node: i32,
    partition: usize,
}

pub fn history(seed: u64, flaw: Option<Flaw>, is_printing: bool) -> Audit {
    let mut rng = Rng::with_seed(seed);
    let (brokers, min_isr) = (rng.i32(3..=5), [1, 2, 2, 2, 2, 3][rng.usize(..6)]);
    let replicas = rng.i32(min_isr.max(2) as i32..=brokers.min(4));
    let (partitions, allows_unclean) = ([1, 1, 2, 2, 3][rng.usize(..5)], rng.u8(..5) == 0);
    // After an unclean election the archiver has to cut what is remote, and that is not modelled.
    let is_tiered = !allows_unclean && rng.u8(..3) == 0;
    // An unclean election can lose an acknowledged marker, and its transaction then hangs, as in Kafka.
    let has_transactions = !allows_unclean && flaw.is_none() && seed % 3 != 1;
    let producers = if has_transactions { rng.i64(1..=3) } else { 0 };
    let setup = Setup {
        brokers,
        partitions,
        replicas,
        min_isr,
        allows_unclean,
        is_tiered,
        producers,
        flaw,
    };
    let mut world = World::new(setup, rng.fork(), is_printing);
    world.audit.note(format_args!("{setup:?}"));
    if rng.u8(..3) == 0 {
        world.brokers.iter_mut().for_each(|it| it.min_isr += rng.usize(..2));
    }
    world.network.trouble_percent = [0, 3, 10, 20][rng.usize(..4)];
    // Each history has only some kinds of fault, so that those pile up.
    let faults = FAULTS.iter().chain(TRANSACTION_FAULTS.iter().filter(|_| has_transactions));
    let kinds: Vec<_> = faults.filter(|_| rng.bool()).collect();
    let fault_percent = rng.u8(10..60);
    let load = Load { write_percent: rng.u8(10..90), delete_percent: [0, 5, 20][rng.usize(..3)] };
    for _ in 0..ROUNDS {
        for node in 1..=brokers {
            use_and_mend(&mut world, node, load, &mut rng);
        }
        world.network.cuts.retain(|_| rng.u8(..10) > 0);
        world.holds_reports &= rng.u8(..10) > 0;
        if let Some(fault) = rng.choice(&kinds).filter(|_| rng.u8(..100) < fault_percent) {
            let partition = rng.usize(..partitions);
            let leader = world.meta(partition).leader.filter(|_| rng.u8(..3) == 0);
            let node = leader.map_or(rng.i32(1..=brokers), |it| it.0);
            fault(&mut world, Target { node, partition }, &mut rng);
        }
        world.run(1);
        if world.audit.breach.is_some() {
            return world.audit;
        }
    }
    world.heal();
    world.audit
}

fn use_and_mend(world: &mut World, node: i32, load: Load, rng: &mut Rng) {
    let broker = world.broker(node);
    if !broker.is_running {
        if rng.u8(..3) == 0 {
            broker.start();
            for replica in &mut broker.replicas {
                replica.outage = (rng.u8(..20) == 0).then_some(Outage::Unopened);
            }
            world.audit.note(format_args!("{node} starts"));
        }
    } else if broker.is_paused {
        broker.is_paused = rng.u8(..6) > 0;
    } else if broker.has_outage(Outage::Failed) && rng.u8(..6) == 0 {
        crash(world, Target { node, partition: 0 }, rng);
    } else if broker.has_outage(Outage::Unopened) && rng.u8(..6) == 0 {
        world.open_logs(node);
    } else {
        broker.ailment.take_if(|_| rng.u8(..15) == 0);
        broker.is_stalled &= broker.ailment == Some(Ailment::Hung) || rng.u8(..4) > 0;
        for partition in 0..broker.replicas.len() {
            if world.replica(node, partition).outage.is_none() {
                use_log(world, Target { node, partition }, load, rng);
            }
        }
    }
}

fn use_log(world: &mut World, Target { node, partition }: Target, load: Load, rng: &mut Rng) {
    let is_leader = world.replica(node, partition).leading().is_some();
    if is_leader && world.audit.setup.producers > 0 {
        use_transactions(world, Target { node, partition }, load, rng);
    } else if is_leader && rng.u8(..100) < load.write_percent {
        world.produce(node, partition, if rng.bool() { ALL } else { Acks::Leader });
    }
    if is_leader && rng.bool() {
        world.consume(node, partition);
    }
    if world.broker(node).is_stalled {
        return;
    }
    if rng.u8(..5) == 0 {
        world.repair(node, partition);
    }
    let log = &mut world.broker(node).replicas[partition].log;
    if rng.u8(..10) == 0 {
        log.damage.scrub();
    }
    if rng.u8(..15) == 0 {
        log.sync();
    }
    let committed = Offset(rng.i64(log.start().0..=log.high_watermark.0));
    if is_leader && world.audit.setup.is_tiered && rng.u8(..4) == 0 {
        world.upload(node, partition, committed);
    } else if rng.u8(..100) < load.delete_percent {
        match is_leader && rng.u8(..3) == 0 {
            true => world.delete_records(node, partition, committed),
            false => world.retain(node, partition, committed),
        }
    }
}

fn use_transactions(
    world: &mut World,
    Target { node, partition }: Target,
    load: Load,
    rng: &mut Rng,
) {
    if rng.u8(..100) < load.write_percent / 4 {
        world.produce(node, partition, if rng.bool() { ALL } else { Acks::Leader });
    }
    if rng.u8(..100) < load.write_percent
        && let Some(content) = world.coordinator.next_write(partition, &mut world.audit)
    {
        world.send(node, partition, content, ALL);
    }
    // A new consumer meets what compaction and repairs have made of the log.
    if rng.u8(..15) == 0 {
        world.readers[partition].position = Offset(0);
    }
    if rng.bool() {
        world.read_committed(node, partition);
    }
}

type Fault = fn(&mut World, Target, &mut Rng);

const TRANSACTION_FAULTS: [Fault; 2] = [lose_snapshots, unregister];

const FAULTS: [Fault; 20] = [
    crash,
    crash,
    crash_all,
    crash_joiner,
    stop,
    pause,
    stall,
    stall,
    sicken,
    spoil,
    spoil_many,
    set_clock,
    cut_link,
    isolate,
    fail_log,
    fail_controller,
    reassign,
    cancel_move,
    elect,
    set_min_isr,
];

fn crash(world: &mut World, Target { node, .. }: Target, rng: &mut Rng) {
    let setup = world.audit.setup;
    let others = world.brokers.iter().filter(|it| it.node.0 != node);
    let damaged = others.filter(|it| it.damaged_in.iter().any(Option::is_some));
    let is_in_budget = setup.allows_unclean || damaged.count() + 1 < setup.min_isr;
    let losses = [Loss::Nothing, Loss::Tail(rng.usize(1..4)), Loss::Tail(usize::MAX), Loss::Disk];
    world.crash(node, if is_in_budget { losses[rng.usize(..4)] } else { Loss::Nothing });
}

fn crash_all(world: &mut World, first: Target, rng: &mut Rng) {
    if rng.u8(..3) == 0 {
        let count = world.audit.setup.brokers;
        for step in 0..count {
            crash(world, Target { node: (first.node + step - 1) % count + 1, ..first }, rng);
        }
        fail_controller(world, first, rng);
        world.audit.count_if(true, Situation::AllCrashed);
    }
}

/// Crashes a follower that is being proposed for the ISR, and delays the proposal.
fn crash_joiner(world: &mut World, target: Target, rng: &mut Rng) {
    let joiner = |replica: &Replica| match replica.leading()?.followers().proposal()?.change {
        IsrChange::Add(node, _) => Some(Target { node: node.0, ..target }),
        IsrChange::Remove(_) => None,
    };
    if let Some(joiner) = world.brokers.iter().flat_map(|it| &it.replicas).find_map(joiner) {
        world.holds_reports = true;
        crash(world, joiner, rng);
        fail_controller(world, joiner, rng);
    }
}

fn lose_snapshots(world: &mut World, Target { node, partition }: Target, _: &mut Rng) {
    // A replay stops at damage, and that is not modelled.
    if world.replica(node, partition).log.damage.is_empty() {
        world.crash(node, Loss::Nothing);
        world.audit.note(format_args!("t-{partition}: {node} loses its snapshots"));
        world.audit.count_if(true, Situation::SnapshotsLost);
        world.broker(node).replicas[partition].log.lose_snapshots();
    }
}

/// Gives up on a broker that is fenced and trusted with nothing. It comes back all the same.
fn unregister(world: &mut World, Target { node, .. }: Target, _: &mut Rng) {
    let node = NodeId(node);
    let view = world.quorum.latest();
    let is_trusted = |meta: &PartitionMeta| {
        [&meta.isr, &meta.eligible, &meta.last_known].iter().any(|it| it.contains(&node))
    };
    // It takes three to outvote a wrong clock.
    let is_wanted = view.image.brokers().count() <= 3
        || view.image.is_active(node)
        || view.partitions().iter().any(is_trusted);
    if !is_wanted && !world.quorum.is_busy() {
        world.audit.note(format_args!("{node} is unregistered"));
        world.quorum.handle(Call::Unregister(node), &mut world.network, &mut world.audit);
    }
}

fn stop(world: &mut World, Target { node, .. }: Target, _: &mut Rng) {
    let round = world.network.round;
    world.broker(node).begin_to_leave(round);
}

fn pause(world: &mut World, Target { node, .. }: Target, _: &mut Rng) {
    world.audit.note(format_args!("{node} pauses"));
    world.broker(node).is_paused = world.broker(node).is_running;
}

fn stall(world: &mut World, Target { node, .. }: Target, _: &mut Rng) {
    world.audit.note(format_args!("the disk of {node} stalls"));
    world.broker(node).is_stalled = world.broker(node).is_running;
}

fn sicken(world: &mut World, Target { node, .. }: Target, rng: &mut Rng) {
    let ailment = rng.choice([Ailment::Damaged, Ailment::Full, Ailment::Hung]);
    world.audit.note(format_args!("{node} is {ailment:?}"));
    let broker = world.broker(node);
    broker.ailment = ailment;
    broker.is_stalled |= broker.is_running && ailment == Some(Ailment::Hung);
}

/// A few records, or a segment's worth.
fn spoil(world: &mut World, Target { node, partition }: Target, rng: &mut Rng) {
    let log = &world.replica(node, partition).log;
    let first = rng.i64(log.start().0..=log.end().0);
    world.spoil(node, partition, Offset(first)..Offset(first + rng.i64(1..8)));
}

fn spoil_many(world: &mut World, target: Target, rng: &mut Rng) {
    for node in 1..=world.audit.setup.brokers {
        spoil(world, Target { node, ..target }, rng);
    }
}

fn set_clock(world: &mut World, _: Target, rng: &mut Rng) {
    const MONTH_MS: i64 = 30 * 86_400_000;
    world.broker(1).ahead_ms = [0, MONTH_MS, -MONTH_MS][rng.usize(..3)];
}

fn cut_link(world: &mut World, Target { node, .. }: Target, rng: &mut Rng) {
    world.cut(node, rng.i32(0..=world.audit.setup.brokers));
}

/// From the other brokers, and perhaps from the quorum.
fn isolate(world: &mut World, Target { node, .. }: Target, rng: &mut Rng) {
    (rng.i32(0..2)..=world.audit.setup.brokers).for_each(|other| world.cut(node, other));
}

fn fail_log(world: &mut World, Target { node, partition }: Target, _: &mut Rng) {
    if world.broker(node).is_running {
        world.fail_log(node, partition);
    }
}

fn fail_controller(world: &mut World, Target { node, .. }: Target, _: &mut Rng) {
    world.audit.note(format_args!("the controller moves to {node}"));
    let min_isr = world.broker(node).min_isr;
    world.quorum.fail_over(min_isr, &mut world.network);
}

fn reassign(world: &mut World, Target { partition, .. }: Target, rng: &mut Rng) {
    let mut replicas: Vec<NodeId> = world.audit.setup.nodes().collect();
    rng.shuffle(&mut replicas);
    replicas.truncate(rng.usize(world.audit.setup.min_isr..=4));
    world.ask(Call::Reassign(vec![(key(partition), Some(replicas))]));
}

fn cancel_move(world: &mut World, target: Target, rng: &mut Rng) {
    match world.meta(target.partition).is_moving() {
        true => world.ask(Call::Reassign(vec![(key(target.partition), None)])),
        false => reassign(world, target, rng),
    }
}

/// Puts the broker first, if it is a replica, so that leadership changes often.
fn elect(world: &mut World, Target { node, partition }: Target, rng: &mut Rng) {
    if !world.meta(partition).is_moving() {
        let mut replicas = world.meta(partition).replicas.clone();
        replicas.sort_by_key(|it| it.0 != node);
        world.ask(Call::Reassign(vec![(key(partition), Some(replicas))]));
    }
    let is_unclean = world.audit.setup.allows_unclean && rng.bool();
    let election = if is_unclean { Election::Unclean } else { Election::Preferred };
    world.ask(Call::Elect(election, vec![key(partition)]));
}

fn set_min_isr(world: &mut World, _: Target, rng: &mut Rng) {
    let min_isr = (rng.u8(..3) > 0).then(|| world.audit.setup.min_isr + rng.usize(..2));
    world.audit.note(format_args!("the topic's min ISR becomes {min_isr:?}"));
    world.quorum.set_min_isr(min_isr, &mut world.audit);
}

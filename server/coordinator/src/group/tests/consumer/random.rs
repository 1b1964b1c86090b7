//! Members of both protocols come, go and lose answers in any order.

use std::collections::HashSet;

use fastrand::Rng;

use super::clients::*;
use crate::group::tests::rig::*;

fn act(rng: &mut Rng, rig: &mut Rig, consumers: &mut Vec<Consumer>, classics: &mut Vec<Classic>) {
    let pick = |rng: &mut Rng, count: usize| (count > 0).then(|| rng.usize(..count));
    let (consumer, classic) = (pick(rng, consumers.len()), pick(rng, classics.len()));
    let id = rng.u64(..).to_string();
    match (rng.u8(..40), consumer, classic) {
        (0, ..) => consumers.push(Consumer::new(&id)),
        (1, ..) => consumers.push(Consumer::of_pattern(&id, "rea")),
        (2, ..) => consumers.push(Consumer::of_instance(&id, &id)),
        (3..5, ..) => classics.push(Classic::new(false)),
        (5..9, Some(at), _) => _ = consumers.remove(at).leave(rig, -1),
        (9, _, Some(at)) => _ = rig.leave(&classics.remove(at).identity),
        (10, Some(at), _) => _ = rig.send(&consumers[at].request()),
        (11, Some(at), _) => consumers[at].next.assignor = Some("range".into()),
        (12, Some(at), _) if consumers[at].next.identity.instance_id.is_some() => {
            let _ = consumers[at].leave(rig, -2);
            consumers[at].next.identity.member_id = id.into();
        }
        (13..26, Some(at), _) => _ = consumers[at].beat(rig),
        (26.., _, Some(at)) => classics[at].step(rig),
        _ => {}
    }
}

/// Keeps the last record of each key, unless that is a tombstone.
fn compact(rig: &mut Rig) {
    let mut seen = HashSet::new();
    rig.step.records.reverse();
    rig.step.records.retain(|record| {
        let (key, value) = record.encode();
        seen.insert(key) && value.is_some()
    });
    rig.step.records.reverse();
}

fn snapshot(rig: &Rig) -> String {
    let group = rig.consumer_group();
    let members =
        group.members.iter().map(|it| (&it.id, &it.metadata, it.epoch, &it.held, &it.target));
    let epochs = (group.epoch, group.assignment_epoch);
    format!("{:?}", (group.state, epochs, Vec::from_iter(members), rig.table.size_bytes()))
}

#[test]
fn no_partition_has_two_readers_and_a_compacted_log_gives_the_same_group() {
    for seed in 0..80 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.step.config.consumer.assignment_interval.default = rng.i32(0..2) * 100;
        rig.step.config.initial_rebalance_delay = Default::default();
        let (mut consumers, mut classics) = (Vec::new(), Vec::new());
        for _ in 0..250 {
            act(&mut rng, &mut rig, &mut consumers, &mut classics);
            partitions_read(&consumers, &classics);
            // In all, less than a session.
            rig.wait(rng.i64(0..30));
            if rng.u8(..30) == 0 && rig.listed().is_some_and(|it| it.0 == "consumer") {
                let before = snapshot(&rig);
                compact(&mut rig);
                rig.restart();
                assert_eq!(snapshot(&rig), before, "seed {seed}");
            }
        }
        consumers.push(Consumer::new("last"));
        converge(&mut rig, &mut consumers, &mut classics);
    }
}

#[test]
fn group_recovers_from_any_records_that_were_cut_off_or_lost() {
    for seed in 0..80 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        let (mut consumers, mut classics) = (Vec::new(), Vec::new());
        (0..150).for_each(|_| act(&mut rng, &mut rig, &mut consumers, &mut classics));
        rig.step.records.truncate(rng.usize(..=rig.step.records.len()));
        rig.step.records.retain(|_| rng.u8(..8) > 0);
        rig.restart();
        consumers.iter_mut().for_each(|it| _ = it.beat(&mut rig));
        rig.wait(2 * REBALANCE_MS);
        converge(&mut rig, &mut [Consumer::new("last")], &mut []);
    }
}

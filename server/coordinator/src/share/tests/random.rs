//! Members, a leader and a coordinator, of which any may fail between any two steps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tailrace_config::DeliveryRules;

use super::{Log, RULES, key, load_compacted, roomy};
use crate::share::table::StateTable;
use crate::share::{AckType, Acknowledgement, Demand, Initialization, LogBatch, State, Window};

/// No record runs out of deliveries, so each must be accepted.
const PATIENT: DeliveryRules = DeliveryRules { delivery_limit: i16::MAX, max_locks: 12, ..RULES };

struct World {
    rng: Rng,
    log: Vec<LogBatch>,
    table: StateTable,
    state_log: Log,
    window: Window,
    leader_epoch: i32,
    now_ms: i64,
    /// Writes that have been sent, and may arrive again.
    sent: Vec<State>,
    /// What each member has been given and has not acknowledged.
    held: [BTreeSet<i64>; 3],
    deliveries: BTreeMap<i64, i16>,
    /// Those that a member has tried to accept, and those of which it was told that it had.
    attempted: BTreeSet<i64>,
    accepted: BTreeSet<i64>,
}

impl World {
    fn new(seed: u64) -> World {
        let (mut rng, mut end) = (Rng::with_seed(seed), 0);
        let log = (0..40).map(|_| {
            let first = end + if rng.u8(..5) == 0 { rng.i64(1..30) } else { 0 };
            end = first + rng.i64(1..6);
            LogBatch { offsets: first..end, has_records: rng.u8(..5) > 0 }
        });
        let (log, mut table) = (log.collect(), StateTable::default());
        table.initialize(&key(), Initialization::at(0), &mut roomy()).unwrap();
        let (sent, held, deliveries, attempted, accepted) = Default::default();
        let (state_log, window) = (table.take_records(0), Window::open(0, &[]));
        World {
            rng,
            log,
            table,
            state_log,
            window,
            leader_epoch: 0,
            now_ms: 0,
            sent,
            held,
            deliveries,
            attempted,
            accepted,
        }
    }

    /// False if the leader dies, before or after its write arrives.
    fn store(&mut self) -> bool {
        let (start_offset, batches) = (self.window.start(), self.window.batches());
        let state =
            State { state_epoch: 1, leader_epoch: self.leader_epoch, start_offset, batches };
        let fate = self.rng.u8(..20);
        if fate > 0 {
            self.table.write(&key(), &state, &mut roomy()).unwrap();
        }
        self.sent.push(state);
        if fate <= 1 {
            self.leader_epoch += 1;
            let state = self.table.read(&key(), self.leader_epoch, &mut roomy()).unwrap();
            self.window = Window::open(state.start_offset, &state.batches);
        }
        fate > 1
    }

    fn fetch(&mut self, member: usize) {
        let Some(from) = self.window.next_offset(&PATIENT) else { return };
        let read = &self.log[self.log.partition_point(|it| it.offsets.end <= from)..];
        let demand = Demand {
            max_records: self.rng.i64(1..8),
            is_strict: self.rng.bool(),
            room_bytes: usize::MAX,
        };
        let acquired = self.window.acquire(
            &member.to_string().into(),
            (from, read),
            demand,
            &PATIENT,
            self.now_ms,
        );
        if !self.store() {
            return;
        }
        for (offset, count) in
            acquired.iter().flat_map(|it| it.offsets.clone().map(|offset| (offset, it.deliveries)))
        {
            assert!(!self.accepted.contains(&offset), "{offset} was accepted, and has come again");
            assert!(
                self.deliveries.insert(offset, count) < Some(count),
                "{offset} has an old count"
            );
            self.held[member].insert(offset);
        }
    }

    fn acknowledge(&mut self, member: usize) {
        let Some(&offset) = self.rng.choice(&self.held[member]) else { return };
        self.held[member].remove(&offset);
        let kind = [AckType::Release, AckType::Renew, AckType::Accept, AckType::Accept]
            [self.rng.usize(..4)];
        let acks = [Acknowledgement { offsets: offset..offset + 1, kind }];
        if self.window.acknowledge(&member.to_string(), &acks, &PATIENT, self.now_ms).is_ok() {
            let is_stored = self.store();
            if kind == AckType::Accept {
                self.attempted.insert(offset);
                self.accepted.extend(is_stored.then_some(offset));
            }
        }
    }

    fn step(&mut self) {
        let member = self.rng.usize(..self.held.len());
        self.now_ms += self.rng.i64(0..20);
        self.window.expire(&PATIENT, self.now_ms);
        match self.rng.u8(..40) {
            0 => _ = self.window.release(&member.to_string(), &PATIENT),
            1 => {
                self.state_log.extend(self.table.take_records(0));
                self.table = load_compacted(&self.state_log);
            }
            2 | 3 => {
                if let Some(late) = self.rng.choice(&self.sent) {
                    let is_taken = self.table.write(&key(), late, &mut roomy()).is_ok();
                    assert_eq!(is_taken, late.leader_epoch == self.leader_epoch);
                }
            }
            4..10 => self.fetch(member),
            _ => self.acknowledge(member),
        }
    }
}

#[test]
fn no_record_is_lost_and_none_that_was_accepted_comes_again() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        let end = world.log.last().unwrap().offsets.end;
        let has_ended = (0..200_000).any(|_| {
            world.step();
            world.table.summary(&key()).start_offset == end
        });
        let records =
            world.log.iter().filter(|it| it.has_records).flat_map(|it| it.offsets.clone());
        assert!(has_ended, "seed {seed} is stuck");
        assert_eq!(world.attempted, BTreeSet::from_iter(records), "seed {seed}");
    }
}

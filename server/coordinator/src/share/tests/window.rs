use std::ops::Range;

use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};
use tailrace_config::DeliveryRules;

use super::RULES;
use crate::share::AckType::{self, *};
use crate::share::{Acknowledgement, Acquired, Demand, LogBatch, Window};

const WHOLE: Demand = Demand { max_records: 1000, is_strict: false, room_bytes: usize::MAX };

/// A window on a log, and a clock.
struct Rig {
    window: Window,
    log: Vec<LogBatch>,
    rules: DeliveryRules,
    now_ms: i64,
}

impl Rig {
    /// Of this many batches, each with this many records.
    fn new(batches: i64, records: i64) -> Rig {
        let batch = |at| LogBatch { offsets: at * records..(at + 1) * records, has_records: true };
        Rig {
            window: Window::open(0, &[]),
            log: (0..batches).map(batch).collect(),
            rules: RULES,
            now_ms: 0,
        }
    }

    /// Each run as its first offset, its end and its delivery count.
    fn take(&mut self, member: &str, demand: Demand) -> Vec<(i64, i64, i16)> {
        let Some(from) = self.window.next_offset(&self.rules) else { return Vec::new() };
        let read = &self.log[self.log.partition_point(|it| it.offsets.end <= from)..];
        let acquired =
            self.window.acquire(&member.into(), (from, read), demand, &self.rules, self.now_ms);
        acquired.iter().map(|it| (it.offsets.start, it.offsets.end, it.deliveries)).collect()
    }

    fn ack(&mut self, member: &str, acks: &[(Range<i64>, AckType)]) -> Result<(), ResponseError> {
        let acks = Vec::from_iter(
            acks.iter().cloned().map(|(offsets, kind)| Acknowledgement { offsets, kind }),
        );
        self.window.acknowledge(member, &acks, &self.rules, self.now_ms)
    }

    fn wait(&mut self, ms: i64) {
        self.now_ms += ms;
        self.window.expire(&self.rules, self.now_ms);
    }
}

#[test]
fn limit_on_records_is_rounded_up_to_a_batch_unless_it_is_strict() {
    let mut rig = Rig::new(5, 10);
    assert_eq!(rig.take("a", Demand { max_records: 11, ..WHOLE }), [(0, 20, 1)]);
    assert_eq!(rig.take("b", Demand { max_records: 13, is_strict: true, ..WHOLE }), [(20, 33, 1)]);
    assert_eq!(rig.take("c", Demand { max_records: 1, ..WHOLE }), [(33, 40, 1)]);
}

#[test]
fn only_released_records_come_again_and_the_start_waits_for_them() {
    let mut rig = Rig::new(1, 10);
    rig.take("a", WHOLE);
    rig.ack("a", &[(0..2, Accept), (2..4, Release), (4..6, Reject), (6..7, Gap), (7..10, Accept)])
        .unwrap();
    assert_eq!(rig.window.start(), 2);
    assert_eq!(rig.take("b", WHOLE), [(2, 4, 2)]);
    rig.ack("b", &[(2..4, Accept)]).unwrap();
    assert_eq!((rig.window.start(), rig.window.size_bytes()), (10, 0));
}

#[test]
fn acknowledgements_are_taken_all_or_none_and_only_from_the_holder() {
    let mut rig = Rig::new(2, 10);
    rig.take("a", Demand { max_records: 1, ..WHOLE });
    rig.take("b", WHOLE);
    let before = rig.window.batches();
    assert_eq!(rig.ack("a", &[(0..5, Accept), (9..11, Accept)]), Err(InvalidRecordState));
    assert_eq!(rig.ack("b", &[(10..21, Accept)]), Err(InvalidRequest));
    assert_eq!(rig.window.batches(), before);
    rig.ack("b", &[(10..20, Accept)]).unwrap();
    assert_eq!(rig.ack("b", &[(10..20, Release)]), Err(InvalidRecordState));
}

#[test]
fn lock_ends_on_time_unless_it_is_renewed() {
    let mut rig = Rig::new(1, 4);
    rig.take("a", WHOLE);
    rig.wait(999);
    rig.ack("a", &[(0..1, Renew)]).unwrap();
    assert_eq!((rig.take("b", WHOLE), rig.window.next_expiry_ms()), (vec![], Some(1000)));
    rig.wait(1);
    assert_eq!(rig.ack("a", &[(1..2, Accept)]), Err(InvalidRecordState));
    assert_eq!(rig.take("b", WHOLE), [(1, 4, 2)]);
    rig.rules.allows_renewal = false;
    assert_eq!(rig.ack("a", &[(0..1, Renew)]), Err(InvalidRecordState));
    assert_eq!(rig.ack("a", &[(0..1, Accept)]), Ok(()));
}

#[test]
fn record_has_its_last_delivery_alone_and_is_then_archived() {
    let mut rig = Rig::new(1, 2);
    for deliveries in 1..=3 {
        assert_eq!(rig.take("a", WHOLE), [(0, 2, deliveries)]);
        assert!(!rig.window.release("a", &RULES));
    }
    assert_eq!(rig.take("a", WHOLE), [(0, 1, 4)]);
    rig.wait(1000);
    assert_eq!((rig.window.start(), rig.take("a", WHOLE)), (1, vec![(1, 2, 4)]));
    // A failover is not the record's fault.
    rig.window = Window::open(rig.window.start(), &rig.window.batches());
    assert_eq!(rig.take("a", WHOLE), [(1, 2, 5)]);
}

#[test]
fn full_window_gives_nothing_new_until_its_start_moves() {
    let mut rig = Rig::new(10, 30);
    assert_eq!(rig.take("a", WHOLE), [(0, 120, 1)]);
    rig.ack("a", &[(1..110, Accept), (110..120, Release)]).unwrap();
    assert_eq!(rig.take("b", WHOLE), [(110, 120, 2)]);
    assert_eq!(rig.window.next_offset(&RULES), None);
    rig.ack("a", &[(0..1, Accept)]).unwrap();
    assert_eq!(rig.take("a", Demand { is_strict: true, ..WHOLE }), [(120, 210, 1)]);
}

#[test]
fn huge_batch_is_taken_in_parts_and_little_room_leaves_one_record_at_a_time() {
    let mut rig = Rig::new(1, 1 << 30);
    assert_eq!(rig.take("a", WHOLE), [(0, 10_100, 1)]);
    rig.ack("a", &[(0..10_100, Accept)]).unwrap();
    let cramped = Demand { room_bytes: 1000, ..WHOLE };
    assert_eq!(
        (rig.take("a", cramped), rig.take("a", cramped)),
        (vec![(10_100, 10_101, 1)], vec![])
    );
}

#[test]
fn markers_and_gaps_between_batches_are_nobodys_to_acknowledge() {
    let mut rig = Rig::new(0, 0);
    let batches = [
        (5..6, false),
        (1000..1002, true),
        (1002..1003, false),
        (1050..1051, true),
        (1 << 40..(1 << 40) + 1, true),
    ];
    rig.log = batches.map(|(offsets, has_records)| LogBatch { offsets, has_records }).into();
    assert_eq!(rig.take("a", WHOLE), [(1000, 1002, 1), (1050, 1051, 1)]);
    assert_eq!(rig.window.start(), 1000);
    rig.ack("a", &[(1000..1051, Accept)]).unwrap();
    assert_eq!(rig.take("a", WHOLE), [(1 << 40, (1 << 40) + 1, 1)]);
}

#[test]
fn acquisition_that_is_taken_back_does_not_count() {
    let mut rig = Rig::new(1, 3);
    rig.take("a", WHOLE);
    rig.window.take_back("b", &[Acquired { offsets: 0..3, deliveries: 1 }]);
    assert_eq!(rig.take("b", WHOLE), []);
    rig.window.take_back("a", &[Acquired { offsets: 0..3, deliveries: 1 }]);
    assert_eq!(rig.take("b", WHOLE), [(0, 3, 1)]);
}

#[test]
fn records_that_the_log_has_dropped_are_forgotten_with_their_locks() {
    let mut rig = Rig::new(3, 10);
    rig.take("a", Demand { max_records: 1, ..WHOLE });
    rig.window.skip_to(15);
    assert_eq!(rig.ack("a", &[(0..10, Release)]), Ok(()));
    assert_eq!((rig.window.start(), rig.take("a", WHOLE)), (15, vec![(15, 30, 1)]));
}

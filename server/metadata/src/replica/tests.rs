//! The rules that the simulation, whose batches have one record and arrive whole, does not reach.

use tailrace_engine::local::Bounds;
use tailrace_engine::{LeaderEpoch, Offset};

use super::{Compacted, Position, Sequence};

/// How many batches, each a first offset, a last one and an epoch, can follow a log in epoch 5.
fn admitted(start: i64, last_epoch: Option<i32>, batches: &[(i64, i64, i32)]) -> usize {
    let mut sequence = Sequence::after(Position {
        leader_epoch: LeaderEpoch(5),
        start: Offset(start),
        end: Offset(10),
        last_epoch: last_epoch.map(LeaderEpoch),
        compacted: Compacted::default(),
    });
    let is_admitted = |&&(base, last, epoch): &&(i64, i64, i32)| {
        sequence.admit(Offset(base), Offset(last), LeaderEpoch(epoch)).is_ok()
    };
    batches.iter().take_while(is_admitted).count()
}

#[test]
fn batches_may_leave_gaps_but_not_overlap() {
    assert_eq!(admitted(0, Some(3), &[(10, 11, 3), (20, 21, 5), (21, 22, 5)]), 2);
    assert_eq!(admitted(0, Some(3), &[(9, 11, 3)]), 0);
}

#[test]
fn only_an_empty_log_starts_inside_a_batch() {
    assert_eq!(admitted(10, None, &[(9, 11, 3), (11, 12, 3)]), 1);
    assert_eq!(admitted(10, None, &[(8, 9, 3)]), 0);
}

#[test]
fn epochs_neither_fall_nor_pass_the_leaders() {
    assert_eq!(admitted(0, Some(3), &[(10, 10, 2)]), 0);
    assert_eq!(admitted(0, Some(3), &[(10, 10, 6)]), 0);
    assert_eq!(admitted(0, Some(3), &[(10, 10, -1), (11, 11, 4), (12, 12, 3)]), 2);
}

#[test]
fn follower_inside_a_transaction_vouches_for_nothing_past_its_end() {
    let reported = |last_stable, dropped_below| {
        let (start, end) = (Offset(0), Offset(10));
        let last_stable = Offset(last_stable);
        let log = Bounds { earliest: start, start, last_stable, high_watermark: end, end };
        let own = Compacted { dropped_below: Offset(dropped_below), ..Compacted::default() };
        own.reported(log).dropped_below.0
    };
    assert_eq!(reported(10, 20), 20);
    assert_eq!(reported(9, 20), 10);
    assert_eq!(reported(9, 5), 5);
}

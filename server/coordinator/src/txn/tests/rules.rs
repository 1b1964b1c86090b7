use kafka_protocol::ResponseError::{self, *};

use crate::machine::Context;
use crate::txn::record::{decode, encode, encode_key};
use crate::txn::table::TransactionTable;
use crate::txn::transaction::{LAST_EPOCH, Objection, Partition, Producer, State, Transaction};

const ID: i64 = 7;

fn at(epoch: i16) -> Producer {
    Producer { id: ID, epoch }
}

fn refused<T>(code: ResponseError) -> Result<T, Objection> {
    Err(code.into())
}

fn partitions() -> [Partition; 3] {
    [("a".into(), 0), ("a".into(), 5), ("b".into(), 1)]
}

fn open_at(epoch: i16) -> Transaction {
    let mut transaction = Transaction { producer: at(epoch), ..Transaction::new(ID, 100) };
    transaction.add(at(epoch), &partitions(), 1000).unwrap();
    transaction
}

/// As a new coordinator would have it.
fn reloaded(transaction: &Transaction) -> Transaction {
    let (id, loaded) = decode(&encode_key("id"), Some(&encode(transaction))).unwrap().unwrap();
    assert_eq!((&*id, loaded.as_ref()), ("id", Some(transaction)));
    loaded.unwrap()
}

#[test]
fn end_that_raises_the_epoch_can_be_repeated_but_cannot_touch_the_next_transaction() {
    let mut it = open_at(3);
    assert_eq!(it.end(at(3), true, true, None), Ok(at(4)));
    it = reloaded(&it);
    assert_eq!(it.end(at(3), true, true, None), Err(Objection::Busy));
    assert_eq!(it.add(at(4), &partitions(), 0), Err(Objection::Busy));
    it.complete();
    it = reloaded(&it);
    assert_eq!(it.end(at(3), true, true, None), Ok(at(4)));
    assert_eq!(it.end(at(3), false, true, None), refused(InvalidTxnState));
    assert_eq!(it.add(at(3), &partitions(), 0), refused(ProducerFenced));

    it.add(at(4), &partitions(), 0).unwrap();
    for is_commit in [true, false] {
        assert_eq!(it.end(at(3), is_commit, true, None), refused(ProducerFenced));
    }
    assert_eq!(it.state, State::Ongoing);
}

#[test]
fn older_client_keeps_its_epoch_and_may_end_only_what_is_open() {
    let mut it = open_at(3);
    assert_eq!(it.end(at(3), false, false, None), Ok(at(3)));
    assert_eq!(it.end(at(3), true, false, None), refused(InvalidTxnState));
    it.complete();
    assert_eq!(it.end(at(3), false, false, None), Ok(at(3)));
    assert_eq!(it.init(None, 100, None), Ok(at(4)));
    assert_eq!(it.end(at(4), false, false, None), refused(InvalidTxnState));
    assert_eq!(it.end(at(4), true, true, None), refused(InvalidTxnState));
    assert_eq!(it.end(at(4), false, true, None), Ok(at(5)));
    assert_eq!(
        it.end(Producer { id: 8, epoch: 5 }, false, true, None),
        refused(InvalidProducerIdMapping)
    );
}

#[test]
fn new_producer_aborts_what_is_open_and_the_old_one_cannot_come_back() {
    let mut it = open_at(3);
    assert_eq!(it.init(None, 100, None), Err(Objection::Busy));
    assert_eq!((it.state, it.producer), (State::Ending { is_commit: false }, at(4)));
    it.complete();
    assert_eq!(it.end(at(3), false, true, None), refused(ProducerFenced));
    assert_eq!(it.init(None, 100, None), Ok(at(5)));
    it.add(at(5), &partitions(), 0).unwrap();
    assert_eq!(
        [3, 4].map(|epoch| it.init(Some(at(epoch)), 100, None)),
        [refused(ProducerFenced); 2]
    );
    assert_eq!(it.state, State::Ongoing);
}

#[test]
fn init_that_is_repeated_after_a_failover_gives_the_same_epoch() {
    let mut it = Transaction::new(ID, 100);
    assert_eq!(it.init(Some(at(0)), 100, None), Ok(at(1)));
    assert_eq!(reloaded(&it).init(Some(at(0)), 100, None), Ok(at(1)));
}

#[test]
fn producer_whose_epochs_run_out_gets_a_new_id() {
    let (mut it, new) = (open_at(LAST_EPOCH), Producer { id: 9, epoch: 0 });
    assert_eq!(it.end(at(LAST_EPOCH), true, true, None), Err(Objection::NeedsId));
    assert_eq!(it.end(at(LAST_EPOCH), true, true, Some(9)), Ok(new));
    it = reloaded(&it);
    assert_eq!((it.producer, it.admit(new)), (at(i16::MAX), Err(Objection::Busy)));
    it.complete();
    it = reloaded(&it);
    assert_eq!(it.end(at(LAST_EPOCH), true, true, None), Ok(new));
    assert_eq!(it.add(new, &partitions(), 0), Ok(()));

    let mut it = open_at(LAST_EPOCH);
    it.abort(true);
    it.complete();
    assert_eq!(it.admit(at(i16::MAX)), refused(ProducerFenced));
    assert_eq!(it.init(Some(at(LAST_EPOCH)), 100, Some(9)), Ok(new));
    assert_eq!(it.init(Some(at(LAST_EPOCH)), 100, Some(10)), Ok(new));
}

#[test]
fn open_transaction_times_out_and_then_its_id_expires() {
    let (mut table, id) = (TransactionTable::new(5000), "id".into());
    let context = |wall_ms| Context {
        now_ms: 0,
        doubt_ms: 0,
        wall_ms,
        max_write_bytes: 1000,
        room_bytes: 1000,
    };
    table.put("id".into(), Some(open_at(3)));
    assert_eq!([1099, 1100].map(|now| table.tick(&mut context(now)).len()), [0, 1]);
    assert_eq!((table.sleep_ms(context(0)), table.take_changed().len()), (None, 1));
    table.change(&id, &mut context(1200), |it| Ok(it.as_mut().map(Transaction::complete))).unwrap();
    assert_eq!(table.get("id").cloned().unwrap().init(Some(at(3)), 100, None), Ok(at(4)));
    assert_eq!(table.sleep_ms(context(0)), Some(6200));
    let ahead = Context { doubt_ms: 3000, ..context(9000) };
    table.tick(&mut { ahead });
    assert_eq!(table.sleep_ms(ahead), Some(200));
    table.tick(&mut context(6200));
    assert_eq!((table.get("id"), table.size_bytes(), table.sleep_ms(context(0))), (None, 0, None));
}

#[test]
fn transaction_that_would_outgrow_a_record_or_the_memory_is_left_as_it_was() {
    let (mut table, id) = (TransactionTable::new(5000), "id".into());
    table.put("id".into(), Some(open_at(3)));
    let many = Vec::from_iter((0..200).map(|index| ("c".into(), index)));
    for (max_write_bytes, room_bytes, code) in
        [(1000, 1 << 20, InvalidRequest), (1 << 20, 1000, CoordinatorNotAvailable)]
    {
        let mut context =
            Context { now_ms: 0, doubt_ms: 0, wall_ms: 0, max_write_bytes, room_bytes };
        let added = table.change(&id, &mut context, |it| it.as_mut().unwrap().add(at(3), &many, 0));
        assert_eq!((added, table.get("id")), (refused(code), Some(&open_at(3))));
    }
}

#[test]
fn value_of_version_0_is_read_and_one_that_is_cut_short_is_not() {
    let value = [
        &[0, 0][..],
        &ID.to_be_bytes(),
        &[0, 3],
        &[0, 0, 0, 100],
        &[1],
        &[0, 0, 0, 2],
        &[0, 1, b'a', 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 5],
        &[0, 1, b'b', 0, 0, 0, 1, 0, 0, 0, 1],
        &0_i64.to_be_bytes(),
        &1000_i64.to_be_bytes(),
    ]
    .concat();
    assert_eq!(decode(&encode_key("id"), Some(&value)), Ok(Some(("id".into(), Some(open_at(3))))));
    assert!((0..value.len()).all(|len| decode(&encode_key("id"), Some(&value[..len])).is_err()));
}

#[test]
fn new_ids_are_refused_while_known_ones_still_have_room() {
    let (mut table, mut context) = (
        TransactionTable::new(5000),
        Context { now_ms: 0, doubt_ms: 0, wall_ms: 0, max_write_bytes: 1000, room_bytes: 1000 },
    );
    table.put("known".into(), Some(Transaction::new(ID, 100)));
    let mut begin = |id: &str| {
        table.change(&id.into(), &mut context, |it| {
            it.get_or_insert(Transaction::new(ID, 100)).add(at(0), &partitions(), 0)
        })
    };
    assert_eq!([begin("new"), begin("known")], [refused(CoordinatorNotAvailable), Ok(())]);
}

#[test]
fn no_requests_break_an_invariant_whatever_was_stored() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut table, id) = (TransactionTable::new(5000), "id".into());
        let stored = Transaction {
            producer: at(rng.choice([-1, 0, 3, LAST_EPOCH, i16::MAX]).unwrap()),
            state: rng.choice(State::ALL).unwrap(),
            next_id: rng.choice([None, Some(ID), Some(9)]).unwrap(),
            ..open_at(0)
        };
        table.put("id".into(), Some(stored));
        for wall_ms in (0..3000).step_by(70) {
            let mut context = Context {
                now_ms: 0,
                doubt_ms: 0,
                wall_ms,
                max_write_bytes: 1000,
                room_bytes: 1 << 30,
            };
            let _ = table.change(&id, &mut context, |entry| {
                let Some(it) = entry else { return Ok(()) };
                let who = it.previous.filter(|_| rng.bool()).unwrap_or(it.producer);
                let spare_id = rng.bool().then(|| rng.i64(7..10));
                match rng.u8(..4) {
                    0 => it.init(rng.bool().then_some(who), 100, spare_id).map(drop),
                    1 => it.add(who, &partitions(), wall_ms),
                    2 => it.end(who, rng.bool(), rng.bool(), spare_id).map(drop),
                    _ if matches!(it.state, State::Ending { .. }) => {
                        it.complete();
                        Ok(())
                    }
                    _ => Ok(()),
                }
            });
            table.tick(&mut context);
        }
    }
}

#[test]
#[should_panic(expected = "cannot go from")]
fn decision_cannot_be_reversed() {
    let mut table = TransactionTable::new(5000);
    let decided = Transaction { state: State::Ending { is_commit: true }, ..open_at(3) };
    table.put("id".into(), Some(decided));
    let mut context =
        Context { now_ms: 0, doubt_ms: 0, wall_ms: 0, max_write_bytes: 1000, room_bytes: 1000 };
    let _ = table.change(&"id".into(), &mut context, |entry| {
        Ok(entry.as_mut().map(|it| it.state = State::Ended { is_commit: false }))
    });
}

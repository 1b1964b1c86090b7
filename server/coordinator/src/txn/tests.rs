use kafka_protocol::ResponseError::{self, *};

use super::book::{Book, Context};
use super::record::{decode, encode, encode_key};
use super::transaction::{LAST_EPOCH, Objection, Partition, Producer, State, Transaction};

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
    let (mut book, id) = (Book::new(5000), "id".into());
    let context = |now_ms| Context { now_ms, max_record_bytes: 1000, room_bytes: 1000 };
    book.put("id".into(), Some(open_at(3)));
    assert_eq!([1099, 1100].map(|now| book.tick(&mut context(now)).len()), [0, 1]);
    assert_eq!((book.wake_ms(), book.take_changed().len()), (None, 1));
    book.change(&id, &mut context(1200), |it| Ok(it.as_mut().map(Transaction::complete))).unwrap();
    assert_eq!(book.get("id").cloned().unwrap().init(Some(at(3)), 100, None), Ok(at(4)));
    assert_eq!(book.wake_ms(), Some(6200));
    book.tick(&mut context(6200));
    assert_eq!((book.get("id"), book.size_bytes(), book.wake_ms()), (None, 0, None));
}

#[test]
fn transaction_that_would_outgrow_a_record_or_the_memory_is_left_as_it_was() {
    let (mut book, id) = (Book::new(5000), "id".into());
    book.put("id".into(), Some(open_at(3)));
    let many = Vec::from_iter((0..200).map(|index| ("c".into(), index)));
    for (max_record_bytes, room_bytes, code) in
        [(1000, 1 << 20, InvalidRequest), (1 << 20, 1000, CoordinatorNotAvailable)]
    {
        let mut context = Context { now_ms: 0, max_record_bytes, room_bytes };
        let added = book.change(&id, &mut context, |it| it.as_mut().unwrap().add(at(3), &many, 0));
        assert_eq!((added, book.get("id")), (refused(code), Some(&open_at(3))));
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
    let (mut book, mut context) =
        (Book::new(5000), Context { now_ms: 0, max_record_bytes: 1000, room_bytes: 1000 });
    book.put("known".into(), Some(Transaction::new(ID, 100)));
    let mut begin = |id: &str| {
        book.change(&id.into(), &mut context, |it| {
            it.get_or_insert(Transaction::new(ID, 100)).add(at(0), &partitions(), 0)
        })
    };
    assert_eq!([begin("new"), begin("known")], [refused(CoordinatorNotAvailable), Ok(())]);
}

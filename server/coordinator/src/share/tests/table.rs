use bytes::BufMut;
use kafka_protocol::ResponseError::*;
use tailrace_metadata::Image;

use super::{key, load, load_compacted, roomy};
use crate::machine::Context;
use crate::share::record::{Kind, encode_key};
use crate::share::table::StateTable;
use crate::share::{Initialization, ShareKey, State, StateBatch, Summary};

fn state(epochs: (i32, i32), start_offset: i64, batches: &[(i64, i64, i8, i16)]) -> State {
    let batch = |&(first, last, state, deliveries)| {
        StateBatch::new(first, last, state, deliveries).unwrap()
    };
    State {
        state_epoch: epochs.0,
        leader_epoch: epochs.1,
        start_offset,
        batches: batches.iter().map(batch).collect(),
    }
}

fn initialized() -> StateTable {
    let mut table = StateTable::default();
    table.initialize(&key(), Initialization::IF_MISSING, &mut roomy()).unwrap();
    table
}

#[test]
fn key_is_kafkas_text_even_with_colons_in_the_group() {
    assert_eq!(key().to_string(), "a:b:AAAAAAAAAAAAAAAAAAAAAQ:2");
    assert_eq!(ShareKey::parse(&key().to_string()), Some(key()));
    assert_eq!(ShareKey::parse("a:short:2"), None);
}

#[test]
fn late_write_undoes_nothing() {
    let mut table = initialized();
    let newer = state((1, 0), 5, &[(5, 6, 0, 2), (7, 9, 2, 1)]);
    table.write(&key(), &newer, &mut roomy()).unwrap();
    table.write(&key(), &state((1, 0), 0, &[(0, 9, 0, 1)]), &mut roomy()).unwrap();
    table.initialize(&key(), Initialization::IF_MISSING, &mut roomy()).unwrap();
    assert_eq!(table.read(&key(), 0, &mut roomy()), Ok(newer));
    assert_eq!(table.summary(&key()).lag(0, 20), Some(12));
}

#[test]
fn read_by_a_new_leader_fences_the_old_one_for_good() {
    let mut table = initialized();
    table.read(&key(), 3, &mut roomy()).unwrap();
    let mut table = load(&table.take_records(0));
    assert_eq!(table.write(&key(), &state((1, 2), 9, &[]), &mut roomy()), Err(FencedLeaderEpoch));
    assert_eq!(table.read(&key(), 2, &mut roomy()), Err(FencedLeaderEpoch));
}

#[test]
fn state_that_is_reset_or_made_anew_fences_whoever_has_the_old_one() {
    let mut table = initialized();
    table.write(&key(), &state((1, 0), 9, &[]), &mut roomy()).unwrap();
    table.initialize(&key(), Initialization::at(2), &mut roomy()).unwrap();
    assert_eq!(table.write(&key(), &state((1, 0), 10, &[]), &mut roomy()), Err(FencedStateEpoch));
    assert_eq!(table.summary(&key()).start_offset, 2);
    table.delete(&key());
    assert_eq!(table.write(&key(), &state((2, 0), 10, &[]), &mut roomy()), Err(InvalidRequest));
    table.initialize(&key(), Initialization::IF_MISSING, &mut roomy()).unwrap();
    assert_eq!(table.write(&key(), &state((2, 0), 10, &[]), &mut roomy()), Err(FencedStateEpoch));
}

#[test]
fn state_of_a_deleted_topic_leaves_the_memory_and_the_log() {
    let mut table = initialized();
    let mut log = table.take_records(0);
    table.drop_deleted(&Image::default());
    log.extend(table.take_records(0));
    assert_eq!((table.size_bytes(), load(&log).summary(&key())), (0, Summary::NONE));
}

#[test]
fn without_room_a_state_can_only_shrink() {
    let mut table = initialized();
    table.write(&key(), &state((1, 0), 0, &[(1, 1, 2, 1)]), &mut roomy()).unwrap();
    let mut full = Context { room_bytes: 0, ..roomy() };
    assert_eq!(
        table.write(&key(), &state((1, 0), 0, &[(3, 3, 2, 1)]), &mut full),
        Err(CoordinatorNotAvailable)
    );
    assert_eq!(table.write(&key(), &state((1, 0), 4, &[]), &mut full), Ok(()));
}

#[test]
fn kafkas_updates_are_folded_into_a_snapshot_that_compaction_keeps() {
    let update = |accepted: i64| {
        let mut value = vec![0; 10];
        value.put_i64(0);
        value.put_u8(2);
        value.put_i64(accepted);
        value.put_i64(accepted);
        value.put_slice(&[2, 0, 1, 0, 0]);
        (encode_key(Kind::Update, &key()), Some(value))
    };
    let mut log = initialized().take_records(0);
    log.extend([update(1), update(3)]);
    log.extend(load(&log).take_records(0));
    let mut table = load_compacted(&log);
    assert_eq!(
        table.read(&key(), 0, &mut roomy()),
        Ok(state((1, 0), 0, &[(1, 1, 2, 1), (3, 3, 2, 1)]))
    );
    assert_eq!(table.take_records(0), []);
}

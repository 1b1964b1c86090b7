use proptest::prelude::*;
use tailrace_engine::batch::HEADER_BYTES;
use tailrace_engine::{BatchBuilder, Offset};

use super::rig::START;
use crate::codec::{pack, subscribed_topics};
use crate::group::model::{Committed, Identity, MemberSummary};
use crate::group::record::{Record, StoredGroup};
use crate::group::replay::Replay;
use crate::machine::Context;
use crate::runtime::partition_for;

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x02";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";

fn int(value: i32) -> [u8; 4] {
    value.to_be_bytes()
}

fn long(value: i64) -> [u8; 8] {
    value.to_be_bytes()
}

fn offset(offset: i64, leader_epoch: Option<i32>, expires_at_ms: Option<i64>) -> Record {
    let value =
        Committed { offset, leader_epoch, metadata: "m".into(), committed_at_ms: 6, expires_at_ms };
    Record::Offset { group: "g".into(), topic: "t".into(), partition: 2, value: Some(value) }
}

fn group(version: u8) -> Record {
    let member = MemberSummary {
        identity: Identity {
            member_id: "m".into(),
            instance_id: (version >= 3).then(|| "i".into()),
        },
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout_ms: if version >= 1 { 8 } else { 9 },
        session_timeout_ms: 9,
        metadata: "s".into(),
        assignment: "a".into(),
    };
    let stored = StoredGroup {
        protocol_type: Some("y".into()),
        generation: 4,
        protocol: Some("p".into()),
        leader: Some("m".into()),
        state_changed_at_ms: (version >= 2).then_some(6),
        members: vec![member],
    };
    Record::Group { group: "g".into(), value: Some(stored) }
}

fn group_value(version: u8) -> Vec<u8> {
    let since = |first, bytes: &[u8]| if version >= first { bytes.to_vec() } else { Vec::new() };
    let (time, instance, timeout) = (since(2, &long(6)), since(3, b"\0\x01i"), since(1, &int(8)));
    let head = [&[0, version][..], b"\0\x01y", &int(4), b"\0\x01p\0\x01m", &time, &int(1)].concat();
    let names = [b"\0\x01m", &instance[..], b"\0\x01c\0\x01h"].concat();
    [&head[..], &names, &timeout, &int(9), b"\0\0\0\x01s\0\0\0\x01a"].concat()
}

/// One record from producer 1. Attribute 0x10 marks a transaction, and 0x20 a control batch.
fn batch(base_offset: i64, attributes: u8, key: &[u8], value: Option<&[u8]>) -> Vec<u8> {
    let mut builder = BatchBuilder::new().producer(1, 0, 0);
    builder.push(0, Some(key), value);
    let mut bytes = builder.build().unwrap().to_vec();
    bytes[..8].copy_from_slice(&long(base_offset));
    bytes[22] = attributes;
    sealed(bytes)
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc = !bytes[21..].iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
    let length = int(bytes.len() as i32 - 12);
    bytes[8..12].copy_from_slice(&length);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes
}

fn commit(base_offset: i64, attributes: u8, value: i64) -> Vec<u8> {
    batch(base_offset, attributes, OFFSET_KEY, offset(value, None, None).encode().1.as_deref())
}

fn replayed(batches: &[Vec<u8>]) -> Option<i64> {
    let mut replay = Replay::default();
    replay.feed(&batches.concat()).unwrap();
    Some(replay.finish().0.get("g")?.offsets.get("t", 2)?.offset)
}

#[test]
fn every_version_of_an_offset_is_read_and_1_and_3_are_written() {
    let (at, epoch, text, time) = (&long(5)[..], &int(7)[..], &b"\0\x01m"[..], &long(6)[..]);
    let topic_id_tag = [&[1, 0, 16][..], &[9; 16]].concat();
    let cases = [
        ([&[0, 0], at, text, time].concat(), offset(5, None, None)),
        ([&[0, 1], at, text, time, &long(8)].concat(), offset(5, None, Some(8))),
        ([&[0, 2], at, text, time].concat(), offset(5, None, None)),
        ([&[0, 3], at, epoch, text, time].concat(), offset(5, Some(7), None)),
        ([&[0, 4], at, epoch, b"\x02m", time, &topic_id_tag].concat(), offset(5, Some(7), None)),
    ];
    let legacy_key = [&[0, 0], &OFFSET_KEY[2..]].concat();
    for (value, record) in &cases {
        assert_eq!(Record::decode(OFFSET_KEY, Some(value)), Ok(Some(record.clone())));
        assert_eq!(Record::decode(&legacy_key, Some(value)), Ok(Some(record.clone())));
    }
    for (value, record) in [&cases[1], &cases[3]] {
        assert_eq!(record.encode(), (OFFSET_KEY.to_vec(), Some(value.clone())));
    }
}

#[test]
fn every_version_of_a_group_is_read_and_3_is_written() {
    for version in 0..=3 {
        assert_eq!(
            Record::decode(GROUP_KEY, Some(&group_value(version))),
            Ok(Some(group(version)))
        );
    }
    let head = [&b"\0\x04\x02y"[..], &int(4), b"\x02p\x02m", &long(6)].concat();
    let member =
        [&b"\x02m\x02i\x02c\x02h"[..], &int(8), &int(9), b"\x02s\x02a\x01\x07\x01x"].concat();
    let flexible = [&head[..], &[2], &member, &[0]].concat();
    assert_eq!(Record::decode(GROUP_KEY, Some(&flexible)), Ok(Some(group(4))));
    assert_eq!(group(3).encode(), (GROUP_KEY.to_vec(), Some(group_value(3))));
}

#[test]
fn load_passes_gaps_empty_batches_and_records_that_it_cannot_use() {
    let mut emptied = commit(20, 0, 2)[..61].to_vec();
    emptied[57..].fill(0);
    let log = [
        commit(10, 0, 1),
        batch(12, 0, b"\0\x11\0\x01g", Some(b"another kind of group")),
        batch(13, 0, OFFSET_KEY, Some(b"\0\x09")),
        sealed(emptied),
    ];
    let mut replay = Replay::default();
    replay.feed(&log.concat()).unwrap();
    assert!(matches!(replay.skipped, Some((1, Offset(13), _))));
    assert_eq!(replayed(&log), Some(1));
}

#[test]
fn load_stops_at_a_damaged_batch() {
    let mut damaged = commit(0, 0, 1);
    damaged[80] ^= 1;
    assert!(Replay::default().feed(&damaged).is_err());
}

#[test]
fn offset_in_a_transaction_counts_once_committed_unless_a_later_one_came() {
    let marker = |kind| batch(9, 0x30, &[0, 0, 0, kind], Some(&[0; 6]));
    let (plain, undecided) = (|| commit(0, 0, 1), || commit(1, 0x10, 2));
    assert_eq!(replayed(&[plain(), undecided()]), Some(1));
    assert_eq!(replayed(&[plain(), undecided(), marker(0)]), Some(1));
    assert_eq!(replayed(&[plain(), undecided(), marker(1)]), Some(2));
    assert_eq!(replayed(&[undecided(), commit(2, 0, 3), marker(1)]), Some(3));
}

#[test]
fn batches_stay_within_their_limit() {
    let records = vec![[group(3), offset(1, None, Some(1))]; 500].concat();
    let context = Context { max_write_bytes: 1000 - HEADER_BYTES, ..START };
    let batches = pack(records.iter().map(Record::encode), context);
    assert!(batches.iter().all(|it| it.as_ref().unwrap().len() <= 1000));
    assert!((50..200).contains(&batches.len()));
}

#[test]
fn groups_are_placed_by_the_hash_that_java_gives() {
    // "hello" hashes to 99162322, the third to i32::MIN and the emoji to 1772899.
    let placed = ["", "hello", "polygenelubricants", "😀"].map(|id| partition_for(id, 50));
    assert_eq!(placed, [0, 22, 0, 49].map(Some));
    assert_eq!(partition_for("billing", 50), Some(9), "its hash is -109829509");
    assert_eq!(partition_for("hello", 0), None);
}

proptest! {
    #[test]
    fn no_damage_to_a_record_panics(version in 0..=4u8, at in 2..60usize, byte: u8, cut in 0..80usize) {
        let mut value = group_value(version);
        let at = at % value.len();
        value[at] = byte;
        value.truncate(cut);
        for key in [GROUP_KEY, OFFSET_KEY, &value] {
            if let Ok(Some(record)) = Record::decode(key, Some(&value)) {
                prop_assert!(record.size_bytes() < 200);
            }
        }
        prop_assert!(subscribed_topics(&value).map_or(0, |it| it.len()) < 40);
    }
}

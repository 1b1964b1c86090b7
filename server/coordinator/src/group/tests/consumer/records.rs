//! The bytes here follow the schemas in Kafka 4.4's `kafka-group-coordinator` jar. The interop suite has
//! Kafka itself read what a broker wrote, and a broker read what Kafka wrote.

use proptest::prelude::*;

use super::clients::*;
use crate::group::record::Record;
use crate::group::tests::rig::*;

const TOPIC: &[u8] = b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01";

#[test]
fn first_join_writes_kafkas_records() {
    let mut rig = Rig::new();
    rig.see(image(tailrace_metadata::FeatureLevel::NEWEST, 0, &[("read", 1, 1)]));
    rig.wait(7);
    Consumer::new("m").beat(&mut rig).unwrap();
    let written = Vec::from_iter(rig.step.records.iter().map(Record::encode));
    let last = |key: &[u8]| written.iter().rfind(|it| it.0 == key).unwrap().1.clone().unwrap();
    let partition = [b"\x02", TOPIC, b"\x02\0\0\0\0"].concat();

    assert_eq!(last(b"\0\x03\0\x05group")[..9], *b"\0\0\0\0\0\x02\x01\0\x08");
    let metadata = b"\0\0\0\0\x01\x01\x02\x05read\x01\0\0\xea\x60\0\x01\0\x01\0";
    assert_eq!(last(b"\0\x05\0\x05group\0\x01m"), metadata);
    assert_eq!(last(b"\0\x06\0\x05group"), b"\0\0\0\0\0\x02\x01\0\x08\0\0\0\0\0\0\0\x07");
    assert_eq!(last(b"\0\x07\0\x05group\0\x01m"), [b"\0\0", &*partition, b"\0\0"].concat());
    let (epochs, since) = (b"\0\0\0\0\0\x02\0\0\0\0\0", b"\x01\0\x05\x02\0\0\0\x02");
    assert_eq!(last(b"\0\x08\0\x05group\0\x01m"), [epochs, &*partition, since, b"\x01\0"].concat());
}

#[test]
fn partitions_that_an_older_kafka_stored_have_been_held_since_the_members_epoch() {
    let decode = |tags: &[u8]| {
        let value = [b"\0\0\0\0\0\x09\0\0\0\x08\0\x02", TOPIC, b"\x02\0\0\0\0", tags, b"\x01\0"];
        Record::decode(b"\0\x08\0\x01g\0\x01m", Some(&value.concat())).unwrap().unwrap()
    };
    let explicit = decode(b"\x01\0\x05\x02\0\0\0\x09");
    assert_eq!([decode(b"\0"), decode(b"\x01\0\x01\0")], [explicit.clone(), explicit]);
}

proptest! {
    #[test]
    fn whatever_can_be_read_is_written_back_the_same(
        kind in prop::sample::select(vec![3u8, 5, 6, 7, 8, 16]),
        fields in prop::collection::vec(0u8..3, 0..80),
    ) {
        let value = [&[0, 0], &*fields].concat();
        if let Ok(Some(record)) = Record::decode(&[0, kind, 0, 1, b'g', 0, 1, b'm'], Some(&value)) {
            let (key, value) = record.encode();
            prop_assert_eq!(Record::decode(&key, value.as_deref()), Ok(Some(record)));
        }
    }
}

//! A compacted topic, from producer to consumer.

use bytes::Bytes;
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::{self, now_ms};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends};

use super::{TOPIC, prompt_broker, set, start_offset};

on_both_backends!(
    latest_value_of_each_key_stays_at_its_offset_and_tombstones_go_later,
    max_timestamp_is_not_that_of_a_batch_that_was_emptied,
    shorter_backoff_wakes_the_cleaner,
);

pub fn keyed(codec: Compression, records: &[(&str, Option<&str>)]) -> Bytes {
    let mut builder = BatchBuilder::new().compression(codec);
    for (key, value) in records {
        builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes));
    }
    builder.build().unwrap()
}

/// Each record as `OFFSET KEY=VALUE`, read as a consumer reads across gaps.
pub fn contents(client: &mut Client, topic: &Topic) -> Vec<String> {
    let (mut found, mut next) = (Vec::new(), 0);
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"null").to_vec()).unwrap();
    while next < client.end_offset(topic, 0) {
        let (data, from) = (client.fetch(topic, 0, next).unwrap(), next);
        for batch in batches::whole(&data) {
            let records = batch.records().unwrap();
            let records = records.iter().map(Result::unwrap).filter(|it| it.offset.0 >= from);
            found.extend(
                records.map(|it| format!("{} {}={}", it.offset, text(it.key), text(it.value))),
            );
            next = batch.header().last_offset().0 + 1;
        }
        assert!(next > from, "a consumer would be stuck at {from}");
    }
    found
}

fn latest_value_of_each_key_stays_at_its_offset_and_tombstones_go_later(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    // Retention does not apply without `delete` in the policy.
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("retention.ms", "1"),
    ];
    let topic = client.create_topic(1, &settings);
    for batch in [
        keyed(Compression::Zstd, &[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]),
        keyed(Compression::None, &[("a", Some("2"))]),
        keyed(Compression::Lz4, &[("a", Some("3")), ("c", None)]),
    ] {
        client.produce(&topic, 0, batch).unwrap();
    }
    let until = |client: &mut Client, expected: &[&str]| {
        eventually(&format!("it holds {expected:?}"), || {
            (contents(client, &topic) == expected).then_some(())
        });
    };
    until(&mut client, &["1 b=1", "4 a=3", "5 c=null"]);
    assert_eq!(start_offset(&mut client, &topic), 0);

    // A tombstone's time to go is fixed when it is first compacted.
    set(&mut client, TOPIC, &topic.name, "delete.retention.ms", "1");
    client.produce(&topic, 0, keyed(Compression::None, &[("c", Some("2")), ("b", None)])).unwrap();
    until(&mut client, &["4 a=3", "6 c=2"]);

    let broker = broker.restart(backend);
    let mut client = broker.client();
    assert_eq!(contents(&mut client, &topic), ["4 a=3", "6 c=2"]);
    assert_eq!(client.end_offset(&topic, 0), 8);
}

fn max_timestamp_is_not_that_of_a_batch_that_was_emptied(backend: Backend) {
    let broker = prompt_broker(backend);
    let (mut client, t) = (broker.client(), now_ms());
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let topic = client.create_topic(1, &settings);
    // The header of a producer's last batch outlives its records.
    let idempotent = BatchBuilder::new().producer(client.new_producer(), 0, 0);
    for (mut builder, time) in [(idempotent, t - 10), (BatchBuilder::new(), t - 20)] {
        builder.push(time, Some(b"a"), Some(b"1"));
        client.produce(&topic, 0, builder.build().unwrap()).unwrap();
    }
    eventually("it is compacted", || (contents(&mut client, &topic) == ["1 a=1"]).then_some(()));
    let found = client.list_offset(&topic, 0, -3).unwrap();
    assert_eq!((found.offset, found.timestamp), (1, t - 20));
}

fn shorter_backoff_wakes_the_cleaner(backend: Backend) {
    let asleep = [("log.retention.check.interval.ms", "50"), ("log.cleaner.backoff.ms", "3600000")];
    let broker = TestBroker::embedded(backend, &asleep);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("cleanup.policy", "compact"), ("segment.ms", "100")]);
    let batch = keyed(Compression::None, &[("a", Some("1")), ("a", Some("2"))]);
    client.produce(&topic, 0, batch).unwrap();
    set(&mut client, 4, "", "log.cleaner.backoff.ms", "50");
    eventually("it is compacted", || (contents(&mut client, &topic) == ["1 a=2"]).then_some(()));
}

//! A bad batch gets Kafka's error code, stores nothing and leaves the connection open.

mod framing;
mod record_errors;

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::*;
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, TestBroker, on_both_backends, outcome};

on_both_backends!(
    bad_crc_is_refused,
    false_length_is_refused,
    anything_but_one_v2_batch_is_refused,
    null_records_and_repeated_offsets_are_refused,
    false_record_count_is_refused,
    false_offsets_are_refused,
    compressed_batch_with_repeated_offsets_is_renumbered,
    malformed_record_is_refused,
    undecodable_payload_is_refused,
    batch_that_only_a_broker_may_write_is_refused,
    timestamp_too_far_ahead_is_refused,
    timestamp_limits_are_the_topics,
    oversize_batch_is_refused,
    batch_larger_than_a_segment_is_refused,
    keyless_record_is_refused_on_a_compacted_topic,
    decompression_bomb_is_refused,
);

/// Sends each batch to a new topic with these settings. Each must get one of its errors.
#[track_caller]
fn assert_refused(
    backend: Backend,
    settings: &[(&str, &str)],
    cases: &[(&str, Bytes, &[ResponseError])],
) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, settings);
    for (fault, batch, errors) in cases {
        let answer = client.produce_in_full(&topic, 0, batch.clone());
        let refused = errors.iter().any(|error| error.code() == answer.error_code);
        assert!(refused, "{fault}: expected {errors:?}, got {answer:?}");
        assert_eq!(answer.base_offset, -1, "{fault}");
    }
    let mut good = BatchBuilder::new();
    good.push(now_ms(), Some(b"key"), Some(b"good"));
    assert_eq!(client.produce(&topic, 0, good.build().unwrap()), Ok(0));
    assert_eq!(client.read_all(&topic, 0), ["good"]);
}

/// For faults that escape Kafka's checks as an exception, where a better code is welcome.
const UNREADABLE: &[ResponseError] = &[UnknownServerError, CorruptMessage, InvalidRecord];

fn bad_crc_is_refused(backend: Backend) {
    let (plain, zstd) = (batch(&["abc"]), compressed(Compression::Zstd, &["abc"]));
    assert_refused(
        backend,
        &[],
        &[
            ("CRC field", damaged(&plain, at::CRC, &[0; 4]), &[CorruptMessage]),
            ("value", damaged(&plain, plain.len() - 2, b"X"), &[CorruptMessage]),
            ("compressed", damaged(&zstd, at::RECORDS, b"X"), &[CorruptMessage]),
        ],
    );
}

fn false_length_is_refused(backend: Backend) {
    let good = batch(&["abc"]);
    let length = |length: i32| damaged(&good, at::LENGTH, &length.to_be_bytes());
    assert_refused(
        backend,
        &[],
        &[
            ("cut in the records", good.slice(..good.len() - 1), &[InvalidRecord]),
            ("cut in the header", good.slice(..30), &[InvalidRecord]),
            ("cut in the length", good.slice(..10), &[InvalidRecord]),
            ("huge", length(i32::MAX), UNREADABLE),
            ("negative", length(-1), &[CorruptMessage]),
            ("zero", length(0), &[CorruptMessage]),
        ],
    );
}

fn anything_but_one_v2_batch_is_refused(backend: Backend) {
    let good = batch(&["abc"]);
    assert_refused(
        backend,
        &[],
        &[
            ("no bytes", Bytes::new(), &[InvalidRecord]),
            ("two batches", [&good[..], &good[..]].concat().into(), &[InvalidRecord]),
            ("magic 0", damaged(&good, at::MAGIC, &[0]), &[InvalidRecord]),
            ("magic 1", damaged(&good, at::MAGIC, &[1]), &[InvalidRecord]),
            ("magic 3", damaged(&good, at::MAGIC, &[3]), &[CorruptMessage]),
        ],
    );
}

/// Kafka never answers the first of these, and stores the second.
fn null_records_and_repeated_offsets_are_refused(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    for records in [None, Some(repeated_offset())] {
        let mut request = produce(&topic, [(0, Bytes::new())]);
        request.topic_data[0].partition_data[0].records = records;
        let error_code = client.call(&request).responses[0].partition_responses[0].error_code;
        assert_eq!(outcome(error_code, ()), Err(InvalidRecord));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

/// Two records that both claim offset 1.
fn repeated_offset() -> Bytes {
    // The first record's offset delta follows its length, attributes and timestamp delta.
    edited(&batch(&["a", "b"]), at::RECORDS + 3, &[2])
}

fn false_record_count_is_refused(backend: Backend) {
    for codec in [Compression::None, Compression::Gzip] {
        let three = compressed(codec, &["a", "b", "c"]);
        let count_only = |count: i32| edited(&three, at::COUNT, &count.to_be_bytes());
        let claiming = |count: i32| {
            edited(&count_only(count), at::LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
        };
        assert_refused(
            backend,
            &[],
            &[
                ("unlike the offsets", count_only(2), &[InvalidRecord]),
                ("too few", claiming(2), &[InvalidRecord]),
                ("too many", claiming(4), &[InvalidRecord]),
                ("huge", claiming(i32::MAX), &[InvalidRecord]),
                ("zero", claiming(0), &[InvalidRecord]),
                ("negative", claiming(-1), &[InvalidRecord]),
            ],
        );
    }
}

fn false_offsets_are_refused(backend: Backend) {
    let good = batch(&["a", "b"]);
    let last_delta = |delta: i32| edited(&good, at::LAST_OFFSET_DELTA, &delta.to_be_bytes());
    assert_refused(
        backend,
        &[],
        &[
            (
                "base offset",
                damaged(&good, at::BASE_OFFSET, &5_i64.to_be_bytes()),
                &[InvalidRecord],
            ),
            ("last delta too high", last_delta(9), &[InvalidRecord]),
            ("last delta negative", last_delta(-3), &[InvalidRecord]),
        ],
    );
}

/// Kafka fails on it unless the topic has another codec.
fn compressed_batch_with_repeated_offsets_is_renumbered(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let (mut client, repeated) = (broker.client(), repeated_offset());
    let zstd = zstd::encode_all(&repeated[at::RECORDS..], 1).unwrap();
    let zstd = with_payload(&edited(&repeated, at::ATTRIBUTES, &[0, 4]), &zstd);
    let topic = client.create_topic(1, &[]);
    for base_offset in [0, 2] {
        assert_eq!(client.produce(&topic, 0, zstd.clone()), Ok(base_offset));
    }
    assert_eq!(client.read_all(&topic, 0), ["a", "b", "a", "b"]);
}

fn malformed_record_is_refused(backend: Backend) {
    let good = batch(&["abc"]);
    let trailing = with_payload(&good, &[&good[at::RECORDS..], &[0]].concat());
    assert_refused(
        backend,
        &[],
        &[
            ("record longer than the batch", edited(&good, at::RECORDS, &[100]), &[InvalidRecord]),
            (
                "value longer than the record",
                edited(&good, at::RECORDS + 5, &[100]),
                &[InvalidRecord],
            ),
            ("negative header count", edited(&good, good.len() - 1, &[1]), &[InvalidRecord]),
            ("bytes after the last record", trailing, &[InvalidRecord]),
            ("endless varint", with_payload(&good, &[0xff; 20]), UNREADABLE),
        ],
    );
}

fn undecodable_payload_is_refused(backend: Backend) {
    let garbage = |codec| with_payload(&compressed(codec, &["abc"]), b"not compressed at all");
    assert_refused(
        backend,
        &[],
        &[
            ("gzip", garbage(Compression::Gzip), UNREADABLE),
            ("snappy", garbage(Compression::Snappy), UNREADABLE),
            ("lz4", garbage(Compression::Lz4), UNREADABLE),
            ("zstd", garbage(Compression::Zstd), UNREADABLE),
            ("codec 5", edited(&batch(&["abc"]), at::ATTRIBUTES, &[0, 5]), UNREADABLE),
        ],
    );
}

fn batch_that_only_a_broker_may_write_is_refused(backend: Backend) {
    let good = sequenced(1, 0, 0, &["abc"]);
    assert_refused(
        backend,
        &[],
        &[
            ("control batch", edited(&good, at::ATTRIBUTES, &[0, 0x20]), &[InvalidRecord]),
            ("no sequence", edited(&good, at::BASE_SEQUENCE, &[0xff; 4]), &[InvalidRecord]),
            (
                "transactional, with no transactional id",
                edited(&good, at::ATTRIBUTES, &[0, 0x10]),
                &[TransactionalIdAuthorizationFailed],
            ),
        ],
    );
}

fn timestamp_too_far_ahead_is_refused(backend: Backend) {
    let times = [now_ms(), now_ms() + 2 * 3_600_000];
    assert_refused(
        backend,
        &[],
        &[
            ("plain", timed(Compression::None, &times), &[InvalidTimestamp]),
            ("compressed", timed(Compression::Lz4, &times), &[InvalidTimestamp]),
        ],
    );
}

fn timestamp_limits_are_the_topics(backend: Backend) {
    let limits =
        [("message.timestamp.before.max.ms", "600000"), ("message.timestamp.after.max.ms", "1000")];
    assert_refused(
        backend,
        &limits,
        &[
            ("early", timed(Compression::None, &[now_ms() - 900_000]), &[InvalidTimestamp]),
            ("late", timed(Compression::None, &[now_ms() + 900_000]), &[InvalidTimestamp]),
        ],
    );
}

fn oversize_batch_is_refused(backend: Backend) {
    let (_broker, mut client, default) = TestBroker::with_topic(backend, 1);
    let small = client.create_topic(1, &[("max.message.bytes", "1000")]);
    for (topic, limit_bytes) in [(&default, 1_048_588), (&small, 1000)] {
        assert_eq!(client.produce(topic, 0, of_size(limit_bytes + 1)), Err(MessageTooLarge));
        assert_eq!(client.produce(topic, 0, of_size(limit_bytes)), Ok(0));
    }
    // The limit is on the batch as it is stored.
    let squeezed = compressed(Compression::Zstd, &[&"x".repeat(5000)]);
    assert_eq!(client.produce(&small, 0, squeezed.clone()), Ok(1));
    let settings = [("max.message.bytes", "1000"), ("compression.type", "uncompressed")];
    assert_refused(backend, &settings, &[("once expanded", squeezed, &[MessageTooLarge])]);
}

fn batch_larger_than_a_segment_is_refused(backend: Backend) {
    let settings = [("segment.bytes", "1048576"), ("max.message.bytes", "2000000")];
    assert_refused(backend, &settings, &[("by a byte", of_size(1_048_577), &[RecordListTooLarge])]);
}

fn keyless_record_is_refused_on_a_compacted_topic(backend: Backend) {
    assert_refused(
        backend,
        &[("cleanup.policy", "compact")],
        &[
            ("plain", batch(&["a"]), &[InvalidRecord]),
            ("compressed", compressed(Compression::Lz4, &["a"]), &[InvalidRecord]),
        ],
    );
}

/// Kafka has no such limit. Ours is 128 MiB.
fn decompression_bomb_is_refused(backend: Backend) {
    let mut builder = BatchBuilder::new();
    let zeros = vec![0; 1 << 20];
    for _ in 0..129 {
        builder.push(now_ms(), None, Some(&zeros));
    }
    let plain = builder.build().unwrap();
    // A streamed frame does not declare its size.
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(&plain[at::RECORDS..]).unwrap();
    let header = |codec| damaged(&plain[..at::RECORDS], at::ATTRIBUTES, &[0, codec]);
    let streamed = with_payload(&header(4), &encoder.finish().unwrap());
    let claims_2_gib = with_payload(&header(2), &[0xff, 0xff, 0xff, 0xff, 0x07, 0]);

    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    assert!(streamed.len() < 100_000);
    assert_eq!(client.produce(&topic, 0, streamed), Err(MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, claims_2_gib), Err(MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, batch(&["good"])), Ok(0));
}

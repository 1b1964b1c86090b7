//! ListOffsets: the ends of a log, and lookups by time.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ListOffsetsRequest;
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::{CODECS, batch, now_ms, timed};
use tailrace_kit::requests::{EARLIEST, LATEST, list_offsets};
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends, outcome};

on_both_backends!(
    every_version_finds_the_ends_and_a_time,
    new_topic_starts_and_ends_at_0,
    time_finds_the_first_record_at_or_after_it_in_any_codec,
    time_is_found_across_segments,
    append_time_is_what_is_searched_when_the_topic_uses_it,
    max_timestamp_finds_the_first_record_that_has_it,
    everything_is_local_and_nothing_is_tiered,
    special_timestamp_needs_its_version,
    unknown_topic_or_partition_is_refused,
    partition_named_twice_is_refused,
);

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// The offset, timestamp and leader epoch that a lookup in partition 0 gives.
fn look_up(client: &mut Client, topic: &Topic, timestamp: i64) -> (i64, i64, i32) {
    let found = client.list_offset(topic, 0, timestamp).unwrap();
    (found.offset, found.timestamp, found.leader_epoch)
}

const NOT_FOUND: (i64, i64, i32) = (-1, -1, -1);

fn every_version_finds_the_ends_and_a_time(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let t = now_ms();
    client.produce(&topic, 0, timed(Compression::None, &[t, t + 10, t + 20])).unwrap();
    for version in client.versions::<ListOffsetsRequest>() {
        for isolation in 0..=i8::from(version >= 2) {
            for (asked, expected) in [(EARLIEST, (0, -1)), (LATEST, (3, -1)), (t + 5, (1, t + 10))]
            {
                let request = list_offsets(&topic, 0, asked).with_isolation_level(isolation);
                let answer = client.call_version(&request, version).topics.remove(0);
                let found = &answer.partitions[0];
                assert_eq!((&answer.name, found.error_code), (&topic.name, 0));
                assert_eq!((found.offset, found.timestamp), expected, "v{version}");
                assert_eq!(found.leader_epoch, if version >= 4 { 0 } else { -1 });
            }
        }
    }
}

fn new_topic_starts_and_ends_at_0(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for end in [EARLIEST, EARLIEST_LOCAL, LATEST] {
        assert_eq!(look_up(&mut client, &topic, end), (0, -1, 0), "{end}");
    }
    for time in [0, now_ms(), MAX_TIMESTAMP] {
        assert_eq!(look_up(&mut client, &topic, time), NOT_FOUND, "{time}");
    }
}

fn time_finds_the_first_record_at_or_after_it_in_any_codec(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, t) = (broker.client(), now_ms());
    for codec in CODECS {
        let topic = client.create_topic(1, &[]);
        for times in [[10, 30, 20], [5, 15, 25], [40, 40, 50]] {
            client.produce(&topic, 0, timed(codec, &times.map(|ms| t + ms))).unwrap();
        }
        for (asked, offset, found) in
            [(-t, 0, 10), (10, 0, 10), (20, 1, 30), (31, 6, 40), (50, 8, 50)]
        {
            assert_eq!(
                look_up(&mut client, &topic, t + asked),
                (offset, t + found, 0),
                "{codec:?}"
            );
        }
        assert_eq!(look_up(&mut client, &topic, t + 51), NOT_FOUND);
    }
}

fn time_is_found_across_segments(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, t) = (broker.client(), now_ms());
    let topic = client.create_topic(1, &[("segment.bytes", "1048576")]);
    let mut random = fastrand::Rng::with_seed(1);
    // Rising overall, but out of order nearby.
    let times: Vec<_> = (0..900).map(|i| t + i + random.i64(0..60)).collect();
    for chunk in times.chunks(3) {
        let mut builder = BatchBuilder::new();
        for &time in chunk {
            builder.push(time, None, Some(&vec![0; random.usize(..9000)]));
        }
        client.produce(&topic, 0, builder.build().unwrap()).unwrap();
    }
    let first_at = |asked| match times.iter().position(|&time| time >= asked) {
        Some(offset) => (offset as i64, times[offset], 0),
        None => NOT_FOUND,
    };
    for asked in t..t + 970 {
        assert_eq!(look_up(&mut client, &topic, asked), first_at(asked));
    }
    assert_eq!(look_up(&mut client, &topic, MAX_TIMESTAMP), first_at(*times.iter().max().unwrap()));
}

fn append_time_is_what_is_searched_when_the_topic_uses_it(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    let t = client.produce_in_full(&topic, 0, timed(Compression::Gzip, &[1, 2])).log_append_time_ms;
    for asked in [2, t, MAX_TIMESTAMP] {
        assert_eq!(look_up(&mut client, &topic, asked), (0, t, 0));
    }
}

fn max_timestamp_finds_the_first_record_that_has_it(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, t) = (broker.client(), now_ms());
    for codec in [Compression::None, Compression::Zstd] {
        let topic = client.create_topic(1, &[]);
        for times in [[1, 2, 3, 4], [5, 9, 9, 6], [9, 8, 7, 6]] {
            client.produce(&topic, 0, timed(codec, &times.map(|ms| t + ms))).unwrap();
        }
        assert_eq!(look_up(&mut client, &topic, MAX_TIMESTAMP), (5, t + 9, 0));
    }
}

fn everything_is_local_and_nothing_is_tiered(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    assert_eq!(look_up(&mut client, &topic, EARLIEST_LOCAL), (0, -1, 0));
    assert_eq!(look_up(&mut client, &topic, LATEST_TIERED), NOT_FOUND);
}

fn special_timestamp_needs_its_version(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut ask = |timestamp, version| {
        let response = client.call_version(&list_offsets(&topic, 0, timestamp), version);
        outcome(response.topics[0].partitions[0].error_code, ())
    };
    for (timestamp, since) in [(MAX_TIMESTAMP, 7), (EARLIEST_LOCAL, 8), (LATEST_TIERED, 9)] {
        assert_eq!(ask(timestamp, since - 1), Err(UnsupportedVersion), "{timestamp}");
        assert_eq!(ask(timestamp, since), Ok(()), "{timestamp}");
    }
    assert_eq!(ask(-99, 10), Err(UnsupportedVersion));
}

fn unknown_topic_or_partition_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (topic, partition) in [(&topic, 1), (&topic, -1), (&Topic::unknown(), 0)] {
        assert_eq!(client.list_offset(topic, partition, LATEST), Err(UnknownTopicOrPartition));
    }
}

fn partition_named_twice_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let mut request = list_offsets(&topic, 0, LATEST);
    for partition in [1, 0] {
        let more = list_offsets(&topic, partition, EARLIEST).topics.remove(0);
        request.topics[0].partitions.extend(more.partitions);
    }
    let answers = client.call(&request).topics.remove(0).partitions;
    assert!(answers.len() >= 2);
    for answer in answers {
        let expected = if answer.partition_index == 0 { Err(InvalidRequest) } else { Ok(0) };
        assert_eq!(outcome(answer.error_code, answer.offset), expected);
    }
}

//! The list of a refused batch's bad records.

use bytes::Bytes;
use kafka_protocol::ResponseError::{InvalidRecord, InvalidTimestamp};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::{CODECS, now_ms};
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, TestBroker};

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

/// A record for each letter: `k` lacks a key, `t` is a day ahead, `b` is both and `.` is sound.
fn faulty(codec: Compression, faults: &str) -> Bytes {
    let (mut builder, now) = (BatchBuilder::new().compression(codec), now_ms());
    for fault in faults.chars() {
        let timestamp = if "tb".contains(fault) { now + 86_400_000 } else { now };
        builder.push(timestamp, (!"kb".contains(fault)).then_some(b"key"), None);
    }
    builder.build().unwrap()
}

fn listed(answer: &PartitionProduceResponse) -> Vec<i32> {
    answer.record_errors.iter().map(|it| it.batch_index).collect()
}

#[test]
fn every_bad_record_is_listed_and_a_timestamp_decides_the_code() {
    let broker = TestBroker::any(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(1, COMPACTED);
    for codec in CODECS {
        for (faults, code, indexes) in [
            (".k.k.k", InvalidRecord, &[1, 3, 5][..]),
            (".t.t", InvalidTimestamp, &[1, 3]),
            ("k.t", InvalidTimestamp, &[0, 2]),
            ("t.k", InvalidTimestamp, &[0, 2]),
            ("b.", InvalidRecord, &[0]),
        ] {
            let answer = client.produce_in_full(&topic, 0, faulty(codec, faults));
            assert_eq!((answer.error_code, &*listed(&answer)), (code.code(), indexes), "{faults}");
            assert!(answer.record_errors.iter().all(|it| it.batch_index_error_message.is_some()));
        }
    }
    let answer = client.produce_in_full(&topic, 0, faulty(Compression::None, &"k".repeat(10_000)));
    assert_eq!(listed(&answer), Vec::from_iter(0..10_000));
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn list_is_bounded_for_the_whole_request() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(3, COMPACTED);
    let batch = faulty(Compression::Zstd, &("k".repeat(100_000) + "t"));
    let response = client.call(&produce(&topic, (0..3).map(|index| (index, batch.clone()))));
    let answers = &response.responses[0].partition_responses;
    assert!(answers.iter().all(|it| it.error_code == InvalidTimestamp.code()));
    assert!(answers.iter().all(|it| (1..=batch.len()).contains(&it.record_errors.len())));
    let all = || answers.iter().flat_map(|it| &it.record_errors);
    assert!((16_384..16_384 + 3).contains(&all().count()), "{}", all().count());
    assert_eq!(all().filter(|it| it.batch_index_error_message.is_some()).count(), 1000);
}

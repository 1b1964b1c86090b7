//! DeleteRecords.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use tailrace_engine::Compression;
use tailrace_kit::batches::{self, batch, now_ms, of_size, timed};
use tailrace_kit::{
    Backend, Client, Server, TestBroker, Topic, eventually, on_both_backends, outcome, serve,
};

use super::{prompt_broker, segments, start_offset};

on_both_backends!(
    start_moves_forward_only_and_no_further_than_the_end,
    unknown_and_compacted_partitions_are_refused,
    start_inside_a_batch_survives_a_kill,
    segments_before_the_start_are_removed,
    max_timestamp_is_the_greatest_that_remains,
);

pub fn delete(
    client: &mut Client,
    topic: &Topic,
    index: i32,
    offset: i64,
) -> Result<i64, ResponseError> {
    let partition =
        DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
    let result = client.call(&request).topics.remove(0).partitions.remove(0);
    outcome(result.error_code, result.low_watermark)
}

fn start_moves_forward_only_and_no_further_than_the_end(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for value in ["a", "b", "c", "d"] {
        client.produce(&topic, 0, batch(&[value])).unwrap();
    }
    let answers = [2, 1, 5, -2].map(|offset| delete(&mut client, &topic, 0, offset));
    assert_eq!(answers, [Ok(2), Ok(2), Err(OffsetOutOfRange), Err(OffsetOutOfRange)]);
    assert_eq!(client.fetch(&topic, 0, 1).err(), Some(OffsetOutOfRange));
    let data = client.fetch(&topic, 0, 2).unwrap();
    assert_eq!((data.log_start_offset, batches::values(&data)), (2, vec!["c".into(), "d".into()]));
    assert_eq!(delete(&mut client, &topic, 0, -1), Ok(4));
    assert_eq!((start_offset(&mut client, &topic), client.end_offset(&topic, 0)), (4, 4));
}

fn unknown_and_compacted_partitions_are_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    assert_eq!(delete(&mut client, &topic, 1, 0), Err(UnknownTopicOrPartition));
    assert_eq!(delete(&mut client, &Topic::unknown(), 0, 0), Err(UnknownTopicOrPartition));
    for (policy, expected) in [("compact", Err(PolicyViolation)), ("compact,delete", Ok(0))] {
        let topic = client.create_topic(1, &[("cleanup.policy", policy)]);
        assert_eq!(delete(&mut client, &topic, 0, 0), expected);
    }
}

fn start_inside_a_batch_survives_a_kill(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    assert_eq!(delete(&mut client, &topic, 0, 2), Ok(2));
    server.kill();

    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let mut client = server.client();
    assert_eq!(start_offset(&mut client, &topic), 2);
    assert_eq!(client.list_offset(&topic, 0, 0).unwrap().offset, 2);
    assert_eq!(client.fetch(&topic, 0, 1).err(), Some(OffsetOutOfRange));
}

fn segments_before_the_start_are_removed(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let (topic, record) =
        (client.create_topic(1, &[("segment.bytes", "1048576")]), of_size(600_000));
    for _ in 0..3 {
        client.produce(&topic, 0, record.clone()).unwrap();
    }
    assert_eq!(delete(&mut client, &topic, 0, 2), Ok(2));
    let dir = broker.partition_dir(&topic, 0);
    eventually("one segment is left", || (segments(&dir) == [2]).then_some(()));
}

/// Kafka may answer with a record that is deleted.
fn max_timestamp_is_the_greatest_that_remains(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let (mut client, t) = (broker.client(), now_ms());
    let times = [90, 10, 80, 20, 70, 70, 30, 5, 60, 40, 50, 1].map(|ms| t + ms);
    // The second limit gives each batch a segment of its own.
    for index_bytes in ["10485760", "12"] {
        let settings = [("segment.index.bytes", index_bytes), ("index.interval.bytes", "1")];
        let topic = client.create_topic(1, &settings);
        for (times, codec) in times.chunks(3).zip([Compression::None, Compression::Zstd].repeat(2))
        {
            client.produce(&topic, 0, timed(codec, times)).unwrap();
        }
        for start in 0..=times.len() {
            delete(&mut client, &topic, 0, start as i64).unwrap();
            let remaining = || times.into_iter().zip(0..).skip(start);
            let greatest = remaining().map(|(time, _)| time).max().unwrap_or(0);
            for (asked, least) in [(-3, greatest), (t + 55, t + 55)] {
                let found = client.list_offset(&topic, 0, asked).unwrap();
                let first = remaining().find(|&(time, _)| time >= least).unwrap_or((-1, -1));
                assert_eq!((found.timestamp, found.offset), first, "{asked} from {start}");
            }
        }
    }
}

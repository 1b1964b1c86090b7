//! Retention and rolling, by settings at each level.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::FetchRequest;
use tailrace_engine::Compression;
use tailrace_kit::batches::{self, batch, now_ms, of_size, timed};
use tailrace_kit::{Backend, Server, eventually, on_both_backends, requests, serve};

use super::{BROKER, TOPIC, prompt_broker, segments, set, start_offset};

on_both_backends!(
    when_all_data_has_expired_earliest_equals_latest,
    only_expired_segments_go,
    size_limit_drops_the_oldest_segments_and_keeps_at_least_that_much,
    fetch_in_progress_finishes_intact_while_its_segment_is_deleted,
    changed_roll_time_applies_to_the_open_segment,
    cluster_wide_retention_reaches_topics_without_their_own,
    dynamic_retention_hides_the_static_one_from_the_start_and_the_log_says_so,
);

const HOUR_MS: i64 = 3_600_000;

fn when_all_data_has_expired_earliest_equals_latest(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("retention.ms", "100")]);
    client.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    eventually("all has expired", || (start_offset(&mut client, &topic) == 3).then_some(()));
    assert_eq!(client.fetch(&topic, 0, 0).err(), Some(OffsetOutOfRange));

    let broker = broker.restart(backend);
    let mut client = broker.client();
    assert_eq!((start_offset(&mut client, &topic), client.end_offset(&topic, 0)), (3, 3));
    assert_eq!(client.produce(&topic, 0, batch(&["d"])), Ok(3));
}

fn only_expired_segments_go(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    // Each is more than the default roll time after the last, so each has a segment.
    for age_hours in [10 * 24, 8 * 24, 7 * 24 - 1, 0] {
        client
            .produce(&topic, 0, timed(Compression::None, &[now_ms() - age_hours * HOUR_MS]))
            .unwrap();
    }
    eventually("two have expired", || (start_offset(&mut client, &topic) >= 2).then_some(()));
    assert_eq!(batches::records(&client.fetch(&topic, 0, 2).unwrap())[0].offset, 2);
}

fn size_limit_drops_the_oldest_segments_and_keeps_at_least_that_much(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let topic =
        client.create_topic(1, &[("segment.bytes", "1048576"), ("retention.bytes", "1500000")]);
    let record = of_size(600_000);
    for _ in 0..8 {
        client.produce(&topic, 0, record.clone()).unwrap();
    }
    let dir = broker.partition_dir(&topic, 0);
    eventually("three segments are left", || (segments(&dir) == [5, 6, 7]).then_some(()));
    assert_eq!(start_offset(&mut client, &topic), 5);
}

fn fetch_in_progress_finishes_intact_while_its_segment_is_deleted(backend: Backend) {
    const BATCHES: usize = 24;
    let broker = prompt_broker(backend);
    let (mut client, mut reader) = (broker.client(), broker.client());
    let (topic, record) = (client.create_topic(1, &[]), of_size(1_000_000));
    for _ in 0..BATCHES {
        client.produce(&topic, 0, record.clone()).unwrap();
    }
    let mut request = requests::fetch(&topic, [(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = 50 << 20;
    let id = reader.send(&request);
    let sent_bytes = || broker.inner().counters().zero_copy_bytes as usize;
    eventually("the response has begun", || (sent_bytes() > 0).then_some(()));

    set(&mut client, TOPIC, &topic.name, "retention.ms", "1");
    let dir = broker.partition_dir(&topic, 0);
    eventually("the segment is deleted", || (segments(&dir) == [BATCHES as i64]).then_some(()));
    assert!(sent_bytes() < BATCHES * record.len(), "the sockets held the whole response");
    let response = reader.receive::<FetchRequest>(id);
    assert_eq!(batches::whole(&response.responses[0].partitions[0]).len(), BATCHES);
}

fn changed_roll_time_applies_to_the_open_segment(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a", "b"])).unwrap();
    let dir = broker.partition_dir(&topic, 0);
    assert_eq!(segments(&dir), [0]);
    set(&mut client, TOPIC, &topic.name, "segment.ms", "100");
    eventually("it rolls with no append", || (segments(&dir) == [0, 2]).then_some(()));
    assert_eq!(client.read_all(&topic, 0), ["a", "b"]);
}

fn cluster_wide_retention_reaches_topics_without_their_own(backend: Backend) {
    let broker = prompt_broker(backend);
    let mut client = broker.client();
    let own = client.create_topic(1, &[("retention.ms", "-1")]);
    let plain = client.create_topic(1, &[]);
    for topic in [&own, &plain] {
        client.produce(topic, 0, batch(&["a"])).unwrap();
    }
    set(&mut client, BROKER, "", "log.retention.ms", "1");
    eventually("the record expires", || (start_offset(&mut client, &plain) == 1).then_some(()));
    assert_eq!(client.read_all(&own, 0), ["a"]);
}

fn dynamic_retention_hides_the_static_one_from_the_start_and_the_log_says_so(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let overrides =
        ["--override=log.retention.ms=1", "--override=log.retention.check.interval.ms=1"];
    let start = || Server::spawn(serve(directory.path(), backend).args(overrides));
    let is_warning = |line: &str| line.contains("WARN") && line.contains("log.retention.ms");
    let mut server = start();
    let mut client = server.client();
    set(&mut client, BROKER, "1", "log.retention.ms", "-1");
    let kept = client.create_topic(1, &[]);
    client.produce(&kept, 0, batch(&["a"])).unwrap();
    server.stop();

    let mut server = start();
    let mut client = server.client();
    assert!(server.stderr().lines().any(is_warning));
    // This gives retention its chance to run.
    let expiring = client.create_topic(2, &[("retention.ms", "1")]);
    for index in 0..2 {
        client.produce(&expiring, index, batch(&["b"])).unwrap();
        eventually("it expires", || client.fetch(&expiring, index, 0).err());
    }
    assert_eq!(client.read_all(&kept, 0), ["a"]);
}

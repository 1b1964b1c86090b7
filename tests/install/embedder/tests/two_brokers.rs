//! Brokers in someone else's test, through the public API alone.
//!
//! It counts the whole process's threads and descriptors, so it must be this binary's only test.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, ProduceRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use tailrace_server::Broker;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn two_brokers_leave_no_thread_or_descriptor() {
    let (threads_before, descriptors_before) = (threads(), descriptors());

    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] = dirs.each_ref().map(|dir| {
        let builder = Broker::builder().data_dir(dir.path()).listen("127.0.0.1:0");
        builder.set("tailrace.http.listener", "127.0.0.1:0").start().unwrap()
    });
    let using = async {
        let mut a = TcpStream::connect(first.bootstrap_servers()).await.unwrap();
        let mut b = TcpStream::connect(second.bootstrap_servers()).await.unwrap();
        create_and_produce(&mut a, "one").await;
        create_and_produce(&mut b, "two").await;
        assert_eq!(consume(&mut a).await, ["one"]);
        assert_eq!(consume(&mut b).await, ["two"]);
    };
    tokio::time::timeout(PATIENCE, using).await.unwrap();
    assert!(threads().len() > threads_before.len());
    assert!(descriptors().len() > descriptors_before.len());

    first.shutdown().unwrap();
    drop(second);
    assert_eq!(descriptors(), descriptors_before);
    // The kernel lists a thread for a moment after it has been joined.
    let deadline = Instant::now() + Duration::from_secs(5);
    while threads() != threads_before && Instant::now() < deadline {
        std::thread::yield_now();
    }
    assert_eq!(threads(), threads_before);
}

/// Each one's id and name.
fn threads() -> BTreeSet<(PathBuf, String)> {
    let name = |task: &PathBuf| std::fs::read_to_string(task.join("comm")).unwrap_or_default();
    entries("/proc/self/task").into_iter().map(|task| (task.clone(), name(&task))).collect()
}

/// Each one's number and target. That of the listing itself is closed by the time it is read.
fn descriptors() -> BTreeSet<(PathBuf, PathBuf)> {
    let open = |link: PathBuf| Some((link.clone(), link.read_link().ok()?));
    entries("/proc/self/fd").into_iter().filter_map(open).collect()
}

fn entries(dir: &str) -> Vec<PathBuf> {
    std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn topic() -> TopicName {
    TopicName("events".into())
}

async fn create_and_produce(stream: &mut TcpStream, value: &'static str) {
    let wanted = CreatableTopic::default().with_name(topic()).with_num_partitions(1);
    let create = CreateTopicsRequest::default()
        .with_topics(vec![wanted.with_replication_factor(1)])
        .with_timeout_ms(60_000);
    assert_eq!(call(stream, 7, &create).await.topics[0].error_code, 0);

    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
        key: None,
        value: Some(value.into()),
        headers: Default::default(),
    };
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, [&record], &options).unwrap();
    let partition = PartitionProduceData::default().with_records(Some(batch.freeze()));
    let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
    let produce =
        ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![data]);
    assert_eq!(call(stream, 9, &produce).await.responses[0].partition_responses[0].error_code, 0);
}

async fn consume(stream: &mut TcpStream) -> Vec<Bytes> {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let wanted = FetchTopic::default().with_topic(topic()).with_partitions(vec![partition]);
    let fetch = FetchRequest::default().with_max_wait_ms(60_000).with_min_bytes(1);
    let mut fetched = call(stream, 12, &fetch.with_topics(vec![wanted])).await;
    let mut bytes = fetched.responses[0].partitions[0].records.take().unwrap();
    let batches = RecordBatchDecoder::decode_all(&mut bytes).unwrap();
    batches.into_iter().flat_map(|it| it.records).map(|it| it.value.unwrap()).collect()
}

async fn call<R: Request>(stream: &mut TcpStream, version: i16, request: &R) -> R::Response {
    let mut frame = BytesMut::new();
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    header
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    stream.write_u32(frame.len() as u32).await.unwrap();
    stream.write_all(&frame).await.unwrap();

    let mut answer = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut answer).await.unwrap();
    let mut answer = Bytes::from(answer);
    ResponseHeader::decode(&mut answer, R::Response::header_version(version)).unwrap();
    R::Response::decode(&mut answer, version).unwrap()
}

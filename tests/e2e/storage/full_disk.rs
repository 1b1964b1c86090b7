//! A broker on a real, small filesystem that fills up.

use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, InvalidTopicException, KafkaStorageError};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::{
    Backend, Client, Server, Tmpfs, Topic, eventually, on_both_backends, outcome, requests, serve,
};

use super::{PROMPT_UPKEEP, TOPIC, log_dirs, set};

on_both_backends!(
    full_disk_refuses_only_producers_until_retention_frees_space,
    broker_restarts_on_a_full_disk_and_a_deleted_topic_frees_it,
    broker_outlasts_another_process_filling_the_disk,
    writes_resume_when_the_volume_grows,
);

const VOLUME_BYTES: i64 = 48 << 20;

struct Volume(Tmpfs);

impl Volume {
    fn mount() -> Option<Volume> {
        Tmpfs::mount(VOLUME_BYTES.unsigned_abs()).map(Volume)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn start_broker(&self, backend: Backend) -> (Server, Client) {
        let mut command = serve(&self.path().join("data"), backend);
        command.args(PROMPT_UPKEEP.map(|(key, value)| format!("--override={key}={value}")));
        let mut server = Server::spawn(&mut command);
        let client = server.client();
        (server, client)
    }

    /// Takes every free byte from under the broker.
    fn fill(&self, name: &str) {
        let mut file = std::fs::File::create(self.path().join(name)).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

fn large() -> Bytes {
    of_size(256 << 10)
}

/// Produces to a new topic until the broker refuses.
fn fill_by_producing(client: &mut Client) -> Topic {
    let (topic, record) = (client.create_topic(1, &[("segment.bytes", "4194304")]), large());
    let mut stored = 0;
    while let Ok(offset) = client
        .produce(&topic, 0, record.clone())
        .inspect_err(|&code| assert_eq!(code, KafkaStorageError))
    {
        assert_eq!(offset, stored);
        stored += 1;
    }
    assert!(stored * record.len() as i64 > VOLUME_BYTES / 2, "only {stored} batches fitted");
    assert_eq!(client.end_offset(&topic, 0), stored);
    topic
}

fn commit(client: &mut Client, topic: &Topic) -> Result<(), ResponseError> {
    client.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec!["readers".into()]));
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(1);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId("readers".into()))
        .with_topics(vec![topic]);
    outcome(client.call(&request).topics[0].partitions[0].error_code, ())
}

#[track_caller]
fn assert_all_but_producing_works(client: &mut Client, topic: &Topic) {
    assert!(!client.fetch(topic, 0, 0).unwrap().records.unwrap().is_empty());
    eventually("an offset is committed", || commit(client, topic).ok());
    // Its log is not made until there is room.
    let name = requests::unique_name();
    let result = client
        .call(&requests::create_topics([requests::new_topic(&name, 1, &[])]))
        .topics
        .remove(0);
    let created = Topic { id: outcome(result.error_code, result.topic_id).unwrap(), name };
    assert_eq!(client.produce(&created, 0, batch(&["a"])), Err(KafkaStorageError));
    set(client, TOPIC, &created.name, "retention.ms", "1000000");
    client.delete_topic(&created);
    assert_eq!(client.produce(topic, 0, large()), Err(KafkaStorageError));
}

fn await_log(server: &Server, text: &str) {
    eventually(&format!("the log says {text:?}"), || server.stderr().contains(text).then_some(()));
}

fn await_writes(client: &mut Client, topic: &Topic) -> i64 {
    let record = large();
    eventually("writes resume", || client.produce(topic, 0, record.clone()).ok())
}

fn full_disk_refuses_only_producers_until_retention_frees_space(backend: Backend) {
    let Some(volume) = Volume::mount() else { return };
    let (mut server, mut client) = volume.start_broker(backend);
    let topic = fill_by_producing(&mut client);
    await_log(&server, "is full");
    assert_all_but_producing_works(&mut client, &topic);

    // The reserve is not open to clients through the topic that may use it.
    let name = requests::name("__consumer_offsets");
    let offsets = Topic { id: client.describe(&name).unwrap().topic_id, name };
    assert_eq!(client.produce(&offsets, 0, batch(&["a"])), Err(InvalidTopicException));

    let end = client.end_offset(&topic, 0);
    set(&mut client, TOPIC, &topic.name, "retention.bytes", "4194304");
    assert_eq!(await_writes(&mut client, &topic), end);
    await_log(&server, "has room again");
    server.stop();
    assert_eq!(["is full", "has room again"].map(|it| server.stderr().matches(it).count()), [1, 1]);
}

fn broker_restarts_on_a_full_disk_and_a_deleted_topic_frees_it(backend: Backend) {
    let Some(volume) = Volume::mount() else { return };
    let (mut server, mut client) = volume.start_broker(backend);
    let (other, topic) = (client.create_topic(1, &[]), fill_by_producing(&mut client));
    let end = client.end_offset(&topic, 0);
    server.kill();
    volume.fill("stranger");

    let (mut server, mut client) = volume.start_broker(backend);
    assert_eq!(client.end_offset(&topic, 0), end);
    assert_all_but_producing_works(&mut client, &topic);
    client.delete_topic(&topic);
    assert_eq!(await_writes(&mut client, &other), 0);
    server.stop();
}

fn broker_outlasts_another_process_filling_the_disk(backend: Backend) {
    let Some(volume) = Volume::mount() else { return };
    let (mut server, mut client) = volume.start_broker(backend);
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["before"])).unwrap();
    let ballast = volume.path().join("data/tailrace.ballast");
    assert!(ballast.exists());
    volume.fill("stranger");
    assert_all_but_producing_works(&mut client, &topic);
    assert!(!ballast.exists());
    await_log(&server, "is full");

    // It takes that space too. Changes of metadata are refused, and work again afterwards.
    volume.fill("greedy");
    let creation = requests::create_topics([requests::new_topic(&requests::unique_name(), 1, &[])]);
    assert_eq!(outcome(client.call(&creation).topics[0].error_code, ()), Err(KafkaStorageError));
    std::fs::remove_file(volume.path().join("greedy")).unwrap();
    assert_eq!(client.call(&creation).topics[0].error_code, 0);

    std::fs::remove_file(volume.path().join("stranger")).unwrap();
    assert_eq!(await_writes(&mut client, &topic), 1);
    assert_eq!(client.read_all(&topic, 0)[0], "before");
    eventually("the ballast is back", || ballast.exists().then_some(()));
    server.stop();
}

fn writes_resume_when_the_volume_grows(backend: Backend) {
    let Some(volume) = Volume::mount() else { return };
    let (mut server, mut client) = volume.start_broker(backend);
    let topic = fill_by_producing(&mut client);
    let end = client.end_offset(&topic, 0);
    assert_eq!(log_dirs(&mut client)[0].total_bytes, VOLUME_BYTES);

    let options = format!("remount,size={}", 2 * VOLUME_BYTES);
    assert!(
        Command::new("mount").args(["-o", &options]).arg(volume.path()).status().unwrap().success()
    );
    assert_eq!(await_writes(&mut client, &topic), end);
    eventually("DescribeLogDirs shows it", || {
        let dir = log_dirs(&mut client).remove(0);
        (dir.total_bytes == 2 * VOLUME_BYTES && dir.usable_bytes > VOLUME_BYTES / 2).then_some(())
    });
    server.stop();
}

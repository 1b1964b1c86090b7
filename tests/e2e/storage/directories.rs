//! Several log directories, sound and failed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::ResponseError::{KafkaStorageError, LeaderNotAvailable};
use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, Topic, eventually, on_both_backends, requests};
use tailrace_server::Broker;
use tempfile::tempdir;

use super::log_dirs;

on_both_backends!(
    partitions_are_spread_described_and_found_again_in_any_order,
    missing_directory_keeps_its_partitions_and_deletions_until_it_returns,
    failed_sync_takes_only_that_directory_offline,
    directory_that_vanishes_goes_offline,
    directory_that_is_given_up_starts_again_empty,
    partition_in_two_directories_is_offline_until_one_is_removed,
    version_2_opens_with_both_its_directories,
);

fn start(root: &Path, names: &[&str], backend: Backend) -> (Broker, Client) {
    let paths: Vec<_> = names.iter().map(|name| root.join(name).display().to_string()).collect();
    let builder = Broker::builder().listen("127.0.0.1:0").set("log.dirs", paths.join(","));
    let broker = builder.set("tailrace.io.backend", backend.name()).start().unwrap();
    let client = Client::connect(&broker.bootstrap_servers());
    (broker, client)
}

/// A topic with a record in each of two partitions: 0 in the first directory, and 1 in the second.
fn straddling_topic(client: &mut Client) -> Topic {
    let topic = client.create_topic(2, &[]);
    client.produce(&topic, 0, batch(&["first"])).unwrap();
    client.produce(&topic, 1, batch(&["second"])).unwrap();
    topic
}

/// Leaves directories `a` and `b` under `root`, with a [`straddling_topic`].
fn prepare(root: &Path, backend: Backend) -> Topic {
    let (_broker, mut client) = start(root, &["a", "b"], backend);
    straddling_topic(&mut client)
}

fn indexes(dir: &DescribeLogDirsResult) -> Vec<i32> {
    dir.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition_index).collect()
}

#[track_caller]
fn assert_only_partition_1_is_offline(client: &mut Client, topic: &Topic) {
    let partitions = eventually("Metadata reports it", || {
        Some(client.describe(&topic.name).unwrap().partitions).filter(|it| it[1].error_code != 0)
    });
    let states: Vec<_> = partitions
        .iter()
        .map(|it| (it.error_code, it.leader_id.0, it.offline_replicas.len()))
        .collect();
    assert_eq!(states, [(0, 1, 0), (LeaderNotAvailable.code(), -1, 1)]);
    assert_eq!(client.produce(topic, 1, batch(&["refused"])), Err(KafkaStorageError));
    assert_eq!(client.fetch(topic, 1, 0).err(), Some(KafkaStorageError));
    assert_eq!(client.read_all(topic, 0), ["first"]);
    straddling_topic(client);
}

#[track_caller]
fn assert_second_directory_is_offline(client: &mut Client) {
    let codes: Vec<_> = log_dirs(client).iter().map(|dir| dir.error_code).collect();
    assert_eq!(codes, [0, KafkaStorageError.code()]);
}

fn partitions_are_spread_described_and_found_again_in_any_order(backend: Backend) {
    let root = tempdir().unwrap();
    let topic = prepare(root.path(), backend);
    let (_broker, mut client) = start(root.path(), &["new", "b", "a"], backend);
    assert_eq!([0, 1].map(|index| client.read_all(&topic, index)), [["first"], ["second"]]);

    let dirs = log_dirs(&mut client);
    assert_eq!(dirs.iter().map(indexes).collect::<Vec<_>>(), [vec![], vec![1], vec![0]]);
    assert_eq!(PathBuf::from(dirs[1].log_dir.as_str()), root.path().join("b"));
    assert_eq!(dirs[1].topics[0].partitions[0].partition_size, batch(&["second"]).len() as i64);
    assert!(0 < dirs[1].usable_bytes && dirs[1].usable_bytes <= dirs[1].total_bytes);

    let later = client.create_topic(4, &[]);
    let wanted =
        DescribableLogDirTopic::default().with_topic(later.name).with_partitions(vec![0, 1, 3, 9]);
    let dirs =
        client.call(&DescribeLogDirsRequest::default().with_topics(Some(vec![wanted]))).results;
    assert_eq!(dirs.iter().map(indexes).collect::<Vec<_>>(), [vec![0, 1], vec![], vec![3]]);
}

fn missing_directory_keeps_its_partitions_and_deletions_until_it_returns(backend: Backend) {
    let root = tempdir().unwrap();
    let [a, b, away] = ["a", "b", "away"].map(|name| root.path().join(name));
    let (kept, deleted) = (prepare(root.path(), backend), prepare(root.path(), backend));
    fs::rename(&b, &away).unwrap();
    // What a volume that failed to mount looks like.
    fs::create_dir(&b).unwrap();
    for is_first in [true, false] {
        let (broker, mut client) = start(root.path(), &["a", "b"], backend);
        assert_only_partition_1_is_offline(&mut client, &kept);
        assert_second_directory_is_offline(&mut client);
        if is_first {
            client.delete_topic(&deleted);
        }
        broker.shutdown().unwrap();
    }
    assert!(!kept.directory(&a, 1).exists() && !deleted.directory(&a, 0).exists());
    assert!(deleted.directory(&away, 1).exists());

    fs::remove_dir(&b).unwrap();
    fs::rename(&away, &b).unwrap();
    let (_broker, mut client) = start(root.path(), &["a", "b"], backend);
    assert_eq!(client.read_all(&kept, 1), ["second"]);
    assert!(!deleted.directory(&b, 1).exists());
}

fn failed_sync_takes_only_that_directory_offline(backend: Backend) {
    let root = tempdir().unwrap();
    let (broker, mut client) = start(root.path(), &["a", "b"], backend);
    let (topic, trigger) = (straddling_topic(&mut client), Topic::unknown());
    // The null device takes a write, and fails its sync.
    let dir = trigger.directory(&root.path().join("b"), 1);
    fs::create_dir(&dir).unwrap();
    std::os::unix::fs::symlink("/dev/null", dir.join("partition.metadata.tmp")).unwrap();
    client.call(&requests::create_topics([requests::new_topic(&trigger.name, 2, &[])]));
    assert_only_partition_1_is_offline(&mut client, &topic);
    assert_second_directory_is_offline(&mut client);
    assert!(broker.shutdown().unwrap_err().to_string().contains("cannot sync"));

    let (_broker, mut client) = start(root.path(), &["a", "b"], backend);
    assert_eq!(client.read_all(&topic, 1), ["second"]);
}

fn directory_that_vanishes_goes_offline(backend: Backend) {
    let root = tempdir().unwrap();
    let (_broker, mut client) = start(root.path(), &["a", "b"], backend);
    let topic = straddling_topic(&mut client);
    fs::rename(root.path().join("b"), root.path().join("away")).unwrap();
    assert_only_partition_1_is_offline(&mut client, &topic);
    assert_second_directory_is_offline(&mut client);
}

fn directory_that_is_given_up_starts_again_empty(backend: Backend) {
    let root = tempdir().unwrap();
    let (topic, identity) =
        (prepare(root.path(), backend), root.path().join("a/tailrace.identity"));
    fs::remove_dir_all(root.path().join("b")).unwrap();
    let text = fs::read_to_string(&identity).unwrap();
    fs::write(&identity, text.split_once("member=").unwrap().0).unwrap();
    let (_broker, mut client) = start(root.path(), &["a", "b"], backend);
    assert_eq!(client.read_all(&topic, 0), ["first"]);
    assert_eq!(client.produce(&topic, 1, batch(&["anew"])), Ok(0));
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

fn partition_in_two_directories_is_offline_until_one_is_removed(backend: Backend) {
    let root = tempdir().unwrap();
    let topic = prepare(root.path(), backend);
    let [in_a, in_b] = ["a", "b"].map(|name| topic.directory(&root.path().join(name), 1));
    copy(&in_b, &in_a);
    let (broker, mut client) = start(root.path(), &["a", "b"], backend);
    assert_only_partition_1_is_offline(&mut client, &topic);
    broker.shutdown().unwrap();

    fs::remove_dir_all(in_b).unwrap();
    let (_broker, mut client) = start(root.path(), &["a", "b"], backend);
    assert_eq!(client.read_all(&topic, 1), ["second"]);
}

/// The sample is never regenerated.
fn version_2_opens_with_both_its_directories(backend: Backend) {
    let scratch = tempdir().unwrap();
    let root = scratch.path().join("data");
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("data/version-2"), &root);
    let (_broker, mut client) = start(&root, &["b", "a"], backend);
    let name = requests::name("events");
    let topic = Topic { id: client.describe(&name).unwrap().topic_id, name };
    assert_eq!([0, 1].map(|index| client.read_all(&topic, index)), [["first"], ["second"]]);
    assert_eq!(log_dirs(&mut client).iter().map(indexes).collect::<Vec<_>>(), [[1], [0]]);
}

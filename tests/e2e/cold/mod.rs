//! The cold lane, as clients meet it.

mod encrypted;
mod footprint;
mod isolation;
mod scrubbing;

use std::fs::File;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};
use tailrace_kit::batches::{at, of_size, whole};
use tailrace_kit::http::LISTENER as HTTP;
use tailrace_kit::requests::{create_topics, new_topic, unique_name};
use tailrace_kit::{Client, TestBroker, Topic, eventually};
use tailrace_runtime::{Disk, OpenMode};

fn metric(broker: &TestBroker, name: &str, labels: &[(&str, &str)]) -> u64 {
    broker.metrics().find(name, labels).unwrap_or(0.0) as u64
}

/// `Client::create_topic` reads its topic, which makes the broker keep a memory tail of it.
fn unread_topic(client: &mut Client, partitions: i32, settings: &[(&str, &str)]) -> Topic {
    let name = unique_name();
    let created =
        client.call(&create_topics([new_topic(&name, partitions, settings)])).topics.remove(0);
    assert_eq!(created.error_code, 0);
    Topic { name, id: created.topic_id }
}

/// Appends `count` batches of about this size, and of one record each.
fn fill(
    client: &mut Client,
    topic: &Topic,
    partition: i32,
    count: usize,
    size_bytes: usize,
) -> Vec<Bytes> {
    let batch = of_size(size_bytes);
    let write = |_| client.produce(topic, partition, batch.clone()).map(|_| batch.clone()).unwrap();
    (0..count).map(write).collect()
}

/// Reads a partition from its start, and requires that it holds `batches`.
fn assert_replays(client: &mut Client, topic: &Topic, partition: i32, batches: &[Bytes]) {
    let mut offset = 0;
    while offset < batches.len() {
        let data = eventually("the fetch gives records", || {
            Some(client.fetch(topic, partition, offset as i64).unwrap())
                .filter(|it| !whole(it).is_empty())
        });
        for batch in whole(&data) {
            assert_eq!(batch.header().base_offset().0, offset as i64);
            assert!(batch.as_bytes()[at::MAGIC..] == batches[offset][at::MAGIC..]);
            offset += 1;
        }
    }
}

fn segments(partition_dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(partition_dir).unwrap().map(|entry| entry.unwrap().path());
    let mut logs: Vec<_> =
        paths.filter(|it| it.extension().is_some_and(|it| it == "log")).collect();
    logs.sort();
    logs
}

fn evict(partition_dir: &Path) {
    // Other files come and go as the log is checkpointed.
    let files = segments(partition_dir).into_iter();
    for path in files.flat_map(|log| ["log", "index", "timeindex"].map(|it| log.with_extension(it)))
    {
        let file = File::open(path).unwrap();
        file.sync_all().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
}

fn cached_bytes(partition_dir: &Path) -> u64 {
    let disk = Disk::real(&[]);
    let cached = segments(partition_dir).into_iter().map(|path| {
        let file = disk.open(&path, OpenMode::Write).unwrap();
        let pages = (0..file.size_bytes().unwrap()).step_by(4096);
        4096 * pages.filter(|&position| file.is_resident(position, 1)).count() as u64
    });
    cached.sum()
}

/// Pages that are still being written stay, so it may take more than one try.
pub(crate) fn evict_all(partition_dir: &Path) {
    eventually("the log is evicted", || {
        evict(partition_dir);
        (cached_bytes(partition_dir) == 0).then_some(())
    });
}

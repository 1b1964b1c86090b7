//! Tiered storage, on a `file://` store and a mock of S3. Kills, throttles and MinIO are in
//! `tests/interop`.

mod cluster;
mod credentials;
mod faults;
mod mock_s3;
mod reading;
mod retention;
mod s3;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use tailrace_engine::BatchBuilder;
use tailrace_kit::batches::now_ms;
use tailrace_kit::requests::EARLIEST;
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, http};
use tempfile::TempDir;

const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const DAY_MS: i64 = 86_400_000;

/// Three of these fill a segment of 1 MiB.
const VALUE_BYTES: usize = 300_000;

/// A segment's local copy goes as soon as it may, but for the newest 100 kB.
pub const TIERED: [(&str, &str); 3] = [
    ("remote.storage.enable", "true"),
    ("segment.bytes", "1048576"),
    ("local.retention.bytes", "100000"),
];

pub struct Store {
    directory: TempDir,
    url: String,
}

impl Store {
    pub fn new() -> Store {
        let directory = TempDir::new().unwrap();
        Store { url: format!("file://{}/store", directory.path().display()), directory }
    }

    pub fn settings(&self) -> Vec<(&str, &str)> {
        vec![
            ("remote.log.storage.system.enable", "true"),
            ("tailrace.remote.url", &self.url),
            ("remote.log.manager.task.interval.ms", "50"),
            ("remote.log.manager.task.retry.backoff.ms", "50"),
            ("remote.log.manager.task.retry.backoff.max.ms", "200"),
            ("log.retention.check.interval.ms", "50"),
            http::LISTENER,
        ]
    }

    fn broker(&self, backend: Backend) -> TestBroker {
        TestBroker::embedded(backend, &self.settings())
    }

    /// Objects and unfinished uploads, in order of offset.
    fn files(&self) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flatten().flat_map(|it| walk(&it.path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        let mut files = walk(self.directory.path());
        files.sort();
        files
    }

    /// The first offset of each.
    fn bases(&self) -> Vec<i64> {
        let base =
            |path: &PathBuf| path.file_name().unwrap().to_str().unwrap()[..20].parse().unwrap();
        self.files().iter().map(base).collect()
    }

    #[track_caller]
    fn await_bases(&self, bases: &[i64]) {
        eventually(&format!("the store has {bases:?}"), || (self.bases() == bases).then_some(()));
    }

    /// As when a mount goes, and leaves an empty directory.
    fn set_down(&self, is_down: bool) {
        let [up, down] = ["store", "away"].map(|name| self.directory.path().join(name));
        if is_down {
            std::fs::rename(&up, down).and_then(|()| std::fs::create_dir(up))
        } else {
            std::fs::rename(down, up)
        }
        .unwrap();
    }
}

pub fn value(number: i64) -> String {
    format!("{number:09} ").repeat(VALUE_BYTES / 10)
}

fn record(number: i64, timestamp: i64) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(timestamp, None, Some(value(number).as_bytes()));
    builder.build().unwrap()
}

#[track_caller]
fn write(client: &mut Client, topic: &Topic, numbers: std::ops::Range<i64>) {
    numbers.for_each(|number| _ = client.produce(topic, 0, record(number, now_ms())).unwrap());
}

#[track_caller]
fn assert_reads(client: &mut Client, topic: &Topic, numbers: impl IntoIterator<Item = i64>) {
    let (read, numbers) = (client.read_all(topic, 0), Vec::from_iter(numbers));
    assert_eq!(Vec::from_iter(read.iter().map(|it| it[..9].parse::<i64>().unwrap())), numbers);
    assert!(read.into_iter().eq(numbers.into_iter().map(value)));
}

/// The earliest offset, the earliest local one, and the last that is remote.
fn marks(client: &mut Client, topic: &Topic) -> [i64; 3] {
    let find = |query| client.list_offset(topic, 0, query).map_or(-9, |it| it.offset);
    [EARLIEST, EARLIEST_LOCAL, LATEST_TIERED].map(find)
}

#[track_caller]
pub fn await_marks(client: &mut Client, topic: &Topic, expected: [i64; 3]) {
    eventually(&format!("the marks are {expected:?}"), || {
        let pending = client.list_offset(topic, 0, EARLIEST_PENDING_UPLOAD).ok()?.offset;
        // It is -1 once tiering is turned off.
        let is_next = [expected[0].max(expected[2] + 1), -1].contains(&pending);
        (marks(client, topic) == expected && is_next).then_some(())
    });
}

/// A topic with nine records that are only remote, and one that is local.
fn tiered_topic(client: &mut Client) -> Topic {
    let topic = client.create_topic(1, &TIERED);
    write(client, &topic, 0..10);
    await_marks(client, &topic, [0, 9, 8]);
    topic
}

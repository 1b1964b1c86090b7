//! A copy of `tests/data/kafka-4.4`, which is never regenerated. It lacks only the padded indexes.
//!
//! Node 7 had the log directories `a` and `b`, and a default retention of 100 years in its file. Its
//! metadata is a snapshot and a log. `secured` is the same metadata after a second run, which gave the
//! user `reader` an ACL and a SCRAM credential, and gave `former` both and took them away.
//!
//! | Topic | Holds |
//! |---|---|
//! | `archive` | Two partitions of four records from 2020. The groups `billing` and, under KIP-848, `modern` are at 3 and 1. |
//! | `audit` | The same in one partition, with a retention of its own. The first two were deleted. |
//! | `profiles` | Seven records, compacted to three |
//! | `orders` | A committed, an aborted and an open transaction of `checkout`, in two segments |
//! | `remade` | Nothing. An earlier topic of this name had `retention.ms=1000`. |

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;
use tailrace_engine::{BatchBuilder, Batches};
use tailrace_kit::batches::{at, damaged};
use tailrace_kit::{Client, Topic, batches, requests, tailrace};
use tailrace_server::{Broker, BrokerBuilder};
use tempfile::TempDir;

pub const CONFIG: [&str; 2] = ["--config", "kafka/server.properties"];
pub const METADATA_LOG: &str = "metadata/__cluster_metadata-0";

/// Commands run in a directory that holds `kafka`, and import into `data`.
pub struct Rig {
    dir: TempDir,
    pub from: Vec<&'static str>,
}

impl Rig {
    pub fn new() -> Rig {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/kafka-4.4");
        let rig = Rig { dir: TempDir::new().unwrap(), from: vec!["a", "b", "metadata"] };
        assert!(
            Command::new("cp").arg("-r").args([stored, rig.kafka("")]).status().unwrap().success()
        );
        rig
    }

    pub fn kafka(&self, path: &str) -> PathBuf {
        self.dir.path().join("kafka").join(path)
    }

    pub fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn partition(&self, name: &str) -> PathBuf {
        ["a", "b"].iter().map(|it| self.kafka(it).join(name)).find(|it| it.exists()).unwrap()
    }

    pub fn command(&self, more: &[&str]) -> Command {
        let mut command = tailrace();
        command.current_dir(self.dir.path()).arg("import").args(more);
        command.args(self.from.iter().map(|it| format!("--from=kafka/{it}")));
        command.args((!more.contains(&"--data-dir")).then_some("--data-dir=data"));
        command
    }

    /// Returns its exit status, stdout and stderr, having checked that Kafka's files are as they were.
    pub fn run(&self, more: &[&str]) -> (Option<i32>, String, String) {
        let before = tree(&self.kafka(""));
        let output = self.command(more).output().unwrap();
        assert!(tree(&self.kafka("")) == before, "the source has changed");
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.code(), out, err)
    }

    /// Returns the report.
    #[track_caller]
    pub fn import(&self, more: &[&str]) -> Value {
        let (code, out, err) = self.run(&[more, &["--json"]].concat());
        assert_eq!(code, Some(0), "{err}");
        serde_json::from_str(&out).unwrap()
    }

    /// A dry run and an import both fail for this reason, and leave no file behind.
    #[track_caller]
    pub fn refuses(&self, more: &[&str], reason: &str) {
        let before = tree(&self.data());
        for more in [&[more, &["--dry-run"]].concat(), more] {
            let (code, out, err) = self.run(more);
            assert!(
                code == Some(1) && out.is_empty() && err.contains(reason),
                "{code:?} {out}{err}"
            );
            assert!(tree(&self.data()) == before, "the target has changed");
        }
    }

    /// Of Kafka's file it has only the node's id, and the retention of these aged offsets.
    pub fn builder(&self) -> BrokerBuilder {
        let builder = Broker::builder().data_dir(self.data()).set("node.id", 7);
        builder
            .set("offsets.retention.minutes", 52_560_000)
            .set("log.retention.check.interval.ms", 10)
    }

    pub fn start(&self) -> (Broker, Client) {
        let broker = self.builder().listen("127.0.0.1:0").start().unwrap();
        let client = Client::connect(&broker.bootstrap_servers());
        (broker, client)
    }

    pub fn add_to_config(&self, line: &str) {
        append(&self.kafka("server.properties"), format!("{line}\n").as_bytes());
    }

    /// Adds a record of version 0 to the metadata log. Its `fields` are followed by no tag.
    pub fn add_metadata(&self, kind: u8, fields: &[&[u8]]) {
        let path = segments(&self.kafka(METADATA_LOG)).pop().unwrap();
        let last =
            Batches::new(&fs::read(&path).unwrap()).last().unwrap().unwrap().header().last_offset();
        let mut batch = BatchBuilder::new();
        batch.push(0, None, Some(&[&[1, kind, 0], &fields.concat()[..], &[0]].concat()));
        append(
            &path,
            &damaged(&batch.build().unwrap(), at::BASE_OFFSET, &(last.0 + 1).to_be_bytes()),
        );
    }

    /// Sets a dynamic value of a topic, or with no topic of every broker.
    pub fn configure(&self, topic: &str, key: &str, value: &str) {
        let kind = if topic.is_empty() { 4 } else { 2 };
        self.add_metadata(4, &[&[kind], &text(topic), &text(key), &text(value)]);
    }
}

/// A short string, as a metadata record holds it.
pub fn text(text: &str) -> Vec<u8> {
    [&[text.len() as u8 + 1], text.as_bytes()].concat()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn append(path: &Path, more: &[u8]) {
    edit(path, |bytes| bytes.extend(more));
}

pub fn flip_last_byte(path: &Path) {
    edit(path, |bytes| *bytes.last_mut().unwrap() ^= 1);
}

/// In order of name.
pub fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    tree(dir).into_keys().filter(|it| it.extension().is_some_and(|it| it == extension)).collect()
}

pub fn segments(dir: &Path) -> Vec<PathBuf> {
    files(dir, "log")
}

/// Everything under `dir`, with when it was changed and what it holds.
pub fn tree(dir: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(dir).into_iter().flatten().map(|it| it.unwrap().path()) {
        let about = path.metadata().unwrap();
        found.extend(tree(&path));
        let bytes = if about.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        found.insert(path, (about.modified().unwrap(), bytes));
    }
    found
}

pub fn topic(client: &mut Client, name: &str) -> Topic {
    let name = requests::name(name);
    Topic { id: client.describe(&name).unwrap().topic_id, name }
}

/// The offsets and values of a partition, from its start.
pub fn read(client: &mut Client, name: &str, partition: i32) -> Vec<(i64, String)> {
    let (topic, mut all) = (topic(client, name), Vec::new());
    let mut next = client.list_offset(&topic, partition, requests::EARLIEST).unwrap().offset;
    while next < client.end_offset(&topic, partition) {
        let records = batches::records(&client.fetch(&topic, partition, next).unwrap());
        all.extend(
            records.into_iter().filter(|it| it.offset >= next).map(|it| (it.offset, it.value)),
        );
        next = all.last().unwrap().0 + 1;
    }
    all
}

/// What [`read`] gives for these offsets.
pub fn numbered(prefix: &str, offsets: impl IntoIterator<Item = i64>) -> Vec<(i64, String)> {
    offsets.into_iter().map(|it| (it, format!("{prefix} {it}"))).collect()
}

pub fn settings_of<'a>(report: &'a Value, name: &str) -> &'a Value {
    let topics = report["topics"].as_array().unwrap();
    &topics.iter().find(|it| it["name"] == name).unwrap()["settings"]
}

#[track_caller]
pub fn assert_warns(report: &Value, words: &str) {
    assert!(report["warnings"].to_string().contains(words), "{:#}", report["warnings"]);
}

//! Two brokers, and the commands that link them.

use std::process::Output;

use bytes::Bytes;
use serde_json::Value;
use tailrace_kit::batches::{at, batch, whole};
use tailrace_kit::requests::{self, EARLIEST};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, http, tailrace};

pub const SETTINGS: [(&str, &str); 7] = [
    ("share.coordinator.state.topic.num.partitions", "1"),
    ("log.retention.check.interval.ms", "50"),
    ("log.cleaner.backoff.ms", "50"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "2"),
    ("transaction.state.log.num.partitions", "1"),
    http::LISTENER,
];

/// The `tailrace` command, for the cluster at this address. A test has one link, named `old`.
pub struct Operator(pub String);

impl Operator {
    pub fn run(&self, line: &str) -> Output {
        let mut command = tailrace();
        command.args(line.split_whitespace()).args(["-b", &self.0]);
        command.env_remove("TAILRACE_COMMAND_CONFIG").output().unwrap()
    }

    /// All that it prints.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.run(line);
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(status.success(), "{line}: {text}");
        text
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json"));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// It must say so in one line, which is returned.
    #[track_caller]
    pub fn fails(&self, line: &str, complaint: &str) -> String {
        let output = self.run(line);
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && text.contains(complaint), "{line}: {text}");
        assert_eq!(text.lines().count(), 1, "{text}");
        text
    }

    pub fn follow(&self, source: &str) {
        self.ok(&format!("link create old --from {source}"));
    }

    pub fn status(&self) -> Value {
        self.json("link status old")
    }

    /// Waits until one of the status's lists has a line with `text`.
    #[track_caller]
    pub fn await_line(&self, list: &str, text: &str) {
        let mut last = String::new();
        eventually(&format!("{list} has {text:?}"), || {
            let status = self.status();
            let lines = status[list].to_string();
            if std::mem::replace(&mut last, lines.clone()) != lines {
                eprintln!("{list}: {lines}");
            }
            lines.contains(text).then_some(())
        });
    }
}

/// One broker, with a connection and the command.
pub struct Side {
    pub broker: TestBroker,
    pub client: Client,
    pub operator: Operator,
}

impl Side {
    pub fn start(backend: Backend, more: &[(&str, &str)]) -> Side {
        Side::on(TestBroker::embedded(backend, &[&SETTINGS, more].concat()))
    }

    pub fn on(broker: TestBroker) -> Side {
        let address = broker.listener("PLAINTEXT");
        Side { client: Client::connect(&address), operator: Operator(address), broker }
    }

    pub fn restart(self, backend: Backend) -> Side {
        Side::on(self.broker.restart_with(backend, &SETTINGS))
    }

    pub fn address(&self) -> &str {
        &self.operator.0
    }

    pub fn follow(&self, source: &Side) {
        self.operator.follow(source.address());
    }

    /// The value of a topic's setting.
    pub fn setting(&self, topic: &Topic, key: &str) -> String {
        let rows = self.operator.json(&format!("config get --topic {} --all", *topic.name));
        let row = rows.as_array().unwrap().iter().find(|it| it["key"] == key).unwrap();
        row["value"].as_str().unwrap().to_owned()
    }
}

/// A source, and the broker that is to follow it.
pub fn pair(backend: Backend) -> (Side, Side) {
    (Side::start(backend, &[]), Side::start(backend, &[]))
}

/// Writes a batch for each value, to partition 0.
#[track_caller]
pub fn write(client: &mut Client, topic: &Topic, values: &[&str]) {
    values.iter().for_each(|it| _ = client.produce(topic, 0, batch(&[it])).unwrap());
}

/// The topic of that name on this side, once its partition 0 has a leader.
#[track_caller]
pub fn twin(client: &mut Client, topic: &Topic) -> Topic {
    eventually("the topic has arrived", || {
        let here =
            Topic { name: topic.name.clone(), id: client.describe(&topic.name).ok()?.topic_id };
        client.list_offset(&here, 0, EARLIEST).ok().map(|_| here)
    })
}

/// A partition's start and end, and its batches without their producers' ids and their CRCs.
pub fn contents(
    client: &mut Client,
    topic: &Topic,
    partition: i32,
) -> Option<(i64, i64, Vec<Bytes>)> {
    const PRODUCER_ID: usize = at::BASE_SEQUENCE - 10;
    let start = client.list_offset(topic, partition, EARLIEST).ok()?.offset;
    let (mut next, mut batches) = (start, Vec::new());
    loop {
        let request = requests::fetch(topic, [(partition, next)]);
        let mut data = client.fetch_partitions(&request).remove(0);
        if data.error_code == 0 && next < data.high_watermark && whole(&data).is_empty() {
            // The records are on their way from a remote store.
            data =
                client.fetch_partitions(&request.with_max_wait_ms(requests::FOREVER_MS)).remove(0);
        }
        if data.error_code != 0 {
            return None;
        } else if next >= data.high_watermark {
            return Some((start, next, batches));
        }
        let mut records = data.records.clone().unwrap();
        for header in whole(&data).iter().map(|it| it.header()) {
            let mut bytes = records.split_to(header.size_bytes()).to_vec();
            bytes[at::CRC..at::ATTRIBUTES].fill(0);
            bytes[PRODUCER_ID..PRODUCER_ID + 8].fill(0);
            batches.push(bytes.into());
            next = header.last_offset().0 + 1;
        }
    }
}

/// Waits until a partition here is what it is at the source, and returns its topic here.
#[track_caller]
pub fn await_same(there: &mut Client, here: &mut Client, topic: &Topic, partition: i32) -> Topic {
    let copy = twin(here, topic);
    eventually("both sides have the same", || {
        (contents(there, topic, partition)? == contents(here, &copy, partition)?).then_some(())
    });
    copy
}

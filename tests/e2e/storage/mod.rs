//! What is kept, where, and what happens when a disk fills or fails.

pub mod compaction;
pub mod delete_records;
mod directories;
mod full_disk;
mod retention;

use std::path::Path;

use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, IncrementalAlterConfigsRequest};
use tailrace_kit::requests::EARLIEST;
use tailrace_kit::{Backend, Client, TestBroker, Topic};

const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

const PROMPT_UPKEEP: [(&str, &str); 2] =
    [("log.retention.check.interval.ms", "50"), ("log.cleaner.backoff.ms", "50")];

fn prompt_broker(backend: Backend) -> TestBroker {
    TestBroker::embedded(backend, &PROMPT_UPKEEP)
}

#[track_caller]
pub fn set(client: &mut Client, kind: i8, name: &str, key: &str, value: &str) {
    let config = AlterableConfig::default()
        .with_name(key.to_owned().into())
        .with_value(Some(value.to_owned().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(vec![config]);
    let response =
        client.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]));
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}

#[track_caller]
pub fn set_on_topic(client: &mut Client, topic: &Topic, key: &str, value: &str) {
    set(client, TOPIC, &topic.name, key, value);
}

fn start_offset(client: &mut Client, topic: &Topic) -> i64 {
    client.list_offset(topic, 0, EARLIEST).unwrap().offset
}

fn log_dirs(client: &mut Client) -> Vec<DescribeLogDirsResult> {
    client.call(&DescribeLogDirsRequest::default().with_topics(None)).results
}

/// The base offsets of the segments in a partition's directory.
fn segments(dir: &Path) -> Vec<i64> {
    let names = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let mut bases: Vec<i64> =
        names.filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
    bases.sort_unstable();
    bases
}

//! `/metrics`: the figures of logs, shards and groups, and the manual.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use rustix::fs::{Advice, fadvise};
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::http::{LISTENER, Metrics};
use tailrace_kit::{Backend, Client, TestBroker, TestCluster, Topic, eventually, on_both_backends};

use crate::link::rig::Operator;

on_both_backends!(
    appends_memory_and_shards_are_measured,
    hot_seconds_follow_the_tail_and_the_page_cache,
);

const LAG: &str = "tailrace_group_lag_records";

pub const HOSTILE: &str = "a\"} 1\nforged{x=\"\\ é";

fn broker(backend: Backend) -> TestBroker {
    TestBroker::embedded(backend, &[LISTENER, ("offsets.topic.num.partitions", "2")])
}

/// A scrape that no loaded machine has cut short.
fn complete(broker: &TestBroker) -> Metrics {
    let is_complete = |it: &Metrics| it.sum("tailrace_scrape_complete", &[]) == 1.0;
    eventually("a scrape is complete", || Some(broker.metrics()).filter(is_complete))
}

pub fn commit(client: &mut Client, group: &str, topic: &Topic, offsets: &[(i32, i64)]) {
    let partition = |&(index, offset): &(i32, i64)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(offsets.iter().map(partition).collect());
    let id = GroupId(group.to_owned().into());
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]);
    let request = OffsetCommitRequest::default().with_group_id(id).with_topics(vec![topic]);
    eventually("the offsets are committed", || {
        client.call(&find);
        let response = client.call_version(&request, 9);
        response.topics[0].partitions.iter().all(|it| it.error_code == 0).then_some(())
    });
}

/// Drops a partition's segments from the page cache, up to this base offset.
pub fn evict(partition_dir: &Path, before: i64) {
    for entry in fs::read_dir(partition_dir).unwrap() {
        let path = entry.unwrap().path();
        let base = path.file_name().unwrap().to_str().unwrap().strip_suffix(".log");
        if base.is_some_and(|base| base.parse::<i64>().unwrap() < before) {
            let segment = File::open(path).unwrap();
            segment.sync_all().unwrap();
            fadvise(&segment, 0, None, Advice::DontNeed).unwrap();
        }
    }
}

#[test]
fn manual_lists_what_is_served() {
    // Some series exist only where there is a follower, a link or a remote store.
    let store = crate::tiering::Store::new();
    let mut settings = store.settings();
    settings
        .extend([("offsets.topic.replication.factor", "1"), ("default.replication.factor", "1")]);
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let topic = cluster.create_topic(&[1, 2], &[("remote.storage.enable", "true")]);
    let source = TestBroker::embedded(Backend::Epoll, &[]);
    Operator(cluster.broker(1).bootstrap_servers()).follow(source.address());
    cluster.stop(2);
    commit(&mut cluster.client(1), "readers", &topic, &[(0, 0)]);
    let metrics = eventually("the scrape is complete", || {
        Some(cluster.metrics(1))
            .filter(|it| it.sum("tailrace_scrape_complete", &[]) == 1.0)
            .filter(|it| it.find("tailrace_topic_remote_bytes", &[]).is_some())
            .filter(|it| it.find("tailrace_link_lag_records", &[]).is_some())
    });
    let describe = |(family, kind): (&String, &String)| {
        let name = if kind == "counter" { format!("{family}_total") } else { family.clone() };
        let sample = if kind == "histogram" { format!("{name}_count") } else { name.clone() };
        let labels = metrics.matching(&sample, &[]).into_iter().flat_map(|it| it.labels.keys());
        // The series of all other clients stands in for those that have names.
        let labels = labels.flat_map(|it| match it.as_str() {
            "other" => vec!["user", "client_id"],
            label => vec![label],
        });
        (name, (kind.clone(), labels.collect()))
    };
    let served: BTreeMap<String, (String, BTreeSet<&str>)> =
        metrics.types.iter().map(describe).collect();

    let manual = include_str!("../../docs/reference/metrics.md");
    let row = |line: &'static str| {
        let [_, name, kind, labels, ..] = Vec::from_iter(line.split('|').map(str::trim))[..] else {
            return None;
        };
        let labels = labels.split('`').skip(1).step_by(2).collect();
        let is_metric = ["counter", "gauge", "histogram"].contains(&kind);
        is_metric.then(|| (name.trim_matches('`').to_owned(), (kind.to_owned(), labels)))
    };
    assert_eq!(served, manual.lines().filter_map(row).collect());

    let words = manual.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    for name in words.filter(|it| it.starts_with("tailrace_")) {
        let family = name.trim_end_matches("_bucket").trim_end_matches("_count");
        assert!(served.contains_key(family), "{name} is not served");
    }
}

fn appends_memory_and_shards_are_measured(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[LISTENER, ("tailrace.memory.bytes", "400000000")]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    for _ in 0..3 {
        client.produce(&topic, 0, of_size(10_000)).unwrap();
    }
    let metrics = broker.metrics();
    assert_eq!(metrics.sum("tailrace_appended_bytes_total", &[]), 30_000.0);
    assert_eq!(metrics.sum("tailrace_appended_batches_total", &[]), 3.0);
    assert!(metrics.sum("tailrace_memory_used_bytes", &[("pool", "tail")]) >= 30_000.0);
    let budget = metrics.sum("tailrace_memory_capacity_bytes", &[]);
    assert!((399e6..=400e6).contains(&budget), "the pools add up to {budget}");
    assert!(metrics.sum("process_resident_memory_bytes", &[]) > 1e6);
    assert!(metrics.sum("tailrace_shard_busy_seconds_total", &[]) > 0.0);
    assert!(metrics.sum("tailrace_shard_longest_stall_seconds", &[]) > 0.0);
    let dir = [("dir", broker.data_dir().to_str().unwrap())];
    let usable = metrics.sum("tailrace_log_dir_usable_bytes", &dir);
    assert!(0.0 < usable && usable <= metrics.sum("tailrace_log_dir_size_bytes", &dir));
}

fn hot_seconds_follow_the_tail_and_the_page_cache(backend: Backend) {
    let broker = broker(backend);
    let hot = |source| complete(&broker).sum("tailrace_hot_seconds", &[("source", source)]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("segment.bytes", "1048576")]);
    assert_eq!([hot("memory"), hot("page_cache")], [0.0, 0.0]);

    client.produce(&topic, 0, of_size(900_000)).unwrap();
    eventually("the tail is half a second long", || (hot("memory") > 0.5).then_some(()));
    if hot("page_cache") == 0.0 {
        assert!(std::env::var_os("CI").is_none(), "CI must have cachestat");
        return;
    }
    let began = std::time::Instant::now();
    client.produce(&topic, 0, of_size(900_000)).unwrap();
    let reaches_the_first = || hot("page_cache") > began.elapsed().as_secs_f64() + 0.01;
    eventually("the first segment counts", || reaches_the_first().then_some(()));
    evict(&broker.partition_dir(&topic, 0), 1);
    assert!(!reaches_the_first());
    eventually("the second segment counts", || (hot("page_cache") > 0.0).then_some(()));
    evict(&broker.partition_dir(&topic, 0), 2);
    assert_eq!(hot("page_cache"), 0.0);
}

#[test]
fn lag_is_summed_over_the_partitions_that_a_group_has_offsets_for() {
    let broker = broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(5, &[]);
    for partition in 0..5 {
        client.produce(&topic, partition, batch(&["a", "b", "c", "d", "e"])).unwrap();
    }
    let lag = || complete(&broker).find(LAG, &[("group", "readers"), ("topic", &topic.name)]);
    assert_eq!(lag(), None);
    commit(&mut client, "readers", &topic, &[(0, 1), (1, 3), (2, 99), (3, -1)]);
    assert_eq!(lag(), Some(6.0));
    client.produce(&topic, 1, batch(&["f"])).unwrap();
    commit(&mut client, "readers", &topic, &[(0, 5)]);
    assert_eq!(lag(), Some(3.0));
    client.delete_topic(&topic);
    assert_eq!(lag(), None);
}

#[test]
fn only_the_largest_lags_are_listed() {
    let broker = broker(Backend::Epoll);
    let mut client = broker.client();
    // With this many offsets, each ledger has to be asked more than once.
    let topic = client.create_topic(20, &[]);
    client.produce(&topic, 0, batch(&["a"; 1010])).unwrap();
    for offset in 0..1010 {
        let offsets = Vec::from_iter((1..20).map(|index| (index, 0)).chain([(0, offset)]));
        commit(&mut client, &format!("group-{offset}"), &topic, &offsets);
    }
    let metrics = complete(&broker);
    let lags = BTreeSet::from_iter(metrics.matching(LAG, &[]).iter().map(|it| it.value as i64));
    assert!(lags.into_iter().eq(11..=1010));
    assert_eq!(metrics.sum("tailrace_group_lags_omitted", &[]), 10.0);
}

#[test]
fn group_names_stay_text() {
    let broker = broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    let long = ["a", "b"].map(|end| "é".repeat(5000) + end);
    for name in [HOSTILE, "\x1b[2J\r", r"\u{1b}[2J\r", &long[0], &long[1]] {
        commit(&mut client, name, &topic, &[(0, 0)]);
    }
    let metrics = complete(&broker);
    let names = Vec::from_iter(metrics.matching(LAG, &[]).iter().map(|it| &*it.labels["group"]));
    assert_eq!(names[..2], [r"\u{1b}[2J\r", HOSTILE]);
    assert!(names.len() == 4 && names.iter().all(|name| name.len() <= 128), "{names:?}");
}

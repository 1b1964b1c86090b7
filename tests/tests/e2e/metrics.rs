//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use rustix::fs::{Advice, CWD, Mode, fadvise, mkfifoat};
use tailrace_tests::batches::{batch, of_size};
use tailrace_tests::http::{LISTENER, Metrics, get};
use tailrace_tests::{
    Backend, Client, PATIENCE, Server, TestBroker, Topic, eventually, on_both_backends, requests,
    serve,
};
use tempfile::tempdir;

on_both_backends!(
    appends_memory_and_shards_are_measured,
    hot_seconds_follow_the_tail_and_the_page_cache,
    broker_is_alive_but_not_ready_while_it_recovers,
    broker_is_not_ready_while_it_drains,
);

const LAG: &str = "tailrace_group_lag_records";

const HOSTILE: &str = "a\"} 1\nforged{x=\"\\ é";

fn broker(backend: Backend) -> TestBroker {
    TestBroker::embedded(backend, &[LISTENER, ("offsets.topic.num.partitions", "2")])
}

/// A scrape that no loaded machine has cut short.
fn complete(broker: &TestBroker) -> Metrics {
    let is_complete = |it: &Metrics| it.sum("tailrace_scrape_complete", &[]) == 1.0;
    eventually("a scrape is complete", || Some(broker.metrics()).filter(is_complete))
}

fn commit(client: &mut Client, group: &str, topic: &Topic, offsets: &[(i32, i64)]) {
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
fn evict(partition_dir: &Path, before: i64) {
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
    let broker = broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    commit(&mut client, "readers", &topic, &[(0, 0)]);
    let metrics = complete(&broker);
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

    let manual = include_str!("../../../docs/metrics.md");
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
        assert!(served.contains_key(name.trim_end_matches("_bucket")), "{name} is not served");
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

fn broker_is_alive_but_not_ready_while_it_recovers(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let topic = server.client().create_topic(1, &[]);
    server.stop();
    // Opening a pipe waits for its other end, and so does the recovery.
    let pipe = topic.directory(directory.path(), 0).join("partition.metadata");
    fs::remove_file(&pipe).unwrap();
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();

    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let address = server.http_address();
    assert_eq!(get(address, "/healthz"), (200, "alive\n".into()));
    assert_eq!(get(address, "/readyz"), (503, "recovering\n".into()));
    assert_eq!(Metrics::scrape(address).sum("tailrace_scrape_complete", &[]), 0.0);

    let _other_end = File::options().read(true).write(true).open(pipe).unwrap();
    server.address();
    assert_eq!(get(address, "/readyz"), (200, "serving\n".into()));
    server.stop();
}

fn broker_is_not_ready_while_it_drains(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let (mut client, address) = (server.client(), server.http_address());
    let (topic, large) = (client.create_topic(16, &[]), of_size(1_000_000));
    (0..16).for_each(|partition| _ = client.produce(&topic, partition, large.clone()).unwrap());
    // The drain waits for this response, which is too large for the socket and is never read.
    client.send(&requests::fetch(&topic, (0..16).map(|partition| (partition, 0))));
    eventually("the response has begun", || {
        (Metrics::scrape(address).sum("tailrace_fetch_path_bytes_total", &[]) > 0.0).then_some(())
    });
    server.terminate();
    let answer = eventually("it drains", || Some(get(address, "/readyz")).filter(|it| it.0 != 200));
    assert_eq!(answer, (503, "stopping\n".into()));
    assert_eq!(get(address, "/healthz").0, 200);
    drop(client);
    assert!(server.wait().success());
}

#[test]
fn broker_is_ready_until_its_last_directory_is_offline() {
    let root = tempdir().unwrap();
    let dirs = ["a", "b"].map(|name| root.path().join(name).display().to_string());
    let builder = tailrace_server::Broker::builder().listen("127.0.0.1:0");
    let broker = builder.set("log.dirs", dirs.join(",")).set(LISTENER.0, LISTENER.1).start();
    let address = broker.as_ref().unwrap().http_address().unwrap();
    let lose = |dir: &str| {
        fs::remove_file(Path::new(dir).join("tailrace.identity")).unwrap();
        let online = || Metrics::scrape(address).sum("tailrace_log_dir_online", &[("dir", dir)]);
        eventually("the directory is offline", || (online() == 0.0).then_some(()));
        get(address, "/readyz")
    };
    assert_eq!(lose(&dirs[1]), (200, "serving, with 1 of 2 log directories online\n".into()));
    assert_eq!(lose(&dirs[0]), (503, "every log directory is offline\n".into()));
    assert_eq!(get(address, "/healthz").0, 200);
}

#[test]
fn idle_and_malformed_connections_are_closed_and_keep_no_probe_out() {
    let broker = broker(Backend::Epoll);
    let address = broker.inner().http_address().unwrap();
    let open = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The broker may hang up before it has taken everything.
        let _ = stream.write_all(bytes);
        stream
    };
    let endless = format!("GET /metrics HTTP/1.1\r\nName: {}\r\n\r\n", "x".repeat(100_000));
    let mut streams = Vec::from_iter((0..100).map(|_| open(b"GET /metr")));
    streams.extend([open(b"\0\xff\r\n\r\n"), open(endless.as_bytes())]);
    assert_eq!(get(address, "/healthz").0, 200);
    assert_eq!(get(address, "/").0, 404);
    for mut stream in streams {
        let mut answer = Vec::new();
        if let Err(error) = stream.read_to_end(&mut answer) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 4"));
    }
}

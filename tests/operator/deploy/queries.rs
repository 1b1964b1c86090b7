//! The dashboard's queries and the alerts' name only what `/metrics` serves.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use serde_json::Value;
use tailrace_kit::batches::batch;
use tailrace_kit::http::{LISTENER, Metrics};
use tailrace_kit::process::output_of;
use tailrace_kit::{Backend, TestBroker, TestCluster, eventually, tailrace};

use super::promql::check;
use super::{documents, items, read};

/// A query, and the labels that are shown with its result.
type Query = (String, Vec<String>);

fn words_after(prefix: &str, text: &str) -> Vec<String> {
    let word = |it: &str| it.chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect();
    text.split(prefix).skip(1).map(word).collect()
}

fn dashboard() -> Vec<Query> {
    let text = read("grafana/tailrace.json");
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|it| items(&it["targets"]));
    let mut queries = Vec::from_iter(targets.map(|it| {
        let legend = it["legendFormat"].as_str().unwrap_or_default();
        (it["expr"].as_str().unwrap().to_owned(), words_after("{{", legend))
    }));
    assert_eq!(queries.len(), text.matches("\"expr\"").count(), "a query was passed over");
    for variable in
        items(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query")
    {
        let inside = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (query, label) = inside.trim_end_matches(')').rsplit_once(", ").unwrap();
        queries.push((query.to_owned(), vec![label.to_owned()]));
    }
    queries
}

fn rules() -> Vec<Value> {
    let file = &documents("prometheus/alerts.yml")[0];
    items(&file["groups"]).iter().flat_map(|it| items(&it["rules"])).cloned().collect()
}

fn alerts() -> Vec<Query> {
    let query = |rule: &Value| {
        let shown = words_after("$labels.", &rule["annotations"].to_string());
        (rule["expr"].as_str().unwrap().to_owned(), shown)
    };
    rules().iter().map(query).collect()
}

#[test]
fn every_query_finds_its_series() {
    // Some series exist only where there is a follower, a group, a link or a remote store.
    let store = tempfile::tempdir().unwrap();
    let url = format!("file://{}", store.path().display());
    let settings = [
        LISTENER,
        ("remote.log.storage.system.enable", "true"),
        ("tailrace.remote.url", &url),
        ("remote.log.manager.task.interval.ms", "50"),
        ("offsets.topic.replication.factor", "1"),
        ("default.replication.factor", "1"),
    ];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let topic = cluster.create_topic(&[1, 2], &[("remote.storage.enable", "true")]);
    let mut client = cluster.client(1);
    eventually("a record is stored", || client.produce(&topic, 0, batch(&["a"])).ok());
    let (source, own) =
        (TestBroker::embedded(Backend::Epoll, &[]), cluster.broker(1).bootstrap_servers());
    let line = ["link", "create", "old", "--from", source.address(), "-b", &own];
    output_of(tailrace().args(line)).unwrap();
    cluster.stop(2);
    let offsets = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![OffsetCommitRequestPartition::default()]);
    let group = GroupId("readers".into());
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
    let commit = OffsetCommitRequest::default().with_group_id(group).with_topics(vec![offsets]);
    eventually("the offset is committed", || {
        client.call(&find);
        (client.call_version(&commit, 9).topics[0].partitions[0].error_code == 0).then_some(())
    });
    let metrics = eventually("the scrape is complete", || {
        Some(cluster.metrics(1))
            .filter(|it| it.sum("tailrace_scrape_complete", &[]) == 1.0)
            .filter(|it| it.find("tailrace_topic_remote_bytes", &[]).is_some())
            .filter(|it| it.find("tailrace_link_lag_records", &[]).is_some())
    });

    for queries in [dashboard(), alerts()] {
        assert!(!queries.is_empty());
        let fault = |(query, shown): &Query| {
            let shown = Vec::from_iter(shown.iter().map(String::as_str));
            check(query, &shown, &metrics).err().map(|why| format!("{why}: {query}"))
        };
        assert_eq!(Vec::from_iter(queries.iter().filter_map(fault)), [""; 0]);
    }
}

#[test]
fn wrong_queries_are_caught() {
    let metrics: Metrics = TestBroker::embedded(Backend::Epoll, &[LISTENER]).metrics();
    let bytes = "rate(tailrace_fetch_source_bytes_total[5m])";
    assert_eq!(check(&format!("sum by (source) ({bytes})"), &["source"], &metrics), Ok(()));
    for (query, shown) in [
        ("tailrace_connections + tailrace_conections", "job"),
        ("tailrace_connections", "shard"),
        ("rate(tailrace_connections[5m])", "job"),
        ("tailrace_appended_bytes_total", "job"),
        ("rate(tailrace_fetch_source_bytes_total{source=\"tape\"}[5m])", "job"),
        (&format!("sum by (job, path) ({bytes})"), "job"),
        (&format!("sum by (job) ({bytes})"), "source"),
    ] {
        assert!(check(query, &[shown], &metrics).is_err(), "{query}");
    }
}

#[test]
fn every_alert_has_a_rule_test() {
    let tests = read("prometheus/alerts.test.yml");
    for rule in rules() {
        assert!(tests.contains(&format!("alertname={}", rule["alert"])), "{}", rule["alert"]);
    }
}

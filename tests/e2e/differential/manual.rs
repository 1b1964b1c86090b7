//! Holds docs/reference/compatibility.md to the broker and to the declared differences.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use tailrace_kit::{Backend, TestBroker};

use super::intended;

const MANUAL: &str = include_str!("../../../docs/reference/compatibility.md");

/// The cells of the table under a heading, without its header.
fn table(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix('|')).skip(2);
    rows.map(|row| row.split('|').map(|cell| cell.trim().trim_matches('`')).collect())
}

#[test]
fn table_of_apis_is_what_the_broker_advertises() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let mut apis = broker.client().call_version(&ApiVersionsRequest::default(), 0).api_keys;
    apis.sort_by_key(|api| api.api_key);
    let advertised = apis.iter().map(|api| {
        let name = ApiKey::try_from(api.api_key).unwrap();
        format!("{} {name:?} {}-{}", api.api_key, api.min_version, api.max_version)
    });
    let listed: Vec<_> = table("APIs").map(|row| row[..3].join(" ")).collect();
    assert_eq!(listed, advertised.collect::<Vec<_>>());
}

#[test]
fn table_of_differences_is_what_the_scripts_declare() {
    let listed: BTreeSet<_> = table("Different answers").map(|row| row[0]).collect();
    assert_eq!(listed, intended::ALL.iter().map(|each| each.name).collect());
}

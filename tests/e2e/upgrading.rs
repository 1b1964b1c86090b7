//! What keeps the way back to the last release open, and what ends it.
//!
//! `tests/interop/upgrade.py` does the same with that release itself, and with a cluster.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError::{InvalidUpdateVersion, UnsupportedVersion};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, GroupId};
use serde_json::{Value, json};
use tailrace_kit::batches::batch;
use tailrace_kit::http::Metrics;
use tailrace_kit::{Backend, Client, Server, outcome, serve, tailrace};

use crate::control::feature_update;
use crate::formats::{copy_of, events};
use crate::groups::calls::Group;
use crate::groups::consumer::Consumer;
use crate::share::calls::{Member, StateOf, reset_request};

const LEVEL: &str = "tailrace.level";

fn start(dir: &Path) -> Server {
    Server::spawn(&mut serve(dir, Backend::Epoll))
}

fn version(dir: &Path) -> char {
    let identity = fs::read_to_string(dir.join("tailrace.identity")).unwrap();
    identity.strip_prefix("format.version=").unwrap().chars().next().unwrap()
}

fn level(server: &mut Server) -> f64 {
    Metrics::scrape(server.http_address()).sum("tailrace_feature_level", &[])
}

/// What `tailrace cluster` prints, unless it fails.
fn cluster(server: &mut Server, line: &str) -> Option<Value> {
    let mut command = tailrace();
    command.arg("cluster").args(line.split(' ')).args(["--json", "-b", &server.address()]);
    let output = command.output().unwrap();
    output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
}

fn write(client: &mut Client) {
    let topic = events(client);
    client.produce(&topic, 1, batch(&["new"])).unwrap();
}

#[test]
fn upgraded_directory_is_the_last_releases_again_after_a_clean_stop_or_a_replay() {
    let (_scratch, dir) = copy_of("version-1");
    let mut server = start(&dir);
    write(&mut server.client());
    assert_eq!((version(&dir), level(&mut server)), ('3', 1.0));
    server.stop();
    assert_eq!(version(&dir), '1');

    let mut server = start(&dir);
    write(&mut server.client());
    server.kill();
    assert_eq!(version(&dir), '3');
    assert!(tailrace().args(["log", "replay"]).arg(&dir).output().unwrap().status.success());
    assert_eq!(version(&dir), '1');
}

#[test]
fn new_setting_raises_the_level_of_a_lone_broker_for_good() {
    let (_scratch, dir) = copy_of("version-1");
    let mut server = start(&dir);
    server.client().create_topic(1, &[("retention.ms", "1000")]);
    assert_eq!(level(&mut server), 1.0);
    server.client().create_topic(1, &[("tailrace.durability", "buffered")]);
    assert_eq!(level(&mut server), 2.0);
    server.stop();
    assert_eq!(version(&dir), '3');
}

#[test]
fn consumer_protocol_is_refused_with_the_remedy_until_the_level_is_raised() {
    let (_scratch, dir) = copy_of("version-1");
    let mut server = start(&dir);
    let Group { id, mut client, .. } = Group::over(server.client(), &GroupId("readers".into()));
    let mut member = Consumer::new(&id, "member", &[&events(&mut client)]);
    let refusal = client.call(&member.next);
    assert_eq!(outcome(refusal.error_code, ()), Err(UnsupportedVersion));
    assert!(refusal.error_message.unwrap().contains("tailrace cluster raise-level"));
    assert_eq!(level(&mut server), 1.0);
    cluster(&mut server, "raise-level --yes").unwrap();
    assert_eq!(member.beat(&mut client), Ok(2));
}

#[test]
fn share_groups_are_neither_listed_nor_served_until_the_level_is_raised() {
    let (_scratch, dir) = copy_of("version-1");
    let mut server = start(&dir);
    let Group { id, mut client, .. } = Group::over(server.client(), &GroupId("workers".into()));
    let is_listed = |client: &mut Client| {
        let listed = client.call_version(&ApiVersionsRequest::default(), 0).api_keys;
        listed.iter().any(|it| it.api_key == ApiKey::ShareFetch as i16)
    };
    let topic = events(&mut client);
    let mut member = Member::new(&id, "member", &topic);
    let codes = [
        client.call_version(&member.beat, 1).error_code,
        client.call_version(&member.fetch_request(&[]), 2).error_code,
        client.call_version(&reset_request(&id, &topic.name, &[(0, 0)]), 0).error_code,
        client.call(&StateOf::new(&id, &topic).find()).coordinators[0].error_code,
    ];
    assert_eq!((codes, is_listed(&mut client)), ([UnsupportedVersion.code(); 4], false));
    assert!(client.describe(&tailrace_kit::requests::name("__share_group_state")).is_err());
    cluster(&mut server, "raise-level --yes").unwrap();
    assert!(is_listed(&mut client));
    member.await_partitions(&mut server.client(), 2);
}

#[test]
fn operator_raises_the_level_with_consent_and_nobody_lowers_it() {
    let (_scratch, dir) = copy_of("version-1");
    let mut server = start(&dir);
    let shown = |level| json!([{ "broker": 1, "state": "up", "level": level, "supports": 2 }]);
    assert_eq!(cluster(&mut server, "raise-level --dry-run").unwrap()["to"], 2);
    assert_eq!(cluster(&mut server, "raise-level"), None);
    assert_eq!(cluster(&mut server, "raise-level 3 --yes"), None);
    assert_eq!(cluster(&mut server, "level"), Some(shown(1)));
    assert_eq!(cluster(&mut server, "raise-level --yes").unwrap()["from"], 1);
    assert_eq!(cluster(&mut server, "level"), Some(shown(2)));

    let mut client = server.client();
    let mut update = |levels| outcome(client.call(&feature_update(levels)).error_code, ());
    assert_eq!(update(&[(LEVEL, 2)]), Ok(()));
    assert_eq!(update(&[(LEVEL, 1)]), Err(InvalidUpdateVersion));
    assert_eq!(update(&[(LEVEL, 2), (LEVEL, 2)]), Err(InvalidUpdateVersion));
}

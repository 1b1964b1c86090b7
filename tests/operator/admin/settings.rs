//! `config` and `quota`.

use serde_json::json;
use tailrace_kit::{Backend, TestBroker, batches};

use super::cli::{Cli, column};

#[test]
fn each_layer_shows_as_the_source_and_then_as_hidden() {
    let broker =
        TestBroker::embedded(Backend::Epoll, &[("log.retention.hours", "48"), ("node.id", "1")]);
    let cli = Cli::new(broker.address());
    cli.ok("topic create t");
    let get = || cli.json("config get -t t retention.ms")[0].clone();
    assert_eq!(get()["set_as"], "log.retention.hours");
    cli.ok("config set --broker 1 log.retention.ms=4d");
    let mut hidden = cli.start("config set --cluster log.retention.ms=3d", "");
    hidden.succeeds();
    assert!(hidden.stderr().contains("broker 1 has its own log.retention.ms"));
    cli.ok("config set --topic t retention.ms=5d");
    assert_eq!(column(&get()["hides"], "source"), json!(["broker", "cluster", "static"]));
    let table = cli.ok("config get -t t retention.ms");
    assert!(table.contains("432000000 (5.0 d)") && table.contains("static log.retention.hours=48"));
    assert_eq!(cli.json("config get log.retention.ms")[0]["broker"], 1);

    for (unset, source, days) in [
        ("--topic t retention.ms", "broker", 4),
        ("--broker 1 log.retention.ms", "cluster", 3),
        ("--cluster log.retention.ms", "static", 2),
    ] {
        cli.ok(&format!("config unset {unset}"));
        assert_eq!(get()["source"], source);
        assert_eq!(get()["value"], (days * 86_400_000).to_string());
    }
    cli.ok("config set -t t retention.ms=1d --dry-run");
    assert_eq!(get()["source"], "static");
    cli.fails("config set retention.ms=1d", "--topic");
    cli.fails("config set -t t retention.mss=1", "INVALID_CONFIG");
    cli.fails("config unset -t t retention.mss", "has no setting");
    cli.fails("config get -t t nonsense", "has no setting");
    cli.fails("config get --broker 7", "broker 7 is not up");
}

#[test]
fn value_in_force_is_marked_among_keys_that_stand_in_for_each_other() {
    let in_force = |cli: &Cli| {
        let rows = cli.json("config get log.retention.hours log.retention.m");
        let marked = rows.as_array().unwrap().iter().filter(|it| it["in_force"] == true);
        Vec::from_iter(marked.map(|it| it["key"].as_str().unwrap().to_owned()))
    };
    let plain = TestBroker::embedded(Backend::Epoll, &[]);
    assert_eq!(in_force(&Cli::new(plain.address())), ["log.retention.hours"]);

    let set = [("log.retention.hours", "48"), ("log.retention.minutes", "90")];
    let broker = TestBroker::embedded(Backend::Epoll, &set);
    let cli = Cli::new(broker.address());
    assert_eq!(in_force(&cli), ["log.retention.minutes", "log.retention.ms"]);
    cli.ok("config set --cluster log.retention.ms=3d");
    assert_eq!(in_force(&cli), ["log.retention.ms"]);
    let table = cli.ok("config get --broker 1 log.retention.hours");
    assert!(table.contains("no, see log.retention.ms"), "{table}");
}

#[test]
fn change_that_would_delete_stored_records_is_asked_about() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let cli = Cli::new(broker.address());
    cli.ok("topic create t");
    let old = json!({ "value": "old", "timestamp": batches::now_ms() - 2 * 86_400_000 });
    cli.feed("produce t --from-json", old.to_string());
    cli.fails("config set --cluster log.retention.ms=1d", "has records older than");
    cli.ok("config set -t t retention.ms=3d retention.bytes=50MiB");
    cli.fails("config set -t t retention.ms=1d", "has records older than");
    cli.fails("config set -t t retention.bytes=10", "may hold over");
    cli.fails("config set -t t cleanup.policy=compact", "last record of each key");
    cli.ok("config set --cluster log.retention.ms=1d");
    cli.fails("config unset -t t retention.ms", "has records older than");
    assert_eq!(cli.json("config get -t t retention.ms")[0]["value"], "259200000");
    cli.ok("config unset -t t retention.ms --yes");
}

#[test]
fn change_that_could_delete_remote_records_is_asked_about() {
    let store = tempfile::tempdir().unwrap();
    let url = format!("file://{}", store.path().display());
    let tiering = [("remote.log.storage.system.enable", "true"), ("tailrace.remote.url", &url)];
    let broker = TestBroker::embedded(Backend::Epoll, &tiering);
    let cli = Cli::new(broker.address());
    cli.ok("topic create t -c remote.storage.enable=true -c remote.log.delete.on.disable=true");
    cli.feed("produce t", "one");
    cli.fails("config set -t t retention.bytes=1GiB", "may hold over");
    cli.fails("config set -t t remote.storage.enable=false", "in the remote store");
    cli.fails("config unset -t t remote.storage.enable", "in the remote store");
}

#[test]
fn quotas_are_set_listed_and_removed() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let cli = Cli::new(broker.address());
    cli.ok("quota set --client backfill cold_byte_rate=50MiB/s");
    cli.ok("quota set --user ann --default-client request_percentage=12.5");
    let cold = json!({ "user": null, "client": "backfill", "quota": "cold_byte_rate", "value": 52_428_800 });
    assert_eq!(cli.json("quota list --client backfill"), json!([cold]));
    for (client, is_warned) in [("backfil", true), ("backfill", false)] {
        let mut unset = cli.start(&format!("quota unset --client {client} cold_byte_rate"), "");
        unset.succeeds();
        assert_eq!(unset.stderr().contains("cold_byte_rate is not set for"), is_warned);
    }
    let left = json!({ "user": "ann", "client": "<default>", "quota": "request_percentage", "value": 12.5 });
    assert_eq!(cli.json("quota list"), json!([left]));
    cli.fails("quota set cold_byte_rate=1", "--user");
    cli.fails("quota set --client c cold_byte_rate=NaN", "above zero");
    cli.fails("quota set --client c nonsense=1", "INVALID_REQUEST");
}

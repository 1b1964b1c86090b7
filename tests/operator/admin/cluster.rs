//! Three brokers: routing, failover and `cluster`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use tailrace_kit::{Backend, TestCluster, eventually};

use super::cli::{Cli, QUICK_GROUPS, Running, column, numbers, sorted};

#[test]
fn stream_outlives_its_bootstrap_broker_and_health_names_what_is_wrong() {
    let mut cluster = TestCluster::start(Backend::Epoll, 3, 3, &QUICK_GROUPS);
    let through = |node| Cli::new(&cluster.broker(node).bootstrap_servers());
    let (first, second) = (through(1), through(2));
    first.ok("topic create t -p 3 -r 3 -c min.insync.replicas=2");
    first.ok("topic create strict -r 3 -c min.insync.replicas=3");
    eventually("the cluster is healthy", || {
        (second.start("cluster health", "").code() == Some(0)).then_some(())
    });
    assert_eq!(column(&first.json("cluster brokers"), "replicas"), json!([4, 4, 4]));
    let quorum = second.json("cluster quorum");
    assert_eq!(column(&quorum["nodes"], "node"), json!([1, 2, 3]));
    assert!(first.json("cluster info")["controller"].is_i64());

    let mut producer = Running::start(&mut first.command("produce t -K :"), Stdio::piped());
    let mut consumer = first.start("consume t", "");
    let mut input = producer.child.stdin.take().unwrap();
    let mut write = |range: std::ops::Range<u32>| {
        let end = range.end as usize;
        input
            .write_all(String::from_iter(range.map(|it| format!("{it}:{it}\n"))).as_bytes())
            .unwrap();
        eventually("the records arrive", || {
            (consumer.stdout().lines().count() >= end).then_some(())
        });
    };
    write(0..100);
    let by_group = first.ok("consume t -g g -e");
    cluster.stop(1);
    write(100..200);
    drop(input);
    producer.succeeds();
    assert_eq!(sorted(&consumer.interrupt()), numbers(0..200));
    assert_eq!(second.json("group describe g")["lag"], 100);
    assert_eq!(sorted(&(by_group + &second.ok("consume t -g g -e"))), numbers(0..200));

    let mut health = second.start("cluster health --json", "");
    assert_eq!(health.code(), Some(1));
    let problems = serde_json::from_str::<Value>(&health.stdout()).unwrap()["problems"].take();
    for (kind, place) in [("under-replicated", "t-0"), ("under-min-isr", "strict-0")] {
        let mut all = problems.as_array().unwrap().iter();
        assert!(all.any(|it| it["problem"] == kind && it["where"] == place), "{problems}");
    }
    second.start("produce strict --timeout 3s", "x").fails("gave up after 3s");
}

//! `tailrace top` and `/status.json`. The interop suite has the terminal and the browser.

use std::net::{SocketAddr, TcpListener};
use std::process::Output;

use serde_json::{Value, json};
use tailrace_faulty_disk::FaultyDisk;
use tailrace_kit::batches::of_size;
use tailrace_kit::http::{LISTENER, get};
use tailrace_kit::requests::{create_topics, fetch, new_topic, unique_name};
use tailrace_kit::{Backend, Client, TestBroker, TestCluster, Topic, eventually, tailrace};

fn top(address: SocketAddr, arguments: &[&str]) -> Output {
    tailrace().args(["top", "--http", &address.to_string()]).args(arguments).output().unwrap()
}

fn printed(address: SocketAddr, arguments: &[&str]) -> String {
    let output = top(address, arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn report(address: SocketAddr, query: &str) -> Value {
    serde_json::from_str(&get(address, &format!("/status.json{query}")).1).unwrap()
}

#[test]
fn cold_reader_is_named_as_text() {
    // Every read of this disk is cold.
    let broker = TestBroker::on_faulty_disk(Backend::Epoll, &[LISTENER], &FaultyDisk::new(1));
    let address = broker.inner().http_address().unwrap();
    // Not `create_topic`, whose fetch would make the memory tail keep the batch.
    let name = unique_name();
    let created = broker.client().call(&create_topics([new_topic(&name, 1, &[])]));
    let topic = Topic { name, id: created.topics[0].topic_id };
    broker.client().produce(&topic, 0, of_size(900_000)).unwrap();
    assert!(printed(address, &[]).contains("(none)"));

    let mut reader = Client::connect_as(broker.address(), "replay\x1b[2J\n\u{202e}");
    let view = eventually("top names the reader", || {
        reader.call(&fetch(&topic, [(0, 0)]));
        Some(printed(address, &["--once"])).filter(|it| it.contains("replay"))
    });
    assert!(view.contains(r"replay\u{1b}[2J\n\u{202e}  "), "{view}");
    assert!(view.starts_with(&format!("Broker 1 at {address}: serving.")), "{view}");

    let points = report(address, "?history=5m")["history"].as_array().unwrap().clone();
    let point = points.iter().find(|it| it["heaviest_cold_reader"].is_object()).unwrap();
    assert!(point["heaviest_cold_reader"]["client_id"].as_str().unwrap().starts_with("replay"));
    assert!(points.iter().any(|it| it["bytes_per_second"]["appended"].as_u64().unwrap() > 0));
    assert!(points.iter().any(|it| it["produce"]["p99_seconds"].is_number()));

    let json = printed(address, &["--json"]);
    assert!(!json.trim_end().contains(|it: char| it.is_control() || it == '\u{202e}'), "{json}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["history"], json!([]));
}

#[test]
fn any_broker_shows_the_whole_clusters_trouble() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[LISTENER]);
    let address = cluster.broker(1).http_address().unwrap();
    cluster.create_topic(&[2, 3], &[]);
    cluster.create_topic(&[2, 3], &[("min.insync.replicas", "2")]);
    cluster.create_topic(&[3], &[]);
    let well = eventually("all partitions are counted", || {
        Some(report(address, "")).filter(|it| it["cluster"]["partitions"] == 3)
    });
    assert_eq!((&well["problems"], &well["is_ready"]), (&json!([]), &json!(true)));
    let second = &well["cluster"]["brokers"][1];
    assert_eq!([&second["id"], &second["leaders"], &second["replicas"]], [2, 2, 2]);

    assert!(!printed(address, &[]).contains("partition"));
    cluster.stop(3);
    let problems = [
        "Broker 3 is stopped.",
        "1 partition has no leader.",
        "1 partition has too few replicas in sync for acks=all.",
        "1 partition has a replica out of sync.",
    ];
    eventually("top lists the problems", || {
        printed(address, &[]).contains(&problems.join("\n")).then_some(())
    });
}

#[test]
fn bad_input_and_no_answer_are_errors() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let address = broker.inner().http_address().unwrap();
    assert_eq!(get(address, "/status.json?history=1y").0, 400);

    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = socket.local_addr().unwrap();
    let hang_up = std::thread::spawn(move || drop(socket.accept()));
    for (output, advice) in [
        (top(address, &["--interval", "1ms"]), "at least 100ms"),
        (top(silent, &[]), "tailrace.http.listener"),
    ] {
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), &[][..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
    }
    hang_up.join().unwrap();
}

#[test]
fn manual_names_every_field() {
    fn keys<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        value.as_array().into_iter().flatten().for_each(|it| keys(it, found));
        for (key, inner) in value.as_object().into_iter().flatten() {
            found.push(key);
            keys(inner, found);
        }
    }
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    let address = broker.inner().http_address().unwrap();
    let report = eventually("the broker has taken a reading", || {
        Some(report(address, "")).filter(|it| it["shards"][0].is_object())
    });
    let mut found = Vec::new();
    keys(&report, &mut found);
    assert!(found.len() > 40, "{found:?}");
    found
        .retain(|key| !include_str!("../../../docs/guide/status.md").contains(&format!("`{key}`")));
    assert_eq!(found, [""; 0]);
}

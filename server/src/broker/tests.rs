//! What only a test inside the crate can do to a broker.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use tailrace_runtime::block_on;

use super::Broker;

fn get(broker: &Broker, path: &str) -> String {
    let mut stream = TcpStream::connect(broker.http_address().unwrap()).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn stuck_shard_fails_the_health_checks_and_does_not_hang_a_scrape() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Broker::builder().data_dir(directory.path()).listen("127.0.0.1:0");
    let broker = builder.set("tailrace.http.listener", "127.0.0.1:0").start().unwrap();
    let (release, released) = mpsc::channel::<()>();
    block_on(broker.started.shards.as_ref().unwrap().submit(0, async move |_| _ = released.recv()))
        .unwrap();

    for path in ["/healthz", "/readyz"] {
        let answer = get(&broker, path);
        assert!(answer.contains(" 503 ") && answer.ends_with("shard 0 does not answer\n"));
    }
    let forecast = get(&broker, "/disk.json");
    assert!(forecast.contains(" 503 ") && forecast.ends_with("a shard does not answer\n"));
    let page = get(&broker, "/metrics");
    assert!(page.contains("\ntailrace_scrape_complete 0\n"), "{page}");
    let stall = "tailrace_shard_longest_stall_seconds{shard=\"0\"} ";
    let stall = page.lines().find_map(|line| line.strip_prefix(stall)).unwrap();
    assert!(stall.parse::<f64>().unwrap() > 1.0, "{stall}");

    drop(release);
    assert!((0..20).any(|_| get(&broker, "/readyz").contains(" 200 ")));
}

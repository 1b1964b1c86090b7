//! What only a test inside the crate can do to a broker.

use std::sync::mpsc;

use tailrace_runtime::block_on;

use super::Broker;

/// The status and the body.
fn get(broker: &Broker, path: &str) -> (u16, String) {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
    let url = format!("http://{}{path}", broker.http_address().unwrap());
    let mut response = agent.new_agent().get(url).call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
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
        let (status, answer) = get(&broker, path);
        assert!(status == 503 && answer.ends_with("shard 0 does not answer\n"));
    }
    let (status, forecast) = get(&broker, "/disk.json");
    assert!(status == 503 && forecast.ends_with("a shard does not answer\n"));
    let (_, page) = get(&broker, "/metrics");
    assert!(page.contains("\ntailrace_scrape_complete 0\n"), "{page}");
    let stall = "tailrace_shard_longest_stall_seconds{shard=\"0\"} ";
    let stall = page.lines().find_map(|line| line.strip_prefix(stall)).unwrap();
    assert!(stall.parse::<f64>().unwrap() > 1.0, "{stall}");

    drop(release);
    assert!((0..20).any(|_| get(&broker, "/readyz").0 == 200));
}

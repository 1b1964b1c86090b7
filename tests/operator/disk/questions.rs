//! What the command says of topics, and of other rates and settings.

use std::net::SocketAddr;

use serde_json::Value;
use tailrace_engine::BatchBuilder;
use tailrace_kit::batches::now_ms;
use tailrace_kit::http::{LISTENER, get};
use tailrace_kit::requests::name;
use tailrace_kit::{Backend, Client, TestBroker, eventually};

use super::{disk, number, printed, report};

const HOUR_MS: i64 = 3_600_000;
const DAY: f64 = 86_400.0;
const HOURLY_BYTES: usize = 36_000;

/// Makes a topic that has had 10 bytes a second for three days.
fn backdated(client: &mut Client, topic: &str, settings: &[(&str, &str)]) {
    let (topic, now_ms) = (client.create_named(&name(topic), 1, settings), now_ms());
    for sixth in (0..72 * 6).rev() {
        let mut batch = BatchBuilder::new();
        batch.push(now_ms - sixth * HOUR_MS / 6, Some(b"key"), Some(&[0; HOURLY_BYTES / 6 - 73]));
        client.produce(&topic, 0, batch.build().unwrap()).unwrap();
    }
}

fn http(broker: &TestBroker) -> SocketAddr {
    broker.inner().http_address().unwrap()
}

fn topic<'a>(report: &'a Value, name: &str) -> Option<&'a Value> {
    report["topics"].as_array().unwrap().iter().find(|it| it["name"] == name)
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((number(found) / expected - 1.0).abs() < 0.03, "{found} is not about {expected}");
}

#[test]
fn restarted_broker_knows_its_rates_and_answers_what_ifs() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    backdated(&mut broker.client(), "plain", &[]);
    backdated(&mut broker.client(), "kept", &[("retention.ms", "-1"), ("segment.ms", "7200000")]);
    let broker = broker.restart_with(Backend::Epoll, &[LISTENER]);
    let ask = |args: &[&str]| report(http(&broker), args);
    let steady = |report: &Value, name| topic(report, name).unwrap()["steady_bytes"].clone();

    let now = ask(&[]);
    let plain = topic(&now, "plain").unwrap();
    assert_near(&plain["average_bytes_per_second"], 10.0);
    assert_near(&plain["held_seconds"], 3.0 * DAY);
    assert_near(&plain["steady_bytes"], 10.0 * 7.5 * DAY);
    assert_eq!(
        (&plain["retention_ms"], &plain["limited_by"]),
        (&604_800_000.into(), &"time".into())
    );
    assert_eq!(steady(&now, "kept"), Value::Null);
    assert_near(&now["volumes"][0]["average_bytes_per_second"], 20.0);
    assert_near(&now["volumes"][0]["next_release_in_seconds"], 4.5 * DAY);
    assert_near(&now["volumes"][0]["next_release_bytes"], 10.0 * DAY / 2.0);

    assert_near(&steady(&ask(&["--growth", "4"]), "plain"), 40.0 * 7.5 * DAY);
    let all = ask(&["--set", "retention.ms=14d"]);
    assert_near(&steady(&all, "plain"), 10.0 * 15.0 * DAY);
    assert_near(&steady(&all, "kept"), 10.0 * 14.1 * DAY);
    assert_eq!(all["volumes"][0]["full_in_seconds"], Value::Null);
    let default = ask(&["--set", "log.retention.hours=14d"]);
    assert_near(&steady(&default, "plain"), 10.0 * 15.0 * DAY);
    assert_eq!(steady(&default, "kept"), Value::Null);
    let one = ask(&["--set", "retention.bytes=1MB", "--topic", "kept"]);
    assert_near(&steady(&one, "kept"), 1e6 + 72e3);
    assert_near(&steady(&one, "plain"), 10.0 * 7.5 * DAY);
    assert!(number(&one["volumes"][0]["next_release_in_seconds"]) <= 300.0);

    let text = printed(http(&broker), &[]);
    let row = text.lines().find(|it| it.starts_with("kept")).unwrap();
    assert!(
        row.contains("forever") && row.contains("3.0 d") && row.contains("unbounded"),
        "{text}"
    );
    assert!(text.starts_with(broker.data_dir().to_str().unwrap()), "{text}");
}

#[test]
fn question_that_has_no_answer_is_refused() {
    let broker = TestBroker::embedded(Backend::Epoll, &[LISTENER]);
    broker.client().create_named(&name("events"), 1, &[]);
    eventually("the topic is listed", || topic(&report(http(&broker), &[]), "events").map(drop));
    for (args, expected) in [
        (&["--growth", "-1"][..], "a factor from 0"),
        (&["--growth", "NaN"], "a factor from 0"),
        (&["--set", "retention.ms"], "retention.ms=3d"),
        (&["--set", "retention.ms=5GiB"], "not a time"),
        (&["--set", "retention.ms=soon"], "retention.ms"),
        (&["--set", "log.segment.bytes=1"], "log.segment.bytes"),
        (&["--set", "flush.ms=1"], "does not depend on flush.ms"),
        (&["--set", "remote.storage.enable=true"], "needs tiered storage"),
        (&["--set", "retention.ms=1d", "--topic", "absent"], "no topic absent"),
        (&["--set", "log.retention.ms=1d", "--topic", "events"], "no topic key"),
    ] {
        let output = disk(http(&broker), args);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{args:?}: {error}");
    }
    assert_eq!(get(http(&broker), "/disk.json?grwoth=4").0, 400);
    let idle = printed(http(&broker), &["--set", "local.retention.ms=1h"]);
    assert!(idle.contains("change no topic"), "{idle}");
}

#[test]
fn compacted_and_tiered_topics_settle_by_what_stays_on_disk() {
    let store = tempfile::tempdir().unwrap();
    let url = format!("file://{}/store", store.path().display());
    let settings = [
        LISTENER,
        ("remote.log.storage.system.enable", "true"),
        ("tailrace.remote.url", &url),
        ("remote.log.manager.task.interval.ms", "50"),
        ("log.retention.check.interval.ms", "50"),
        ("log.cleaner.backoff.ms", "50"),
    ];
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    let tiered = [("remote.storage.enable", "true"), ("local.retention.ms", "86400000")];
    backdated(&mut broker.client(), "tiered", &tiered);
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "43200000")];
    backdated(&mut broker.client(), "compacted", &compacted);

    let report = eventually("both have shrunk", || {
        let report = report(http(&broker), &[]);
        let is_small =
            |name| topic(&report, name).is_some_and(|it| number(&it["size_bytes"]) < 1e6);
        let is_bounded = topic(&report, "compacted")?["limited_by"] == "compaction";
        (is_small("tiered") && is_small("compacted") && is_bounded).then_some(report)
    });
    let tiered = topic(&report, "tiered").unwrap();
    assert_eq!((&tiered["is_tiered"], &tiered["retention_ms"]), (&true.into(), &86_400_000.into()));
    assert_near(&tiered["steady_bytes"], 10.0 * DAY * 15.0 / 14.0);
    // One key, and half a day of its updates in the open segment.
    let steady_bytes = number(&topic(&report, "compacted").unwrap()["steady_bytes"]);
    assert!((4e5..6e5).contains(&steady_bytes), "{report}");
    assert_eq!(report["volumes"][0]["full_in_seconds"], Value::Null);
}

#[test]
fn directories_on_one_filesystem_are_one_volume() {
    let parent = tempfile::tempdir().unwrap();
    let dirs = ["a", "b"].map(|it| parent.path().join(it).display().to_string());
    let builder = tailrace_server::Broker::builder().listen("127.0.0.1:0");
    let builder = builder.set("log.dirs", dirs.join(",")).set(LISTENER.0, LISTENER.1);
    let broker = builder.start().unwrap();
    let report = report(broker.http_address().unwrap(), &[]);
    assert_eq!(report["volumes"].as_array().unwrap().len(), 1);
    assert_eq!(report["volumes"][0]["dirs"], Value::from(dirs.to_vec()));
    let metrics = tailrace_kit::http::Metrics::scrape(broker.http_address().unwrap());
    let never =
        metrics.sum("tailrace_disk_full_in_seconds", &[("dir", &dirs[1]), ("rate", "peak")]);
    assert_eq!(never, f64::INFINITY);
    broker.shutdown().unwrap();
}

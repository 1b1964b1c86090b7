//! The forecast against a small volume that really fills.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_kit::batches::of_size;
use tailrace_kit::http::Metrics;
use tailrace_kit::{Backend, PATIENCE, Server, Tmpfs, eventually, serve};

use super::{MIB, number, report};

const WARNING: &str = "will fill before retention frees enough";

#[test]
fn forecast_is_within_15_percent_of_when_the_disk_fills() {
    assert!((0..4).any(|_| fill_evenly()), "this machine never kept an even rate");
}

/// One topic keeps everything and another only 3 seconds, so free space over the rate of writes is
/// half the answer. False if the forecast was off after a stall, which it could not have foreseen.
fn fill_evenly() -> bool {
    const STALL: Duration = Duration::from_millis(250);
    const BATCH_BYTES: usize = 64 << 10;
    const BATCH_EVERY: Duration = Duration::from_millis(50);
    const ASK_AFTER: Duration = Duration::from_secs(7);

    let Some(volume) = Tmpfs::mount(48 << 20) else { return true };
    let mut command = serve(&volume.path().join("data"), Backend::Epoll);
    let mut server = Server::spawn(command.arg("--override=log.retention.check.interval.ms=200"));
    let (mut client, http) = (server.client(), server.http_address());
    let topics = [
        client.create_topic(2, &[("retention.ms", "60000")]),
        client.create_topic(1, &[("retention.ms", "3000")]),
    ];

    let (started, mut has_stalled) = (Instant::now(), false);
    // It keeps to a timetable, so that a pause does not change the rate.
    let write = || {
        (0..).find_map(|turn: u32| {
            assert!(started.elapsed() < PATIENCE, "the disk does not fill");
            sleep((BATCH_EVERY * turn).saturating_sub(started.elapsed()));
            has_stalled |= started.elapsed() > BATCH_EVERY * turn + STALL;
            let places = topics.iter().zip([turn as i32 % 2, 0]);
            let mut results = places.map(|it| client.produce(it.0, it.1, of_size(BATCH_BYTES)));
            assert_eq!(results.find_map(Result::err)?, KafkaStorageError);
            Some(started.elapsed())
        })
    };
    let (report, asked, filled) = scope(|scope| {
        let writer = scope.spawn(write);
        sleep(ASK_AFTER);
        (report(http, &[]), started.elapsed(), writer.join().unwrap().unwrap())
    });

    let forecast = &report["volumes"][0];
    // After a long stall the rate is so low that the forecast is "never".
    let said = forecast["full_in_seconds"].as_f64().unwrap_or(f64::INFINITY);
    let real = (filled - asked).as_secs_f64();
    println!("the forecast was {said:.2} s, and the disk filled after {real:.2} s: {forecast}");
    let ratios = [said / real, number(&forecast["average_bytes_per_second"]) / (2.5 * MIB)];
    if ratios.iter().any(|it| (it - 1.0).abs() >= 0.15) {
        assert!(has_stalled, "{ratios:?}");
        return false;
    }
    assert!(number(&forecast["next_release_in_seconds"]) < 3.0);
    assert_eq!(forecast["fills_first"], true);

    let metrics = Metrics::scrape(http);
    assert_eq!(metrics.sum("tailrace_disk_fills_first", &[]), 1.0);
    assert!(metrics.sum("tailrace_disk_full_in_seconds", &[("rate", "average")]) < said);
    assert_eq!(server.stderr().matches(WARNING).count(), 1);
    true
}

#[test]
fn broker_with_no_http_listener_warns_before_it_is_full() {
    let Some(volume) = Tmpfs::mount(48 << 20) else { return };
    let mut command = serve(&volume.path().join("data"), Backend::Epoll);
    let mut server = Server::spawn(command.arg("--override=tailrace.http.listener="));
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    for _ in 0..16 {
        client.produce(&topic, 0, of_size(512 << 10)).unwrap();
    }
    eventually("the broker warns", || server.stderr().contains(WARNING).then_some(()));
    let log = server.stderr();
    assert!(log.contains("which is too late") && !log.contains("metrics are at"), "{log}");
    client.produce(&topic, 0, of_size(512 << 10)).unwrap();
    server.stop();
}

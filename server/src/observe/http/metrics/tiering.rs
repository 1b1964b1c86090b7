//! The metrics of tiered storage.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_runtime::now_ms;
use tailrace_tiering::{Operation, Traffic};

use super::page::{Page, Value};
use super::survey::Survey;
use crate::observe::status::Phase;

pub fn figures(page: &mut Page, phase: &Phase, survey: &Survey) {
    let remote = phase.remote.as_ref();
    let lags = phase.upload_lags.as_ref().map(|it| it.borrow().clone()).unwrap_or_default();
    let sizes = survey.totals.iter().flat_map(|it| &it.topic_bytes);
    page.gauge("tailrace_topic_local_bytes", "The size of a topic's logs here.")
        .by("topic", sizes.map(|(topic, bytes)| (topic, *bytes)));
    page.gauge("tailrace_topic_remote_bytes", "What is remote of those led here.")
        .by("topic", lags.iter().map(|(topic, lag)| (topic, lag.remote_bytes)));
    page.gauge("tailrace_remote_upload_lag_bytes", "Sealed segments not yet uploaded.")
        .by("topic", lags.iter().map(|(topic, lag)| (topic, lag.size_bytes)));
    let age = |since_ms: i64| Duration::from_millis((now_ms() - since_ms).max(0).unsigned_abs());
    let ages = lags.iter().map(|(topic, lag)| (topic, lag.since_ms.map_or(Duration::ZERO, age)));
    page.gauge("tailrace_remote_upload_lag_seconds", "The age of the oldest of those.")
        .by("topic", ages);
    page.gauge("tailrace_remote_upload_queue", "How many there are.")
        .add(&[], lags.values().map(|it| it.segments).sum::<usize>());
    page.gauge("tailrace_remote_garbage_objects", "The cluster's objects that await deletion.")
        .add(&[], remote.map_or(0, |it| it.segments().garbage().len()));

    page.gauge("tailrace_remote_cache_bytes", "Downloaded records in memory.")
        .add(&[], remote.map_or(0, |it| it.cache_bytes()));
    traffic(page, remote.and_then(|it| it.traffic()));
}

fn traffic(page: &mut Page, traffic: Option<&Traffic>) {
    let each = || traffic.into_iter().flat_map(|it| Operation::ALL.map(|kind| (it, kind)));
    let help = "The time until the remote store began to answer.";
    let times = each().map(|(it, kind)| (kind.name(), Value::merged([&it.times[kind as usize]])));
    page.histogram("tailrace_remote_request_duration_seconds", help).by("operation", times);
    let errors = each().map(|(it, kind)| (kind.name(), it.errors[kind as usize].load(Relaxed)));
    page.counter("tailrace_remote_errors", "Requests to it that failed.").by("operation", errors);
    page.counter("tailrace_remote_kept_objects", "Deleted objects whose versions it keeps.")
        .add(&[], traffic.map_or(0, |it| it.kept_objects.load(Relaxed)));
    let moved = page.counter("tailrace_remote_bytes", "Bytes to and from it.");
    if let Some(Traffic { up_bytes, down_bytes, .. }) = traffic {
        moved.add(&[("direction", "up")], up_bytes.load(Relaxed));
        moved.add(&[("direction", "down")], down_bytes.load(Relaxed));
    }
}

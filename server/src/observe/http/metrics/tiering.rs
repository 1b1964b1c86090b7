//! The metrics of tiered storage.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_runtime::now_ms;
use tailrace_tiering::{Operation, TopicLag, Traffic};

use super::page::{Page, Value};
use super::survey::Survey;
use crate::observe::status::Phase;

pub fn figures(page: &mut Page, phase: &Phase, survey: &Survey) {
    let remote = phase.tiering.as_ref().map(|it| &it.remote);
    let lags = phase.tiering.as_ref().map(|it| it.lags.borrow().clone()).unwrap_or_default();
    let local = page.gauge("tailrace_topic_local_bytes", "The size of a topic's logs here.");
    for (topic, size_bytes) in survey.totals.iter().flat_map(|it| &it.topic_bytes) {
        local.add(&[("topic", topic)], *size_bytes);
    }
    let mut by_topic = |name, help, value: &dyn Fn(&TopicLag) -> Value| {
        let gauge = page.gauge(name, help);
        lags.iter().for_each(|(topic, lag)| _ = gauge.add(&[("topic", topic)], value(lag)));
    };
    by_topic("tailrace_topic_remote_bytes", "What is remote of those led here.", &|it| {
        it.remote_bytes.into()
    });
    by_topic("tailrace_remote_upload_lag_bytes", "Sealed segments not yet uploaded.", &|it| {
        it.size_bytes.into()
    });
    by_topic("tailrace_remote_upload_lag_seconds", "The age of the oldest of those.", &|it| {
        let age_ms = it.since_ms.map_or(0, |since_ms| now_ms() - since_ms);
        Duration::from_millis(age_ms.max(0).unsigned_abs()).into()
    });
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
    let times = page.histogram("tailrace_remote_request_duration_seconds", help);
    for (traffic, kind) in each() {
        times.add(&[("operation", kind.name())], Value::merged([&traffic.times[kind as usize]]));
    }
    let errors = page.counter("tailrace_remote_errors", "Requests to it that failed.");
    for (traffic, kind) in each() {
        errors.add(&[("operation", kind.name())], traffic.errors[kind as usize].load(Relaxed));
    }
    page.counter("tailrace_remote_kept_objects", "Deleted objects whose versions it keeps.")
        .add(&[], traffic.map_or(0, |it| it.kept_objects.load(Relaxed)));
    let moved = page.counter("tailrace_remote_bytes", "Bytes to and from it.");
    if let Some(Traffic { up_bytes, down_bytes, .. }) = traffic {
        moved.add(&[("direction", "up")], up_bytes.load(Relaxed));
        moved.add(&[("direction", "down")], down_bytes.load(Relaxed));
    }
}

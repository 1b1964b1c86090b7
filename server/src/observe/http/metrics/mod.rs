//! Names the broker's figures. `docs/reference/metrics.md` describes each, and a test keeps it in step.

mod cluster;
mod devices;
mod journals;
mod links;
mod page;
mod survey;
mod tiering;

use std::collections::BTreeMap;
use std::time::Instant;

use tailrace_coordinator::group::Lag;
use tailrace_runtime::{Counters, MemoryPool};

use self::page::{Page, Value};
use self::survey::Survey;
pub use self::survey::Surveyor;
use crate::budget::Budget;
use crate::observe::label::label;
use crate::observe::meters::{Meters, RequestKind, Stages, ThrottleKind};
use crate::observe::status::{Phase, Status};

pub fn scrape(status: &Status, phase: &Phase, survey: &Survey) -> Page {
    let mut page = Page::default();
    let counters = Vec::from_iter(phase.shards.iter().flat_map(|it| it.handle.counters()));
    requests(&mut page, &status.meters);
    traffic(&mut page, &counters);
    clients(&mut page, &status.meters);
    shards(&mut page, &counters, survey);
    memory(&mut page, phase.shards.as_ref().map_or(&[], |it| &it.budgets));
    groups(&mut page, survey);
    let help = "The age of the oldest open transaction in this broker's logs.";
    page.gauge("tailrace_oldest_open_transaction_seconds", help)
        .known(survey.totals.as_ref().map(|it| it.oldest_transaction));
    cluster::replication(&mut page, phase, survey);
    cluster::controller(&mut page, phase, &status.elections);
    tiering::figures(&mut page, phase, survey);
    links::figures(&mut page, phase);
    devices::directories(&mut page, &status.dirs);
    journals::figures(&mut page, phase);
    let has_forecast = devices::forecast(&mut page, status);
    devices::schedulers(&mut page, &status.dirs);
    page.gauge("tailrace_scrape_complete", "Whether every shard and coordinator answered in time.")
        .add(&[], survey.is_complete() && has_forecast);
    page
}

fn requests(page: &mut Page, meters: &Meters) {
    let help = "The time that a request spent in the broker.";
    let totals = page.histogram("tailrace_request_duration_seconds", help);
    for (kind, request) in RequestKind::NAMES.into_iter().enumerate() {
        let merged = Value::merged(meters.all_timings().map(|it| &it.totals()[kind]));
        totals.add(&[("request", request)], merged);
    }
    let help = "The time that a request spent in one stage.";
    let stages = page.histogram("tailrace_request_stage_duration_seconds", help);
    for (kind, request) in RequestKind::NAMES.into_iter().enumerate() {
        for (index, stage) in Stages::NAMES.into_iter().enumerate() {
            let merged = Value::merged(meters.all_timings().map(|it| &it.stages()[kind][index]));
            stages.add(&[("request", request), ("stage", stage)], merged);
        }
    }
    let help = "The time that a follower's fetch took, less its wait for records.";
    let service = page.histogram("tailrace_follower_fetch_service_seconds", help);
    for is_in_sync in [true, false] {
        let merged = Value::merged(meters.all_timings().map(|it| it.follower_service(is_in_sync)));
        service.add(&[("in_sync", &is_in_sync.to_string())], merged);
    }
    page.gauge("tailrace_connections", "Open client connections.")
        .add(&[], meters.connection_count());
}

fn traffic(page: &mut Page, counters: &[&Counters]) {
    let sum = |read: fn(&Counters) -> u64| counters.iter().map(|it| read(it)).sum::<u64>();
    page.counter("tailrace_appended_bytes", "Bytes appended to logs.")
        .add(&[], sum(|it| it.bytes_appended.get()));
    page.counter("tailrace_appended_batches", "Batches appended to logs.")
        .add(&[], sum(|it| it.batches_appended.get()));
    page.counter("tailrace_fetch_source_bytes", "Record bytes fetched, by where they were.")
        .add(&[("source", "memory")], sum(|it| it.memory_bytes.get()))
        .add(&[("source", "page_cache")], sum(|it| it.page_cache_bytes.get()))
        .add(&[("source", "disk")], sum(|it| it.disk_bytes.get()))
        .add(&[("source", "remote")], sum(|it| it.remote_bytes.get()));
    page.counter("tailrace_fetch_path_bytes", "Record bytes sent, by how they reached the socket.")
        .add(&[("path", "zero_copy")], sum(|it| it.zero_copy_bytes.get()))
        .add(&[("path", "copy")], sum(|it| it.copied_bytes.get()));
    page.counter("tailrace_scrubbed_bytes", "Bytes whose checksums the scrubber has checked.")
        .add(&[], sum(|it| it.scrubbed_bytes.get()));
    page.counter("tailrace_damaged_ranges", "Damaged ranges found in logs.")
        .add(&[], sum(|it| it.damaged_ranges.get()));
}

fn clients(page: &mut Page, meters: &Meters) {
    let (listed, others) = meters.clients.totals(Instant::now());
    let named = listed.iter().map(|((user, client_id), totals)| {
        (vec![("user", user.as_str()), ("client_id", client_id.as_str())], *totals)
    });
    // No client can choose the names of its labels.
    let all = Vec::from_iter(named.chain([(vec![("other", "true")], others)]));

    let cold = page.counter("tailrace_client_cold_bytes", "Bytes read from disk for a client.");
    all.iter().for_each(|(labels, totals)| _ = cold.add(labels, totals.cold_bytes));
    let help = "The time for which a quota held a client back.";
    let throttled = page.counter("tailrace_client_throttle_seconds", help);
    for (labels, totals) in &all {
        for kind in ThrottleKind::ALL {
            throttled.add(&[labels, &[("quota", kind.name())][..]].concat(), totals.throttle(kind));
        }
    }
}

fn shards(page: &mut Page, counters: &[&Counters], survey: &Survey) {
    let each = || counters.iter().map(|it| &it.turns).enumerate();
    page.counter("tailrace_shard_busy_seconds", "The time that a shard ran tasks.")
        .by("shard", each().map(|(shard, turns)| (shard, turns.busy())));
    let help = "The longest turn of a shard's loop in the last minute.";
    page.gauge("tailrace_shard_longest_stall_seconds", help)
        .by("shard", each().map(|(shard, turns)| (shard, turns.longest())));
    let hot = page.gauge("tailrace_hot_seconds", "How far back a reader needs no disk.");
    for (shard, spans) in survey.spans.iter().enumerate() {
        for (source, span) in ["memory", "page_cache"].into_iter().zip(spans) {
            if let Some(span) = span {
                hot.add(&[("shard", &shard.to_string()), ("source", source)], *span);
            }
        }
    }
}

type PoolOf = fn(&Budget) -> &MemoryPool;

const POOLS: &[(&str, PoolOf)] = &[
    ("large_requests", |it| &it.large_requests),
    ("small_appends", |it| &it.small_appends),
    ("fetch_requests", |it| &it.fetch_requests),
    ("control", |it| &it.control),
    ("admin_requests", |it| &it.admin_requests),
    ("produce_work", |it| &it.produce_work),
    ("fetch_work", |it| &it.fetch_work),
    ("client_work", |it| &it.client_work),
    ("admin_work", |it| &it.admin_work),
    ("sessions", |it| &it.sessions),
    ("rewrites", |it| &it.rewrites),
    ("responses", |it| &it.responses),
    ("tail", |it| &it.logs.tail),
];

fn memory(page: &mut Page, budgets: &[Budget]) {
    let sum = |read: &dyn Fn(&Budget) -> usize| budgets.iter().map(read).sum::<usize>();
    let used = page.gauge("tailrace_memory_used_bytes", "Memory in use, by pool.");
    used.by("pool", POOLS.iter().map(|(name, pool)| (name, sum(&|it| pool(it).used_bytes()))));
    used.add(&[("pool", "cold")], sum(&|it| it.logs.cold.used_bytes()));
    let capacity = page.gauge("tailrace_memory_capacity_bytes", "A pool's part of the budget.");
    let capacity_of = |pool: PoolOf| sum(&|it| pool(it).capacity_bytes());
    capacity.by("pool", POOLS.iter().map(|&(name, pool)| (name, capacity_of(pool))));
    capacity.add(&[("pool", "cold")], sum(&|it| it.logs.cold.capacity_bytes()));
    capacity.add(&[("pool", "index")], sum(&|it| it.logs.index_bytes));

    page.gauge("process_resident_memory_bytes", "The process's resident memory.")
        .known(resident_bytes());
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

fn groups(page: &mut Page, survey: &Survey) {
    // Two names can have one label, and a series must not appear twice.
    let mut by_label = BTreeMap::<_, &Lag>::new();
    for lag in survey.lags.iter().flat_map(|it| &it.largest) {
        let worst = by_label.entry((label(&lag.group), &*lag.topic)).or_insert(lag);
        *worst = std::cmp::min_by(*worst, lag, |a, b| a.worst_first(b));
    }
    let help = "Records after a group's committed offsets in a topic.";
    let lags = page.gauge("tailrace_group_lag_records", help);
    for ((group, topic), lag) in &by_label {
        if let Some(records) = lag.records() {
            lags.add(&[("group", group), ("topic", topic)], records);
        }
    }
    let help = "Partitions whose leader did not answer, so that the lag is not given.";
    let unknown = page.gauge("tailrace_group_lag_unknown_partitions", help);
    for ((group, topic), lag) in &by_label {
        unknown.add(&[("group", group), ("topic", topic)], lag.unknown_partitions);
    }
    page.gauge("tailrace_group_lags_omitted", "Pairs of group and topic that are not listed.")
        .add(&[], survey.lags.as_ref().map_or(0, |it| it.omitted));
}

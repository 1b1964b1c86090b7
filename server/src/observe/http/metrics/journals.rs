//! The metrics of the journals.

use tailrace_engine::local::JournalStats;

use super::page::{Family, Page, Value};
use crate::observe::status::Phase;

type Figure = fn(&JournalStats) -> u64;

pub fn figures(page: &mut Page, phase: &Phase) {
    let dirs = phase.journals();
    let totals = |figure: Figure| {
        dirs.iter().map(move |(dir, shards)| (dir, shards.iter().copied().map(figure).sum::<u64>()))
    };
    let times = |shards: &[&JournalStats]| Value::merged(shards.iter().map(|it| &it.write_times));
    let help = "The time that a durable write to a journal took.";
    page.histogram("tailrace_journal_write_duration_seconds", help)
        .by("dir", dirs.iter().map(|(dir, shards)| (dir, times(shards))));
    page.counter("tailrace_journal_appends", "The appends in those writes.")
        .by("dir", totals(|it| it.appends.get()));
    page.counter("tailrace_journal_appended_bytes", "The size of their batches.")
        .by("dir", totals(|it| it.appended_bytes.get()));
    page.counter("tailrace_journal_written_bytes", "All that was written to the journals' files.")
        .by("dir", totals(|it| it.written_bytes.get()));
    page.gauge("tailrace_journal_unwritten_bytes", "Memory that holds what the segments lack.")
        .by("dir", totals(JournalStats::unwritten_bytes));
    page.gauge("tailrace_journal_size_bytes", "The size of the journals' files.")
        .by("dir", totals(|it| it.size_bytes.get()));

    let by_shard = |family: &mut Family, figure: Figure| {
        for (dir, shards) in &dirs {
            for (shard, stats) in shards.iter().enumerate() {
                family.add(&[("dir", dir), ("shard", &shard.to_string())], figure(stats));
            }
        }
    };
    let help = "How much of a journal holds what its segments have not synced.";
    by_shard(page.gauge("tailrace_journal_used_bytes", help), |it| it.used_bytes.get());
    let help = "The most that a journal grows to.";
    by_shard(page.gauge("tailrace_journal_capacity_bytes", help), |it| it.max_bytes.get());
}

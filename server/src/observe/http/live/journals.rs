//! The journals' figures in the report, which `tailrace doctor` shows.

use tailrace_engine::local::JournalStats;
use tailrace_report::status::Journal;

use super::reading::Buckets;
use crate::observe::status::Phase;

pub fn by_dir(phase: &Phase) -> Vec<Journal> {
    let fullness =
        |it: &&JournalStats| it.used_bytes.get() as f32 / it.max_bytes.get().max(1) as f32;
    let journal = |(dir, shards): (String, Vec<&JournalStats>)| {
        let times = Buckets::of(shards.iter().map(|it| &it.write_times));
        Journal {
            dir,
            writes: shards.iter().map(|it| it.writes.get()).sum(),
            appends: shards.iter().map(|it| it.appends.get()).sum(),
            p50_seconds: times.quantile(0.5),
            p99_seconds: times.quantile(0.99),
            fullness: shards.iter().map(fullness).fold(0.0, f32::max),
            unwritten_bytes: shards.iter().map(|it| it.unwritten_bytes()).sum(),
        }
    };
    phase.journals().into_iter().map(journal).collect()
}

/// Each byte goes to a segment once, and the journals' writes come on top of that.
pub fn written_per_appended(phase: &Phase) -> Option<f32> {
    let counters = phase.shards.iter().flat_map(|it| it.handle.counters());
    let appended_bytes: u64 = counters.map(|it| it.bytes_appended.get()).sum();
    let journals = phase.journals().into_values().flatten();
    let journal_bytes: u64 = journals.map(|it| it.written_bytes.get()).sum();
    (appended_bytes > 0).then(|| 1.0 + journal_bytes as f32 / appended_bytes as f32)
}

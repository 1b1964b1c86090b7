//! Turns what the shards hold into the model's terms, and remembers what was appended when.

use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use tailrace_engine::local::{Extent, Footprint};
use tailrace_metadata::{PartitionKey, TopicId};
use tailrace_report::disk::Volume;

use super::DAY;
use super::course::{Checks, Segment};
use super::rates::{Pace, Past, Trace, busiest};
use crate::catalog::Catalog;
use crate::log_dirs::LogDirs;
use crate::partition::Holdings;

/// A segment that is past local retention, and was written this long ago, should have been uploaded.
const UPLOAD_WITHIN: f64 = 900.0;

/// The broker at one moment, with everything that a what-if leaves alone worked out.
pub struct Survey {
    pub catalog: Catalog,
    pub checks: Checks,
    /// With their sizes only. `None` if it cannot be measured.
    pub volumes: Vec<Option<Volume>>,
    /// The directories that are on none of those.
    pub unmeasured: Vec<String>,
    pub logs: Vec<Log>,
}

pub struct Log {
    pub topic: TopicId,
    pub volume: usize,
    pub segments: Vec<Segment>,
    pub oldest: Option<f64>,
    pub average: f64,
    /// Its rate while its volume is at its busiest.
    pub peak: f64,
}

/// A log whose rates are not yet known.
struct Seen {
    log: Log,
    past: Past,
    pace: Option<Pace>,
    /// Whether it still has every record that it was given.
    is_whole: bool,
}

pub struct Surveyor {
    dirs: LogDirs,
    /// For each directory, the index of the first that is on its filesystem.
    volume_of: Vec<usize>,
    traces: Vec<Trace>,
    /// With what the log last said of its appends.
    paces: FxHashMap<PartitionKey, ((i64, u64), Pace)>,
}

impl Surveyor {
    /// It blocks.
    pub fn new(dirs: LogDirs) -> Surveyor {
        let ids = Vec::from_iter(dirs.iter().map(|dir| {
            dir.is_online().then(|| std::fs::metadata(&dir.path).ok().map(|it| it.dev())).flatten()
        }));
        let first_with = |index: usize| {
            ids.iter().position(|id| id.is_some() && *id == ids[index]).unwrap_or(index)
        };
        let volume_of = (0..dirs.len()).map(first_with).collect();
        let traces = dirs.iter().map(|_| Trace::default()).collect();
        Surveyor { dirs, volume_of, traces, paces: FxHashMap::default() }
    }

    /// `elapsed` is the time since the last survey.
    pub fn survey(
        &mut self,
        catalog: Catalog,
        shards: Vec<Holdings>,
        now_ms: i64,
        elapsed: f64,
    ) -> Survey {
        let next_check_ms = shards.iter().map(|it| it.next_check_ms).max().unwrap_or(now_ms);
        let every = catalog.settings.broker().retention_check_interval.as_secs_f64().max(0.001);
        let checks = Checks { next: relative(next_check_ms, now_ms).clamp(0.0, every), every };

        let tiered = catalog.entries().filter(|it| it.log.awaits_upload);
        let uploading = FxHashMap::from_iter(tiered.map(|it| (it.meta.id, &it.log)));
        let (earlier, mut appended) = (std::mem::take(&mut self.paces), vec![0; self.dirs.len()]);
        let mut seen = Vec::new();
        for (key, dir, footprint) in shards.into_iter().flat_map(|it| it.logs) {
            let (volume, Footprint { extents, is_trimmed, .. }) = (self.volume_of[dir], &footprint);
            let pace = footprint.appended.map(|(first_ms, total)| {
                let (mut pace, elapsed, bytes) = match earlier.get(&key) {
                    Some(&((since, known), pace)) if since == first_ms && known <= total => {
                        (pace, elapsed, total - known)
                    }
                    _ => (Pace::default(), (-relative(first_ms, now_ms)).max(0.0), total),
                };
                pace.advance(elapsed, bytes as f64);
                appended[volume] += bytes;
                self.paces.insert(key, ((first_ms, total), pace));
                pace
            });
            let mut segments = Vec::from_iter(extents.iter().map(|it| segment(it, now_ms)));
            if let Some(config) = uploading.get(&key.topic) {
                let mut later_bytes: u64 = extents.iter().map(|it| it.size_bytes).sum();
                for (segment, extent) in segments.iter_mut().zip(extents).take(extents.len() - 1) {
                    later_bytes -= extent.size_bytes;
                    let is_expired = config.retention_bytes.is_some_and(|it| later_bytes >= it)
                        || config.retention.is_some_and(|it| -segment.newest > it.as_secs_f64());
                    segment.is_stuck =
                        is_expired && !extent.is_uploaded && -segment.written > UPLOAD_WITHIN;
                }
            }
            let past = Past::of(&segments);
            let is_whole = !is_trimmed && !segments.iter().any(|it| it.is_clean);
            let (topic, oldest) = (key.topic, past.oldest);
            let log = Log { topic, volume, segments, oldest, average: 0.0, peak: 0.0 };
            seen.push(Seen { log, past, pace, is_whole });
        }
        for (trace, bytes) in self.traces.iter_mut().zip(appended) {
            trace.advance(elapsed, bytes as f64);
        }

        let (mut volumes, unmeasured) = self.measure();
        let spans = set_averages(&mut seen, volumes.len());
        for (index, volume) in volumes.iter_mut().enumerate() {
            volume.iter_mut().for_each(|it| it.observed_seconds = spans[index]);
            let logs = seen.iter_mut().filter(|it| it.log.volume == index).collect();
            set_peaks(logs, &self.traces[index], spans[index]);
        }
        let logs = seen.into_iter().map(|it| it.log).collect();
        Survey { catalog, checks, volumes, unmeasured, logs }
    }

    fn measure(&self) -> (Vec<Option<Volume>>, Vec<String>) {
        let (mut volumes, mut unmeasured) = (vec![None; self.dirs.len()], Vec::new());
        for (dir, &index) in self.dirs.iter().zip(&self.volume_of) {
            let name = dir.path.to_string_lossy().into_owned();
            let Some(space) = dir.space().filter(|_| dir.is_online()) else {
                unmeasured.push(name);
                continue;
            };
            let volume: &mut Volume = volumes[index].get_or_insert_default();
            volume.dirs.push(name);
            (volume.size_bytes, volume.usable_bytes) = (space.total_bytes, space.usable_bytes);
            volume.reserve_bytes = volume.reserve_bytes.max(dir.disk.reserve_bytes());
        }
        (volumes, unmeasured)
    }
}

/// Returns how far back the rates of each volume reach.
fn set_averages(seen: &mut [Seen], volume_count: usize) -> Vec<f64> {
    // Producers fill one partition at a time, so a log that began late is not the faster for it.
    let mut topic_spans = FxHashMap::<TopicId, f64>::default();
    for Seen { log, past, .. } in seen.iter().filter(|it| it.is_whole) {
        let span = topic_spans.entry(log.topic).or_default();
        *span = span.max(past.span);
    }
    let mut spans = vec![0.0_f64; volume_count];
    for Seen { log, past, pace, is_whole } in seen {
        let knows_more = |pace: &Pace| past.is_stale || !*is_whole && past.span < pace.age.min(DAY);
        let span = if *is_whole { topic_spans[&log.topic] } else { past.span };
        let (average, span) = match pace.filter(knows_more) {
            Some(pace) => (pace.average(), pace.age.min(DAY)),
            None => (past.rate(span), span),
        };
        log.average = average;
        spans[log.volume] = spans[log.volume].max(if average > 0.0 { span } else { 0.0 });
    }
    spans
}

/// Shares out what a volume's peak adds to its average, most of it to the logs that are busy now.
fn set_peaks(mut logs: Vec<&mut Seen>, trace: &Trace, span: f64) {
    let weight = |it: &Seen| it.log.average.max(it.pace.map_or(0.0, |it| it.lately()));
    let peak = busiest(logs.iter().map(|it| &it.past), span).max(trace.peak(span));
    let excess = (peak - logs.iter().map(|it| it.log.average).sum::<f64>()).max(0.0);
    let weights = logs.iter().map(|it| weight(it)).sum::<f64>().max(f64::MIN_POSITIVE);
    for seen in &mut logs {
        seen.log.peak = seen.log.average + excess * (weight(seen) / weights);
    }
}

fn segment(extent: &Extent, now_ms: i64) -> Segment {
    Segment {
        bytes: extent.size_bytes as f64,
        offsets: extent.offsets as f64,
        first: extent.first_ms.map(|it| relative(it, now_ms)),
        newest: relative(extent.newest_ms, now_ms),
        opened: relative(extent.opened_ms, now_ms),
        written: relative(extent.written_ms, now_ms),
        is_clean: extent.is_clean,
        is_stuck: false,
    }
}

fn relative(time_ms: i64, now_ms: i64) -> f64 {
    time_ms.saturating_sub(now_ms) as f64 / 1e3
}

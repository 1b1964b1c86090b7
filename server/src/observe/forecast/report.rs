//! Runs the model over a survey.

use rustc_hash::FxHashMap;
use tailrace_engine::LogConfig;
use tailrace_metadata::TopicId;
use tailrace_report::disk::{Report, Topic};

use super::course::{Compaction, Course, Policy, course};
use super::survey::{Log, Survey};
use super::{HOUR, NEVER, volume};

/// Segments are never larger, whatever the setting.
const MAX_SEGMENT_BYTES: u64 = i32::MAX as u64;

/// `supposed` has the settings that stand in for those in force. Every rate is `growth` times its own.
pub fn report(survey: &Survey, supposed: &FxHashMap<TopicId, LogConfig>, growth: f64) -> Report {
    let mut logs = FxHashMap::<_, Vec<_>>::default();
    survey.logs.iter().for_each(|log| logs.entry(log.topic).or_default().push(log));
    let mut courses = vec![(Vec::new(), Vec::new()); survey.volumes.len()];
    let mut report = Report::default();

    for entry in survey.catalog.entries() {
        let (replicas, id) = (entry.replicas().count(), &entry.meta.id);
        if replicas == 0 {
            continue;
        }
        let config = supposed.get(id).unwrap_or(&entry.log);
        let policy = policy(config);
        let mut topic = Topic {
            name: entry.meta.name.clone(),
            replicas,
            retention_ms: config.retention.map(|it| it.as_millis() as u64),
            retention_bytes: config.retention_bytes,
            is_compacted: config.compaction.is_some(),
            is_tiered: config.awaits_upload,
            ..Topic::default()
        };
        let empty = course(&[], &policy, 0.0, survey.checks);
        let (mut steady_bytes, mut largest) = (empty.steady_bytes, (0.0, empty.limit));
        for log in logs.get(id).into_iter().flatten() {
            let at = |rate| course(&log.segments, &policy, rate * growth, survey.checks);
            let (average, peak) = (at(log.average), at(log.peak));
            count(&mut topic, log, &average);
            steady_bytes += average.steady_bytes;
            if average.steady_bytes >= largest.0 {
                largest = (average.steady_bytes, average.limit);
            }
            courses[log.volume].0.push(average);
            courses[log.volume].1.push(peak);
        }
        topic.steady_bytes = (steady_bytes < NEVER).then_some(steady_bytes as u64);
        topic.limited_by = largest.1;
        report.topics.push(topic);
    }
    report
        .topics
        .sort_unstable_by(|a, b| b.size_bytes.cmp(&a.size_bytes).then(a.name.cmp(&b.name)));

    for (sizes, (average, peak)) in survey.volumes.iter().zip(&courses) {
        report.volumes.extend(sizes.clone().map(|it| volume::forecast(it, average, peak)));
    }
    let observed = report.volumes.iter().map(|it| it.observed_seconds).fold(0.0, f64::max);
    if 0.0 < observed && observed < HOUR {
        report.notes.push(format!("The rates rest on only {} of writes.", volume::span(observed)));
    }
    let left_out = |dir| format!("{dir} is offline or cannot be measured, and is left out.");
    report.notes.extend(survey.unmeasured.iter().map(left_out));
    report
}

fn count(topic: &mut Topic, log: &Log, course: &Course) {
    topic.size_bytes += log.segments.iter().map(|it| it.bytes as u64).sum::<u64>();
    topic.average_bytes_per_second += course.rate;
    topic.held_seconds =
        log.oldest.map(f64::abs).into_iter().chain(topic.held_seconds).reduce(f64::max);
}

fn policy(config: &LogConfig) -> Policy {
    let compaction = config.compaction.as_ref().map(|it| Compaction {
        dirty_ratio: it.min_dirty_ratio,
        min_lag: it.min_lag.as_secs_f64(),
        max_lag: it.max_lag.map_or(NEVER, |it| it.as_secs_f64()),
    });
    Policy {
        retention: config.retention.map_or(NEVER, |it| it.as_secs_f64()),
        retention_bytes: config.retention_bytes.map_or(f64::INFINITY, |it| it as f64),
        roll: config.segment_span.as_secs_f64().min(compaction.map_or(NEVER, |it| it.max_lag)),
        segment_bytes: config.segment_bytes.min(MAX_SEGMENT_BYTES) as f64,
        compaction,
        awaits_upload: config.awaits_upload,
    }
}

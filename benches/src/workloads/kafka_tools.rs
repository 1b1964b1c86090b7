//! Kafka's own performance tools as the client, with the broker's cost read from outside as usual.
//!
//! Each run starts a JVM, so on few CPUs the tool is the limit, and only the cost is the broker's.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_kit::process::output_of;

use super::workload::{Tool, Workload};
use crate::load::{Plan, Producers, Topic, Traffic};
use crate::measure::{Meter, Sample, Subject, load_into_cache, warm_free_pages};

const MAX_FILL_TIME: Duration = Duration::from_secs(120);

/// A JVM with Kafka's jars, which logs only warnings.
pub fn java(jars: &Path) -> Command {
    let mut java = Command::new("java");
    java.arg("-cp").arg(jars.join("*")).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java
}

pub async fn run(
    tool: Tool,
    workload: &Workload,
    topic: &Topic,
    subject: &Subject,
) -> Result<Sample> {
    let record_bytes = workload.record_bytes as u64;
    let mut records = (workload.max_payload_bytes / record_bytes).max(1);
    let mut values = tempfile::NamedTempFile::new()?;
    let (file, size) = (values.path().display().to_string(), record_bytes.to_string());
    let (class, arguments) = match tool {
        Tool::Producer => {
            // Without a file it draws every byte anew, which takes most of its time.
            for _ in 0..64 {
                let line: String = (0..record_bytes).map(|_| fastrand::alphanumeric()).collect();
                writeln!(values, "{line}")?;
            }
            warm_free_pages(subject, workload.max_payload_bytes)?;
            ("ProducerPerformance", ["--throughput", "-1", "--payload-file", &file])
        }
        Tool::Consumer => {
            let producers =
                Producers::connect(topic, &workload.payload(), workload.producers).await?;
            let fill = Plan { duration: MAX_FILL_TIME, ..workload.plan() };
            let (filled, _) = producers.run(fill).await?;
            records = filled.payload_bytes / record_bytes;
            subject.await_segments(&topic.name, filled.appended_bytes);
            subject.data_dirs.iter().try_for_each(|dir| load_into_cache(dir, &topic.name))?;
            ("ConsumerPerformance", ["--timeout", "60000", "--group", &topic.name])
        }
        Tool::Latency => ("EndToEndLatency", ["--producer-acks", "all", "--record-size", &size]),
    };
    let jars = workload.kafka_jars.as_ref().context("Kafka's jars were not found")?;
    let leader = topic.leaders.keys().next().context("the topic has no leader")?;
    let mut java = java(jars);
    java.args(["-Xmx512M", "-Duser.language=en", &format!("org.apache.kafka.tools.{class}")]);
    java.args(["--bootstrap-server", &leader.host_and_port, "--topic", &topic.name]);
    java.args(["--num-records", &records.to_string()]).args(arguments);

    let meter = Meter::start(subject)?.writing(&topic.name);
    let output = output_of(&mut java)?;
    let payload_bytes = records * record_bytes;
    // The tool chooses its own batches, so their overhead of about 1% is not known.
    let appended_bytes = if tool == Tool::Consumer { 0 } else { payload_bytes };
    let traffic =
        Traffic { requests: records, payload_bytes, appended_bytes, ..Traffic::default() };
    // One thread of each tool does its I/O.
    let sample = meter.stop(&traffic, 1)?;
    let stored: i64 = topic.end_offsets().await?.values().sum();
    ensure!(stored as u64 == records, "the topic holds {stored} records of {records}");
    let (seconds, mean_ms) = read(tool, &output, records)
        .with_context(|| format!("{class} did not report {records} records:\n{output}"))?;
    Ok(Sample { seconds, mean_ms, ..sample })
}

/// The tool's own timing, which leaves out its start, and its mean latency.
fn read(tool: Tool, output: &str, records: u64) -> Option<(f64, Option<f64>)> {
    let number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let (records, mut lines) = (records as f64, output.lines().rev());
    match tool {
        Tool::Producer => {
            let parts: Vec<_> = lines.next()?.split(", ").map(number).collect();
            let [Some(sent), Some(rate), mean_ms, ..] = parts[..] else { return None };
            (sent == records).then_some((records / rate, mean_ms))
        }
        Tool::Consumer => {
            let (row, heading) = (lines.next()?, lines.next()?);
            let cells = || heading.split(", ").zip(row.split(", "));
            let cell = |name| number(cells().find(|cell| cell.0 == name)?.1);
            let is_whole = cell("data.consumed.in.nMsg")? == records;
            is_whole.then_some((cell("fetch.time.ms")? / 1000.0, None))
        }
        Tool::Latency => {
            let mean_ms = number(lines.find_map(|line| line.strip_prefix("Avg latency:"))?)?;
            Some((mean_ms * records / 1000.0, Some(mean_ms)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_summary_is_read_and_a_short_count_is_refused() {
        let produced = "500 records sent, 250.0 records/sec (0.24 MB/sec), 7.50 ms avg latency, 9.00 ms max latency.";
        assert_eq!(read(Tool::Producer, produced, 500), Some((2.0, Some(7.5))));
        assert_eq!(read(Tool::Producer, produced, 501), None);
        let consumed =
            "start.time, data.consumed.in.nMsg, fetch.time.ms\n2026-01-01 00:00:00:000, 500, 1500";
        assert_eq!(read(Tool::Consumer, consumed, 500), Some((1.5, None)));
        assert_eq!(read(Tool::Consumer, consumed, 501), None);
        let timed = "0\t50.1\nAvg latency: 0.5000 ms\nPercentiles: 50th = 0, 99th = 3, 99.9th = 7";
        assert_eq!(read(Tool::Latency, timed, 500), Some((0.25, Some(0.5))));
    }
}

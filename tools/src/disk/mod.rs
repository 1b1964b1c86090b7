//! `tailrace disk`: one broker's forecast, from its HTTP listener.

use std::io::{self, Write};
use std::process::ExitCode;

use tailrace_report::disk::{Limit, Report, Topic, Volume};

use crate::http::Listener;
use crate::output::{Table, plain, write_json};
use crate::units::{bytes, setting_value, time};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listener: Listener,
    /// Suppose that everything is written this many times as fast
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    growth: Option<f64>,
    /// Suppose this setting, and change nothing: retention.ms=3d for every topic, or
    /// log.retention.ms=3d for those that have none of their own
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<String>,
    /// Suppose the topic keys of --set for this topic only
    #[arg(long, value_name = "NAME", requires = "set")]
    topic: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn setting(text: &str) -> Result<String, String> {
    let (key, value) = text.split_once('=').ok_or("it takes the form retention.ms=3d")?;
    Ok(format!("{}={}", key.trim(), setting_value(key.trim(), value.trim())?))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let growth = args.growth.map(|it| it.to_string());
    let mut query = Vec::from_iter(growth.as_deref().map(|it| ("growth", it)));
    query.extend(args.set.iter().map(|it| ("set", it.as_str())));
    query.extend(args.topic.iter().map(|it| ("topic", it.as_str())));
    let report: Report = args.listener.get("/disk.json", &query)?;
    let mut out = io::stdout().lock();
    if args.json { write_json(out, &report) } else { write_report(&mut out, &report) }?;
    Ok(ExitCode::SUCCESS)
}

fn write_report(out: &mut impl Write, report: &Report) -> io::Result<()> {
    report.volumes.iter().try_for_each(|it| write_volume(out, it))?;
    let mut table = Table::new(&[
        "TOPIC",
        "REPLICAS",
        "SIZE",
        "RATE",
        "RETENTION",
        "HELD",
        "STEADY SIZE",
        "LIMITED BY",
    ]);
    report.topics.iter().for_each(|it| table.row(cells(it)));
    if report.topics.is_empty() {
        writeln!(out, "This broker holds no topic.")?;
    } else {
        table.write(&mut *out)?;
    }
    if !report.notes.is_empty() {
        writeln!(out)?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "{}", plain(note)))
}

fn write_volume(out: &mut impl Write, volume: &Volume) -> io::Result<()> {
    let size = |count: u64| bytes(count as f64);
    let full = |rate: f64, seconds: Option<f64>| match seconds {
        Some(0.0) => format!("{}, full now", daily(rate)),
        Some(seconds) => format!("{}, full in {}", daily(rate), time(seconds)),
        None => format!("{}, never full", daily(rate)),
    };
    let used = size(volume.size_bytes.saturating_sub(volume.usable_bytes));
    let (all, reserve) = (size(volume.size_bytes), size(volume.reserve_bytes));
    let room = size(volume.usable_bytes.saturating_sub(volume.reserve_bytes));
    let release = volume.next_release_in_seconds.map_or("none".into(), |seconds| {
        format!("{} in {}", size(volume.next_release_bytes), time(seconds))
    });
    writeln!(out, "{}", plain(&volume.dirs.join(", ")))?;
    for (name, value) in [
        ("Used", format!("{used} of {all}, with {room} left above a reserve of {reserve}")),
        ("Average", full(volume.average_bytes_per_second, volume.full_in_seconds)),
        ("Peak", full(volume.peak_bytes_per_second, volume.full_at_peak_in_seconds)),
        ("Next release", release),
        (if volume.fills_first { "WARNING" } else { "OK" }, plain(&volume.summary).into_owned()),
    ] {
        writeln!(out, "  {name:14}{value}")?;
    }
    writeln!(out)
}

fn cells(topic: &Topic) -> [String; 8] {
    let limits = [
        topic.retention_ms.map(|it| time(it as f64 / 1e3)),
        topic.retention_bytes.map(|it| format!("{} each", bytes(it as f64))),
        topic.is_compacted.then(|| "compact".to_owned()),
    ];
    let limits = limits.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"));
    let (steady, limit) = match topic.limited_by {
        Limit::Time => ("-", "time"),
        Limit::Size => ("-", "size"),
        Limit::Compaction => ("-", "compaction"),
        Limit::Unknown => ("unknown", "its keys, if they repeat"),
        Limit::Uploads => ("unbounded", "nothing: uploads are behind"),
        _ => ("unbounded", "nothing"),
    };
    [
        topic.name.clone(),
        topic.replicas.to_string(),
        bytes(topic.size_bytes as f64),
        daily(topic.average_bytes_per_second),
        limits.unwrap_or("forever".into()) + if topic.is_tiered { " (local)" } else { "" },
        topic.held_seconds.map_or("-".into(), time),
        topic.steady_bytes.map_or(steady.into(), |it| bytes(it as f64)),
        limit.into(),
    ]
}

fn daily(bytes_per_second: f64) -> String {
    format!("{}/day", bytes(bytes_per_second * 86_400.0))
}

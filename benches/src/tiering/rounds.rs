//! Repeats the course, each time on an empty store, and says under what conditions.

use anyhow::{Result, ensure};

use super::course::Course;
use super::figures::Results;
use super::report::{Report, verdicts};
use super::store::Store;
use crate::broker::{Launch, Tailrace, free_address};
use crate::cli::TieringArgs;
use crate::cpus::Cpus;
use crate::measure::{Hardware, ensure_space};

const FORMAT_VERSION: u32 = 1;
/// The user's settings win over these.
const SETTINGS: [&str; 3] = [
    // The read cache must be far smaller than the history.
    "tailrace.memory.bytes=268435456",
    "log.retention.check.interval.ms=1000",
    // The scrubber would read the history during the first quiet phase.
    "tailrace.scrub.bytes.per.second=0",
];
/// Room for this long of the live stream.
const LIVE_S: u64 = 120;

/// `all_cpus` are those that the program was allowed at its start.
pub async fn run(args: &TieringArgs, cpus: &Cpus, all_cpus: &Cpus) -> Result<Report> {
    ensure!(args.quiet < args.limit, "--quiet must be shorter than --limit");
    let settings = [&SETTINGS.map(String::from), &args.tailrace_override[..]].concat();
    let mut tailrace = Tailrace::locate(args.tailrace_bin.clone(), settings)?;
    let (broker, http_address) = (tailrace.version()?, free_address()?);
    tailrace.http_address = Some(http_address);
    let history_bytes = (args.segment_mib << 20) * args.segments as u64;
    let live_bytes = u64::from(args.live_rate) * 1_000_000 * LIVE_S;
    ensure_space(&args.work_dir, history_bytes + live_bytes, "--segments")?;
    let (mut results, mut description) = (Results::default(), String::new());
    for round in 1..=args.repeats {
        eprintln!("Run {round} of {}", args.repeats);
        // MinIO would keep an earlier run's deleted objects for minutes.
        let store = &Store::open(&args.store, all_cpus, history_bytes).await?;
        let (tailrace, results) = (&tailrace, &mut results);
        Course { args, cpus, tailrace, http_address, store, results }.run(round % 2 == 0).await?;
        description.clone_from(&store.description);
    }
    let generator_cpus = Cpus::allowed()?;
    Ok(Report {
        format_version: FORMAT_VERSION,
        command: std::env::args().collect::<Vec<_>>().join(" "),
        hardware: Hardware::describe(Some(&args.work_dir)),
        broker_cpus: cpus.to_string(),
        generator_cpus: generator_cpus.to_string(),
        broker,
        store: description,
        segments: args.segments,
        segment_mib: args.segment_mib,
        live_mb_per_s: args.live_rate,
        verdicts: verdicts(&results),
        results,
        warnings: warnings(args, cpus, &generator_cpus),
    })
}

fn warnings(args: &TieringArgs, cpus: &Cpus, generator_cpus: &Cpus) -> Vec<&'static str> {
    let is_full = args.repeats >= 3
        && args.segment_mib == 1024
        && args.live_rate == 20
        && args.tailrace_override.is_empty();
    let shares_cpus = generator_cpus.without(cpus).as_ref() != Some(generator_cpus);
    let conditions = [
        (cfg!(debug_assertions), "this is a debug build"),
        (shares_cpus, "the broker shares CPUs with the load generator"),
        (!is_full, "the targets are for 3 runs, 1 GiB segments, 20 MB/s and no override"),
    ];
    conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text).collect()
}

//! Gives the brokers turns. Only one runs at a time: Kafka is started once and paused between its
//! turns, so that it stays warm, and Tailrace is started afresh on its data for each.

use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tailrace_kit::seccomp::{Filter, SYS_CACHESTAT};

use super::bare;
use super::history::NOTE_FILE;
use super::options::{ColdStorm, Variant};
use super::targets::{BUDGET_MIB, REPLAY_RATE};
use super::trial::{BACKFILL_ID, Trial};
use crate::broker::{BrokerKind, Launch, temporary_dir};
use crate::experiments::experiment::Rig;
use crate::measure::Hardware;
use crate::report::{BARE_LOOP, Run, TAILRACE};

const BUDGET_SETTING: &str = "tailrace.memory.bytes=";
const KAFKA_SETTINGS: [&str; 2] = [
    // A paused broker must not be fenced by its own controller.
    "broker.session.timeout.ms=86400000",
    // With the default of 11, ten seconds' worth of a quota is let through before it first acts.
    "quota.window.num=2",
];

pub async fn run(args: &ColdStorm, rig: &mut Rig) -> Result<()> {
    let (launch, host) = (&args.launch, &args.launch.host);
    let sets_budget = host.tailrace_override.iter().any(|given| given.starts_with(BUDGET_SETTING));
    ensure!(!sets_budget, "cold-storm sets the memory budget itself");
    let temporary;
    let dir = if let Some(dir) = &args.keep {
        std::path::absolute(dir)?
    } else {
        temporary = temporary_dir(&host.work_dir)?;
        temporary.path().to_owned()
    };
    let shared = [&Variant::LATENCY[..], &[Variant::Idle, Variant::Handshakes]].concat();
    let shared = args.chosen(&shared);
    let (mut tailrace, mut kafka) = (None, None);
    if launch.brokers.contains(&BrokerKind::Tailrace) {
        let budget = format!("{BUDGET_SETTING}{}", BUDGET_MIB << 20);
        let launch = tailrace.insert(host.tailrace(&rig.cpus, &[&budget])?);
        rig.introduce(launch)?;
        // Writing the history is to count in no turn's peak RSS.
        if !dir.join(TAILRACE).join(NOTE_FILE).exists() {
            Trial::start(args, launch, &dir).await?;
        }
    }
    if launch.brokers.contains(&BrokerKind::Kafka) && !shared.is_empty() {
        let launch = launch.of(BrokerKind::Kafka, &rig.cpus, &KAFKA_SETTINGS)?;
        rig.introduce(&launch)?;
        let trial = kafka.insert(Trial::start(args, &launch, &dir).await?);
        if args.quota > 0 {
            let bytes_per_s = f64::from(args.quota) * 1e6;
            trial.broker.cluster.set_consumer_quota(BACKFILL_ID, bytes_per_s).await?;
        }
        eprintln!("Warming up Kafka");
        trial.warm_up().await?;
        trial.broker.confine_jit()?;
        trial.broker.signal(Signal::STOP)?;
    }
    ensure!(tailrace.is_some() || kafka.is_some(), "those variants run only on Tailrace");
    rig.report.hardware = Hardware::describe(Some(&dir));
    for _ in 0..args.repeats {
        if let Some(launch) = &tailrace {
            tailraces_turn(args, rig, launch, &dir, &shared).await?;
        }
        if let Some(trial) = &mut kafka {
            trial.broker.signal(Signal::CONT)?;
            turn(rig, trial, &shared).await?;
            trial.broker.signal(Signal::STOP)?;
        }
    }
    Ok(())
}

/// `shared` are the variants that both brokers run.
async fn tailraces_turn(
    args: &ColdStorm,
    rig: &mut Rig,
    launch: &Launch,
    dir: &Path,
    shared: &[Variant],
) -> Result<()> {
    let variants = [shared, &args.chosen(&[Variant::Fairness])].concat();
    if !variants.is_empty() {
        let trial = Trial::start(args, launch, dir).await?;
        trial.warm_up().await?;
        turn(rig, &trial, &variants).await?;
        drop(trial.broker);
        if variants.contains(&Variant::Idle) {
            let rate = bare::rate(&trial.history.logs, &rig.cpus, args.short_storm(), args.tls);
            let run = Run::of([(REPLAY_RATE, rate.await? / 1e6)]);
            rig.report.add(&Variant::Idle.to_string(), BARE_LOOP, run);
        }
    }
    for variant in args.chosen(&Variant::FOOTPRINT) {
        // The scrubber's reads could not be told from the tail's.
        let launch = launch.with(&["tailrace.scrub.bytes.per.second=0"]);
        let launch = match variant {
            Variant::FootprintEpoll => launch.with(&["tailrace.io.backend=epoll"]),
            // As before Linux 6.5.
            Variant::FootprintNoCachestat => {
                launch.adjusted(|serve| Filter::failing(SYS_CACHESTAT, libc::ENOSYS).bind(serve))
            }
            _ => launch,
        };
        let trial = Trial::start(args, &Launch { has_metrics: true, ..launch }, dir).await?;
        trial.measure(variant, &mut rig.report).await?;
    }
    Ok(())
}

async fn turn(rig: &mut Rig, trial: &Trial<'_>, variants: &[Variant]) -> Result<()> {
    for &variant in variants {
        trial.measure(variant, &mut rig.report).await?;
    }
    rig.note_strays(&trial.broker);
    trial.history.evict_and_settle().await
}

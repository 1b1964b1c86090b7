//! Gives the brokers turns. Only one runs at a time: Kafka is started once and paused between its
//! turns, so that it stays warm, and Tailrace is started afresh on its data for each.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tailrace_kit::seccomp::{Filter, SYS_CACHESTAT};

use super::bare;
use super::history::History;
use super::options::{ColdStorm, Variant};
use super::targets::{BUDGET_MIB, KAFKA_WITH_QUOTA, REPLAY_RATE, TAILRACE};
use super::trial::{BACKFILL_ID, Trial};
use crate::broker::{Broker, BrokerKind, Kafka, Launch, Listeners, Tailrace, temporary_dir};
use crate::experiments::experiment::Rig;
use crate::load::CLIENT_ID;
use crate::measure::Hardware;
use crate::report::{BARE_LOOP, Run};

const DEFAULT_WARM_UP_S: u64 = 80;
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
    let mut rounds = Rounds { args, rig, dir, shared: args.chosen(&shared) };
    let (mut tailrace, mut kafka) = (None, None);
    if launch.brokers.contains(&BrokerKind::Tailrace) {
        let located =
            tailrace.insert(host.tailrace(&[&format!("{BUDGET_SETTING}{}", BUDGET_MIB << 20)])?);
        rounds.rig.introduce(located)?;
        // Writing the history is to count in no turn's peak RSS.
        if !History::exists_in(&rounds.dir.join(TAILRACE)) {
            rounds.start(located, false).await?;
        }
    }
    if launch.brokers.contains(&BrokerKind::Kafka) && !rounds.shared.is_empty() {
        kafka = Some(rounds.start_kafka(&launch.kafka(&KAFKA_SETTINGS)?).await?);
    }
    ensure!(tailrace.is_some() || kafka.is_some(), "those variants run only on Tailrace");
    rounds.rig.report.hardware = Hardware::describe(Some(&rounds.dir));
    for _ in 0..args.repeats {
        if let Some(tailrace) = &tailrace {
            rounds.measure_tailrace(tailrace).await?;
        }
        if let Some((broker, history)) = &mut kafka {
            broker.signal(Signal::CONT)?;
            rounds.measure(broker, history, &rounds.shared.clone()).await?;
            broker.signal(Signal::STOP)?;
        }
    }
    Ok(())
}

struct Rounds<'a> {
    args: &'a ColdStorm,
    rig: &'a mut Rig,
    dir: PathBuf,
    /// The variants that both brokers run.
    shared: Vec<Variant>,
}

impl Rounds<'_> {
    async fn start(&self, launch: &dyn Launch, has_metrics: bool) -> Result<(Broker, History)> {
        let dir = self.dir.join(launch.kind().name());
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let listeners = Listeners { has_tls: self.args.tls, has_metrics };
        let mut broker = Broker::start_in(launch, &dir, &self.rig.cpus, listeners).await?;
        broker.use_tls(self.args.tls)?;
        broker.lend_cpus_to_jit()?;
        let history = History::load(&mut broker, &dir, self.args.history_mib).await;
        let history = history.map_err(|error| broker.explain(error, "to get its history"))?;
        Ok((broker, history))
    }

    async fn start_kafka(&mut self, kafka: &Kafka) -> Result<(Broker, History)> {
        self.rig.introduce(kafka)?;
        let (mut broker, history) = self.start(kafka, false).await?;
        if self.args.quota > 0 {
            let bytes_per_s = f64::from(self.args.quota) * 1e6;
            broker.cluster.set_consumer_quota(BACKFILL_ID, bytes_per_s).await?;
        }
        eprintln!("Warming up Kafka");
        self.warm_up(&broker, &history).await?;
        broker.confine_jit()?;
        broker.signal(Signal::STOP)?;
        Ok((broker, history))
    }

    async fn warm_up(&self, broker: &Broker, history: &History) -> Result<()> {
        let limit = self.args.launch.warm_up_limit(DEFAULT_WARM_UP_S);
        let outcome = Trial { args: self.args, broker, history }.warm_up(limit).await;
        outcome.map_err(|error| broker.explain(error, "to warm up"))
    }

    async fn measure_tailrace(&mut self, tailrace: &Tailrace) -> Result<()> {
        let args = self.args;
        let variants = [self.shared.clone(), args.chosen(&[Variant::Fairness])].concat();
        if !variants.is_empty() {
            let (broker, history) = self.start(tailrace, false).await?;
            self.warm_up(&broker, &history).await?;
            self.measure(&broker, &history, &variants).await?;
            drop(broker);
            if variants.contains(&Variant::Idle) {
                let rate =
                    bare::rate(&history, &self.rig.cpus, args.short_storm(), args.tls).await?;
                let run = Run::of([(REPLAY_RATE, rate / 1e6)]);
                self.rig.report.add(&Variant::Idle.to_string(), BARE_LOOP, run);
            }
        }
        for variant in args.chosen(&Variant::FOOTPRINT) {
            // The scrubber's reads could not be told from the tail's.
            let tailrace = tailrace.with(&["tailrace.scrub.bytes.per.second=0"]);
            let tailrace = match variant {
                Variant::FootprintEpoll => tailrace.with(&["tailrace.io.backend=epoll"]),
                // As before Linux 6.5.
                Variant::FootprintNoCachestat => tailrace
                    .adjusted(|serve| Filter::failing(SYS_CACHESTAT, libc::ENOSYS).bind(serve)),
                _ => tailrace,
            };
            let (broker, history) = &self.start(&tailrace, true).await?;
            let run = Trial { args, broker, history }.footprint(variant).await;
            let run = run.map_err(|error| broker.explain(error, &format!("in {variant}")))?;
            self.rig.report.add(&variant.to_string(), TAILRACE, run);
        }
        Ok(())
    }

    async fn measure(
        &mut self,
        broker: &Broker,
        history: &History,
        variants: &[Variant],
    ) -> Result<()> {
        let trial = Trial { args: self.args, broker, history };
        let has_quota = broker.kind == BrokerKind::Kafka && self.args.quota > 0;
        let client_ids: &[_] = if has_quota { &[CLIENT_ID, BACKFILL_ID] } else { &[CLIENT_ID] };
        for &variant in variants {
            let runs = match variant {
                Variant::Idle => trial.idle().await.map(|run| vec![run]),
                Variant::Handshakes => trial.handshakes().await.map(|run| vec![run]),
                Variant::Fairness => trial.fairness().await.map(|run| vec![run]),
                _ => trial.latency(variant, client_ids).await,
            };
            let runs = runs.map_err(|error| broker.explain(error, &format!("in {variant}")))?;
            for (name, run) in [broker.kind.name(), KAFKA_WITH_QUOTA].into_iter().zip(runs) {
                self.rig.report.add(&variant.to_string(), name, run);
            }
        }
        self.rig.note_strays(broker);
        history.evict_and_settle().await
    }
}

//! Gives the brokers turns. Only one runs at a time: Kafka is started once and paused between its
//! turns, so that it stays warm, and Tailrace is started afresh on its data for each.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::bare;
use super::figure::Figure;
use super::history::History;
use super::results::{Report, Results, Run, STEP_MS, Server};
use super::setup::Setup;
use super::text::progress_line;
use super::trial::{BACKFILL_ID, Trial};
use super::verdict::{BUDGET_MIB, verdicts};
use crate::broker::{Broker, Kafka, Launch, Tailrace, free_address};
use crate::cli::{BrokerKind, StormArgs, Variant};
use crate::cpus::Cpus;
use crate::load::{CLIENT_ID, TLS_TERMS};

const FORMAT_VERSION: u32 = 1;
const DEFAULT_WARM_UP_S: u64 = 80;
const BUDGET_SETTING: &str = "tailrace.memory.bytes=";
const KAFKA_SETTINGS: [&str; 2] = [
    // A paused broker must not be fenced by its own controller.
    "broker.session.timeout.ms=86400000",
    // With the default of 11, ten seconds' worth of a quota is let through before it first acts.
    "quota.window.num=2",
];

pub async fn run(args: &StormArgs, cpus: &Cpus) -> Result<Report> {
    let (launch, parent) = (&args.launch, &args.launch.work_dir);
    let sets_budget = |setting: &String| setting.starts_with(BUDGET_SETTING);
    ensure!(
        !launch.tailrace_override.iter().any(sets_budget),
        "cold-storm sets the memory budget itself"
    );
    ensure!(args.tls || args.chosen(&[Variant::Handshakes]).is_empty(), "handshakes needs --tls");
    let temporary;
    let dir = if let Some(dir) = &args.keep {
        std::path::absolute(dir)?
    } else {
        temporary = TempDir::with_prefix_in("tailrace-bench-", parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        temporary.path().to_owned()
    };
    let mut rounds =
        Rounds { args, cpus, dir, results: Results::default(), strays: BTreeSet::new() };
    let (mut tailrace, mut kafka, mut brokers) = (None, None, Vec::new());
    if launch.brokers.contains(&BrokerKind::Tailrace) {
        let mut located =
            Tailrace::locate(launch.tailrace_bin.clone(), launch.tailrace_override.clone())?;
        located.set(&format!("{BUDGET_SETTING}{}", BUDGET_MIB << 20));
        brokers.push(located.version()?);
        // Writing the history is to count in no turn's peak RSS.
        if !History::exists_in(&rounds.dir.join(located.name())) {
            rounds.start(&located).await?;
        }
        tailrace = Some(located);
    }
    if launch.brokers.contains(&BrokerKind::Kafka) && !rounds.shared_variants().is_empty() {
        let settings = [&KAFKA_SETTINGS.map(String::from), &launch.kafka_override[..]].concat();
        let located = Kafka::locate(launch.kafka_jars.clone(), settings)?;
        brokers.push(located.version()?);
        kafka = Some(rounds.start_kafka(&located).await?);
    }
    ensure!(!brokers.is_empty(), "those variants run only on Tailrace");
    for round in 1..=args.repeats {
        eprintln!("Run {round} of {}", args.repeats);
        if let Some(tailrace) = &tailrace {
            rounds.tailrace_turn(tailrace).await?;
        }
        if let Some((broker, history)) = &mut kafka {
            broker.set_paused(false)?;
            rounds.turn(Server::Kafka, broker, history, &rounds.shared_variants()).await?;
            broker.set_paused(true)?;
        }
    }
    rounds.report(brokers)
}

struct Rounds<'a> {
    args: &'a StormArgs,
    cpus: &'a Cpus,
    dir: PathBuf,
    results: Results,
    strays: BTreeSet<String>,
}

impl Rounds<'_> {
    /// Those that both brokers run.
    fn shared_variants(&self) -> Vec<Variant> {
        [
            self.args.chosen(&Variant::LATENCY),
            self.args.chosen(&[Variant::Idle, Variant::Handshakes]),
        ]
        .concat()
    }

    async fn start(&self, launch: &dyn Launch) -> Result<(Broker, History)> {
        let (dir, size_mib) = (self.dir.join(launch.name()), self.args.history_mib);
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let mut broker = Broker::start_in(launch, &dir, self.cpus, self.args.tls).await?;
        broker.use_tls(self.args.tls)?;
        // On few CPUs a JIT compiler takes minutes to get its turns, so until it is warm it borrows
        // the generator's.
        broker.confine_jit(&Cpus::allowed()?)?;
        let history = load_history(&mut broker, &dir, size_mib).await;
        let history = history.map_err(|error| broker.explain(error, "to get its history"))?;
        Ok((broker, history))
    }

    async fn start_kafka(&self, kafka: &Kafka) -> Result<(Broker, History)> {
        let (mut broker, history) = self.start(kafka).await?;
        if self.args.quota > 0 {
            broker
                .cluster
                .set_consumer_quota(BACKFILL_ID, f64::from(self.args.quota) * 1e6)
                .await?;
        }
        eprintln!("Warming up {}", broker.name);
        self.warm_up(&broker, &history).await?;
        broker.confine_jit(self.cpus)?;
        broker.set_paused(true)?;
        Ok((broker, history))
    }

    async fn warm_up(&self, broker: &Broker, history: &History) -> Result<()> {
        let limit = Duration::from_secs(self.args.launch.max_warm_up.unwrap_or(DEFAULT_WARM_UP_S));
        let outcome = Trial { args: self.args, broker, history }.warm_up(limit).await;
        outcome.map_err(|error| broker.explain(error, "to warm up"))
    }

    async fn tailrace_turn(&mut self, tailrace: &Tailrace) -> Result<()> {
        let variants = [self.shared_variants(), self.args.chosen(&[Variant::Fairness])].concat();
        if !variants.is_empty() {
            let (broker, history) = self.start(tailrace).await?;
            self.warm_up(&broker, &history).await?;
            self.turn(Server::Tailrace, &broker, &history, &variants).await?;
            drop(broker);
            if variants.contains(&Variant::Idle) {
                let rate =
                    bare::rate(&history, self.cpus, Trial::short(self.args), self.args.tls).await?;
                let figures = [(Figure::ReplayMbPerS, rate / 1e6)].into();
                self.add(Variant::Idle, Server::BareLoop, Run { figures, ..Run::default() });
            }
        }
        for variant in self.args.chosen(&Variant::FOOTPRINT) {
            let (mut tailrace, http_address) = (tailrace.clone(), free_address()?);
            tailrace.http_address = Some(http_address);
            tailrace.has_cachestat = variant != Variant::FootprintNoCachestat;
            // The scrubber's reads could not be told from the tail's.
            tailrace.set("tailrace.scrub.bytes.per.second=0");
            if variant == Variant::FootprintEpoll {
                tailrace.set("tailrace.io.backend=epoll");
            }
            let (broker, history) = &self.start(&tailrace).await?;
            let run =
                Trial { args: self.args, broker, history }.footprint(variant, http_address).await;
            let run = run.map_err(|error| broker.explain(error, &format!("in {variant}")))?;
            self.add(variant, Server::Tailrace, run);
        }
        Ok(())
    }

    async fn turn(
        &mut self,
        server: Server,
        broker: &Broker,
        history: &History,
        variants: &[Variant],
    ) -> Result<()> {
        let trial = Trial { args: self.args, broker, history };
        let has_quota = server == Server::Kafka && self.args.quota > 0;
        let client_ids: &[_] = if has_quota { &[CLIENT_ID, BACKFILL_ID] } else { &[CLIENT_ID] };
        for &variant in variants {
            let runs = match variant {
                Variant::Idle => trial.idle().await.map(|run| vec![run]),
                Variant::Handshakes => trial.handshakes().await.map(|run| vec![run]),
                Variant::Fairness => trial.fairness().await.map(|run| vec![run]),
                _ => trial.latency(variant, client_ids).await,
            };
            let runs = runs.map_err(|error| broker.explain(error, &format!("in {variant}")))?;
            for (server, run) in [server, Server::KafkaWithQuota].into_iter().zip(runs) {
                self.add(variant, server, run);
            }
        }
        let stray = |name| format!("{server}: thread {name} may run outside CPUs {}", self.cpus);
        self.strays.extend(broker.stray_threads().into_iter().map(stray));
        history.evict_and_settle().await
    }

    fn add(&mut self, variant: Variant, server: Server, run: Run) {
        eprintln!("{variant}, {server}: {}", progress_line(&run));
        self.results.add(variant, server, run);
    }

    fn report(self, brokers: Vec<String>) -> Result<Report> {
        let (args, generator_cpus) = (self.args, Cpus::allowed()?);
        let is_full = args.repeats >= 5
            && args.history_mib >= 8192
            && args.live_rate == 20
            && args.quiet.min(args.storm) >= Duration::from_secs(4)
            && args.launch.tailrace_override.is_empty();
        let shares_cpus = generator_cpus.without(self.cpus).as_ref() != Some(&generator_cpus);
        let conditions = [
            (cfg!(debug_assertions), "this is a debug build"),
            (shares_cpus, "the brokers share CPUs with the load generator"),
            (
                !is_full,
                "the targets are for 5 runs of 4 s, 8 GiB of history, 20 MB/s and no override",
            ),
        ];
        let conditions = conditions.into_iter().filter(|(holds, _)| *holds);
        let warnings = conditions.map(|(_, text)| text.to_owned());
        Ok(Report {
            setup: Setup::describe(FORMAT_VERSION, &self.dir, self.cpus, brokers)?,
            tls: args.tls.then_some(TLS_TERMS),
            history_mib: args.history_mib,
            live_mb_per_s: args.live_rate,
            quota_mb_per_s: args.quota,
            timeline_step_ms: STEP_MS,
            verdicts: verdicts(&self.results),
            warnings: warnings.chain(self.results.doubts()).chain(self.strays).collect(),
            results: self.results,
        })
    }
}

async fn load_history(broker: &mut Broker, dir: &Path, size_mib: u64) -> Result<History> {
    if !History::exists_in(dir) {
        History::write(broker, dir, size_mib).await?;
    }
    History::open(broker, dir, size_mib).await
}

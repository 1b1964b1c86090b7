//! One run: a new broker uploads a history and deletes its own copy, and after a restart that
//! empties its caches it serves that history from the store.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use super::figures::Figure::*;
use super::figures::{Figures, Phase, Results};
use super::history::History;
use super::report::progress_line;
use super::store::{Store, Tiered};
use super::window::{Window, on_idle_thread};
use crate::broker::{Broker, Tailrace, temporary_dir};
use crate::cli::TieringArgs;
use crate::cpus::Cpus;
use crate::load::{Probe, Scanners, Topic, TopicSpec};
use crate::measure::Subject;
use crate::storm::{SETTLING_TIME, evict_all, page};

const LIVE_PARTITIONS: i32 = 16;
const REQUESTS: &str = "tailrace_remote_request_duration_seconds_count";
const MOVED_BYTES: &str = "tailrace_remote_bytes_total";
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// A request is counted when it ends, so any that outlast a fetch get this long.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);
const SETTLES_FROM_BYTES: u64 = 256 << 20;

pub struct Course<'a> {
    pub args: &'a TieringArgs,
    pub cpus: &'a Cpus,
    pub tailrace: &'a Tailrace,
    pub http_address: SocketAddr,
    pub store: &'a Store,
    pub results: &'a mut Results,
}

impl Course<'_> {
    pub async fn run(&mut self, downloads_first: bool) -> Result<()> {
        let dir = temporary_dir(&self.args.work_dir)?;
        let launch = Tiered { tailrace: self.tailrace, bucket: &self.store.bucket };
        let mut broker = Broker::start_in(&launch, dir.path(), self.cpus, false).await?;
        let tiered = self.send_away(&mut broker).await;
        let (history, live) = tiered.map_err(|error| broker.explain(error, "to tier a topic"))?;
        drop(broker);
        let broker = Broker::start_in(&launch, dir.path(), self.cpus, false).await?;
        let read = self.read_back(&broker, history, &live.name, downloads_first).await;
        read.map_err(|error| broker.explain(error, "to serve a tiered topic"))
    }

    /// Also returns the live stream's topic.
    async fn send_away(&mut self, broker: &mut Broker) -> Result<(History, Topic)> {
        let history = History::write(broker, self.args).await?;
        let spec =
            TopicSpec { partitions: LIVE_PARTITIONS, replication_factor: 1, configs: [].into() };
        let live = broker.cluster.create_topic(&spec).await?;
        sync(broker)?;
        evict_all(&history.files).await?;
        settle(&history).await;
        self.quiet(Phase::QuietBeforeUpload, broker, &live).await?;

        let mut probe = Probe::connect(history.topic.clone()).await?;
        // The wait until the broker next looks for work would water down the p99.
        let begin = async {
            let requests = self.count(REQUESTS, "write").await?;
            broker.cluster.set_topic_config(&history.topic, "remote.storage.enable", true).await?;
            until(async || Ok(self.count(REQUESTS, "write").await? > requests)).await
        };
        let end_offset = history.sealed_end_offset;
        let upload = async {
            until(async || Ok(probe.last_tiered_offset().await? + 1 >= end_offset)).await?;
            Ok(history.sealed_bytes)
        };
        let figures = self.window(Phase::Upload, broker, &live)?.time(begin, upload).await;
        self.add(Phase::Upload, figures)?;

        broker.cluster.set_topic_config(&history.topic, "local.retention.bytes", 1).await?;
        let is_gone = async || {
            let has_files = history.files.iter().any(|file| file.exists());
            Ok(!has_files && probe.earliest_local_offset().await? >= end_offset)
        };
        timeout(self.args.limit, until(is_gone)).await.context("the local copy stays")??;
        Ok((history, live))
    }

    async fn read_back(
        &mut self,
        broker: &Broker,
        mut history: History,
        live: &str,
        downloads_first: bool,
    ) -> Result<()> {
        history.topic = Arc::new(broker.cluster.open_topic(&history.topic.name).await?);
        let live = broker.cluster.open_topic(live).await?;
        sync(broker)?;
        settle(&history).await;
        let figures = self.first_fetch(&history).await;
        self.add(Phase::FirstFetch, figures)?;
        self.quiet(Phase::QuietBeforeReplay, broker, &live).await?;
        for mut pair in
            [[Phase::Replay, Phase::Download], [Phase::ReplayAlone, Phase::DownloadAlone]]
        {
            pair.rotate_left(downloads_first.into());
            for phase in pair {
                let window = self.window(phase, broker, &live)?;
                let figures = match phase {
                    Phase::Replay | Phase::ReplayAlone => self.replay(&window, &history).await,
                    _ => self.download(&window, &history).await,
                };
                self.add(phase, figures)?;
            }
        }
        Ok(())
    }

    async fn quiet(&mut self, phase: Phase, broker: &Broker, live: &Topic) -> Result<()> {
        let rest = async {
            sleep(self.args.quiet).await;
            Ok(0)
        };
        let figures = self.window(phase, broker, live)?.time(ready(Ok(())), rest).await;
        self.add(phase, figures)
    }

    async fn first_fetch(&self, history: &History) -> Result<Figures> {
        let mut probe = Probe::connect(history.topic.clone()).await?;
        let (before, started) = (self.store_use().await?, Instant::now());
        let fetch = timeout(self.args.limit, probe.first_records(history.middle_offset));
        fetch.await.context("it outlasted --limit")??;
        let ms = started.elapsed().as_secs_f64() * 1e3;
        let (requests, bytes) = self.store_use_since(before).await?;
        ensure!(requests > 0.0, "{REQUESTS} counted no request");
        Ok([(Ms, ms), (StoreRequests, requests), (DownloadedMb, bytes / 1e6)].into())
    }

    async fn replay(&self, window: &Window<'_>, history: &History) -> Result<Figures> {
        let (topic, payload) = (history.topic.clone(), history.payload.clone());
        let (ledger, size_bytes) = (history.ledger.clone(), history.size_bytes);
        let replay = on_idle_thread(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                Scanners::connect(&topic, &payload, 1).await?.run(&ledger, None).await?;
                Ok(size_bytes)
            })
        });
        let before = self.store_use().await?;
        let mut figures = window.time(ready(Ok(())), replay).await?;
        let (requests, bytes) = self.store_use_since(before).await?;
        let percent = bytes * 100.0 / history.sealed_bytes as f64;
        figures.extend([(StoreRequests, requests), (DownloadedPercent, percent)]);
        Ok(figures)
    }

    async fn download(&self, window: &Window<'_>, history: &History) -> Result<Figures> {
        let (bucket, sealed_bytes) = (self.store.bucket.clone(), history.sealed_bytes);
        let keys = bucket.keys()?;
        let download = on_idle_thread(move || {
            let bytes = bucket.download(&keys)?;
            ensure!(bytes >= sealed_bytes, "the store has {bytes} of {sealed_bytes} bytes");
            Ok(bytes)
        });
        let mut figures = window.time(ready(Ok(())), download).await?;
        // It would leave out curl.
        figures.remove(&GeneratorCpuPercent);
        Ok(figures)
    }

    /// Syncs the disk, so that no phase pays for another's writes.
    fn window<'a>(&'a self, phase: Phase, broker: &Broker, live: &'a Topic) -> Result<Window<'a>> {
        sync(broker)?;
        let mut processes =
            vec![(BrokerCpuPercent, broker.pid()), (GeneratorCpuPercent, Pid::this())];
        processes.extend(self.store.pid().map(|pid| (StoreCpuPercent, pid)));
        Ok(Window { args: self.args, live: phase.has_live_stream().then_some(live), processes })
    }

    fn add(&mut self, phase: Phase, figures: Result<Figures>) -> Result<()> {
        let figures = figures.context(phase.label())?;
        eprintln!("{}: {}", phase.label(), progress_line(&figures));
        self.results.add(phase, figures);
        Ok(())
    }

    /// The broker's requests of every kind, and the bytes that it has downloaded.
    async fn store_use(&self) -> Result<(f64, f64)> {
        Ok((self.count(REQUESTS, "").await?, self.count(MOVED_BYTES, "\"down\"").await?))
    }

    async fn store_use_since(&self, before: (f64, f64)) -> Result<(f64, f64)> {
        sleep(STRAGGLER_TIME).await;
        let (requests, bytes) = self.store_use().await?;
        Ok((requests - before.0, bytes - before.1))
    }

    /// The sum of a metric's series whose labels hold `label`.
    async fn count(&self, metric: &str, label: &str) -> Result<f64> {
        let page = page(self.http_address).await.context("cannot read the broker's metrics")?;
        let series = page.lines().filter_map(|line| line.strip_prefix(metric)?.rsplit_once(' '));
        let chosen = series.filter(|(labels, _)| labels.contains(label));
        chosen.map(|(_, value)| Ok(value.parse::<f64>()?)).sum()
    }
}

fn sync(broker: &Broker) -> Result<()> {
    Subject { pids: Vec::new(), data_dir: Some(broker.data_dir.clone()) }.sync()
}

/// A virtual machine may take some seconds to hand freed pages and blocks back to its host.
async fn settle(history: &History) {
    if history.sealed_bytes > SETTLES_FROM_BYTES {
        sleep(SETTLING_TIME).await;
    }
}

/// The caller limits its time.
async fn until(mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    while !holds().await? {
        sleep(POLL_PAUSE).await;
    }
    Ok(())
}

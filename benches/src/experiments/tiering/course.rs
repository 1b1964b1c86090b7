//! One run: a new broker uploads a history and deletes its own copy, and after a restart that
//! empties its caches it serves that history from the store.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::getpid;
use tokio::time::{sleep, timeout};

use super::history::History;
use super::options::Tiering;
use super::store::Store;
use super::targets::*;
use super::window::Window;
use crate::broker::{Broker, Listeners, Tailrace, temporary_dir};
use crate::experiments::experiment::Rig;
use crate::load::{Probe, Scanners, Topic, TopicSpec, on_idle_thread};
use crate::measure::{evict_all, metric, settle};
use crate::report::Run;
use crate::wait::until;

const LIVE_PARTITIONS: i32 = 16;
const REQUESTS: &str = "tailrace_remote_request_duration_seconds_count";
const MOVED_BYTES: &str = "tailrace_remote_bytes_total";
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// A request is counted when it ends, so any that outlast a fetch get this long.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);

pub struct Course<'a> {
    pub args: &'a Tiering,
    pub store: &'a Store,
    pub rig: &'a mut Rig,
}

impl Course<'_> {
    pub async fn run(&mut self, tailrace: &Tailrace, downloads_first: bool) -> Result<()> {
        let dir = temporary_dir(&self.args.host.work_dir)?;
        let listeners = Listeners { has_tls: false, has_metrics: true };
        let mut broker = Broker::start_in(tailrace, dir.path(), &self.rig.cpus, listeners).await?;
        let tiered = self.send_away(&mut broker).await;
        let (history, live) = tiered.map_err(|error| broker.explain(error, "to tier a topic"))?;
        drop(broker);
        let broker = Broker::start_in(tailrace, dir.path(), &self.rig.cpus, listeners).await?;
        let read = self.read_back(&broker, history, &live.name, downloads_first).await;
        read.map_err(|error| broker.explain(error, "to serve a tiered topic"))
    }

    /// Also returns the live stream's topic.
    async fn send_away(&mut self, broker: &mut Broker) -> Result<(History, Topic)> {
        let history = History::write(broker, self.args).await?;
        let live = broker.cluster.create_topic(&TopicSpec::new(LIVE_PARTITIONS, 1, &[])).await?;
        broker.subject().sync()?;
        evict_all(&history.files).await?;
        settle(history.sealed_bytes).await;
        self.quiet(QUIET_BEFORE_UPLOAD, broker, &live).await?;

        let mut probe = Probe::connect(history.topic.clone()).await?;
        let (limit, end_offset) = (self.args.limit, history.sealed_end_offset);
        // The wait until the broker next looks for work would water down the p99.
        let begin = async {
            let requests = count(broker, REQUESTS, "write").await?;
            broker.cluster.set_topic_config(&history.topic, "remote.storage.enable", true).await?;
            let has_begun = async || Ok(count(broker, REQUESTS, "write").await? > requests);
            until("the upload begins", limit, POLL_PAUSE, has_begun).await
        };
        let upload = async {
            let is_done = async || Ok(probe.last_tiered_offset().await? + 1 >= end_offset);
            until("the upload ends", limit, POLL_PAUSE, is_done).await?;
            Ok(history.sealed_bytes)
        };
        let run = self.window(broker, Some(&live))?.time(begin, upload).await;
        self.add(UPLOAD, run)?;

        broker.cluster.set_topic_config(&history.topic, "local.retention.bytes", 1).await?;
        let is_gone = async || {
            let has_files = history.files.iter().any(|file| file.exists());
            Ok(!has_files && probe.earliest_local_offset().await? >= end_offset)
        };
        until("the local copy goes", limit, POLL_PAUSE, is_gone).await?;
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
        broker.subject().sync()?;
        settle(history.sealed_bytes).await;
        self.add(FIRST_FETCH, self.first_fetch(broker, &history).await)?;
        self.quiet(QUIET_BEFORE_REPLAY, broker, &live).await?;
        for (replay, download, live) in
            [(REPLAY, DOWNLOAD, Some(&live)), (REPLAY_ALONE, DOWNLOAD_ALONE, None)]
        {
            for is_download in [downloads_first, !downloads_first] {
                let window = self.window(broker, live)?;
                match is_download {
                    true => self.add(download, self.download(window, &history).await)?,
                    false => self.add(replay, replay_once(window, broker, &history).await)?,
                }
            }
        }
        Ok(())
    }

    async fn quiet(&mut self, phase: &'static str, broker: &Broker, live: &Topic) -> Result<()> {
        let rest = async {
            sleep(self.args.quiet).await;
            Ok(0)
        };
        let run = self.window(broker, Some(live))?.time(ready(Ok(())), rest).await;
        self.add(phase, run)
    }

    async fn first_fetch(&self, broker: &Broker, history: &History) -> Result<Run> {
        let mut probe = Probe::connect(history.topic.clone()).await?;
        let (before, started) = (StoreUse::of(broker).await?, Instant::now());
        let fetch = timeout(self.args.limit, probe.first_records(history.middle_offset));
        fetch.await.context("it outlasted --limit")??;
        let ms = started.elapsed().as_secs_f64() * 1e3;
        let StoreUse { requests, bytes } = before.growth(broker).await?;
        ensure!(requests > 0.0, "{REQUESTS} counted no request");
        Ok(Run::of([(MS, ms), (STORE_REQUESTS, requests), (DOWNLOADED_MB, bytes / 1e6)]))
    }

    async fn download(&self, mut window: Window<'_>, history: &History) -> Result<Run> {
        let (bucket, sealed_bytes) = (self.store.bucket.clone(), history.sealed_bytes);
        let keys = bucket.keys()?;
        let download = async move {
            let bytes = bucket.download(&keys)?;
            ensure!(bytes >= sealed_bytes, "the store has {bytes} of {sealed_bytes} bytes");
            Ok(bytes)
        };
        // It would leave out curl.
        window.processes.retain(|&(figure, _)| figure != GENERATOR_CPU);
        window.time(ready(Ok(())), async { on_idle_thread("download", download)?.await? }).await
    }

    /// Syncs the disk, so that no phase pays for another's writes.
    fn window<'b>(&self, broker: &Broker, live: Option<&'b Topic>) -> Result<Window<'b>>
    where
        Self: 'b,
    {
        broker.subject().sync()?;
        let mut processes = vec![(BROKER_CPU, broker.pid()), (GENERATOR_CPU, getpid())];
        processes.extend(self.store.pid().map(|pid| (STORE_CPU, pid)));
        Ok(Window { args: self.args, live, processes })
    }

    fn add(&mut self, phase: &'static str, run: Result<Run>) -> Result<()> {
        self.rig.report.add(phase, TAILRACE, run.context(phase)?);
        Ok(())
    }
}

async fn replay_once(window: Window<'_>, broker: &Broker, history: &History) -> Result<Run> {
    let (topic, payload) = (history.topic.clone(), history.payload.clone());
    let (acked, size_bytes) = (history.acked.clone(), history.size_bytes);
    let replay = async move {
        Scanners::connect(&topic, &payload, 1).await?.run(&acked, None).await?;
        Ok(size_bytes)
    };
    let before = StoreUse::of(broker).await?;
    let mut run =
        window.time(ready(Ok(())), async { on_idle_thread("replay", replay)?.await? }).await?;
    let StoreUse { requests, bytes } = before.growth(broker).await?;
    run.set(STORE_REQUESTS, requests);
    run.set(DOWNLOADED, bytes * 100.0 / history.sealed_bytes as f64);
    Ok(run)
}

/// The broker's requests of every kind, and the bytes that it has downloaded.
struct StoreUse {
    requests: f64,
    bytes: f64,
}

impl StoreUse {
    async fn of(broker: &Broker) -> Result<Self> {
        let requests = count(broker, REQUESTS, "").await?;
        Ok(Self { requests, bytes: count(broker, MOVED_BYTES, "\"down\"").await? })
    }

    async fn growth(self, broker: &Broker) -> Result<Self> {
        sleep(STRAGGLER_TIME).await;
        let now = Self::of(broker).await?;
        Ok(Self { requests: now.requests - self.requests, bytes: now.bytes - self.bytes })
    }
}

async fn count(broker: &Broker, name: &str, label: &str) -> Result<f64> {
    let address = broker.http_addresses().next().expect("it was started with metrics");
    Ok(metric(address, name, label).await?.unwrap_or(0.0))
}

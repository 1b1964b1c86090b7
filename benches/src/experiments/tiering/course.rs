//! One run: a new broker uploads a history and deletes its own copy, and after a restart that
//! empties its caches it serves that history from the store.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::getpid;
use tokio::time::{sleep, timeout};

use super::options::Tiering;
use super::store::Store;
use super::targets::*;
use crate::broker::{Broker, Launch, temporary_dir};
use crate::experiments::history::Log;
use crate::load::{
    Acknowledged, LEAD_IN, LiveStream, Payload, RECORDS_PER_BATCH, Scanners, Topic, TopicSpec,
    Written, now_ns, on_idle_thread, quantile_ms, write_history,
};
use crate::measure::{base_offset, evict_all, log_bytes, process_seconds, settle};
use crate::report::{Report, Run, TAILRACE};
use crate::wait::until;

// The timestamps that ask ListOffsets for these offsets.
const EARLIEST_LOCAL: i64 = -4;
const LAST_TIERED: i64 = -5;
const LIVE_PARTITIONS: i32 = 16;
const REQUESTS: &str = "tailrace_remote_request_duration_seconds_count";
const MOVED_BYTES: &str = "tailrace_remote_bytes_total";
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// A request is counted when it ends, so any that outlast a fetch get this long.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);

pub async fn run(
    args: &Tiering,
    store: &Store,
    report: &mut Report,
    launch: &Launch,
    downloads_first: bool,
) -> Result<()> {
    let dir = temporary_dir(&launch.parent_dir)?;
    let broker = Broker::start_in(launch, dir.path()).await?;
    let mut course = Course { args, store, report, broker, downloads_first };
    let tiered = course.send_away().await;
    let (history, live) =
        tiered.map_err(|error| course.broker.explain(error, "to tier a topic"))?;
    drop(course.broker);
    course.broker = Broker::start_in(launch, dir.path()).await?;
    let read = course.read_back(history, &live.name).await;
    read.map_err(|error| course.broker.explain(error, "to serve a tiered topic"))
}

/// The topic that is uploaded and replayed: one partition of full segments, and a few batches more
/// that seal the last. Nothing is added to it once it is written.
#[derive(Clone)]
struct History {
    topic: Arc<Topic>,
    payload: Arc<Payload>,
    acked: Arc<Acknowledged>,
    sealed: Log,
    sealed_bytes: u64,
    /// With the open segment.
    size_bytes: u64,
}

struct Course<'a> {
    args: &'a Tiering,
    store: &'a Store,
    report: &'a mut Report,
    broker: Broker,
    downloads_first: bool,
}

impl Course<'_> {
    async fn write(&mut self) -> Result<History> {
        let (segments, segment_bytes) = (self.args.segments, self.args.segment_mib << 20);
        let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
        let topic = self.broker.cluster.create_topic(&TopicSpec::new(1, 1, &configs)).await?;
        // The batches' own overhead, about 1%, spills into the open segment.
        let Written { payload, acked, appended_bytes } =
            write_history(&topic, 1, segment_bytes * segments as u64).await?;
        self.broker.subject().await_segments(&topic.name, appended_bytes);
        let sealed = Log::sealed(self.broker.data_dir(0), &topic.name, 0, None)?;
        let count = sealed.files.len();
        ensure!(count >= segments, "the history sealed {count} segments");
        Ok(History {
            size_bytes: log_bytes(self.broker.data_dir(0), &topic.name),
            sealed_bytes: sealed.size_bytes(),
            topic: Arc::new(topic),
            payload,
            acked: Arc::new(acked),
            sealed,
        })
    }

    /// Also returns the live stream's topic.
    async fn send_away(&mut self) -> Result<(History, Topic)> {
        let history = self.write().await?;
        let History { topic, sealed, sealed_bytes, .. } = &history;
        let spec = TopicSpec::new(LIVE_PARTITIONS, 1, &[]);
        let live = self.broker.cluster.create_topic(&spec).await?;
        self.broker.subject().sync()?;
        evict_all(&sealed.files).await?;
        settle(*sealed_bytes).await;
        self.add(QUIET_BEFORE_UPLOAD, self.quiet(&live).await)?;

        let (mut observer, limit) = (self.broker.observer(0).await?, self.args.limit);
        // The wait until the broker next looks for work would water down the p99.
        let begin = async {
            let requests = self.count(REQUESTS, "write").await?;
            self.broker.cluster.set_topic_config(topic, "remote.storage.enable", true).await?;
            let has_begun = async || Ok(self.count(REQUESTS, "write").await? > requests);
            until("the upload begins", limit, POLL_PAUSE, has_begun).await
        };
        let upload = async {
            let is_done =
                async || Ok(observer.offset(topic, LAST_TIERED).await? + 1 >= sealed.end_offset);
            until("the upload ends", limit, POLL_PAUSE, is_done).await.map(|()| *sealed_bytes)
        };
        let run = self.time(Some(&live), begin, upload).await;
        self.add(UPLOAD, run)?;

        self.broker.cluster.set_topic_config(topic, "local.retention.bytes", 1).await?;
        let is_gone = async || {
            let has_files = sealed.files.iter().any(|file| file.exists());
            Ok(!has_files && observer.offset(topic, EARLIEST_LOCAL).await? >= sealed.end_offset)
        };
        until("the local copy goes", limit, POLL_PAUSE, is_gone).await?;
        Ok((history, live))
    }

    async fn read_back(&mut self, mut history: History, live: &str) -> Result<()> {
        history.topic = Arc::new(self.broker.cluster.open_topic(&history.topic.name).await?);
        let live = self.broker.cluster.open_topic(live).await?;
        self.broker.subject().sync()?;
        settle(history.sealed_bytes).await;
        self.add(FIRST_FETCH, self.first_fetch(&history).await)?;
        self.add(QUIET_BEFORE_REPLAY, self.quiet(&live).await)?;
        for (replay, download, live) in
            [(REPLAY, DOWNLOAD, Some(&live)), (REPLAY_ALONE, DOWNLOAD_ALONE, None)]
        {
            for is_download in [self.downloads_first, !self.downloads_first] {
                match is_download {
                    true => self.add(download, self.download(live, history.sealed_bytes).await)?,
                    false => self.add(replay, self.replay(live, history.clone()).await)?,
                }
            }
        }
        Ok(())
    }

    async fn quiet(&self, live: &Topic) -> Result<Run> {
        let rest = async {
            sleep(self.args.live.quiet).await;
            Ok(0)
        };
        self.time(Some(live), ready(Ok(())), rest).await
    }

    /// From the start of a batch halfway through the first segment.
    async fn first_fetch(&self, History { topic, sealed, .. }: &History) -> Result<Run> {
        let end = sealed.files.get(1).and_then(|next| base_offset(next));
        let batch_records = RECORDS_PER_BATCH as i64;
        let offset = end.unwrap_or(sealed.end_offset) / 2 / batch_records * batch_records;
        let mut observer = self.broker.observer(0).await?;
        let (before, started) = (self.store_use().await?, Instant::now());
        let fetch = timeout(self.args.limit, observer.first_records(topic, offset));
        fetch.await.context("it outlasted --limit")??;
        let ms = started.elapsed().as_secs_f64() * 1e3;
        let StoreUse { requests, bytes } = self.store_use_since(before).await?;
        ensure!(requests > 0.0, "{REQUESTS} counted no request");
        Ok(Run::of([(MS, ms), (STORE_REQUESTS, requests), (DOWNLOADED_MB, bytes / 1e6)]))
    }

    async fn download(&self, live: Option<&Topic>, sealed_bytes: u64) -> Result<Run> {
        let bucket = self.store.bucket.clone();
        let keys = bucket.keys()?;
        let download = async move {
            let bytes = bucket.download(&keys)?;
            ensure!(bytes >= sealed_bytes, "the store has {bytes} of {sealed_bytes} bytes");
            Ok(bytes)
        };
        let download = async { on_idle_thread("download", download)?.await? };
        let mut run = self.time(live, ready(Ok(())), download).await?;
        // It leaves out curl.
        run.unset(GENERATOR_CPU);
        Ok(run)
    }

    async fn replay(&self, live: Option<&Topic>, history: History) -> Result<Run> {
        let History { topic, payload, acked, sealed_bytes, size_bytes, .. } = history;
        let replay = async move {
            Scanners::connect(&topic, &payload, 1).await?.run(&acked, None).await?;
            Ok(size_bytes)
        };
        let replay = async { on_idle_thread("replay", replay)?.await? };
        let before = self.store_use().await?;
        let mut run = self.time(live, ready(Ok(())), replay).await?;
        let StoreUse { requests, bytes } = self.store_use_since(before).await?;
        run.set(STORE_REQUESTS, requests);
        run.set(DOWNLOADED, bytes * 100.0 / sealed_bytes as f64);
        Ok(run)
    }

    /// Times `work`, which returns the bytes that it moved, beside any live stream. The window opens
    /// when `begin` is done. The disk is synced first, so that no phase pays for another's writes.
    async fn time(
        &self,
        live: Option<&Topic>,
        begin: impl Future<Output = Result<()>>,
        work: impl Future<Output = Result<u64>>,
    ) -> Result<Run> {
        self.broker.subject().sync()?;
        let mut stream = None;
        if let Some(topic) = live {
            stream = Some(LiveStream::start(topic, self.args.live.stream(), None).await?);
            sleep(LEAD_IN).await;
        }
        let pids = || [self.broker.pid(), getpid()].into_iter().chain(self.store.pid());
        let cpu_s = || pids().map(process_seconds).collect::<Result<Vec<_>>>();
        timeout(self.args.limit, begin).await.context("it did not begin within --limit")??;
        let (before, start_ns) = (cpu_s()?, now_ns());
        let bytes = timeout(self.args.limit, work).await.context("it outlasted --limit")??;
        let (window_ns, after) = (start_ns..now_ns(), cpu_s()?);
        let seconds = (window_ns.end - start_ns) as f64 / 1e9;

        let mut run = Run::default();
        if let Some(stream) = stream {
            let timings = stream.finish().await?;
            // A window in which no batch was due has no such figure.
            run.set(PRODUCE_P50, quantile_ms(&timings.produce, &window_ns, 0.5).ok());
            run.set(PRODUCE_P99, quantile_ms(&timings.produce, &window_ns, 0.99).ok());
            run.set(END_TO_END_P99, quantile_ms(&timings.end_to_end, &window_ns, 0.99).ok());
        }
        run.set(RATE, (bytes > 0).then(|| bytes as f64 / 1e6 / seconds));
        let spent_s = after.into_iter().zip(before).map(|(after_s, before_s)| after_s - before_s);
        for (figure, cpu_s) in [BROKER_CPU, GENERATOR_CPU, STORE_CPU].into_iter().zip(spent_s) {
            run.set(figure, cpu_s * 100.0 / seconds);
        }
        Ok(run)
    }

    fn add(&mut self, phase: &'static str, run: Result<Run>) -> Result<()> {
        self.report.add(phase, TAILRACE, run.context(phase)?);
        Ok(())
    }

    async fn store_use(&self) -> Result<StoreUse> {
        let requests = self.count(REQUESTS, "").await?;
        Ok(StoreUse { requests, bytes: self.count(MOVED_BYTES, "\"down\"").await? })
    }

    async fn store_use_since(&self, before: StoreUse) -> Result<StoreUse> {
        sleep(STRAGGLER_TIME).await;
        let now = self.store_use().await?;
        Ok(StoreUse { requests: now.requests - before.requests, bytes: now.bytes - before.bytes })
    }

    async fn count(&self, name: &str, label: &str) -> Result<f64> {
        Ok(self.broker.metric(name, label).await?.unwrap_or(0.0))
    }
}

/// The broker's requests of every kind, and the bytes that it has downloaded.
struct StoreUse {
    requests: f64,
    bytes: f64,
}

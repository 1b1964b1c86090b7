//! A client that reads old data as fast as it is given it. All its connections share one thread,
//! which gets only the CPU that the measuring clients leave.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_kit::requests;
use tailrace_protocol::client::encode_request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cluster::{PATIENCE, succeeded};
use super::idle::on_idle_thread;
use super::link::{Address, Stream};
use super::stream::RECORDS_PER_BATCH;
use super::walk::Walk;

const FETCH_MAX_BYTES: u64 = 50 * 1024 * 1024;
/// The Java consumer's default.
pub(super) const MAX_WAIT_MS: i32 = 500;
/// The last with fields of fixed width, and with nothing after the records.
const FETCH_VERSION: i16 = 11;

/// A range of one partition of a history.
#[derive(Debug, Clone)]
pub struct Part {
    pub leader: Address,
    pub topic: requests::Topic,
    pub partition: i32,
    pub offsets: Range<i64>,
    pub bytes_per_batch: u64,
}

/// What one connection reads.
#[derive(Debug, Clone)]
pub enum Source {
    /// Over and over.
    Fetch(Part),
    FetchOnce(Part),
    /// Logs of these sizes, which the peer sends unasked and with no framing, each from offset 0.
    Bare(Address, Vec<u64>),
}

#[derive(Debug, Default)]
struct Progress {
    bytes: AtomicU64,
    repeated_bytes: AtomicU64,
    is_ending: AtomicBool,
}

/// Record bytes received, with their batches' headers.
#[derive(Debug, Clone, Copy, Default)]
pub struct Received {
    pub bytes: u64,
    /// Those that came after a connection had been through all its data once.
    pub repeated_bytes: u64,
}

impl Received {
    pub fn plus(self, Self { bytes, repeated_bytes }: Self) -> Self {
        Self { bytes: self.bytes + bytes, repeated_bytes: self.repeated_bytes + repeated_bytes }
    }
}

/// Dropping it closes the connections.
pub struct Replay {
    progress: Arc<Progress>,
    cut: oneshot::Sender<()>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Replay {
    /// Opens a connection for each source.
    pub fn start(client_id: &'static str, sources: Vec<Source>) -> Result<Self> {
        let progress = Arc::<Progress>::default();
        let (cut, is_cut) = oneshot::channel();
        let reads = sources.into_iter().map(|source| read(client_id, source, progress.clone()));
        let reads = Vec::from_iter(reads);
        let reading = async {
            let mut tasks = JoinSet::from_iter(reads);
            while let Some(outcome) = tasks.join_next().await {
                outcome??;
            }
            Ok(())
        };
        let outcome = on_idle_thread("replay", async {
            tokio::select! {
                biased;
                outcome = reading => outcome,
                _ = is_cut => Ok(()),
            }
        })?;
        Ok(Self { progress, cut, outcome })
    }

    pub fn received(&self) -> Received {
        let Progress { bytes, repeated_bytes, .. } = &*self.progress;
        let repeated_bytes = repeated_bytes.load(Relaxed);
        Received { bytes: bytes.load(Relaxed), repeated_bytes }
    }

    /// Ends at once, or, to count all that a broker sent, after the fetches under way.
    pub async fn finish(mut self, completes_fetches: bool) -> Result<Received> {
        self.progress.is_ending.store(true, Relaxed);
        if !completes_fetches {
            // Replacing the sender drops it, which the thread sees.
            self.cut = oneshot::channel().0;
        }
        self.complete().await
    }

    /// Waits until every connection has ended.
    pub async fn complete(mut self) -> Result<Received> {
        (&mut self.outcome).await?.context("a replay failed")?;
        Ok(self.received())
    }
}

async fn read(client_id: &'static str, source: Source, progress: Arc<Progress>) -> Result<()> {
    let (Source::Fetch(Part { leader: address, .. })
    | Source::FetchOnce(Part { leader: address, .. })
    | Source::Bare(address, _)) = &source;
    let (stream, walk) = (address.stream().await?, Walk::default());
    let replayer = Replayer { client_id, stream, walk, progress, is_repeating: false };
    match source {
        Source::Fetch(part) => replayer.replay(&part, true).await,
        Source::FetchOnce(part) => replayer.replay(&part, false).await,
        Source::Bare(_, sizes) => replayer.take_logs(&sizes).await,
    }
}

struct Replayer {
    client_id: &'static str,
    stream: Stream,
    walk: Walk,
    progress: Arc<Progress>,
    is_repeating: bool,
}

impl Replayer {
    async fn replay(mut self, part: &Part, repeats: bool) -> Result<()> {
        let mut offset = part.offsets.start;
        // A single pass shares full CPUs with the brokers, and its caller limits its time.
        let patience = if repeats { PATIENCE } else { Duration::MAX };
        while !self.progress.is_ending.load(Relaxed) {
            let fetch = timeout(patience, self.fetch(part, offset)).await;
            let throttle = fetch.context("no answer in time").flatten().with_context(|| {
                format!("cannot fetch partition {} from offset {offset}", part.partition)
            })?;
            offset = self.walk.next_offset;
            if offset >= part.offsets.end {
                if !repeats {
                    break;
                }
                (offset, self.is_repeating) = (part.offsets.start, true);
            }
            if !throttle.is_zero() {
                sleep(throttle).await;
            }
        }
        Ok(())
    }

    /// Returns how long the broker asks it to wait.
    async fn fetch(&mut self, part: &Part, offset: i64) -> Result<Duration> {
        // What lies past the part is another connection's, or the live stream.
        let batches_left = ((part.offsets.end - offset) as u64).div_ceil(RECORDS_PER_BATCH);
        let max_bytes = FETCH_MAX_BYTES.min(batches_left * part.bytes_per_batch);
        let mut request = requests::fetch(&part.topic, [(part.partition, offset)])
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_max_bytes(FETCH_MAX_BYTES as i32);
        request.topics[0].partitions[0].partition_max_bytes = max_bytes as i32;
        let frame = encode_request(&request, FETCH_VERSION, 0, self.client_id.into())?;
        self.stream.write_all(&frame).await?;
        self.stream.flush().await?;
        let (throttle, record_bytes) = read_up_to_records(&mut self.stream).await?;
        self.take_batches(offset, record_bytes).await?;
        Ok(throttle)
    }

    async fn take_logs(mut self, sizes: &[u64]) -> Result<()> {
        while !self.progress.is_ending.load(Relaxed) {
            for &size_bytes in sizes {
                self.take_batches(0, size_bytes).await?;
            }
            self.is_repeating = true;
        }
        Ok(())
    }

    async fn take_batches(&mut self, offset: i64, mut left_bytes: u64) -> Result<()> {
        self.walk.seek(offset);
        while left_bytes > 0 {
            let buffered = self.stream.fill_buf().await?;
            ensure!(!buffered.is_empty(), "the peer closed the connection");
            let size_bytes = left_bytes.min(buffered.len() as u64);
            self.walk.feed(&buffered[..size_bytes as usize])?;
            self.stream.consume(size_bytes as usize);
            left_bytes -= size_bytes;
            self.progress.bytes.fetch_add(size_bytes, Relaxed);
            if self.is_repeating {
                self.progress.repeated_bytes.fetch_add(size_bytes, Relaxed);
            }
        }
        Ok(())
    }
}

/// The throttle time of a response for one partition, and the size of the records that follow.
async fn read_up_to_records(stream: &mut Stream) -> Result<(Duration, u64)> {
    let frame_bytes = stream.read_u32().await?;
    let mut frame = stream.take(frame_bytes.into());
    let _correlation_id = frame.read_i32().await?;
    let throttle = Duration::from_millis(frame.read_u32().await?.into());
    succeeded(frame.read_i16().await?)?;
    let _session_id = frame.read_i32().await?;
    let mut record_bytes = 0;
    // A throttled fetch is answered with no topic.
    if frame.read_i32().await? > 0 {
        let name_bytes = frame.read_u16().await?;
        // The name, the count of partitions and the partition's index.
        frame.read_exact(&mut vec![0; usize::from(name_bytes) + 8]).await?;
        succeeded(frame.read_i16().await?)?;
        // Three offsets, the count of aborted transactions and the preferred replica.
        frame.read_exact(&mut [0; 32]).await?;
        record_bytes = frame.read_i32().await?.max(0) as u64;
    }
    ensure!(frame.limit() == record_bytes, "the response is not one partition's records");
    Ok((throttle, record_bytes))
}

//! The task behind one partition of `__transaction_state`.
//!
//! It loads the log and then works in steps: take the waiting requests, write their records as one,
//! answer, and send the markers of what has been decided. After a failed write the log alone says
//! what happened, so the task loads it again.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator,
};
use tailrace_engine::batch::{HEADER_BYTES, Marker};
use tailrace_engine::{Batch, BatchBuilder, BatchError};
use tailrace_runtime::{LogLimit, now_ms};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::book::{Book, Context};
use super::host::Ending;
use super::markers::Markers;
use super::record;
use super::transaction::{State, Transaction};
use crate::codec::Text;
use crate::host::{LedPartition, StateLog};
use crate::job::{Job, QUEUE_JOBS, read_all, refusing};

/// What all of a broker's transactional ids may hold.
const MEMORY_BYTES: usize = 256 << 20;

/// Requests wait this long for a load, and this long for a write, before they are told to try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Deadlines are by the wall clock, which may be set forward.
const MAX_SLEEP_MS: i64 = 60_000;

/// What a broker's runners share.
pub struct Shared {
    pub markers: Markers,
    pub expiration_ms: i64,
    pub used_bytes: AtomicUsize,
    pub complaints: LogLimit,
}

type HeldAnswer = Box<dyn FnOnce(Result<(), ResponseError>) + Send>;

/// Where requests meet the book.
pub struct Desk {
    pub book: Book,
    pub context: Context,
    /// They go once the step's records are committed. Reads wait too, since they saw those.
    pub held: Vec<HeldAnswer>,
    /// The ids that are ending, and whether their markers are on their way. A channel closes once those are written.
    endings: HashMap<Text, (watch::Sender<()>, bool)>,
}

impl Desk {
    /// Closes once the id is no longer ending.
    pub fn ended(&mut self, id: &Text) -> watch::Receiver<()> {
        self.endings.entry(id.clone()).or_default().0.subscribe()
    }

    fn release(&mut self, written: Result<(), ResponseError>) {
        self.held.drain(..).for_each(|answer| answer(written));
    }
}

pub struct Runner {
    shared: Arc<Shared>,
    place: LedPartition,
    /// The runner stops when the senders are gone.
    jobs: mpsc::Receiver<Job<Desk>>,
    charged_bytes: usize,
}

impl Runner {
    pub fn new(
        shared: Arc<Shared>,
        place: LedPartition,
        jobs: mpsc::Receiver<Job<Desk>>,
    ) -> Runner {
        Runner { shared, place, jobs, charged_bytes: 0 }
    }

    pub async fn run(mut self) {
        while let Some(failure) = self.load_and_serve().await {
            if refusing(&mut self.jobs, CoordinatorNotAvailable, sleep(RETRY_PAUSE)).await.is_none()
            {
                break;
            }
            let index = self.place.key.index;
            self.shared
                .complaints
                .warn(format!("loading __transaction_state-{index} again: {failure}"));
        }
        self.charge(0);
    }

    /// Returns what failed, or `None` when it is time to stop.
    async fn load_and_serve(&mut self) -> Option<String> {
        let loaded = {
            let mut loading = pin!(load(&*self.place.log, self.shared.expiration_ms));
            match timeout(LOAD_PATIENCE, &mut loading).await {
                Ok(loaded) => loaded,
                Err(_) => refusing(&mut self.jobs, CoordinatorLoadInProgress, loading).await?,
            }
        };
        match loaded {
            Ok(book) => self.serve(book).await,
            Err(failure) => Some(failure),
        }
    }

    async fn serve(&mut self, book: Book) -> Option<String> {
        self.charge(book.size_bytes());
        let mut desk =
            Desk { book, context: self.context(), held: Vec::new(), endings: HashMap::new() };
        let (mut jobs, mut deliveries, mut delivered) =
            (Vec::<Job<Desk>>::new(), JoinSet::new(), Vec::new());
        let loaded = Vec::from_iter(desk.book.iter().map(|it| it.0.clone()));
        self.start_deliveries(&mut desk, &loaded, &mut deliveries);
        while !self.jobs.is_closed() {
            desk.context = self.context();
            for id in delivered.drain(..) {
                let Ok(id) = id else { return Some("sending markers failed".into()) };
                let _ = desk.book.change(&id, &mut desk.context, |it| {
                    Ok(it.as_mut().map(Transaction::complete))
                });
                // Those who waited come back in the next step.
                desk.endings.remove(&id);
            }
            jobs.drain(..).for_each(|job| job(Ok(&mut desk)));
            for id in desk.book.tick(&mut desk.context) {
                tracing::info!("aborting the transaction of {id:?}, which has timed out");
            }
            self.charge(desk.book.size_bytes());
            let changed = Vec::from_iter(desk.book.take_changed());
            if let Err(failure) = self.write(&mut desk, &changed).await? {
                desk.release(Err(NotCoordinator));
                return Some(failure);
            }
            desk.release(Ok(()));
            self.start_deliveries(&mut desk, &changed, &mut deliveries);

            let rest_ms =
                desk.book.wake_ms().map(|it| it.saturating_sub(now_ms()).clamp(0, MAX_SLEEP_MS));
            tokio::select! {
                _ = self.jobs.recv_many(&mut jobs, QUEUE_JOBS) => {}
                Some(id) = deliveries.join_next() => delivered.push(id),
                () = sleep(Duration::from_millis(rest_ms.unwrap_or(0).unsigned_abs())), if rest_ms.is_some() => {}
            }
            delivered.extend(std::iter::from_fn(|| deliveries.try_join_next()));
        }
        None
    }

    /// `None` if it is time to stop.
    async fn write(&mut self, desk: &mut Desk, changed: &[Text]) -> Option<Result<(), String>> {
        let batches = match pack(&desk.book, changed, desk.context) {
            Ok(batches) if !batches.is_empty() => batches,
            other => {
                return Some(
                    other.map(drop).map_err(|error| format!("cannot make a batch: {error}")),
                );
            }
        };
        let mut appending = pin!(self.place.log.append(batches));
        let written = match timeout(WRITE_TIMEOUT, &mut appending).await {
            Ok(written) => written,
            Err(_) => {
                desk.release(Err(CoordinatorNotAvailable));
                refusing(&mut self.jobs, CoordinatorNotAvailable, appending).await?
            }
        };
        Some(written.map_err(|code| format!("a write failed with {code}")))
    }

    /// For those of `ids` that are ending. That must be committed.
    fn start_deliveries(&self, desk: &mut Desk, ids: &[Text], deliveries: &mut JoinSet<Text>) {
        for (id, transaction) in ids.iter().filter_map(|id| Some((id.clone(), desk.book.get(id)?)))
        {
            let State::Ending { is_commit } = transaction.state else { continue };
            if std::mem::replace(&mut desk.endings.entry(id.clone()).or_default().1, true) {
                continue;
            }
            let Transaction { producer, raises_epoch, partitions, .. } = transaction.clone();
            let (producer_id, producer_epoch, coordinator_epoch) =
                (producer.id, producer.epoch, self.place.epoch.0);
            let (marker, shared) = (
                Marker { producer_id, producer_epoch, coordinator_epoch, is_commit },
                self.shared.clone(),
            );
            deliveries.spawn(async move {
                shared.markers.deliver(Ending { marker, raises_epoch }, partitions).await;
                id
            });
        }
    }

    fn context(&self) -> Context {
        let max_batch_bytes = self.place.log.max_batch_bytes();
        Context {
            now_ms: now_ms(),
            max_record_bytes: max_batch_bytes.saturating_sub(HEADER_BYTES),
            room_bytes: MEMORY_BYTES.saturating_sub(self.shared.used_bytes.load(Relaxed)),
        }
    }

    fn charge(&mut self, size_bytes: usize) {
        let change =
            size_bytes.wrapping_sub(std::mem::replace(&mut self.charged_bytes, size_bytes));
        if self.shared.used_bytes.fetch_add(change, Relaxed).wrapping_add(change)
            > MEMORY_BYTES / 10 * 9
        {
            let line = format!(
                "transactional ids hold 90% of their {MEMORY_BYTES} bytes; at the limit new ones are refused"
            );
            self.shared.complaints.warn(line);
        }
    }
}

/// The records of `ids`, in as few batches as hold them.
fn pack(book: &Book, ids: &[Text], context: Context) -> Result<Vec<Bytes>, BatchError> {
    /// No record needs more for its framing.
    const FRAMING_BYTES: usize = 32;
    let (mut batches, mut used_bytes) = (Vec::<BatchBuilder>::new(), 0);
    for id in ids {
        let (key, value) = (record::encode_key(id), book.get(id).map(record::encode));
        let size_bytes = FRAMING_BYTES + key.len() + value.as_ref().map_or(0, Vec::len);
        used_bytes += size_bytes;
        let batch = match batches.pop_if(|_| used_bytes <= context.max_record_bytes) {
            Some(batch) => batch,
            None => {
                used_bytes = size_bytes;
                BatchBuilder::new()
            }
        };
        batches.push_mut(batch).push(context.now_ms, Some(&key), value.as_deref());
    }
    batches.iter().map(BatchBuilder::build).collect()
}

/// A record that cannot be read fails the load: without it, a transaction could end both ways.
async fn load(log: &dyn StateLog, expiration_ms: i64) -> Result<Book, String> {
    let mut book = Book::new(expiration_ms);
    let take = |batch: Batch<'_>| {
        for record in batch.records()?.iter().filter(|_| !batch.header().is_control()) {
            let record = record?;
            let decoded = record::decode(record.key.unwrap_or_default(), record.value);
            if let Some((id, transaction)) = decoded.map_err(|it| BatchError::Invalid(it.0))? {
                book.put(id, transaction);
            }
        }
        Ok(())
    };
    read_all(|offset, max_bytes| log.read(offset, max_bytes), take).await.map(|()| book)
}

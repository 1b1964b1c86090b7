//! Puts a [`TransactionTable`] on the runner, and sends the markers of what it has decided.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_engine::batch::Marker;
use tailrace_engine::{Batch, BatchError, LeaderEpoch};
use tailrace_runtime::Backoff;
use tokio::sync::watch;

use super::host::Ending;
use super::markers::Markers;
use super::record;
use super::table::TransactionTable;
use super::transaction::{Objection, State, Transaction};
use crate::codec::{Text, pack};
use crate::host::LedPartition;
use crate::machine::{Context, FollowUps, StateMachine};

pub const TOPIC: &str = "__transaction_state";

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Deadlines are by the wall clock, which may be set forward.
const MAX_SLEEP_MS: i64 = 60_000;

#[derive(Clone)]
pub struct Setup {
    pub markers: Arc<Markers>,
    pub expiration_ms: i64,
}

pub struct TxnMachine {
    markers: Arc<Markers>,
    coordinator_epoch: LeaderEpoch,
    pub(super) table: TransactionTable,
    context: Context,
    /// The ids that were last written, or were loaded as ending, until they are followed up.
    written: BTreeSet<Text>,
    /// For each id that is ending.
    deliveries: HashMap<Text, Delivery>,
}

#[derive(Default)]
struct Delivery {
    is_started: bool,
    /// Closes once the markers are written.
    done: watch::Sender<()>,
}

impl TxnMachine {
    /// Runs `rule` on an id, with the time.
    pub fn change<T>(
        &mut self,
        id: &Text,
        rule: impl FnOnce(&mut Option<Transaction>, i64) -> Result<T, Objection>,
    ) -> Result<T, Objection> {
        let wall_ms = self.context.wall_ms;
        self.table.change(id, &mut self.context, |entry| rule(entry, wall_ms))
    }

    /// Closes once the id, which is ending, no longer is.
    pub fn ended(&mut self, id: &Text) -> watch::Receiver<()> {
        let state = self.table.get(id).map(|it| it.state);
        assert!(matches!(state, Some(State::Ending { .. })), "a wait for the markers of {state:?}");
        self.deliveries.entry(id.clone()).or_default().done.subscribe()
    }

    fn complete(&mut self, id: &Text) {
        let completed = self.change(id, |entry, _| Ok(entry.as_mut().map(Transaction::complete)));
        assert_eq!(completed, Ok(Some(())), "{id:?} cannot end, though its markers are written");
        // Those who waited come back in the next step.
        self.deliveries.remove(id);
    }
}

impl StateMachine for TxnMachine {
    const TOPIC: &str = TOPIC;
    const CONTENTS: &str = "transactional ids";
    const BACKOFF: Backoff = Backoff::new(RETRY_PAUSE, RETRY_PAUSE);
    /// It keeps no request of its own, so it is just as the log then is.
    const OUTLASTS_SLOW_WRITE: bool = true;

    type Setup = Setup;
    type Replay = HashMap<Text, Transaction>;

    /// A record that cannot be read fails the load: without it, a transaction could end both ways.
    fn replay(replay: &mut Self::Replay, batch: Batch<'_>) -> Result<(), BatchError> {
        for record in batch.records()?.iter().filter(|_| !batch.header().is_control()) {
            let record = record?;
            let decoded = record::decode(record.key.unwrap_or_default(), record.value);
            match decoded.map_err(|flaw| BatchError::Invalid(flaw.0))? {
                Some((id, Some(transaction))) => _ = replay.insert(id, transaction),
                Some((id, None)) => _ = replay.remove(&id),
                None => {}
            }
        }
        Ok(())
    }

    fn open(setup: &Setup, led: &LedPartition, replay: Self::Replay, context: Context) -> Self {
        let ending = replay.iter().filter(|(_, it)| matches!(it.state, State::Ending { .. }));
        let written = ending.map(|(id, _)| id.clone()).collect();
        let mut table = TransactionTable::new(setup.expiration_ms);
        replay.into_iter().for_each(|(id, transaction)| table.put(id, Some(transaction)));
        let (markers, deliveries) = (setup.markers.clone(), HashMap::new());
        TxnMachine { markers, coordinator_epoch: led.epoch, table, context, written, deliveries }
    }

    fn begin(&mut self, context: Context) {
        self.context = context;
    }

    fn tick(&mut self) {
        for id in self.table.tick(&mut self.context) {
            tracing::info!("aborting the transaction of {id:?}, which has timed out");
        }
    }

    fn sleep_ms(&self, context: Context) -> Option<i64> {
        Some(self.table.sleep_ms(context)?.min(MAX_SLEEP_MS))
    }

    fn size_bytes(&self) -> usize {
        self.table.size_bytes()
    }

    fn listed_bytes(&self) -> impl Iterator<Item = usize> {
        self.table.iter().map(|(id, _)| id.len())
    }

    fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        assert!(self.written.is_empty(), "the last write has not been followed up");
        self.written = self.table.take_changed();
        let encode = |id: &Text| (record::encode_key(id), self.table.get(id).map(record::encode));
        pack(self.written.iter().map(encode), self.context).into_iter().collect()
    }

    fn follow_up(&mut self, tasks: &mut FollowUps<Self>) {
        assert!(!self.table.has_changed(), "markers would leave before their decision is written");
        for id in std::mem::take(&mut self.written) {
            let Some(transaction) = self.table.get(&id) else { continue };
            let State::Ending { is_commit } = transaction.state else { continue };
            let delivery = self.deliveries.entry(id.clone()).or_default();
            assert!(!delivery.is_started, "{id:?} has changed while its markers are on their way");
            delivery.is_started = true;
            let marker = Marker {
                producer_id: transaction.producer.id,
                producer_epoch: transaction.producer.epoch,
                coordinator_epoch: self.coordinator_epoch.0,
                is_commit,
            };
            let ending = Ending { marker, raises_epoch: transaction.raises_epoch };
            let partitions = transaction.partitions.clone();
            let markers = self.markers.clone();
            tasks.spawn(async move {
                markers.deliver(ending, partitions).await;
                Box::new(move |machine: &mut TxnMachine| machine.complete(&id)) as _
            });
        }
    }
}

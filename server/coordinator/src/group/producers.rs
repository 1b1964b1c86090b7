//! The producers that have committed offsets in a transaction, in one partition of `__consumer_offsets`.
//!
//! These are the rules that a log keeps for other topics. A log's refusal would come after the table
//! had acted, so the table keeps them itself.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError::{self, InvalidProducerEpoch, TransactionCoordinatorFenced};
use tailrace_engine::batch::Marker;

use crate::codec::Text;
use crate::txn::Producer;

/// An estimate.
const PRODUCER_BYTES: usize = 256;

/// One with no transaction open is forgotten after this.
const IDLE_MS: i64 = 86_400_000;

#[derive(Default)]
struct TxnProducer {
    epoch: i16,
    coordinator_epoch: Option<i32>,
    /// Those that it has staged offsets for since its last marker.
    groups: HashSet<Text>,
    last_marker: Option<Guard>,
    seen_ms: i64,
}

/// Changes with each of a producer's markers, and with each load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard(u64);

pub struct TxnProducers {
    by_id: HashMap<i64, TxnProducer>,
    /// That of a producer with no marker.
    first_guard: Guard,
    last_guard: Guard,
}

impl Default for TxnProducers {
    fn default() -> TxnProducers {
        let first = Guard(fastrand::u64(..));
        TxnProducers { by_id: HashMap::new(), first_guard: first, last_guard: first }
    }
}

impl TxnProducers {
    pub fn size_bytes(&self) -> usize {
        self.by_id.len() * PRODUCER_BYTES
    }

    /// With whether it has a transaction open in this epoch.
    pub fn guard(&self, Producer { id, epoch }: Producer) -> (Guard, bool) {
        let known = self.by_id.get(&id);
        let is_open = known.is_some_and(|it| it.epoch == epoch && !it.groups.is_empty());
        (known.and_then(|it| it.last_marker).unwrap_or(self.first_guard), is_open)
    }

    pub fn check_epoch(&self, Producer { id, epoch }: Producer) -> Result<(), ResponseError> {
        let is_fenced = self.by_id.get(&id).is_some_and(|it| epoch < it.epoch);
        if is_fenced { Err(InvalidProducerEpoch) } else { Ok(()) }
    }

    pub fn check_marker(&self, marker: &Marker, raises_epoch: bool) -> Result<(), ResponseError> {
        let producer = Producer { id: marker.producer_id, epoch: marker.producer_epoch };
        self.check_epoch(producer)?;
        match self.by_id.get(&marker.producer_id) {
            // Such a marker has the next transaction's epoch. If that one is open, this is a late copy.
            _ if raises_epoch && self.guard(producer).1 => Err(InvalidProducerEpoch),
            Some(it) if it.coordinator_epoch > Some(marker.coordinator_epoch) => {
                Err(TransactionCoordinatorFenced)
            }
            _ => Ok(()),
        }
    }

    pub fn stage(&mut self, Producer { id, epoch }: Producer, group: Text, wall_ms: i64) {
        let known = self.by_id.entry(id).or_default();
        (known.epoch, known.seen_ms) = (epoch, wall_ms);
        known.groups.insert(group);
    }

    /// Returns the groups whose offsets it decides.
    pub fn end(&mut self, marker: &Marker, wall_ms: i64) -> HashSet<Text> {
        let known = self.by_id.entry(marker.producer_id).or_default();
        self.last_guard.0 = self.last_guard.0.wrapping_add(1);
        (known.epoch, known.seen_ms) = (marker.producer_epoch, wall_ms);
        (known.coordinator_epoch, known.last_marker) =
            (Some(marker.coordinator_epoch), Some(self.last_guard));
        std::mem::take(&mut known.groups)
    }

    pub fn forget_idle(&mut self, sure_ms: i64) {
        self.by_id.retain(|_, it| !it.groups.is_empty() || it.seen_ms > sure_ms - IDLE_MS);
    }
}

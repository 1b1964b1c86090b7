//! [`Step`]: all that groups know of the world during one of the runner's steps, and all that they do to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_config::GroupConfig;
use tailrace_engine::batch::Marker;
use tailrace_engine::{BatchBuilder, BatchError};
use tailrace_metadata::Image;

use super::model::{JoinResult, SyncResult};
use super::record::Record;
use super::share::StateWork;
use crate::codec::{Text, pack};
use crate::machine::Context;
use crate::txn::Producer;

/// A deadline that is not running.
pub const NEVER: i64 = i64::MAX;

/// Names a request whose answer may come in a later step. Each gets exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

/// No answer of a step may be sent before its records are committed.
pub struct Step {
    pub config: GroupConfig,
    pub image: Arc<Image>,
    pub context: Context,
    /// What goes to the log first.
    batches: Vec<Result<Bytes, BatchError>>,
    /// What follows it, outside any transaction.
    pub records: Vec<Record>,
    /// Whether they go in one batch, however large.
    is_indivisible: bool,
    pub joins: Vec<(Ticket, JoinResult)>,
    pub syncs: Vec<(Ticket, SyncResult)>,
    /// What share groups need done once the records are committed.
    pub state_work: Vec<(Text, StateWork)>,
}

impl Step {
    pub fn new(config: GroupConfig, image: Arc<Image>, context: Context) -> Step {
        let (batches, records, joins, syncs, state_work) = Default::default();
        Step {
            config,
            image,
            context,
            batches,
            records,
            is_indivisible: false,
            joins,
            syncs,
            state_work,
        }
    }

    /// Has a failover keep all of the records since the last batch, or none. A group that changes its
    /// kind would otherwise be left with its tombstones alone.
    pub fn keep_together(&mut self) {
        self.is_indivisible = true;
    }

    /// Adds a batch in the producer's transaction, after the records so far.
    pub fn stage(&mut self, Producer { id, epoch }: Producer, records: &[Record]) {
        let mut batch = BatchBuilder::new().producer(id, epoch, 0).transactional(false);
        for (key, value) in records.iter().map(Record::encode) {
            batch.push(self.context.wall_ms, Some(&key), value.as_deref());
        }
        self.pack_records();
        self.batches.push(batch.build());
    }

    /// Adds a marker, after the records so far.
    pub fn mark(&mut self, marker: Marker) {
        self.pack_records();
        self.batches.push(marker.build(self.context.wall_ms));
    }

    fn pack_records(&mut self) {
        let records = std::mem::take(&mut self.records);
        let mut context = self.context;
        if std::mem::take(&mut self.is_indivisible) {
            context.max_write_bytes = usize::MAX;
        }
        self.batches.extend(pack(records.iter().map(Record::encode), context));
    }

    pub fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        self.pack_records();
        std::mem::take(&mut self.batches).into_iter().collect()
    }

    pub fn is_written(&self) -> bool {
        self.batches.is_empty() && self.records.is_empty()
    }

    /// A group's own settings.
    pub fn settings_of(&self, group: &str) -> &BTreeMap<String, String> {
        self.image.group_configs(group)
    }

    pub fn after(&self, delay_ms: impl Into<i64>) -> i64 {
        self.context.now_ms + delay_ms.into().max(0)
    }
}

/// Small enough that adding it to a time cannot overflow.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(1 << 60) as i64
}

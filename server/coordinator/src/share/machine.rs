//! Puts a [`StateTable`] on the runner.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_engine::{Batch, BatchError};
use tailrace_metadata::Image;
use tailrace_runtime::Backoff;

use super::record;
use super::table::StateTable;
use crate::codec::pack;
use crate::host::LedPartition;
use crate::machine::{Context, StateMachine};

pub const TOPIC: &str = "__share_group_state";

/// The last coordinator may have known of topics that this broker has yet to hear of. So after a
/// load, no topic is taken for deleted for this long.
pub const CATCH_UP_MS: i64 = 30_000;

/// Gives the metadata as it is at this moment.
pub type Setup = Arc<dyn Fn() -> Arc<Image> + Send + Sync>;

pub struct ShareMachine {
    pub(super) table: StateTable,
    pub(super) context: Context,
    pub(super) image: Arc<Image>,
    newest_image: Setup,
    caught_up_ms: i64,
    /// That of the metadata in which deleted topics were last looked for.
    swept_version: Option<u64>,
}

impl StateMachine for ShareMachine {
    const TOPIC: &str = TOPIC;
    const CONTENTS: &str = "the states of share partitions";
    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    /// It keeps no request of its own, so it is just as the log then is.
    const OUTLASTS_SLOW_WRITE: bool = true;

    type Setup = Setup;
    type Replay = StateTable;

    /// A record that cannot be read fails the load: without it, accepted records would come again.
    fn replay(table: &mut StateTable, batch: Batch<'_>) -> Result<(), BatchError> {
        for record in batch.records()?.iter().filter(|_| !batch.header().is_control()) {
            let record = record?;
            let decoded = record::decode(record.key.unwrap_or_default(), record.value);
            let (kind, key, value) = decoded.map_err(|flaw| BatchError::Invalid(flaw.0))?;
            table.replay(kind, key, value);
        }
        Ok(())
    }

    fn open(setup: &Setup, _: &LedPartition, table: StateTable, context: Context) -> Self {
        ShareMachine {
            table,
            context,
            image: setup(),
            newest_image: setup.clone(),
            caught_up_ms: context.now_ms + CATCH_UP_MS,
            swept_version: None,
        }
    }

    fn begin(&mut self, context: Context) {
        (self.context, self.image) = (context, (self.newest_image)());
    }

    fn tick(&mut self) {
        let version = Some(self.image.version());
        if self.context.now_ms >= self.caught_up_ms && self.swept_version != version {
            self.swept_version = version;
            self.table.drop_deleted(&self.image);
        }
    }

    fn sleep_ms(&self, context: Context) -> Option<i64> {
        let is_due = self.swept_version.is_none() && self.table.size_bytes() > 0;
        is_due.then_some(self.caught_up_ms - context.now_ms)
    }

    fn size_bytes(&self) -> usize {
        self.table.size_bytes()
    }

    fn listed_bytes(&self) -> impl Iterator<Item = usize> {
        self.table.keys().map(|key| key.group.len())
    }

    fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        let records = self.table.take_records(self.context.wall_ms);
        pack(records.into_iter(), self.context).into_iter().collect()
    }
}

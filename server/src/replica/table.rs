//! The table of one shard's replicas. The reconciler fills it, and every request finds its log here.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use tailrace_engine::Error;
use tailrace_engine::local::ShardLog;
use tailrace_metadata::{FeatureLevel, PartitionKey, PartitionMeta};
use tailrace_runtime::LogLimit;
use tokio::task::coop::consume_budget;

use super::driver::Replica;
use super::refusal::code_for;
use crate::catalog::{CurrentCatalog, Place, TopicEntry};

/// A failing disk fails every request, and one line in this time says so well enough.
const REPORT_EVERY: Duration = Duration::from_secs(5);

pub struct Replicas {
    shard: usize,
    /// `None` is one that could not be opened. One that is open stays until it is removed.
    entries: RefCell<FxHashMap<PartitionKey, Option<Rc<Replica>>>>,
    catalog: CurrentCatalog,
    openings: Cell<u64>,
    faults: LogLimit,
}

impl Replicas {
    pub fn new(shard: usize, catalog: CurrentCatalog) -> Replicas {
        let faults = LogLimit::new(1, REPORT_EVERY);
        Replicas { shard, entries: RefCell::default(), catalog, openings: Cell::new(0), faults }
    }

    /// Changes when [`Replicas::visit`] may find a replica that it has not found before.
    pub fn changes(&self) -> u64 {
        self.openings.get() + self.catalog.get().image.version()
    }

    /// Enters a replica, or with `None` notes that it would not open.
    pub fn insert(&self, place: Place, replica: Option<Rc<Replica>>) {
        assert_eq!(place.shard, self.shard, "{place:?} is opened on another shard");
        let known = self.entries.borrow_mut().insert(place.key, replica.clone()).flatten();
        self.openings.update(|count| count + u64::from(known.is_none()));
        // Two logs on one directory would write over each other.
        assert!(
            known.is_none_or(|known| replica.is_some_and(|it| Rc::ptr_eq(&it, &known))),
            "the open log of {place:?} is replaced"
        );
    }

    /// Returns the replica if it was open. The caller closes it.
    pub fn remove(&self, key: PartitionKey) -> Option<Rc<Replica>> {
        self.entries.borrow_mut().remove(&key).flatten()
    }

    pub fn remove_all(&self) -> impl Iterator<Item = Rc<Replica>> {
        self.entries.take().into_values().flatten()
    }

    /// The replica, in whatever role.
    pub fn get(&self, key: PartitionKey) -> Result<Rc<Replica>, ResponseError> {
        let entries = self.entries.borrow();
        let replica = entries.get(&key).ok_or(ResponseError::UnknownTopicOrPartition)?;
        replica.clone().ok_or(ResponseError::KafkaStorageError)
    }

    /// The replica, if it still leads in the epoch that the asking shard knew of.
    pub fn leader(&self, place: Place) -> Result<Rc<Replica>, ResponseError> {
        let replica = self.placed(place)?;
        replica.leading(place.epoch, |_| ()).map(|()| replica)
    }

    /// The same for a reader, whom a follower in the ISR may serve too.
    pub fn readable(&self, place: Place) -> Result<Rc<Replica>, ResponseError> {
        let replica = self.placed(place)?;
        replica.check_readable(place.epoch).map(|()| replica)
    }

    fn placed(&self, place: Place) -> Result<Rc<Replica>, ResponseError> {
        assert_eq!(place.shard, self.shard, "{place:?} is asked of another shard");
        self.get(place.key).map_err(|code| match code {
            ResponseError::UnknownTopicOrPartition
                if self.catalog.get().entry(place.key.topic).is_some() =>
            {
                ResponseError::NotLeaderOrFollower
            }
            code => code,
        })
    }

    /// The log, if this shard leads it in that epoch and it is in service.
    pub fn led_log(&self, place: Place) -> Result<Rc<ShardLog>, ResponseError> {
        let log = self.leader(place)?.log.clone();
        log.check().map(|()| log).map_err(|error| self.refuse(&error))
    }

    /// Whether it leads, and the controller would have another lead if this one could take no writes.
    pub fn has_heir(&self, place: Place) -> bool {
        let catalog = self.catalog.get();
        let is_heir =
            |meta: &PartitionMeta, node| meta.leader != Some(node) && !meta.is_stalled(node);
        let meta = catalog.image.partition(place.key);
        catalog.image.feature_level() >= FeatureLevel::HEALING
            && meta.is_some_and(|meta| meta.isr.iter().any(|&node| is_heir(meta, node)))
            && self.leader(place).is_ok()
    }

    /// Goes over those that are open, and yields as it goes.
    pub async fn visit(&self, mut visit: impl FnMut(&TopicEntry, Place, Rc<Replica>)) {
        // The catalog does not change under a task that yields, as the table would.
        let catalog = self.catalog.get();
        for topic in catalog.entries() {
            for place in topic.replicas() {
                if place.shard == self.shard
                    && let Ok(replica) = self.get(place.key)
                {
                    visit(topic, place, replica);
                }
                consume_budget().await;
            }
        }
    }

    /// The code for a log's error. A fault of ours, unlike one of the client's, is also logged.
    pub fn refuse(&self, error: &Error) -> ResponseError {
        if matches!(error, Error::Io { .. } | Error::Corrupt { .. })
            && let Some(line) = self.faults.admit(error, Instant::now())
        {
            tracing::error!("{line}");
        }
        match error {
            // Clients retry this one, and so find the replica that takes over. They give up on the other.
            Error::Corrupt { .. } if self.catalog.get().image.brokers().len() > 1 => {
                ResponseError::KafkaStorageError
            }
            _ => code_for(error),
        }
    }
}

//! [`SharePartitions`]: the share partitions that are in use on this broker. Each has one driver, so
//! its writes are never mixed with those of an earlier load.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use kafka_protocol::ResponseError::{self, NotLeaderOrFollower};
use tailrace_config::DeliveryRules;
use tailrace_coordinator::Text;
use tailrace_coordinator::share::ShareKey;
use tailrace_metadata::PartitionKey;
use tailrace_runtime::{IoOwner, LogLimit, ShardHandle};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::driver::{Driver, Surroundings};
use super::lock;
use super::partition::{Memory, SharePartition};
use super::states::StateClient;
use crate::catalog::{Catalog, Place};
use crate::shard::Shard;

/// The table's and the driver's.
const OWN_REFERENCES: usize = 2;

struct Entry {
    partition: Arc<SharePartition>,
    driver: AbortHandle,
}

impl Entry {
    fn end(self) {
        self.driver.abort();
        self.partition.close(NotLeaderOrFollower);
    }
}

/// No group is without a partition.
type Groups = HashMap<Text, BTreeMap<PartitionKey, Entry>>;

pub struct SharePartitions {
    /// `None` once stopped.
    groups: Mutex<Option<Groups>>,
    memory: Arc<Memory>,
    control: Handle,
    pub(super) surroundings: Surroundings,
    pub(super) complaints: LogLimit,
}

impl SharePartitions {
    /// Must be called on the control runtime.
    pub fn new(
        states: Arc<StateClient>,
        catalogs: watch::Receiver<Catalog>,
        shards: ShardHandle<Shard>,
    ) -> Self {
        SharePartitions {
            groups: Mutex::new(Some(Groups::new())),
            memory: Arc::default(),
            control: Handle::current(),
            surroundings: Surroundings { states, catalogs, shards },
            complaints: LogLimit::default(),
        }
    }

    pub fn stop(&self) {
        let groups = lock(&self.groups).take();
        groups
            .into_iter()
            .flatten()
            .flat_map(|(_, entries)| entries.into_values())
            .for_each(Entry::end);
    }

    /// The group's view of the partition in this epoch, if it has been in use.
    pub fn find(&self, group: &str, place: Place) -> Option<Arc<SharePartition>> {
        let groups = lock(&self.groups);
        let entry = groups.as_ref()?.get(group)?.get(&place.key)?;
        (entry.partition.place.epoch == place.epoch).then(|| entry.partition.clone())
    }

    /// The same, and starts to load it if it has not. `None` if there is no memory for that.
    pub fn open(
        self: &Arc<Self>,
        group: &Text,
        place: Place,
        rules: &DeliveryRules,
        io_owner: IoOwner,
    ) -> Result<Option<Arc<SharePartition>>, ResponseError> {
        let mut groups = lock(&self.groups);
        let groups = groups.as_mut().ok_or(NotLeaderOrFollower)?;
        match groups.get(group).and_then(|entries| entries.get(&place.key)).map(|it| &it.partition)
        {
            Some(known) if known.place.epoch == place.epoch => return Ok(Some(known.clone())),
            Some(known) if known.place.epoch > place.epoch => return Err(NotLeaderOrFollower),
            _ => {}
        }
        let key = ShareKey { group: group.clone(), partition: place.key };
        if !self.memory.has_room_for(&key) {
            self.complaints.warn("share partitions hold all their memory, so no more are opened");
            return Ok(None);
        }
        let partition = Arc::new(SharePartition::new(key, place, *rules, self.memory.clone()));
        let driver = Driver { table: self.clone(), partition: partition.clone(), io_owner };
        let entry = Entry {
            partition: partition.clone(),
            driver: self.control.spawn(driver.run()).abort_handle(),
        };
        if let Some(earlier) = groups.entry(group.clone()).or_default().insert(place.key, entry) {
            earlier.end();
        }
        Ok(Some(partition))
    }

    /// Ends all of a member's locks.
    pub(super) fn release(&self, group: &str, member: &str) {
        let groups = lock(&self.groups);
        let entries =
            groups.iter().filter_map(|groups| groups.get(group)).flat_map(BTreeMap::values);
        let partitions = Vec::from_iter(entries.map(|entry| entry.partition.clone()));
        drop(groups);
        partitions.iter().for_each(|partition| partition.release(member));
    }

    pub(super) fn remove(&self, partition: &Arc<SharePartition>) {
        self.remove_if(partition, || true);
    }

    /// True if it did. No request can find the partition between the look and the removal.
    pub(super) fn remove_if_idle(&self, partition: &Arc<SharePartition>) -> bool {
        let is_idle = || Arc::strong_count(partition) == OWN_REFERENCES && partition.is_idle();
        is_idle() && self.remove_if(partition, is_idle)
    }

    fn remove_if(&self, partition: &Arc<SharePartition>, is_due: impl FnOnce() -> bool) -> bool {
        let (ShareKey { group, partition: key }, mut groups) = (&partition.key, lock(&self.groups));
        let Some(groups) = groups.as_mut() else { return false };
        let Some(entries) = groups.get_mut(group) else { return false };
        let is_removed =
            entries.get(key).is_some_and(|it| Arc::ptr_eq(&it.partition, partition)) && is_due();
        if is_removed {
            entries.remove(key);
        }
        if entries.is_empty() {
            groups.remove(group);
        }
        is_removed
    }
}

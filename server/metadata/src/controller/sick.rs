//! The rules for replicas that are damaged, or whose disk is full or hangs.
//!
//! Such a replica gives way only to one that is better off. A fault that strikes them all is reported by
//! one after another, so nothing moves until a partition's reports have stood for a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::partition::{Facts, set_isr, set_leader};
use crate::image::Image;
use crate::model::{Ailment, NodeId, PartitionKey, PartitionMeta};

/// Longer than brokers can be apart in noticing the same fault.
const GRACE: Duration = Duration::from_millis(500);

/// How unfit a replica is to lead. A damaged one still takes writes, and a full one serves reads.
pub fn rank(partition: &PartitionMeta, node: NodeId) -> u8 {
    match partition.ailment(node) {
        None => 0,
        Some(Ailment::Damaged | Ailment::GivenUp) => 1,
        Some(Ailment::Full) => 2,
        Some(Ailment::Hung) => 3,
    }
}

pub fn set(partition: &mut PartitionMeta, node: NodeId, ailment: Option<Ailment>) {
    if partition.ailment(node).map(Ailment::as_reported) != ailment {
        partition.sick.retain(|it| it.0 != node);
        partition
            .sick
            .extend(ailment.map(|it| (node, it)).filter(|_| partition.replicas.contains(&node)));
    }
}

/// Has the fittest member of the ISR lead, and drops those that take no writes if they can be spared.
///
/// One that is damaged stays. It has every other record, and keeps new ones as well as any.
pub fn relieve(partition: &mut PartitionMeta, facts: Facts) {
    let Some(leader) = partition.leader else { return };
    let in_sync = partition.replicas.iter().copied().filter(|node| partition.isr.contains(node));
    let fittest = in_sync.min_by_key(|&node| rank(partition, node));
    if fittest.is_some_and(|node| rank(partition, node) < rank(partition, leader)) {
        set_leader(partition, fittest);
    }
    let writing =
        Vec::from_iter(partition.isr.iter().copied().filter(|&it| !partition.is_stalled(it)));
    if (partition.min_isr(facts.policy.min_isr)..partition.isr.len()).contains(&writing.len()) {
        set_isr(partition, writing, facts.policy);
    }
}

/// What each partition's replicas were last seen to ail from, and since when.
#[derive(Default)]
pub struct Graces {
    seen: BTreeMap<PartitionKey, (Vec<(NodeId, Ailment)>, Duration)>,
    /// The version of the image that they are from.
    version: u64,
    /// When the next one ends.
    due: Option<Duration>,
}

impl Graces {
    /// Returns whether a grace has ended since the last call.
    pub fn update(&mut self, now: Duration, image: &Image) -> bool {
        let has_ended = self.due.is_some_and(|due| due <= now);
        if std::mem::replace(&mut self.version, image.version()) == image.version() && !has_ended {
            return false;
        }
        let sick = image.topics().flat_map(|it| it.keyed()).filter(|(_, it)| !it.sick.is_empty());
        let since = |(key, it): (PartitionKey, &PartitionMeta)| {
            let known = self.seen.remove(&key).filter(|known| known.0 == it.sick);
            (key, known.unwrap_or_else(|| (it.sick.clone(), now)))
        };
        self.seen = sick.map(since).collect();
        self.due = self.seen.values().map(|it| it.1 + GRACE).filter(|&end| end > now).min();
        has_ended
    }

    /// Whether the reports that `partition` shows are to be acted on. Damage is one copy's own.
    pub fn is_over(&self, now: Duration, key: PartitionKey, partition: &PartitionMeta) -> bool {
        let has_stood =
            |(sick, since): &(_, Duration)| *sick == partition.sick && *since + GRACE <= now;
        partition.sick.iter().all(|it| !partition.is_stalled(it.0))
            || self.seen.get(&key).is_some_and(has_stood)
    }
}

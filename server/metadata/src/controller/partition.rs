//! The rules for one partition's ISR and leader.
//!
//! Every member of `isr` and of `eligible` holds every committed record, and a leader comes from them.
//! Once crashes have emptied both, it is the replica that holds most, chosen only when all that might
//! have been complete are back to say what they hold. If all of those have lost their disks, the partition
//! is lost, and only an unclean election gives it a leader.

use std::collections::BTreeMap;

use super::call::LogEnd;
use super::sick;
use crate::model::{NodeId, PartitionMeta};

/// A topic's settings, as the controller sees them.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub min_isr: Option<usize>,
    pub allows_unclean: bool,
}

/// What the rules know beyond the partition itself.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub policy: Policy,
    pub is_active: &'a dyn Fn(NodeId) -> bool,
    /// False while a new controller only assumes that the broker is running.
    pub is_heard: &'a dyn Fn(NodeId) -> bool,
    /// What its replicas have reported.
    pub ends: Option<&'a BTreeMap<NodeId, LogEnd>>,
}

impl Facts<'_> {
    pub fn is_usable(&self, partition: &PartitionMeta, node: NodeId) -> bool {
        (self.is_active)(node) && !partition.offline.contains(&node)
    }

    fn end(&self, partition: &PartitionMeta, node: NodeId) -> Option<LogEnd> {
        self.ends?.get(&node).copied().filter(|end| end.seen_in == partition.leader_epoch.0)
    }

    /// Its end, unless that is below where another replica starts. Only committed records are deleted,
    /// so a log that retention has emptied is ahead of one that stops short of it.
    fn rank(&self, partition: &PartitionMeta, node: NodeId) -> Option<LogEnd> {
        let ends = partition.replicas.iter().filter_map(|&node| self.end(partition, node));
        let floor = ends.filter(|end| end.last_epoch.is_none()).map(|end| end.offset).max();
        self.end(partition, node).filter(|end| Some(end.offset) >= floor)
    }
}

pub fn without(nodes: &[NodeId], dropped: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().filter(|node| !dropped.contains(node)).collect()
}

/// A leader that is not in the new ISR is deposed.
pub fn set_isr(partition: &mut PartitionMeta, isr: Vec<NodeId>, policy: Policy) {
    let old = std::mem::replace(&mut partition.isr, isr);
    let isr = &partition.isr;
    if isr.len() >= partition.min_isr(policy.min_isr) {
        partition.eligible.clear();
        partition.last_known.clear();
    } else {
        partition.eligible.extend(old);
        let is_out = |node: &NodeId| !isr.contains(node) && partition.replicas.contains(node);
        partition.eligible.retain(is_out);
        partition.last_known.retain(is_out);
    }
    if partition.leader.is_some_and(|leader| !isr.contains(&leader)) {
        set_leader(partition, None);
    }
}

pub fn set_leader(partition: &mut PartitionMeta, leader: Option<NodeId>) {
    partition.leader = leader;
    partition.leader_epoch.0 = partition.leader_epoch.0.saturating_add(1);
}

/// Takes a replica that may have lost its unsynced tail for complete no more.
pub fn distrust(partition: &mut PartitionMeta, node: NodeId) {
    if partition.isr.contains(&node) || partition.eligible.contains(&node) {
        forget(partition, node);
        partition.last_known.push(node);
    }
}

pub fn forget(partition: &mut PartitionMeta, node: NodeId) {
    for nodes in [&mut partition.isr, &mut partition.eligible, &mut partition.last_known] {
        nodes.retain(|&it| it != node);
    }
}

/// Stops waiting for a broker that the operator says is gone. If it alone had every committed record,
/// the partition goes on with what the running replicas have, or else with what any has.
pub fn give_up(partition: &mut PartitionMeta, node: NodeId, is_active: impl Fn(NodeId) -> bool) {
    let was_lost = partition.is_lost();
    forget(partition, node);
    if partition.is_lost() && !was_lost {
        let others = without(&partition.replicas, &[node]);
        let mut running = without(&others, &partition.offline);
        running.retain(|&other| is_active(other));
        let heirs = [running, others].into_iter().find(|nodes| !nodes.is_empty());
        partition.last_known = heirs.unwrap_or_else(|| vec![node]);
    }
}

/// Drops from the ISR those who cannot serve.
///
/// Until one of the rest is heard from, they may all have crashed too. So `last_known` stays, however large
/// the ISR: it stops commits, and thereby keeps its members fit to be compared with them.
pub fn drop_unusable(partition: &mut PartitionMeta, facts: Facts) {
    let last_known = partition.last_known.clone();
    let isr = partition.isr.iter().copied().filter(|&node| facts.is_usable(partition, node));
    set_isr(partition, isr.collect(), facts.policy);
    if !partition.isr.iter().any(|&node| (facts.is_heard)(node)) {
        partition.last_known = last_known;
    }
}

/// Finds a leader, if there is none and that can lose nothing.
pub fn elect(partition: &mut PartitionMeta, facts: Facts) {
    if partition.leader.is_some() {
        return;
    }
    let usable = usable(partition, facts);
    let first_of = |nodes: &[NodeId]| {
        let among = usable.iter().copied().filter(|node| nodes.contains(node));
        among.min_by_key(|&node| sick::rank(partition, node))
    };
    let are_all_back = partition.eligible.is_empty()
        && !partition.is_lost()
        && without(&partition.last_known, &usable).is_empty()
        && have_reported(partition, facts);
    let longest = || are_all_back.then(|| most_complete(partition, facts)).flatten();
    if let Some(leader) = first_of(&partition.isr) {
        set_leader(partition, Some(leader));
    } else if let Some(leader) = first_of(&partition.eligible).or_else(longest) {
        set_isr(partition, vec![leader], facts.policy);
        set_leader(partition, Some(leader));
    }
}

/// Makes a leader of the best replica at hand, whatever it lacks. False if there is none.
pub fn elect_unclean(partition: &mut PartitionMeta, facts: Facts) -> bool {
    let Some(leader) = longest(partition, facts) else { return false };
    (partition.isr, partition.eligible, partition.last_known) =
        (vec![leader], Vec::new(), Vec::new());
    set_leader(partition, Some(leader));
    true
}

/// Whether the replicas at hand can be compared.
pub fn have_reported(partition: &PartitionMeta, facts: Facts) -> bool {
    let usable = usable(partition, facts);
    usable.len() == 1 || usable.iter().all(|&node| facts.end(partition, node).is_some())
}

fn usable(partition: &PartitionMeta, facts: Facts) -> Vec<NodeId> {
    partition.replicas.iter().copied().filter(|&node| facts.is_usable(partition, node)).collect()
}

/// The longest of those last known to be complete, unless another's log plainly extends it. A later epoch
/// on another replica proves nothing: its leader may have been deposed before it committed a record.
fn most_complete(partition: &PartitionMeta, facts: Facts) -> Option<NodeId> {
    let best = partition.last_known.iter().filter_map(|&node| facts.rank(partition, node)).max();
    let epoch = best.and_then(|end| end.last_epoch);
    let end = |node| facts.rank(partition, node);
    // One that retention has emptied does not say whose records it had, so nothing plainly extends it.
    let is_comparable = |&node: &NodeId| match epoch {
        None => best.is_none_or(|it| it.offset == 0) || partition.last_known.contains(&node),
        Some(_) => end(node).is_some_and(|it| it.last_epoch == epoch),
    };
    usable(partition, facts).into_iter().filter(is_comparable).rev().max_by_key(|&node| end(node))
}

/// Of equals, the most preferred.
fn longest(partition: &PartitionMeta, facts: Facts) -> Option<NodeId> {
    usable(partition, facts).into_iter().rev().max_by_key(|&node| facts.rank(partition, node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_that_retention_emptied_beats_one_that_stops_short_of_it() {
        let nodes = [1, 2].map(NodeId);
        for (other_end, leader) in [(500, 2), (1200, 1)] {
            let end = |last_epoch, offset| LogEnd { seen_in: 0, last_epoch, offset };
            let ends = [(nodes[0], end(Some(3), other_end)), (nodes[1], end(None, 1000))].into();
            let policy = Policy { min_isr: Some(2), allows_unclean: false };
            let mut partition = PartitionMeta::new(nodes.into(), Vec::new());
            partition.last_known = nodes.into();
            let (is_active, is_heard) = (&|_| true, &|_| true);
            elect(&mut partition, Facts { policy, is_active, is_heard, ends: Some(&ends) });
            assert_eq!(partition.leader, Some(NodeId(leader)));
        }
    }
}

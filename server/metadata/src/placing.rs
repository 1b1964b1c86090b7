//! Chooses the brokers of new partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::error::Refusal;
use super::image::Image;
use super::model::{NodeId, PartitionMeta};

/// Deals partitions round the brokers, carrying on from earlier topics so that small ones spread.
///
/// Brokers that are active and take writes come first. Among them, no rack gets a second replica of a partition
/// while another has none. Each round shifts the followers, so a dead leader's load is shared.
pub fn place(image: &Image, partitions: i32, factor: i16) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let bad_factor = |message| Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    let Ok(factor @ 1..) = usize::try_from(factor) else {
        return bad_factor(format!("The replication factor must be at least 1, not {factor}."));
    };
    let Ok(partitions @ 1..) = usize::try_from(partitions) else {
        let message = format!("A topic needs at least 1 partition, not {partitions}.");
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    };
    let count = image.brokers().len();
    if factor > count {
        return bad_factor(format!(
            "Replication factor {factor} is more than the {count} registered broker(s)."
        ));
    }
    let fit = fit_brokers(image);
    let (active, mut absent): (Vec<_>, Vec<_>) =
        alternating_racks(image).into_iter().partition(|(node, _)| fit.contains(node));
    absent.sort_by_key(|(node, _)| !image.is_active(*node));
    if active.is_empty() {
        return bad_factor("No broker is active.".to_owned());
    }
    let replicas = |number: usize| {
        let (first, round) = (number % active.len(), number / active.len());
        let mut others: Vec<_> = active[first + 1..].iter().chain(&active[..first]).collect();
        let shift = round % others.len().max(1);
        others.rotate_left(shift);
        let mut chosen = vec![&active[first]];
        for mut rest in [others, absent.iter().collect()] {
            while chosen.len() < factor && !rest.is_empty() {
                let in_rack = |at: &usize| chosen.iter().filter(|it| it.1 == rest[*at].1).count();
                let next = (0..rest.len()).min_by_key(in_rack).unwrap_or(0);
                chosen.push(rest.remove(next));
            }
        }
        chosen.into_iter().map(|(node, _)| *node).collect()
    };
    Ok((image.partition_count()..).take(partitions).map(replicas).collect())
}

/// The active brokers, without those on which no replica takes writes, unless that is all of them.
fn fit_brokers(image: &Image) -> Vec<NodeId> {
    let is_stalled = |node: NodeId| {
        let all = || {
            image
                .topics()
                .flat_map(|topic| &topic.partitions)
                .filter(|it| it.replicas.contains(&node))
        };
        all().all(|it| it.is_stalled(node) || it.offline.contains(&node))
            && all().any(|it| it.is_stalled(node))
    };
    let active = image.brokers().map(|it| it.id).filter(|&node| image.is_active(node));
    let (stalled, fit): (Vec<_>, Vec<_>) = active.partition(|&node| is_stalled(node));
    if fit.is_empty() { stalled } else { fit }
}

/// The first broker of each rack, then the second of each, and so on.
fn alternating_racks(image: &Image) -> Vec<(NodeId, Option<&str>)> {
    let mut seen: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    let mut ranked = Vec::new();
    for broker in image.brokers() {
        let rank = seen.entry(broker.rack.as_deref()).or_default();
        ranked.push((*rank, broker.rack.as_deref(), broker.id));
        *rank += 1;
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, rack, node)| (node, rack)).collect()
}

/// Partitions on these replicas, of which those that are active start in sync.
pub fn new_partitions(
    image: &Image,
    replicas: Vec<Vec<NodeId>>,
) -> Result<Vec<PartitionMeta>, Refusal> {
    let partition = |replicas: Vec<NodeId>| {
        let isr: Vec<_> = replicas.iter().copied().filter(|&it| image.is_active(it)).collect();
        if isr.is_empty() {
            let message = "A partition is assigned only to brokers that are not active.";
            return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
        }
        Ok(PartitionMeta::new(replicas, isr))
    };
    replicas.into_iter().map(partition).collect()
}

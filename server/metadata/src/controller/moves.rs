//! The rules for reassigning a partition: new replicas join first, and old ones go once those are in sync.

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, NoReassignmentInProgress};

use super::partition::{Policy, set_isr, set_leader, without};
use crate::error::Refusal;
use crate::model::{NodeId, PartitionMeta, min_isr_among};

/// Begins a move to `target`, or turns the one in progress towards it.
pub fn start(
    partition: &mut PartitionMeta,
    target: &[NodeId],
    is_registered: impl Fn(NodeId) -> bool,
) -> Result<(), Refusal> {
    let repeated = (1..target.len()).find(|&at| target[..at].contains(&target[at]));
    let problem = if target.is_empty() {
        "The assignment has no replica.".to_owned()
    } else if let Some(node) = target.iter().find(|&&node| !is_registered(node)) {
        format!("The assignment names broker {node}, which is not registered.")
    } else if let Some(at) = repeated {
        format!("The assignment names broker {} twice.", target[at])
    } else {
        partition.adding.extend(without(target, &partition.replicas));
        partition.removing = without(&partition.replicas, target);
        partition.replicas = [target, &partition.removing].concat();
        return Ok(());
    };
    Err(Refusal::new(InvalidReplicaAssignment, problem))
}

pub fn cancel(partition: &mut PartitionMeta, policy: Policy) -> Result<(), Refusal> {
    if !partition.is_moving() {
        return Err(Refusal::new(NoReassignmentInProgress, "No reassignment is in progress."));
    }
    let complete = [&partition.isr[..], &partition.eligible].concat();
    if without(&complete, &partition.adding).is_empty() {
        let message = "None of the original replicas is known to hold every committed record.";
        return Err(Refusal::new(InvalidReplicaAssignment, message));
    }
    // Records committed with the help of new replicas may be on too few of the others.
    let holders = [&complete[..], &partition.last_known].concat();
    let staying = without(&holders, &partition.adding).len();
    if staying < holders.len() && staying < partition.min_isr(policy.min_isr) {
        let message = "Fewer than min.insync.replicas of the original replicas are in sync.";
        return Err(Refusal::new(InvalidReplicaAssignment, message));
    }
    end(partition, &partition.adding.clone(), policy);
    Ok(())
}

/// Ends the move if the new replicas are in sync, and enough of those that stay.
pub fn finish_if_ready(partition: &mut PartitionMeta, policy: Policy) {
    if !partition.is_moving() {
        return;
    }
    let staying = |nodes| without(nodes, &partition.removing);
    let needed = min_isr_among(staying(&partition.replicas).len(), policy.min_isr);
    // Otherwise one of those that go may have the only sound copy of some records.
    let has_sound_copy =
        staying(&partition.isr).iter().any(|&node| partition.ailment(node).is_none());
    if has_sound_copy
        && without(&staying(&partition.adding), &partition.isr).is_empty()
        && staying(&partition.isr).len() >= needed
    {
        end(partition, &partition.removing.clone(), policy);
    }
}

/// A new leader epoch fences whatever the dropped replicas have in flight.
fn end(partition: &mut PartitionMeta, dropped: &[NodeId], policy: Policy) {
    (partition.adding, partition.removing) = (Vec::new(), Vec::new());
    partition.replicas = without(&partition.replicas, dropped);
    partition.offline = without(&partition.offline, dropped);
    partition.sick.retain(|it| !dropped.contains(&it.0));
    set_isr(partition, without(&partition.isr, dropped), policy);
    if !dropped.is_empty() {
        set_leader(partition, partition.leader);
    }
}

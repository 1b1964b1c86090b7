//! The range assignor: each topic is cut into one run of partitions for each of its readers.
//!
//! So where topics have the same readers and as many partitions, a member gets the same numbers in each.

use tailrace_metadata::PartitionKey;

use super::{Partitions, Subscriber, Topic};

pub fn assign(members: &[Subscriber<'_>], topics: Vec<Topic>) -> Vec<Partitions> {
    // Static members go by their instance ids, and so keep their runs when their processes change.
    let mut order = Vec::from_iter(0..members.len());
    order.sort_by_key(|&it| {
        (members[it].instance_id.is_none(), members[it].instance_id, members[it].id)
    });
    let mut ranks = vec![0; members.len()];
    order.into_iter().enumerate().for_each(|(rank, member)| ranks[member] = rank);

    let mut targets = vec![Partitions::new(); members.len()];
    for Topic { id, partitions, mut readers } in topics {
        readers.sort_unstable_by_key(|&member| ranks[member]);
        let (each, extra) =
            (partitions as usize / readers.len(), partitions as usize % readers.len());
        let mut keys = (0..partitions).map(|index| PartitionKey { topic: id, index });
        for (place, member) in readers.into_iter().enumerate() {
            targets[member].extend(keys.by_ref().take(each + usize::from(place < extra)));
        }
    }
    targets
}

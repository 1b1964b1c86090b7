//! The `simple` assignor. A partition may have several readers, and moving one pauses nobody, so each
//! member's part follows from its place among a topic's readers, and no target is kept.

use tailrace_metadata::TopicId;

/// The part of the reader at `rank` among `readers`. Every one of `partitions` gets a reader, every
/// reader gets a partition, and no count is more than one above another.
pub fn part_of(
    (rank, readers): (usize, usize),
    topic: TopicId,
    partitions: impl ExactSizeIterator<Item = i32>,
) -> impl Iterator<Item = i32> {
    // So that the same members do not get the odd partitions of every topic.
    let turn = (rank + (topic.0.as_u128() % readers as u128) as usize) % readers;
    let parts = readers.min(partitions.len()).max(1);
    partitions.skip(turn % parts).step_by(parts)
}

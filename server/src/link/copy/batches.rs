//! Checks the source's batches, and gives their producers ids that nobody here has.

use bytes::Bytes;
use tailrace_engine::BatchError;
use tailrace_engine::batch::ValidBatch;
use tailrace_metadata::replica::{Position, Sequence};

/// No producer is given an id with a bit from here on.
const FIRST_FOREIGN_BIT: u32 = 41;

/// Other tasks get a turn each time this much has been checksummed.
const YIELD_AFTER_BYTES: usize = 512 << 10;

/// Why an answer is of no use.
#[derive(Debug)]
pub enum Flaw {
    /// Another answer may be sound.
    Passing(String),
    Lasting(String),
}

/// What the ids of copied producers are XORed with. It is the same in both directions, so that a
/// producer has its own id again in records that come back.
pub fn producer_mask(clusters: [&str; 2]) -> i64 {
    let [a, b] = clusters.map(|id| {
        let digest = ring::digest::digest(&ring::digest::SHA256, id.as_bytes());
        i64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
    });
    (((a ^ b) & i64::MAX) >> FIRST_FOREIGN_BIT).max(1) << FIRST_FOREIGN_BIT
}

/// Whether a producer wrote in another cluster.
pub fn is_foreign(producer_id: i64) -> bool {
    producer_id >> FIRST_FOREIGN_BIT > 0
}

/// The whole batches at the start of `records`, if they can follow `position`.
pub async fn take(
    mut records: Bytes,
    position: Position,
    mask: i64,
) -> Result<Vec<ValidBatch>, Flaw> {
    let (mut batches, mut sequence, mut unyielded_bytes) =
        (Vec::new(), Sequence::after(position), 0);
    while !records.is_empty() {
        let batch = match ValidBatch::take_replicated(&mut records) {
            Ok(batch) => batch,
            Err(BatchError::Truncated) => break,
            // Those before it are of use, and it is then the first of the next answer.
            Err(_) if !batches.is_empty() => break,
            Err(BatchError::UnsupportedMagic(magic @ 0..2)) => {
                return Err(Flaw::Lasting(format!(
                    "the record at offset {} has message format {magic}, from before Kafka 0.11",
                    position.end
                )));
            }
            Err(error) => {
                return Err(Flaw::Passing(format!("the source sent a damaged batch: {error}")));
            }
        };
        let header = *batch.header();
        match sequence.admit(header.base_offset(), header.last_offset(), header.leader_epoch()) {
            Ok(()) => {}
            Err(_) if !batches.is_empty() => break,
            Err(error) => return Err(Flaw::Passing(error.to_string())),
        }
        batches.push(match header.producer_id() {
            ..0 => batch,
            id => batch.with_producer_id(id ^ mask),
        });
        unyielded_bytes += header.size_bytes();
        if unyielded_bytes >= YIELD_AFTER_BYTES {
            unyielded_bytes = 0;
            tokio::task::yield_now().await;
        }
    }
    Ok(batches)
}

/// Whether compaction has taken any record from these, which follow `position`.
pub fn has_gap(batches: &[ValidBatch], position: Position) -> bool {
    let records: i64 = batches.iter().map(|it| i64::from(it.header().record_count())).sum();
    batches
        .last()
        .is_some_and(|last| records < last.header().last_offset().next().0 - position.end.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_producer_is_foreign_until_it_comes_back() {
        let (there, back) = (producer_mask(["a", "b"]), producer_mask(["b", "a"]));
        for id in [0, 7, 1 << 39] {
            assert!(!is_foreign(id) && is_foreign(id ^ there));
            assert_eq!(id ^ there ^ back, id);
        }
    }
}

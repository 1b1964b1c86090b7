//! What a leader drops from the remote store. There is no I/O here, and no clock.

use tailrace_engine::Offset;
use tailrace_metadata::PartitionSegments;

/// A topic's limits on all that it keeps, here and in the store. Those of its logs are the local ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub ms: Option<u64>,
    pub bytes: Option<u64>,
}

/// Where the partition should start, if remote segments have expired. They go whole, oldest first.
/// `later_bytes` are those that are only local.
pub fn expired_before(
    stored: &PartitionSegments,
    limits: Retention,
    later_bytes: u64,
    now_ms: i64,
) -> Option<Offset> {
    let cutoff_ms = limits.ms.map(|it| now_ms.saturating_sub_unsigned(it));
    let mut remaining_bytes = stored.size_bytes + later_bytes;
    let expired = stored.segments.iter().take_while(|segment| {
        remaining_bytes -= segment.size_bytes;
        cutoff_ms.is_some_and(|it| segment.newest_ms < it)
            || limits.bytes.is_some_and(|it| remaining_bytes >= it)
    });
    expired.last().map(|it| it.end)
}

/// Where the store and a log that starts at `local_start` part, if they do. That takes an unclean
/// election. `agrees` says whether the log has this epoch just before this offset.
pub fn parting(
    stored: &PartitionSegments,
    local_start: Offset,
    agrees: impl Fn(Offset, Option<i32>) -> bool,
) -> Option<Offset> {
    let overlapping = stored.segments.iter().rev().take_while(|it| it.end > local_start);
    let first_foreign = overlapping.take_while(|it| !agrees(it.end, it.last_epoch)).last()?;
    Some(first_foreign.start.max(local_start))
}

#[cfg(test)]
mod tests {
    use tailrace_metadata::{AttemptId, RemoteSegment};

    use super::*;

    /// Segment `n` has the offsets from `10 n`, epoch `n`, 100 bytes and the given time.
    fn stored(times: &[i64]) -> PartitionSegments {
        let segments = (0..).zip(times).map(|(number, &newest_ms)| RemoteSegment {
            id: AttemptId { id: uuid::Uuid::nil(), base: Offset(10 * number) },
            start: Offset(10 * number),
            end: Offset(10 * number + 10),
            last_epoch: Some(number as i32),
            newest_ms,
            max_timestamp: newest_ms,
            size_bytes: 100,
            index: (0, 0),
            history: (0, 0),
            is_cut: false,
        });
        PartitionSegments {
            segments: segments.collect(),
            size_bytes: 100 * times.len() as u64,
            attempt: None,
        }
    }

    #[test]
    fn retention_counts_both_tiers_and_leaves_no_hole() {
        let stored = stored(&[100, 900, 200]);
        let expired = |ms, bytes, later_bytes| {
            expired_before(&stored, Retention { ms, bytes }, later_bytes, 1000).map(|it| it.0)
        };
        assert_eq!(
            [None, Some(900), Some(500), Some(50)].map(|ms| expired(ms, None, 0)),
            [None, None, Some(10), Some(30)]
        );
        assert_eq!(
            [0, 49, 50, 150].map(|later| expired(None, Some(250), later)),
            [None, None, Some(10), Some(20)]
        );
    }

    #[test]
    fn store_is_cut_no_further_back_than_the_leader_can_make_good() {
        let stored = stored(&[0; 4]);
        let parting = |start, same_until| {
            parting(&stored, Offset(start), |end, _| end.0 <= same_until).map(|it| it.0)
        };
        assert_eq!(
            [parting(0, 40), parting(0, 25), parting(23, 25), parting(40, 0)],
            [None, Some(20), Some(23), None]
        );
    }
}

//! How far back a reader can go before it needs the disk.

use std::time::Duration;

use tailrace_runtime::BlockingPool;

use super::context::LogContext;
use super::names::Kind;
use super::state::ShardLog;
use crate::error::Result;
use crate::types::Offset;

/// The page cache's reach is found to within this share of it.
const PRECISION: u64 = 64;

impl LogContext {
    /// The age of the oldest write in the shard's memory tail.
    pub fn tail_span(&self) -> Duration {
        self.tails.span()
    }
}

/// Where some byte of a log is, and about when it was written.
struct Spot {
    segment: Offset,
    position: u64,
    written_ms: i64,
}

impl ShardLog {
    /// The time since its last append.
    pub fn idle_time(&self) -> Option<Duration> {
        self.spot(1).map(|last| self.age(&last))
    }

    /// The age of the oldest record from which on the log is in the page cache. It looks at a few
    /// dozen pages and reads none, so it is an estimate. It may wait for files to be opened.
    pub async fn page_cache_span(&self) -> Result<Duration> {
        // Distances from the end, as it was at first: the farthest known to be cached, and the
        // nearest known not to be.
        let size_bytes = self.size_bytes();
        let (mut cached, mut cold, mut oldest) = (0, size_bytes + 1, None);
        while cold - cached > (cached / PRECISION).max(1)
            || (cold > size_bytes && cached < size_bytes)
        {
            // Going back by steps leaves the files of cold history unopened.
            let distance = match cached {
                0 => 1,
                _ if cold > size_bytes => (cached * 4).max(4096).min(size_bytes),
                _ => cached.midpoint(cold),
            };
            let grown_bytes = self.size_bytes().saturating_sub(size_bytes);
            let Some(spot) = self.spot(distance + grown_bytes) else { break };
            let file = self.file(spot.segment, Kind::Log, BlockingPool::Background).await?;
            if file.is_resident(spot.position, 1) {
                (cached, oldest) = (distance, Some(spot));
            } else {
                cold = distance;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(oldest.map_or(Duration::ZERO, |spot| self.age(&spot)))
    }

    /// The byte at this distance from the end. A segment is taken to have filled at an even rate.
    fn spot(&self, mut distance: u64) -> Option<Spot> {
        for segment in self.state.borrow().segments.iter().rev() {
            if let Some(position) = segment.size_bytes.checked_sub(distance) {
                let span_ms = segment.written_ms.saturating_sub(segment.opened_ms).max(0);
                let share = distance as f64 / segment.size_bytes as f64;
                let written_ms = segment.written_ms.saturating_sub((span_ms as f64 * share) as i64);
                return Some(Spot { segment: segment.base, position, written_ms });
            }
            distance -= segment.size_bytes;
        }
        None
    }

    fn age(&self, spot: &Spot) -> Duration {
        let age_ms = self.context.now_ms().saturating_sub(spot.written_ms);
        Duration::from_millis(age_ms.try_into().unwrap_or(0))
    }
}

//! What a log takes of its disk and since when, and how much of it is in the page cache.

use std::time::Duration;

use tailrace_runtime::BlockingPool;

use super::state::LogState;
use crate::error::Result;
use crate::format::names::Kind;
use crate::types::Offset;

/// The page cache's reach is found to within this share of it.
const PRECISION: u64 = 64;

/// A log at one moment. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// Oldest first. The last is the active one.
    pub extents: Vec<Extent>,
    /// Whether segments have been deleted from its start.
    pub is_trimmed: bool,
    /// When it was first appended to since it was opened, and how many bytes since.
    pub appended: Option<(i64, u64)>,
}

/// One segment.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The size of its batches.
    pub size_bytes: u64,
    /// How many offsets it spans. After compaction it has fewer records.
    pub offsets: u64,
    /// The time of its first batch. Recovery does not read that of a sealed segment.
    pub first_ms: Option<i64>,
    /// What retention counts from.
    pub newest_ms: i64,
    /// What the roll time counts from.
    pub opened_ms: i64,
    /// When it was last written.
    pub written_ms: i64,
    /// Whether compaction has been through it.
    pub is_clean: bool,
    /// Whether the remote store has all of it.
    pub is_uploaded: bool,
}

impl Footprint {
    /// Of a log that is compacted up to `cleaned`.
    pub(crate) fn of(state: &LogState, cleaned: Offset) -> Option<Footprint> {
        let (list, appended) = (state.list(), state.appended());
        if appended.is_none() && list.size_bytes() == 0 {
            return None;
        }
        let uploaded = state.tiered().map_or(list.start(), |it| it.end.max(list.start()));
        let extents = list.with_ends().map(|(segment, end)| Extent {
            size_bytes: segment.size_bytes,
            offsets: end.0.abs_diff(segment.base.0),
            first_ms: segment.first_timestamp.map(|it| if it < 0 { segment.opened_ms } else { it }),
            newest_ms: segment.newest_ms(),
            opened_ms: segment.opened_ms,
            written_ms: segment.written_ms,
            is_clean: segment.base < end && end <= cleaned,
            is_uploaded: end <= uploaded,
        });
        let is_trimmed = list.all()[0].base.0 > 0;
        Some(Footprint { extents: extents.collect(), is_trimmed, appended })
    }
}

/// Where some byte of a log is, and about when it was written.
struct Spot {
    segment: Offset,
    position: u64,
    written_ms: i64,
}

pub fn idle_time(state: &LogState) -> Option<Duration> {
    spot(state, 1).map(|last| age(state, last.written_ms))
}

/// How far back a reader can go before it needs the disk.
pub async fn page_cache_span(state: &LogState) -> Result<Duration> {
    // Distances from the end, as it was at first: the farthest known to be cached, and the
    // nearest known not to be.
    let size_bytes = state.list().size_bytes();
    let (mut cached, mut cold, mut oldest) = (0, size_bytes + 1, None);
    while cold - cached > (cached / PRECISION).max(1) || (cold > size_bytes && cached < size_bytes)
    {
        // Going back by steps leaves the files of cold history unopened.
        let distance = match cached {
            0 => 1,
            _ if cold > size_bytes => (cached * 4).max(4096).min(size_bytes),
            _ => cached.midpoint(cold),
        };
        let grown_bytes = state.list().size_bytes().saturating_sub(size_bytes);
        let Some(spot) = spot(state, distance + grown_bytes) else { break };
        let file = state.segments().file(spot.segment, Kind::Log, BlockingPool::Background).await?;
        if state.segments().is_unwritten(spot.segment, spot.position + 1)
            || file.is_resident(spot.position, 1)
        {
            (cached, oldest) = (distance, Some(spot));
        } else {
            cold = distance;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(oldest.map_or(Duration::ZERO, |spot| age(state, spot.written_ms)))
}

/// The byte at this distance from the end. A segment is taken to have filled at an even rate.
fn spot(state: &LogState, mut distance: u64) -> Option<Spot> {
    for segment in state.list().all().iter().rev() {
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

pub fn age(state: &LogState, since_ms: i64) -> Duration {
    Duration::from_millis(state.now_ms().saturating_sub(since_ms).try_into().unwrap_or(0))
}

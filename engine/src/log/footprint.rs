//! What a log takes of its disk, and since when: all that a forecast needs, with no I/O.

use super::context::LogContext;
use super::state::ShardLog;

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

impl ShardLog {
    /// `None` if it is empty, and has been since it was opened.
    pub fn footprint(&self) -> Option<Footprint> {
        let state = self.state.borrow();
        if state.appended.is_none() && state.size_bytes() == 0 {
            return None;
        }
        let uploaded = self.tiered.get().map_or(state.start, |it| it.end.max(state.start));
        let extents = state.segments_with_ends().map(|(segment, end)| Extent {
            size_bytes: segment.size_bytes,
            offsets: end.0.abs_diff(segment.base.0),
            first_ms: segment.first_timestamp.map(|it| if it < 0 { segment.opened_ms } else { it }),
            newest_ms: segment.newest_ms(),
            opened_ms: segment.opened_ms,
            written_ms: segment.written_ms,
            is_clean: segment.base < end && end <= state.checkpoint.cleaned.to,
            is_uploaded: end <= uploaded,
        });
        let is_trimmed = state.segments[0].base.0 > 0;
        Some(Footprint { extents: extents.collect(), is_trimmed, appended: state.appended })
    }
}

impl LogContext {
    /// When retention is next checked, or when the check in progress began.
    pub fn next_check_ms(&self) -> i64 {
        self.next_check_ms.get()
    }
}

//! A log's settings.

use std::time::Duration;

/// How a log rolls, indexes and syncs. Start from the default, which is Kafka's, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogConfig {
    /// A segment is rolled before it would pass this size, or 2 GiB. A larger batch gets a segment
    /// to itself.
    pub segment_bytes: u64,
    /// A segment is rolled before its timestamps would span more than this.
    pub segment_span: Duration,
    /// Up to this much is taken off `segment_span` for each segment, so that logs do not roll together.
    pub segment_jitter: Duration,
    /// A segment is rolled once one of its indexes has reached this size.
    pub segment_index_bytes: u64,
    /// A batch is indexed if more than this has been written since the last one that was.
    pub index_interval_bytes: u32,
    /// The append that brings the unsynced records to this many waits for a sync, and is not visible
    /// before it. With 1, every acknowledged record survives a power cut.
    pub flush_messages: Option<u64>,
    /// A sync starts at most this long after an append.
    pub flush_interval: Option<Duration>,
    /// About how often a busy log is synced so that recovery can skip what it holds.
    pub checkpoint_interval: Duration,
    /// How long an idempotent producer is remembered after its last append.
    pub producer_expiration: Duration,
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        LogConfig {
            segment_bytes: 1 << 30,
            segment_span: Duration::from_hours(7 * 24),
            segment_jitter: Duration::ZERO,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            flush_messages: None,
            flush_interval: None,
            checkpoint_interval: Duration::from_secs(60),
            producer_expiration: Duration::from_hours(24),
        }
    }
}

//! A log's settings.

use std::time::Duration;

/// What an append promises once it is acknowledged, or can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// It is on stable storage: in the shard's journal if there is one, or else in a synced segment.
    #[default]
    Synced,
    /// It survives the death of the process, and a power cut only once it has been synced.
    Buffered,
}

/// How a log rolls, indexes, syncs and forgets. Start from the default, which keeps every record, and
/// set fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogConfig {
    /// A segment is rolled before it would pass this size, or 2 GiB. A larger batch gets a segment
    /// to itself.
    pub segment_bytes: u64,
    /// A segment is rolled before its timestamps would span more than this, and once it is this old.
    pub segment_span: Duration,
    /// Up to this much is taken off `segment_span` for each segment, so that logs do not roll together.
    pub segment_jitter: Duration,
    /// A segment is rolled once one of its indexes has reached this size.
    pub segment_index_bytes: u64,
    /// A batch is indexed if more than this has been written since the last one that was.
    pub index_interval_bytes: u32,
    /// What an append promises.
    pub durability: Durability,
    /// With [`Durability::Buffered`], the append that brings the unsynced records to this many waits
    /// for a sync, and is not visible before it.
    pub flush_messages: Option<u64>,
    /// With [`Durability::Buffered`], a sync starts at most this long after an append.
    pub flush_interval: Option<Duration>,
    /// About how often a busy log is synced so that recovery can skip what it holds.
    pub checkpoint_interval: Duration,
    /// How long an idempotent producer is remembered after its last append.
    pub producer_expiration: Duration,
    /// A segment is deleted once its newest record is older than this.
    pub retention: Option<Duration>,
    /// The oldest segment is deleted while at least this much would remain.
    pub retention_bytes: Option<u64>,
    /// If set, only the latest record of each key is kept. Records with no key are dropped.
    pub compaction: Option<CompactionConfig>,
    /// Whether appends may go below the disk's free-space floor. Only the broker sets a floor.
    pub uses_reserve: bool,
    /// Whether retention spares what is not in the remote store. Only the broker has one.
    pub awaits_upload: bool,
}

/// When a log is compacted. Start from the default, which is Kafka's, and set fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CompactionConfig {
    /// How long a tombstone is kept after the pass that removed the values before it.
    pub tombstone_retention: Duration,
    /// No record younger than this is removed.
    pub min_lag: Duration,
    /// A record this old is due for a pass, however little of the log is dirty.
    pub max_lag: Option<Duration>,
    /// A pass is due when this share of the log has not been through one.
    pub min_dirty_ratio: f64,
}

impl Default for CompactionConfig {
    fn default() -> CompactionConfig {
        CompactionConfig {
            tombstone_retention: Duration::from_hours(24),
            min_lag: Duration::ZERO,
            max_lag: None,
            min_dirty_ratio: 0.5,
        }
    }
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        LogConfig {
            segment_bytes: 1 << 30,
            segment_span: Duration::from_hours(7 * 24),
            segment_jitter: Duration::ZERO,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            durability: Durability::Synced,
            flush_messages: None,
            flush_interval: None,
            checkpoint_interval: Duration::from_secs(60),
            producer_expiration: Duration::from_hours(24),
            retention: None,
            retention_bytes: None,
            compaction: None,
            uses_reserve: false,
            awaits_upload: false,
        }
    }
}

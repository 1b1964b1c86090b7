//! What is asked of partitions besides produce and fetch, a file for each kind of asker.

mod admin;
mod holdings;
mod internal;
mod lookup;
mod survey;
mod transactions;

pub use admin::{delete_records, footprints};
pub use holdings::{Holdings, holdings};
pub use internal::InternalLog;
pub use lookup::{Listed, OffsetQuery, ends_of_epochs, list_offsets};
pub use survey::{
    Census, FollowerLags, LogRanges, follower_lags, led_ranges, oldest_transaction,
    page_cache_span, topic_bytes,
};
pub use transactions::{MARKER_PATIENCE, Probe, probe, producers, write_marker};

//! What is asked of partitions besides produce and fetch, a file for each kind of asker.

mod admin;
mod internal;
mod lookup;
mod survey;
mod transactions;

pub use admin::{delete_records, footprints};
pub use internal::InternalLog;
pub use lookup::{Listed, OffsetQuery, ends_of_epochs, list_offsets};
pub use survey::{Census, Holdings, LogRanges, LogTotals, holdings, led_ranges, page_cache_span};
pub use transactions::{MARKER_PATIENCE, Probe, probe, producers, write_marker};

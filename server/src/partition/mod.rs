//! What is asked of partitions besides produce and fetch, a file for each kind of asker.

mod admin;
mod internal;
mod lookup;
mod ranges;
mod survey;
mod transactions;

pub use admin::{delete_records, footprints};
pub use internal::InternalLog;
pub use lookup::{Listed, OffsetQuery, ends_of_epochs, list_offsets};
pub use ranges::log_ranges;
pub use survey::{Census, Holdings, LogRanges, LogTotals, holdings, page_cache_span};
pub use transactions::{MARKER_PATIENCE, Probe, probe, producers, write_marker};

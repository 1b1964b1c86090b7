//! What a run costs the broker and the machine, read from outside the broker so that all brokers
//! are treated alike.

mod cache;
mod counters;
mod hardware;
mod meter;
mod sample;

pub use cache::{
    Keep, cached_bytes, ensure_space, evict, evict_topic, load_into_cache, log_bytes,
    resident_share, segments_in,
};
pub use counters::{
    ThreadTimes, descriptors, disk_read_bytes, jit_threads, peak_rss_bytes, process_seconds,
    rss_bytes, thread_seconds, threads_of,
};
pub use hardware::Hardware;
pub use meter::{Meter, Subject, warm_free_pages};
pub use sample::{Percentiles, Sample};

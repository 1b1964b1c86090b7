//! What a run costs the broker and the machine, read from outside the broker so that all brokers
//! are treated alike.

mod cache;
mod counters;
mod hardware;
mod meter;
mod metrics;
mod sample;

pub use cache::{
    Keep, SETTLING_TIME, await_segments, base_offset, cached_bytes, confirmed_cached_bytes,
    ensure_space, evict, evict_all, evict_topic, load_into_cache, log_bytes, resident_share,
    segments, segments_in, settle, size_of_all,
};
pub use counters::{
    ThreadTimes, Usage, descriptors, jit_threads, peak_rss_bytes, process_seconds, rss_bytes,
    thread_seconds, threads_of,
};
pub use hardware::Hardware;
pub use meter::{Meter, Subject, warm_free_pages};
pub use metrics::{metric, metrics_page};
#[cfg(test)]
pub use sample::Cost;
pub use sample::{Percentiles, Sample};

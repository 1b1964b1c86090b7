//! A broker's two runtimes beside its shards. They are apart so that nothing a client asks for can
//! hold up an election or a heartbeat.

use tailrace_runtime::Alarm;
use tokio::runtime::{Builder, Runtime};

use super::error::Error;

/// With two, a small task does not wait behind a large response or log entry being encoded.
const THREADS_EACH: usize = 2;

pub fn start(name: &str) -> Result<Runtime, Error> {
    let (mut builder, alarm) = (Builder::new_multi_thread(), Alarm::current());
    builder.worker_threads(THREADS_EACH).thread_name(name).on_thread_start(move || alarm.join());
    let runtime = builder.enable_all().build();
    runtime.map_err(|cause| Error::during(format!("start the {name} threads"), cause))
}

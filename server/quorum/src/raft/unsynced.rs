//! Entries that are appended and not yet on the disk.
//!
//! Heartbeats go on meanwhile. An entry counts as held only once it is synced.

use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::IOFlushed;

use super::lock;
use super::types::{Entry, Types};

#[derive(Default)]
pub struct Unsynced {
    queue: Mutex<Queue>,
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    /// In order. Each stays until it can be read from the store.
    entries: Vec<Arc<Entry>>,
    waiting: Vec<IOFlushed<Types>>,
}

impl Unsynced {
    pub fn push(&self, entries: impl IntoIterator<Item = Entry>, flushed: IOFlushed<Types>) {
        let mut queue = lock(&self.queue);
        queue.entries.extend(entries.into_iter().map(Arc::new));
        queue.waiting.push(flushed);
    }

    pub fn within(&self, range: &impl RangeBounds<u64>) -> Vec<Arc<Entry>> {
        lock(&self.queue)
            .entries
            .iter()
            .filter(|it| range.contains(&it.log_id.index))
            .cloned()
            .collect()
    }

    /// Writes all that is queued at once. What fails stays queued, so the log never has a gap.
    pub async fn flush(&self, write: impl AsyncFnOnce(Vec<Arc<Entry>>) -> io::Result<()>) {
        let _turn = self.writing.lock().await;
        let (entries, waiting) = {
            let mut queue = lock(&self.queue);
            (queue.entries.clone(), std::mem::take(&mut queue.waiting))
        };
        let count = entries.len();
        let written = if count == 0 { Ok(()) } else { write(entries).await };
        if written.is_ok() {
            lock(&self.queue).entries.drain(..count);
        }
        for flushed in waiting {
            let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
            flushed.io_completed(written.as_ref().map_err(copy).copied());
        }
    }
}

//! Work on one shard's logs that the reconciler has stopped waiting for, because their disk hangs. The
//! partitions of the other disks then go on following the metadata.

use std::cell::RefCell;
use std::collections::HashMap;

use tailrace_metadata::PartitionKey;
use tokio::task::{JoinHandle, spawn_local};

use crate::log_dirs::LogDir;

/// At most one task for each partition, with the index of its directory.
#[derive(Default)]
pub struct Overdue(RefCell<HashMap<PartitionKey, (usize, JoinHandle<()>)>>);

impl Overdue {
    /// The directory in which work on the partition is still going on.
    pub fn dir_of(&self, key: PartitionKey) -> Option<usize> {
        let mut tasks = self.0.borrow_mut();
        if tasks.get(&key)?.1.is_finished() {
            tasks.remove(&key);
        }
        tasks.get(&key).map(|it| it.0)
    }

    /// Runs `work` after any earlier work on the partition. If the directory hangs first, it goes on in
    /// a task, and the result is `None`.
    pub async fn run<T: 'static>(
        &self,
        key: PartitionKey,
        (index, dir): (usize, &LogDir),
        work: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let earlier = self.0.borrow_mut().remove(&key);
        let mut work = Box::pin(async move {
            if let Some((_, earlier)) = earlier {
                let _ = earlier.await;
            }
            work.await
        });
        tokio::select! {
            biased;
            done = &mut work => return Some(done),
            () = dir.hung() => {}
        }
        let mut tasks = self.0.borrow_mut();
        if tasks.len() == tasks.capacity() {
            tasks.retain(|_, (_, task)| !task.is_finished());
        }
        tasks.insert(key, (index, spawn_local(async { drop(work.await) })));
        None
    }

    pub async fn finish(&self) {
        for (_, task) in self.0.take().into_values() {
            let _ = task.await;
        }
    }
}

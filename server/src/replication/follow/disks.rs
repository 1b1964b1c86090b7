//! Keeps one slow disk from holding up the followers on a shard's others.
//!
//! A fetcher waits for a response's writes, since its next fetch is what acknowledges them. Those that
//! take too long it leaves behind. They keep their response in memory, which counts against their disk.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

/// Above a healthy disk's sync, since a partition that leaves a session costs its leader a look at all.
const SLOW_AFTER: Duration = Duration::from_millis(50);

pub struct Disks {
    /// By the index of their directory: those on which the shard has had a follower.
    all: RefCell<BTreeMap<usize, [Rc<Lane>; 2]>>,
    /// For what all feeds have fetched and not yet written.
    budget_bytes: usize,
}

/// One disk's writes for followers that are catching up, or for those in sync. The first are large, and
/// must not pause the second.
#[derive(Default)]
struct Lane {
    /// Whether its last write was. Nobody waits for it then.
    is_slow: Cell<bool>,
    /// The size of the responses whose writes to it were left behind.
    held_bytes: Cell<usize>,
}

impl Disks {
    pub fn new(budget_bytes: usize) -> Disks {
        Disks { all: RefCell::default(), budget_bytes }
    }

    pub fn add(&self, dir: usize) {
        self.all.borrow_mut().entry(dir).or_default();
    }

    /// The most that each of `feeds` may fetch at once. All of it may turn out to be for a disk that
    /// hangs, so half is kept back for any others.
    pub fn response_bytes(&self, feeds: usize) -> usize {
        let all = self.all.borrow();
        let held_bytes = all.values().flatten().map(|lane| lane.held_bytes.get()).sum();
        self.budget_bytes.saturating_sub(held_bytes) / (feeds * all.len().min(2)).max(1)
    }

    /// Those that hold so much that nothing more may be fetched for them.
    pub fn backed_up(&self, is_in_sync: bool) -> Vec<usize> {
        let all = self.all.borrow();
        let limit_bytes = self.budget_bytes / (4 * all.len()).max(1);
        let over = all
            .iter()
            .filter(|(_, lanes)| lanes[usize::from(is_in_sync)].held_bytes.get() > limit_bytes);
        over.map(|(&dir, _)| dir).collect()
    }

    /// Waits for the tasks that write one response to each disk, unless they are slow.
    pub async fn await_writes(
        &self,
        is_in_sync: bool,
        writes: Vec<(usize, JoinHandle<()>)>,
        response_bytes: usize,
    ) {
        let started = Instant::now();
        for (dir, mut task) in writes {
            let lane = self.all.borrow()[&dir][usize::from(is_in_sync)].clone();
            if !lane.is_slow.get() && self.ends_in_time(&mut task, started).await {
                continue;
            }
            lane.is_slow.set(true);
            lane.held_bytes.update(|held| held + response_bytes);
            spawn_local(async move {
                let _ = task.await;
                lane.held_bytes.update(|held| held.strict_sub(response_bytes));
                lane.is_slow.set(started.elapsed() > SLOW_AFTER);
            });
        }
    }

    /// A write takes as long as it must while there is no other disk to go on with.
    async fn ends_in_time(&self, task: &mut JoinHandle<()>, started: Instant) -> bool {
        let mut deadline = started + SLOW_AFTER;
        while timeout_at(deadline, &mut *task).await.is_err() {
            if self.all.borrow().len() > 1 {
                return false;
            }
            deadline = Instant::now() + SLOW_AFTER;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::task::LocalSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn hung_disk_is_waited_for_once_and_leaves_the_others_over_a_third_of_the_budget() {
        const BUDGET_BYTES: usize = 8000;
        let test = async {
            let (disks, started) = (Disks::new(BUDGET_BYTES), Instant::now());
            [0, 1].into_iter().for_each(|dir| disks.add(dir));
            // The worst case: just under its limit, and then a whole response.
            for limit_bytes in [BUDGET_BYTES / 8, usize::MAX] {
                assert!(disks.backed_up(true).is_empty());
                let writes = vec![(0, spawn_local(pending())), (1, spawn_local(async {}))];
                disks.await_writes(true, writes, disks.response_bytes(1).min(limit_bytes)).await;
            }
            assert!(started.elapsed() < 2 * SLOW_AFTER);
            assert_eq!(disks.backed_up(true), [0]);
            assert!(disks.backed_up(false).is_empty());
            assert!(2 * disks.response_bytes(1) > BUDGET_BYTES / 3);
        };
        LocalSet::new().run_until(test).await;
    }
}

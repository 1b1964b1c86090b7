//! Deletes the objects that the metadata lists as garbage, and no others. One broker does it for all,
//! and the others step in if it does not.

use std::collections::HashSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{AttemptId, Garbage, NodeId, RemoteChange, RemoteSegments, Stage};
use tailrace_runtime::Backoff;
use tokio::time::{Instant, sleep};

use crate::access::Access;
use crate::remote::Remote;
use crate::store::{Remains, StoreError};

const AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const STEP_IN_AFTER: Duration = Duration::from_secs(300);

/// Runs until it is dropped.
pub async fn collect(remote: Arc<Remote>, access: Arc<Access>, node: NodeId) {
    let (mut schedule, mut is_helping) = (Schedule::new(access.backoff), false);
    let mut stuck: Option<(AttemptId, Instant)> = None;
    loop {
        let listed = remote.segments();
        let first = listed.garbage().get_min().map(|it| (it.0, Instant::now()));
        stuck = stuck.filter(|it| listed.garbage().contains_key(&it.0)).or(first);
        let is_overdue = stuck.is_some_and(|it| it.1.elapsed() > STEP_IN_AFTER);
        is_helping = first.is_some() && (is_helping || is_overdue);
        // For a moment two may think that they are first, which does no harm.
        let batch = match is_helping || remote.first_broker() == Some(node) {
            true => schedule.next_batch(&listed),
            false => Vec::new(),
        };
        let deletions = batch.iter().map(async |(id, garbage)| {
            let deleted = delete(&access, garbage).await;
            let complain =
                |why| access.complaints.warn(format!("cannot delete from the remote store: {why}"));
            deleted.map(|()| *id).map_err(complain).ok()
        });
        let mut collected = Vec::from_iter(join_all(deletions).await.into_iter().flatten());
        let changes = Vec::from_iter(collected.iter().copied().map(RemoteChange::Collected));
        if !changes.is_empty() && !remote.commit(changes).await.iter().any(Result::is_ok) {
            collected.clear();
        }
        if !batch.is_empty() {
            schedule.settle(&collected);
        }
        if collected.is_empty() {
            sleep(LOOK_EVERY.min(access.task_interval)).await;
        }
    }
}

/// What to delete next. New garbage goes first and never waits, and the rest is tried in a round, so
/// objects that cannot be deleted hold up no others.
struct Schedule {
    /// Garbage that has been in a batch, and is not known to be collected.
    tried: HashSet<AttemptId>,
    /// Whether the latest batch was one of the round.
    is_retrying: bool,
    last_retried: Option<AttemptId>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Schedule {
    fn new(backoff: Backoff) -> Schedule {
        let tried = HashSet::new();
        Schedule { tried, is_retrying: false, last_retried: None, retry_at: None, backoff }
    }

    fn next_batch(&mut self, listed: &RemoteSegments) -> Vec<(AttemptId, Garbage)> {
        let garbage = listed.garbage();
        let untried = garbage.iter().filter(|(id, _)| !self.tried.contains(id));
        let mut batch = Vec::from_iter(untried.take(AT_ONCE));
        self.is_retrying = batch.is_empty() && self.retry_at.is_none_or(|at| at <= Instant::now());
        if self.is_retrying {
            self.tried.retain(|id| garbage.contains_key(id));
            let later = garbage.range((self.last_retried.map_or(Unbounded, Excluded), Unbounded));
            batch.extend(later.chain(garbage).take(AT_ONCE.min(garbage.len())));
            self.last_retried = batch.last().map(|(id, _)| **id);
        }
        self.tried.extend(batch.iter().map(|(id, _)| **id));
        batch.into_iter().map(|(id, garbage)| (*id, garbage.clone())).collect()
    }

    fn settle(&mut self, collected: &[AttemptId]) {
        collected.iter().for_each(|id| _ = self.tried.remove(id));
        match (self.is_retrying, collected.is_empty()) {
            (true, true) => self.retry_at = Some(Instant::now() + self.backoff.fail()),
            (true, false) => self.backoff.reset(),
            (false, _) => {}
        }
    }
}

/// The upload goes first, so that it cannot become the object afterwards.
async fn delete(access: &Access, Garbage { key, stage }: &Garbage) -> Result<(), StoreError> {
    match stage {
        Stage::Started => access.store.abort(key, None).await?,
        Stage::Opened(upload) => access.store.abort(key, Some(upload)).await?,
        Stage::Finished => {}
    }
    // To wait for those would fill the list of garbage, and then uploads would stop.
    if let Remains::Versions(why) = access.store.delete(key).await? {
        access
            .complaints
            .warn(format!("the remote store keeps a deleted object's versions: {why}"));
    }
    Ok(())
}

//! Deletes the objects that the ledger lists as garbage, and no others. One broker does it for all,
//! and the others step in if it does not.

use std::collections::HashSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_config::RemoteConfig;
use tailrace_metadata::{AttemptId, Garbage, NodeId, RemoteChange, RemoteSegments, Stage};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::backoff::Backoff;
use crate::catalog::Catalog;
use crate::remote::{Access, Remains, Remote, StoreError};

const AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const STEP_IN_AFTER: Duration = Duration::from_secs(300);

/// Runs until it is dropped.
pub async fn collect(remote: Arc<Remote>, access: Arc<Access>, catalogs: watch::Receiver<Catalog>) {
    let (mut schedule, mut is_helping) = (Schedule::default(), false);
    let mut stuck: Option<(AttemptId, Instant)> = None;
    loop {
        let ledger = remote.ledger();
        let first = ledger.garbage().get_min().map(|it| (it.0, Instant::now()));
        stuck = stuck.filter(|it| ledger.garbage().contains_key(&it.0)).or(first);
        let is_overdue = stuck.is_some_and(|it| it.1.elapsed() > STEP_IN_AFTER);
        is_helping = first.is_some() && (is_helping || is_overdue);
        let batch = match is_helping || is_collector(&catalogs.borrow()) {
            true => schedule.next_batch(&ledger),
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
            schedule.settle(&collected, &access.config);
        }
        if collected.is_empty() {
            sleep(LOOK_EVERY.min(access.config.task_interval)).await;
        }
    }
}

/// What to delete next. New garbage goes first and never waits, and the rest is tried in a round, so
/// objects that cannot be deleted hold up no others.
#[derive(Default)]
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
    fn next_batch(&mut self, ledger: &RemoteSegments) -> Vec<(AttemptId, Garbage)> {
        let garbage = ledger.garbage();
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

    fn settle(&mut self, collected: &[AttemptId], config: &RemoteConfig) {
        collected.iter().for_each(|id| _ = self.tried.remove(id));
        match (self.is_retrying, collected.is_empty()) {
            (true, true) => self.retry_at = Some(Instant::now() + self.backoff.fail(config)),
            (true, false) => self.backoff = Backoff::default(),
            (false, _) => {}
        }
    }
}

/// For a moment two may think so, which does no harm.
fn is_collector(catalog: &Catalog) -> bool {
    let first = catalog.image.brokers().find(|it| catalog.image.is_active(it.id));
    first.is_some_and(|it| it.id == NodeId(catalog.settings.broker().node_id))
}

/// The upload goes first, so that it cannot become the object afterwards.
async fn delete(access: &Access, Garbage { key, stage }: &Garbage) -> Result<(), StoreError> {
    match stage {
        Stage::Started => access.store.abort(key, None).await?,
        Stage::Opened(upload) => access.store.abort(key, Some(upload)).await?,
        Stage::Finished => {}
    }
    // To wait for those would fill the ledger, and then uploads would stop.
    if let Remains::Versions(why) = access.store.delete(key).await? {
        access
            .complaints
            .warn(format!("the remote store keeps a deleted object's versions: {why}"));
    }
    Ok(())
}

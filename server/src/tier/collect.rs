//! Deletes the objects that the ledger lists as garbage, and no others. One broker does it for all,
//! and the others step in if it does not.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::backoff::Backoff;
use crate::cluster::{AttemptId, Garbage, Ledger, NodeId, RemoteChange, Stage};
use crate::partition::Catalog;
use crate::remote::{Access, Remote, StoreError};

const AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const STEP_IN_AFTER: Duration = Duration::from_secs(300);

/// Runs until it is dropped.
pub async fn collect(remote: Arc<Remote>, access: Arc<Access>, catalogs: watch::Receiver<Catalog>) {
    // Going round keeps one object that cannot be deleted from holding up the rest.
    let (mut backoff, mut last, mut is_helping) = (Backoff::default(), None, false);
    let mut stuck: Option<(AttemptId, Instant)> = None;
    loop {
        let ledger = remote.ledger();
        let first = ledger.garbage().get_min().map(|it| (it.0, Instant::now()));
        stuck = stuck.filter(|it| ledger.garbage().contains_key(&it.0)).or(first);
        let is_overdue = stuck.is_some_and(|it| it.1.elapsed() > STEP_IN_AFTER);
        is_helping = first.is_some() && (is_helping || is_overdue);
        let batch = match is_helping || is_collector(&catalogs.borrow()) {
            true => next_batch(&ledger, last),
            false => Vec::new(),
        };
        last = batch.last().map(|it| it.0);
        let deletions = batch.iter().map(async |(id, garbage)| {
            let deleted = delete(&access, garbage).await;
            let complain =
                |why| access.complaints.log(format!("cannot delete from the remote store: {why}"));
            deleted.map(|()| RemoteChange::Collected(*id)).map_err(complain).ok()
        });
        let collected = Vec::from_iter(join_all(deletions).await.into_iter().flatten());
        if batch.is_empty() {
            sleep(LOOK_EVERY.min(access.config.task_interval)).await;
        } else if remote.commit(collected).await.iter().any(Result::is_ok) {
            backoff = Backoff::default();
        } else {
            sleep(backoff.fail(&access.config)).await;
        }
    }
}

/// For a moment two may think so, which does no harm.
fn is_collector(catalog: &Catalog) -> bool {
    let first = catalog.image.brokers().find(|it| catalog.image.is_active(it.id));
    first.is_some_and(|it| it.id == NodeId(catalog.settings.broker().node_id))
}

fn next_batch(ledger: &Ledger, last: Option<AttemptId>) -> Vec<(AttemptId, Garbage)> {
    let later = ledger.garbage().range((last.map_or(Unbounded, Excluded), Unbounded));
    let round = later.chain(ledger.garbage()).take(AT_ONCE.min(ledger.garbage().len()));
    round.map(|(id, garbage)| (*id, garbage.clone())).collect()
}

/// The upload goes first, so that it cannot become the object afterwards.
async fn delete(access: &Access, Garbage { key, stage }: &Garbage) -> Result<(), StoreError> {
    match stage {
        Stage::Started => access.store.abort(key, None).await?,
        Stage::Opened(upload) => access.store.abort(key, Some(upload)).await?,
        Stage::Finished => {}
    }
    access.store.delete(key).await
}

//! Looks over the replicas that have followers, or lack a leader, a few times a second, and tells the
//! controller what it needs to hear.
//!
//! Nothing is remembered of what was sent. Whatever the metadata does not show yet is sent again.

use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::replica::offline_news;
use tailrace_metadata::{Call, PartitionKey, ReplicaReport};
use tailrace_quorum::Cluster;
use tailrace_runtime::ShardHandle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::catalog::Catalog;
use crate::replication::{Findings, Replication};
use crate::shard::{Shard, on_every_shard};

const REVIEW_EVERY: Duration = Duration::from_millis(250);

/// The least time between reviews, however much news there is.
const PAUSE: Duration = Duration::from_millis(5);

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// Bounds the size of a call.
const ENTRIES_PER_REPORT: usize = 4096;

/// Runs until it is dropped.
pub async fn review_replicas(
    shared: Arc<Replication>,
    cluster: Cluster,
    shards: ShardHandle<Shard>,
    mut catalogs: watch::Receiver<Catalog>,
) {
    let mut offline = Vec::new();
    catalogs.mark_changed();
    loop {
        let is_new = catalogs.has_changed().unwrap_or(false);
        let catalog = catalogs.borrow_and_update().clone();
        if is_new {
            offline = unreported_offline(&shared, &catalog);
        }
        let reviews = on_every_shard(&shards, async |it| it.roles.review().await).await;
        let mut all = Findings::default();
        for findings in reviews.into_iter().flatten() {
            all.proposals.extend(findings.proposals);
            all.ends.extend(findings.ends);
        }
        let mut unsent = offline.clone();
        while let Some(epoch) = catalog.own_epoch
            && all.proposals.len() + all.ends.len() + unsent.len() > 0
        {
            let (proposals, ends) = (chunk(&mut all.proposals), chunk(&mut all.ends));
            let (node, offline) = (shared.node, chunk(&mut unsent));
            let call = Call::Report(ReplicaReport { node, epoch, proposals, ends, offline });
            let Ok(answer) = cluster.ask(call, ANSWER_WITHIN).await else { break };
            let mut catalogs = catalogs.clone();
            let applied = catalogs.wait_for(|it| it.image.version() >= answer.version);
            let _ = timeout(ANSWER_WITHIN, applied).await;
        }
        sleep(PAUSE).await;
        let _ = timeout(REVIEW_EVERY, shared.news.notified()).await;
    }
}

fn chunk<T>(entries: &mut Vec<T>) -> Vec<T> {
    entries.split_off(entries.len().saturating_sub(ENTRIES_PER_REPORT))
}

fn unreported_offline(shared: &Replication, catalog: &Catalog) -> Vec<(PartitionKey, bool)> {
    let all = catalog.image.topics().flat_map(|topic| topic.keyed());
    all.filter_map(|(key, meta)| {
        let is_offline = || catalog.is_offline(key.topic, key.index);
        Some((key, offline_news(meta, shared.node, is_offline)?))
    })
    .collect()
}

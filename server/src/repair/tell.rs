//! What the controller is told of this broker's sick replicas, and of its clock.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::{Ailment, Call, FeatureLevel, NodeId, PartitionKey, Reply, SickReport};
use tailrace_quorum::Cluster;
use tailrace_report::sickness::Sickness;
use tailrace_runtime::{ShardHandle, now_ms};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::catalog::Catalog;
use crate::shard::{Shard, on_every_shard};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// How soon a call is made again while it has not had its effect.
const RETRY_EVERY: Duration = Duration::from_millis(250);

const COMPARE_CLOCKS_EVERY: Duration = Duration::from_secs(5);

/// Bounds the size of a call.
const ENTRIES_PER_REPORT: usize = 4096;

/// Says how each replica is, again and again until the metadata shows it. It does not return.
pub async fn ailments(
    cluster: &Cluster,
    shards: &ShardHandle<Shard>,
    mut sickness: watch::Receiver<Arc<Sickness>>,
    mut catalogs: watch::Receiver<Catalog>,
) {
    let node = NodeId(catalogs.borrow().settings.broker().node_id);
    // What has been answered since the catalog last changed. Where the metadata's own disk hangs, the
    // catalog never shows it.
    let (mut told, mut told_at) = (HashMap::new(), 0);
    loop {
        let (catalog, sick) =
            (catalogs.borrow_and_update().clone(), sickness.borrow_and_update().clone());
        if catalog.image.version() >= told_at {
            told.clear();
        }
        let mut own = HashMap::new();
        if !sick.is_empty() {
            own.extend(on_every_shard(shards, list).await.into_iter().flatten().flatten());
        }
        // With no other replica to lead, only damage is the controller's business: it may be given up.
        own.retain(|_, it| *it == Ailment::Damaged || !cluster.is_alone());
        let all = catalog.image.topics().flat_map(|topic| topic.keyed());
        let news = Vec::from_iter(all.filter_map(|(key, meta)| {
            let shown =
                told.get(&key).copied().unwrap_or(meta.ailment(node).map(Ailment::as_reported));
            Some((key, own.get(&key).copied())).filter(|it| it.1 != shown)
        }));
        let is_allowed = catalog.image.feature_level() >= FeatureLevel::HEALING;
        let mut must_retry = false;
        if !news.is_empty() && !is_allowed && cluster.is_alone() {
            must_retry = cluster.raise_feature_level(FeatureLevel::HEALING, false).await.is_err();
        }
        for changes in news.chunks(ENTRIES_PER_REPORT).filter(|_| is_allowed) {
            let Some(epoch) = catalog.own_epoch else { break };
            let call = Call::Sick(SickReport { node, epoch, changes: changes.to_vec() });
            match cluster.ask(call, ANSWER_WITHIN).await {
                Ok(answer) if answer.reply.is_ok() => {
                    told.extend(changes.iter().copied());
                    told_at = answer.version;
                }
                _ => must_retry = true,
            }
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = sickness.changed() => {}
            () = sleep(RETRY_EVERY), if must_retry => {}
            else => std::future::pending().await,
        }
    }
}

async fn list(shard: Rc<Shard>) -> Vec<(PartitionKey, Ailment)> {
    let mut sick = Vec::new();
    let visit = shard.replicas.visit(|_, place, replica| {
        let damaged = || (!replica.log.holes().is_empty()).then_some(Ailment::Damaged);
        sick.extend(shard.dirs[replica.dir].ailment().or_else(damaged).map(|it| (place.key, it)));
    });
    visit.await;
    sick
}

/// Keeps the shards told of the time that most brokers have. It returns only on a lone broker.
pub async fn clock(
    cluster: &Cluster,
    shards: &ShardHandle<Shard>,
    mut catalogs: watch::Receiver<Catalog>,
) {
    if cluster.is_alone() {
        return;
    }
    let node = NodeId(catalogs.borrow().settings.broker().node_id);
    let is_allowed = catalogs.wait_for(|it| it.image.feature_level() >= FeatureLevel::HEALING);
    if is_allowed.await.is_err() {
        return;
    }
    loop {
        let answer = cluster.ask(Call::Clock(node, now_ms()), ANSWER_WITHIN).await;
        let Ok(Ok(Reply::Time(Some(time_ms)))) = answer.map(|it| it.reply) else {
            sleep(RETRY_EVERY).await;
            continue;
        };
        let agree = async move |shard: Rc<Shard>| shard.agree_on_time(Some(time_ms));
        let _ = timeout(ANSWER_WITHIN, on_every_shard(shards, agree)).await;
        sleep(COMPARE_CLOCKS_EVERY).await;
    }
}

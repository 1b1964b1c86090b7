//! Gives each of a shard's replicas the role that the metadata has for it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tailrace_engine::Offset;
use tailrace_engine::format::History;
use tailrace_engine::local::{ShardLog, Tiered};
use tailrace_metadata::{IsrChange, LogEnd, PartitionKey, PartitionMeta, Proposal};
use tailrace_tiering::Remote;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::follow::Feeds;
use super::shared::Replication;
use crate::catalog::{CurrentCatalog, TopicEntry};
use crate::replica::{FetchClass, Leadership, Origin, Progress, Replica};

/// An election waits no longer for the store. The leader then knows no earlier epoch or producer.
const HISTORY_WITHIN: Duration = Duration::from_secs(2);

/// What the controller needs to hear.
#[derive(Default)]
pub struct Findings {
    pub proposals: Vec<(PartitionKey, Proposal)>,
    pub ends: Vec<(PartitionKey, LogEnd)>,
}

pub struct Roles {
    /// The replicas that the controller may need to hear of.
    reviewed: RefCell<FxHashMap<PartitionKey, Rc<Replica>>>,
    feeds: Rc<Feeds>,
    replication: Arc<Replication>,
    catalog: CurrentCatalog,
    remote: Arc<Remote>,
}

impl Roles {
    /// `budget_bytes` is for what followers have fetched and not yet written.
    pub fn new(
        replication: Arc<Replication>,
        catalog: CurrentCatalog,
        remote: Arc<Remote>,
        budget_bytes: usize,
    ) -> Roles {
        let feeds = Feeds::new(replication.clone(), catalog.clone(), remote.clone(), budget_bytes);
        Roles { reviewed: RefCell::default(), feeds: Rc::new(feeds), replication, catalog, remote }
    }

    /// With no `meta`, the replica takes no part.
    pub async fn assign(
        &self,
        (key, replica): (PartitionKey, &Rc<Replica>),
        topic: &TopicEntry,
        meta: Option<&PartitionMeta>,
    ) {
        let (shared, before) = (&self.replication, replica.origin());
        match meta {
            None => replica.resign(),
            Some(meta) if meta.leader != Some(shared.node) => {
                let class = if meta.isr.contains(&shared.node) {
                    FetchClass::InSync
                } else if topic.throttled_followers.has(key.index) {
                    FetchClass::Throttled
                } else {
                    FetchClass::CatchingUp
                };
                let epoch = meta.leader_epoch;
                replica
                    .follow(epoch, meta.leader.map(|leader| Origin { leader, epoch, class }))
                    .await;
            }
            Some(meta) if replica.leading(meta.leader_epoch, |_| ()).is_err() => {
                self.catch_up_with_store(key, replica).await;
                replica.lead(|| shared.now(), meta, topic.min_isr).await;
            }
            Some(meta) => {
                replica.steer(|rules| {
                    self.report_isr_change(replica, rules, meta);
                    rules.update(shared.now(), meta, topic.min_isr);
                });
            }
        }
        self.feeds.move_follower(key, replica, before);
        let needs_review = |it: &PartitionMeta| match it.leader {
            Some(leader) => leader == shared.node && it.replicas.len() > 1,
            None => true,
        };
        if meta.is_some_and(needs_review) {
            self.reviewed.borrow_mut().insert(key, replica.clone());
        } else {
            self.reviewed.borrow_mut().remove(&key);
        }
    }

    /// Ends the role of a replica that leaves the shard.
    pub fn dismiss(&self, key: PartitionKey, replica: &Rc<Replica>) {
        self.reviewed.borrow_mut().remove(&key);
        let origin = replica.origin();
        replica.resign();
        self.feeds.move_follower(key, replica, origin);
    }

    /// Stops following and reviewing, for a shard that closes.
    pub fn stop(&self) {
        self.feeds.stop();
        self.reviewed.take();
    }

    /// Takes in what a follower's fetch says of it.
    pub fn note_progress(&self, key: PartitionKey, replica: &Replica, progress: Progress) {
        let (shared, Progress { node, epoch, start, .. }) = (&self.replication, progress);
        let may_join = || {
            let image = &self.catalog.get().image;
            image.is_active(node)
                && self.leaves_no_gap(key, &replica.log, start)
                && image.status(node).is_some_and(|it| it.epoch == epoch)
                && image.partition(key).is_some_and(|it| !it.offline.contains(&node))
        };
        replica.steer(|rules| {
            let was_content = rules.proposal().is_none();
            rules.on_fetch(shared.now(), progress, replica.log.bounds(), may_join);
            if was_content && rules.proposal().is_some() {
                shared.news.notify_one();
            }
        });
    }

    pub async fn review(&self) -> Findings {
        let (shared, mut findings) = (&self.replication, Findings::default());
        let reviewed = self.reviewed.borrow().clone();
        for (key, replica) in reviewed {
            let proposal = replica.steer(|rules| {
                rules.review(shared.now(), replica.log.bounds().end, shared.config.max_lag);
                rules.proposal().cloned()
            });
            findings.proposals.extend(proposal.flatten().map(|it| (key, it)));
            findings.ends.extend(replica.end_for_election().map(|it| (key, it)));
            consume_budget().await;
        }
        findings
    }

    /// Readies a replica that is about to lead. If it ends before the store does, as after a wiped disk,
    /// it goes on from there: what is remote was committed.
    async fn catch_up_with_store(&self, key: PartitionKey, replica: &Replica) {
        let (log, name) = (&replica.log, &replica.name);
        let Some(Tiered { end, .. }) = log.tiered().filter(|it| log.bounds().end < it.end) else {
            return;
        };
        replica.resign();
        let found = timeout(HISTORY_WITHIN, self.remote.restart_point(key, end)).await;
        let history = found.ok().and_then(Result::ok).filter(|it| it.0 == end).and_then(|it| it.1);
        let caveat = if history.is_some() { "" } else { ", and knows no earlier producer" };
        let _busy = replica.busy.lock().await;
        log.drain_queue().await;
        let own_end = log.bounds().end;
        if own_end < end {
            match log.restart_with(end, history.map(History::without_open_transactions)).await {
                Ok(()) => tracing::warn!(
                    "{name}: its log ended at {own_end}, so it leads from the remote store's end, {end}{caveat}"
                ),
                Err(error) => tracing::error!("{name}: {error}"),
            }
        }
    }

    /// Whether a follower that starts at `start` could lead, with the store behind it, and lack nothing.
    fn leaves_no_gap(&self, key: PartitionKey, log: &ShardLog, start: Offset) -> bool {
        let own_start = log.bounds().start;
        start <= log.tiered().map_or(own_start, |it| it.end.max(own_start))
            || self.catalog.get().entry(key.topic).is_none_or(|it| !it.log.awaits_upload)
    }

    fn report_isr_change(&self, replica: &Replica, before: &Leadership, meta: &PartitionMeta) {
        let (shared, name) = (&self.replication, &replica.name);
        for (node, was_in_sync, lag) in before.lags(replica.log.bounds().end) {
            let is_in_sync = meta.isr.contains(&node);
            if is_in_sync && !was_in_sync {
                shared.isr_expands.fetch_add(1, Relaxed);
                tracing::info!("{name}: broker {node} joins the ISR, because it has caught up");
            } else if was_in_sync && !is_in_sync {
                shared.isr_shrinks.fetch_add(1, Relaxed);
                let why = match (before.proposal().map(|it| &it.change), lag) {
                    (Some(IsrChange::Remove(nodes)), lag) if nodes.contains(&node) => format!(
                        "it has not caught up for {:?} and {}",
                        shared.config.max_lag,
                        lag.map_or("has not fetched".into(), |lag| format!("lacks {lag} offsets"))
                    ),
                    _ if meta.offline.contains(&node) => "its log is offline".to_owned(),
                    _ => "it has stopped, restarted or been fenced".to_owned(),
                };
                tracing::warn!("{name}: broker {node} leaves the ISR, because {why}");
            }
        }
    }
}

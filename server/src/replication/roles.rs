//! Brings a shard's replicas the metadata, their followers' fetches and the time, and does the steps
//! that a new role needs.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::Offset;
use tailrace_engine::format::History;
use tailrace_metadata::replica::{
    Assignment, Departure, Finding, Floor, Mismatch, News, Origin, Progress, Step,
};
use tailrace_metadata::{Course, LogEnd, PartitionKey, PartitionMeta, Proposal};
use tailrace_tiering::Remote;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::follow::Feeds;
use super::reviews::Reviews;
use super::shared::Replication;
use crate::catalog::{CurrentCatalog, Place, TopicEntry};
use crate::replica::Replica;

/// An election waits no longer for the store. The leader then knows no earlier epoch or producer.
const HISTORY_WITHIN: Duration = Duration::from_secs(2);

/// What the controller needs to hear.
#[derive(Default)]
pub struct Findings {
    pub proposals: Vec<(PartitionKey, Proposal)>,
    pub ends: Vec<(PartitionKey, LogEnd)>,
}

pub struct Roles {
    reviews: Reviews,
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
        Roles { reviews: Reviews::new(), feeds: Rc::new(feeds), replication, catalog, remote }
    }

    /// With no `meta`, the replica takes no part.
    pub async fn assign(
        &self,
        (key, replica): (PartitionKey, &Rc<Replica>),
        topic: &TopicEntry,
        meta: Option<&PartitionMeta>,
    ) {
        let before = replica.origin();
        match meta {
            None => replica.resign(),
            Some(meta) => {
                let assignment = Assignment {
                    meta,
                    min_isr: topic.min_isr,
                    is_throttled: topic.throttled_followers.has(key.index),
                    awaits_upload: topic.log.awaits_upload,
                    is_linked: topic.is_linked,
                };
                let courses = topic.meta.link.as_ref().map(|it| &it.courses);
                if let Some(course) = courses.and_then(|it| it.get(&key.index)) {
                    Box::pin(cut_parted(replica, course)).await;
                }
                self.take_role(key, replica, assignment).await;
            }
        }
        self.feeds.move_follower(key, replica, before);
        if replica.look(|machine, _| machine.needs_review()) {
            self.reviews.insert(key, replica);
        } else {
            self.reviews.remove(key);
        }
    }

    async fn take_role(&self, key: PartitionKey, replica: &Replica, assignment: Assignment<'_>) {
        let (now, tell) = (|| self.replication.now(), |news| self.tell(replica, news));
        let mut next = replica.drive_telling(tell, |it, log| it.assign(now(), assignment, log));
        while let Some(step) = next {
            match step {
                Step::AwaitChange => replica.await_change().await,
                Step::DrainQueue => replica.log.drain_queue().await,
                Step::RestartAfterRemote(end) => self.restart_after_remote(key, replica, end).await,
            }
            next = replica.drive_telling(tell, |it, log| it.resume(now(), step, assignment, log));
        }
    }

    async fn restart_after_remote(&self, key: PartitionKey, replica: &Replica, end: Offset) {
        let (log, name, own_end) = (&replica.log, &replica.name, replica.log.bounds().end);
        let found = timeout(HISTORY_WITHIN, self.remote.restart_point(key, end)).await;
        let history = found.ok().and_then(Result::ok).filter(|it| it.0 == end).and_then(|it| it.1);
        let caveat = if history.is_some() { "" } else { ", and knows no earlier producer" };
        match log.restart_with(end, history.map(History::without_open_transactions)).await {
            Ok(()) => tracing::warn!(
                "{name}: its log ended at {own_end}, so it leads from the remote store's end, {end}{caveat}"
            ),
            Err(error) => tracing::error!("{name}: {error}"),
        }
    }

    /// Ends the role of a replica that leaves the shard.
    pub fn dismiss(&self, key: PartitionKey, replica: &Rc<Replica>) {
        self.reviews.remove(key);
        let origin = replica.origin();
        replica.resign();
        self.feeds.move_follower(key, replica, origin);
    }

    /// Stops following and reviewing, for a shard that closes.
    pub fn stop(&self) {
        self.feeds.stop();
        self.reviews.clear();
    }

    /// Takes in a follower's fetch from the replica that leads at `place`. No mismatch means that it is
    /// to be served.
    pub fn judge_fetch(
        &self,
        (place, replica): (Place, &Replica),
        progress: Progress,
    ) -> Result<(Option<Mismatch>, Floor), ResponseError> {
        let (now, catalog) = (self.replication.now(), self.catalog.get());
        replica.log.context().counters().replica_looks.add(1);
        replica.drive_telling(
            |news| self.tell(replica, news),
            |machine, log| {
                let leader = machine.leader_mut(place.epoch)?;
                let judged = (leader.on_fetch(now, progress, &catalog.image, log)?, leader.floor());
                if !machine.is_settled(log) {
                    self.reviews.make_due(place.key);
                }
                Ok(judged)
            },
        )
    }

    /// Whether a follower of `origin` is well, and can expect each record soon after it is committed.
    pub fn may_serve(&self, key: PartitionKey, origin: Origin) -> bool {
        let (catalog, node) = (self.catalog.get(), self.replication.node);
        catalog.image.partition(key).is_some_and(|it| it.is_fit_to_serve(node))
            && self.feeds.is_in_touch(origin)
    }

    pub async fn review(&self) -> Findings {
        let (shared, mut findings) = (&self.replication, Findings::default());
        for (key, replica) in self.reviews.take_due() {
            let (now, catalog) = (shared.now(), self.catalog.get());
            replica.log.context().counters().replica_looks.add(1);
            let max_lag = shared.config.max_lag;
            match replica.drive(|it, log| it.review(now, max_lag, &catalog.image, log)) {
                Some(Finding::Proposal(proposal)) => findings.proposals.push((key, proposal)),
                Some(Finding::End(end)) => findings.ends.push((key, end)),
                None => {}
            }
            self.reviews.put_back(key);
            consume_budget().await;
        }
        findings
    }

    fn tell(&self, Replica { name, .. }: &Replica, news: News) {
        let shared = &self.replication;
        match news {
            News::Proposed => shared.news.notify_one(),
            News::Joined(node) => {
                shared.isr_expands.fetch_add(1, Relaxed);
                tracing::info!("{name}: broker {node} joins the ISR, because it has caught up");
            }
            News::Left(node, departure) => {
                shared.isr_shrinks.fetch_add(1, Relaxed);
                let why = match departure {
                    Departure::FellBehind(lag) => format!(
                        "it has not caught up for {:?} and {}",
                        shared.config.max_lag,
                        lag.map_or("has not fetched".into(), |lag| format!("lacks {lag} offsets"))
                    ),
                    Departure::LogOffline => "its log is offline".to_owned(),
                    Departure::Stalled => "its disk is full or hangs".to_owned(),
                    Departure::BrokerGone => "it has stopped, restarted or been fenced".to_owned(),
                };
                tracing::warn!("{name}: broker {node} leaves the ISR, because {why}");
            }
        }
    }
}

/// Drops the records that were kept aside when a link was turned round, unless this replica has done so.
async fn cut_parted(replica: &Replica, course: &Course) {
    let (log, name) = (&replica.log, &replica.name);
    let cut = || course.cut((log.bounds().start, log.bounds().end), |it| log.epoch_at(it));
    if cut().is_none() {
        return;
    }
    replica.resign();
    replica.await_change().await;
    log.drain_queue().await;
    let Some(offset) = cut() else { return };
    let outcome = match offset {
        // Those records have superseded earlier ones, which only the source still has.
        _ if log.compacted_to() > offset => log.restart_at(Offset(0)).await,
        _ if offset < log.bounds().start => log.restart_at(offset).await,
        _ => log.truncate_to(offset).await,
    };
    match outcome {
        Ok(()) => {
            tracing::info!("{name}: dropped the offsets from {offset} on, which its source lacks")
        }
        Err(error) => tracing::error!("{name}: {error}"),
    }
}

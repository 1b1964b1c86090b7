//! Gives each of a shard's replicas the role that the metadata has for it.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_metadata::{IsrChange, PartitionMeta};

use super::catalog::{PartitionKey, TopicEntry};
use super::host::Partitions;
use super::leadership::Leadership;
use super::replica::{FetchClass, Origin, Replica};

impl Partitions {
    /// With no `meta`, the replica takes no part.
    pub(super) async fn assign_role(
        self: &Rc<Self>,
        (key, replica): (PartitionKey, &Rc<Replica>),
        topic: &TopicEntry,
        meta: Option<&PartitionMeta>,
    ) {
        let (shared, before) = (&self.replication, replica.origin());
        match meta {
            None => replica.resign(),
            Some(meta) if meta.leader != Some(shared.node) => {
                let lane = if meta.isr.contains(&shared.node) {
                    FetchClass::InSync
                } else if topic.throttled_followers.has(key.index) {
                    FetchClass::Throttled
                } else {
                    FetchClass::CatchingUp
                };
                let epoch = meta.leader_epoch;
                replica
                    .follow(epoch, meta.leader.map(|leader| Origin { leader, epoch, lane }))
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
        self.move_follower(key, replica, before);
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

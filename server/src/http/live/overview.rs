//! The cluster's health and the groups' lags. However many watch, they are worked out at most once
//! in two seconds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio::task::coop::consume_budget;

use super::report::{Broker, Cluster, GroupLag, Overview};
use crate::cluster::{BrokerMeta, BrokerState};
use crate::group::Lags;
use crate::http::{health, survey::group_lags};
use crate::observe::label;
use crate::partition::Catalog;
use crate::status::Status;

/// An overview of this age is still served, while the next is made.
const RENEW_AFTER: Duration = Duration::from_secs(2);

/// One of this age is not.
const TOO_OLD: Duration = Duration::from_secs(8);

const MAX_LAGS: usize = 20;

pub struct Overviews {
    status: Arc<Status>,
    latest: watch::Sender<Option<(Instant, Overview)>>,
    renewing: Arc<Semaphore>,
}

impl Overviews {
    pub fn new(status: Arc<Status>) -> Overviews {
        let (latest, renewing) = (watch::Sender::new(None), Arc::new(Semaphore::new(1)));
        Overviews { status, latest, renewing }
    }

    /// It waits no longer than the deadlines of a survey and of a health check.
    pub async fn recent(&self) -> Overview {
        let younger = |age| move |it: &Option<(Instant, _)>| matches!(it, Some((at, _)) if at.elapsed() < age);
        if !younger(RENEW_AFTER)(&self.latest.borrow())
            && let Ok(turn) = self.renewing.clone().try_acquire_owned()
        {
            let (status, latest) = (self.status.clone(), self.latest.clone());
            tokio::spawn(async move {
                let overview = overview(&status).await;
                latest.send_replace(Some((Instant::now(), overview)));
                drop(turn);
            });
        }
        let mut latest = self.latest.subscribe();
        let found = latest.wait_for(younger(TOO_OLD)).await.ok().and_then(|it| it.clone());
        found.map(|(_, overview)| overview).unwrap_or_default()
    }
}

async fn overview(status: &Status) -> Overview {
    let phase = status.phase();
    let cluster = async { Some(cluster(&phase.catalog()?).await) };
    let (verdict, lags, cluster) =
        tokio::join!(health::readiness(status), group_lags(&phase), cluster);

    let mut problems = Vec::from_iter(verdict.clone().err().map(|it| format!("Not ready: {it}.")));
    let offline = status.dirs.iter().filter(|it| !it.is_online());
    problems.extend(offline.map(|it| format!("{} is offline.", it.path.display())));
    problems.extend(cluster.iter().flat_map(problems_of));
    let (group_lags, group_lags_omitted) = lags.filter(|it| !it.is_partial).map(largest).unzip();
    Overview {
        is_ready: verdict.is_ok(),
        state: verdict.unwrap_or_else(|reason| reason),
        problems,
        cluster,
        group_lags,
        group_lags_omitted: group_lags_omitted.unwrap_or(0),
    }
}

fn largest(Lags { mut largest, omitted, .. }: Lags) -> (Vec<GroupLag>, usize) {
    largest.sort_by(|a, b| (b.records, &a.group, &a.topic).cmp(&(a.records, &b.group, &b.topic)));
    let listed = largest.iter().take(MAX_LAGS).map(|it| GroupLag {
        group: label(&it.group),
        topic: it.topic.to_string(),
        records: it.records,
    });
    (listed.collect(), omitted + largest.len().saturating_sub(MAX_LAGS))
}

async fn cluster(catalog: &Catalog) -> Cluster {
    let image = &catalog.image;
    let broker = |meta: &BrokerMeta| {
        let state = match image.standing(meta.id).map(|it| it.state) {
            Some(BrokerState::Active) => "active",
            Some(BrokerState::Stopped) => "stopped",
            Some(BrokerState::Fenced) | None => "fenced",
        };
        let endpoints = meta.endpoints.iter().map(|it| match it.host.contains(':') {
            true => format!("{}://[{}]:{}", it.listener, it.host, it.port),
            false => format!("{}://{}:{}", it.listener, it.host, it.port),
        });
        let (id, state, rack) = (meta.id.0, state.into(), meta.rack.clone());
        (meta.id, Broker { id, state, rack, endpoints: endpoints.collect(), ..Broker::default() })
    };
    let mut brokers = BTreeMap::from_iter(image.brokers().map(broker));
    let mut cluster = Cluster {
        id: image.cluster_id().into(),
        node_id: catalog.settings.broker().node_id,
        controller: image.controller().map(|it| it.0),
        ..Cluster::default()
    };
    for topic in catalog.entries() {
        cluster.topics += 1;
        for partition in &topic.meta.partitions {
            cluster.partitions += 1;
            cluster.reassigning += usize::from(partition.is_moving());
            if partition.leader.is_none() {
                cluster.offline += 1;
            } else if !partition.can_commit(topic.min_isr) {
                cluster.under_min_isr += 1;
            } else if partition.isr.len() < partition.replication_factor() {
                cluster.under_replicated += 1;
            }
            for node in &partition.replicas {
                if let Some(broker) = brokers.get_mut(node) {
                    broker.replicas += 1;
                    broker.leaders += usize::from(partition.leader == Some(*node));
                }
            }
            consume_budget().await;
        }
    }
    Cluster { brokers: brokers.into_values().collect(), ..cluster }
}

fn problems_of(cluster: &Cluster) -> Vec<String> {
    let counts = [
        (cluster.offline, "no leader"),
        (cluster.under_min_isr, "too few replicas in sync for acks=all"),
        (cluster.under_replicated, "a replica out of sync"),
    ];
    let partitions = counts.into_iter().filter_map(|(count, what)| match count {
        0 => None,
        1 => Some(format!("1 partition has {what}.")),
        _ => Some(format!("{count} partitions have {what}.")),
    });
    // One that holds nothing may have been taken out of service for good.
    let away = cluster.brokers.iter().filter(|it| it.state != "active" && it.replicas > 0);
    partitions.chain(away.map(|it| format!("Broker {} is {}.", it.id, it.state))).collect()
}

//! The cluster's health and the groups' lags. However many watch, they are worked out at most once
//! in two seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_coordinator::group::{Lag, Lags};
use tailrace_report::status::{GroupLag, Overview};
use tokio::sync::{Semaphore, watch};

use super::cluster::judge;
use crate::observe::http::lags::group_lags;
use crate::observe::http::probes::Readiness;
use crate::observe::label::label;
use crate::observe::status::Status;

/// An overview of this age is still served, while the next is made.
const RENEW_AFTER: Duration = Duration::from_secs(2);

/// One of this age is not.
const TOO_OLD: Duration = Duration::from_secs(8);

const MAX_LAGS: usize = 20;

pub struct Overviews {
    status: Arc<Status>,
    readiness: Arc<Readiness>,
    latest: watch::Sender<Option<(Instant, Overview)>>,
    renewing: Arc<Semaphore>,
}

impl Overviews {
    pub fn new(status: Arc<Status>, readiness: Arc<Readiness>) -> Overviews {
        let (latest, renewing) = (watch::Sender::new(None), Arc::new(Semaphore::new(1)));
        Overviews { status, readiness, latest, renewing }
    }

    /// It waits no longer than the deadlines of a survey and of a health check.
    pub async fn recent(&self) -> Overview {
        let younger = |age| move |it: &Option<(Instant, _)>| matches!(it, Some((at, _)) if at.elapsed() < age);
        if !younger(RENEW_AFTER)(&self.latest.borrow())
            && let Ok(permit) = self.renewing.clone().try_acquire_owned()
        {
            let (status, latest) = (self.status.clone(), self.latest.clone());
            let readiness = self.readiness.clone();
            tokio::spawn(async move {
                let overview = overview(&status, &readiness).await;
                latest.send_replace(Some((Instant::now(), overview)));
                drop(permit);
            });
        }
        let mut latest = self.latest.subscribe();
        let found = latest.wait_for(younger(TOO_OLD)).await.ok().and_then(|it| it.clone());
        found.map(|(_, overview)| overview).unwrap_or_default()
    }
}

async fn overview(status: &Status, readiness: &Readiness) -> Overview {
    let phase = status.phase();
    let judged = judge(status, &phase, readiness.quorum());
    let (verdict, lags, mut overview) =
        tokio::join!(readiness.verdict(), group_lags(&phase), judged);
    if let Err(reason) = &verdict {
        overview.problems.insert(0, format!("Not ready: {reason}."));
    }
    overview.is_ready = verdict.is_ok();
    overview.state = verdict.unwrap_or_else(|reason| reason);
    if let Some(Lags { mut largest, omitted, is_partial: false, .. }) = lags {
        largest.sort_by(Lag::worst_first);
        let listed = largest.iter().take(MAX_LAGS).map(|it| GroupLag {
            group: label(&it.group),
            topic: it.topic.to_string(),
            records: it.records(),
        });
        overview.group_lags = Some(listed.collect());
        overview.group_lags_omitted = omitted + largest.len().saturating_sub(MAX_LAGS);
    }
    overview
}

//! The paths, and their answers.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tailrace_config::Settings;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::live::{Live, assets};
use super::metrics::{Surveyor, scrape};
use super::probes::{Readiness, Verdict, liveness};
use crate::observe::status::Status;

/// How many scrapes are worked on at once, and how long another waits to begin.
const SCRAPES_AT_ONCE: usize = 2;
const PERMIT_WITHIN: Duration = Duration::from_secs(5);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Shared {
    status: Arc<Status>,
    surveyor: Surveyor,
    readiness: Arc<Readiness>,
    live: Arc<Live>,
    scrapes: Semaphore,
}

pub fn routes(status: Arc<Status>, settings: &Settings) -> Router {
    let surveyor = Surveyor::new(status.meters.all_timings().count());
    let readiness = Readiness::start(status.clone(), settings);
    let live = Live::start(status.clone(), readiness.clone());
    let scrapes = Semaphore::new(SCRAPES_AT_ONCE);
    let shared = Shared { status, surveyor, readiness, live, scrapes };
    assets()
        .route("/status.json", get(report))
        .route("/metrics", get(metrics))
        .route("/disk.json", get(disk))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .fallback(async || (StatusCode::NOT_FOUND, "try /, /metrics, /healthz or /readyz\n"))
        .with_state(Arc::new(shared))
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let Ok(_permit) = timeout(PERMIT_WITHIN, shared.scrapes.acquire()).await else {
        return verdict(Err("too many scrapes at once".into()));
    };
    let phase = shared.status.phase();
    let survey = shared.surveyor.survey(&phase).await;
    match scrape(&shared.status, &phase, &survey).encode() {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn report(State(shared): State<Arc<Shared>>, RawQuery(query): RawQuery) -> Response {
    shared.live.answer(query.as_deref()).await
}

async fn disk(State(shared): State<Arc<Shared>>, RawQuery(query): RawQuery) -> Response {
    let Ok(_permit) = timeout(PERMIT_WITHIN, shared.scrapes.acquire()).await else {
        return verdict(Err("too many scrapes at once".into()));
    };
    super::disk::answer(&shared.status, query.as_deref()).await
}

async fn healthz(State(shared): State<Arc<Shared>>) -> Response {
    verdict(liveness(&shared.status).await)
}

async fn readyz(State(shared): State<Arc<Shared>>) -> Response {
    verdict(shared.readiness.verdict().await)
}

fn verdict(verdict: Verdict) -> Response {
    match verdict {
        Ok(line) => (StatusCode::OK, line + "\n"),
        Err(line) => (StatusCode::SERVICE_UNAVAILABLE, line + "\n"),
    }
    .into_response()
}

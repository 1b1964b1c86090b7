//! The paths, and their answers.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tailrace_config::Settings;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::live::{Live, assets};
use super::metrics::{Surveyor, scrape};
use super::probes::{Readiness, liveness};
use crate::observe::forecast::WhatIf;
use crate::observe::status::Status;

/// How many scrapes are worked on at once, and how long another waits to begin.
const SCRAPES_AT_ONCE: usize = 2;
const PERMIT_WITHIN: Duration = Duration::from_secs(5);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const UNCACHED: [(HeaderName, &str); 2] =
    [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];

type Answer = Result<Response, Refusal>;

/// An answer that is a status and one line of reason.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, UNCACHED, self.1 + "\n").into_response()
    }
}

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

async fn metrics(State(shared): State<Arc<Shared>>) -> Answer {
    let _permit = permit(&shared).await?;
    let phase = shared.status.phase();
    let survey = shared.surveyor.survey(&phase).await;
    let text = scrape(&shared.status, &phase, &survey).encode().map_err(internal)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

async fn report(State(shared): State<Arc<Shared>>, RawQuery(query): RawQuery) -> Answer {
    json(serde_json::to_vec(&shared.live.report(query.as_deref()).await.map_err(bad)?))
}

/// The disk forecast, with what the query supposes.
async fn disk(State(shared): State<Arc<Shared>>, RawQuery(query): RawQuery) -> Answer {
    let _permit = permit(&shared).await?;
    let mut what_if = WhatIf::default();
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        what_if.add(&name, &value).map_err(bad)?;
    }
    if shared.status.phase().groups.is_none() {
        let why = "no forecast: this node is starting, stopping or only a controller";
        return Err(unavailable(why));
    }
    let outlook = shared.status.forecaster.fresh().await;
    let outlook = outlook.ok_or_else(|| unavailable("no forecast: a shard does not answer"))?;
    json(serde_json::to_vec(&*outlook.report(&what_if).map_err(bad)?))
}

async fn healthz(State(shared): State<Arc<Shared>>) -> Result<String, Refusal> {
    Ok(liveness(&shared.status).await.map_err(unavailable)? + "\n")
}

async fn readyz(State(shared): State<Arc<Shared>>) -> Result<String, Refusal> {
    Ok(shared.readiness.verdict().await.map_err(unavailable)? + "\n")
}

async fn permit(shared: &Shared) -> Result<SemaphorePermit<'_>, Refusal> {
    let permit = timeout(PERMIT_WITHIN, shared.scrapes.acquire()).await;
    permit.ok().and_then(Result::ok).ok_or_else(|| unavailable("too many scrapes at once"))
}

fn json(body: serde_json::Result<Vec<u8>>) -> Answer {
    Ok((UNCACHED, [(CONTENT_TYPE, "application/json")], body.map_err(internal)?).into_response())
}

fn bad(why: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

fn unavailable(why: impl ToString) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

fn internal(why: impl ToString) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
}

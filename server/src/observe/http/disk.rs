//! `/disk.json`: the disk forecast, with what the query supposes.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::observe::forecast::WhatIf;
use crate::observe::status::Status;

pub async fn answer(status: &Status, query: Option<&str>) -> Response {
    let headers =
        [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    match forecast(status, query.unwrap_or_default()).await {
        Ok(json) => (headers, [(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err((code, line)) => (code, headers, line + "\n").into_response(),
    }
}

async fn forecast(status: &Status, query: &str) -> Result<Vec<u8>, (StatusCode, String)> {
    let bad = |why| (StatusCode::BAD_REQUEST, why);
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, why.to_owned());
    let mut what_if = WhatIf::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        what_if.add(&name, &value).map_err(bad)?;
    }
    if status.phase().groups.is_none() {
        return Err(unavailable(
            "no forecast: this node is starting, stopping or only a controller",
        ));
    }
    let outlook = status.forecaster.fresh().await;
    let outlook = outlook.ok_or_else(|| unavailable("no forecast: a shard does not answer"))?;
    let report = outlook.report(&what_if).map_err(bad)?;
    serde_json::to_vec(&*report).map_err(|it| (StatusCode::INTERNAL_SERVER_ERROR, it.to_string()))
}

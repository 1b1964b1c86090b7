//! `/disk.json`

use axum::response::{IntoResponse, Response};

use crate::status::Status;

pub async fn answer(_: &Status, _query: Option<&str>) -> Response {
    axum::http::StatusCode::NOT_IMPLEMENTED.into_response()
}

//! Sends a request about links to a broker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::{ApiVersionsRequest, EnvelopeRequest};
use serde::de::DeserializeOwned;
use tailrace_metadata::FeatureLevel;
use tailrace_report::link::Request;

use crate::admin::refusal::check_with;
use crate::admin::session::{Session, To, text};

/// The broker may wait this long for the source, and for its peers.
const HELD: Duration = Duration::from_secs(300);

pub fn ask<T: DeserializeOwned>(session: &mut Session, request: &Request) -> Result<T> {
    let versions = ApiVersionsRequest::default()
        .with_client_software_name("tailrace".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into());
    let envelope =
        EnvelopeRequest::default().with_request_data(serde_json::to_vec(request)?.into());
    session.retry(|session| {
        // Any other broker would hang up, and should not be sent a link's secrets.
        let features = session.call(To::Any, &versions)?.supported_features;
        let mut levels = features.iter().filter(|it| *it.name == *FeatureLevel::FEATURE);
        ensure!(
            levels.any(|it| it.max_version >= FeatureLevel::LINKS.0),
            "this broker has no links; --bootstrap-server names the Tailrace that is to follow, and --from the source"
        );
        let response = session.call_held(To::Any, &envelope, HELD)?;
        let data = response.response_data.unwrap_or_default();
        check_with(response.error_code, &Some(text(&String::from_utf8_lossy(&data))))?;
        serde_json::from_slice(&data).context("the broker's answer cannot be read")
    })
}

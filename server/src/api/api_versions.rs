//! ApiVersions.

use std::future::ready;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use tailrace_metadata::{FeatureLevel, Image, NodeId};
use tailrace_protocol::wire::ThrottleField;

use super::declaration::{Api, Handler, Profile};
use super::needs::{NONE, Needs, NeedsOf};
use super::response::{Hangup, Outgoing, ReplyTo};
use super::served::{KEYS, Served};
use super::share;
use super::threads::{OnShard, infallible};

pub const TRANSACTION_FEATURE: &str = "transaction.version";
/// Clients that know it raise their epoch with each transaction (KIP-890).
pub const TRANSACTION_VERSION: i16 = 2;

pub const GROUP_FEATURE: &str = "group.version";
/// That of a cluster which has the consumer protocol. It comes with a level of ours.
pub const GROUP_VERSION: i16 = 1;

pub const SHARE_FEATURE: &str = "share.version";
/// That of a cluster which has share groups, without dead-letter topics. It too comes with a level.
pub const SHARE_VERSION: i16 = 1;

fn listed(keys: &[i16]) -> ApiVersionsResponse {
    let apis = keys.iter().map(|&key| {
        let (min, max) =
            Served::find(key).expect("a listed API is served").profile.versions.into_inner();
        // librdkafka stops compressing unless Produce v0 is listed, though it never sends it.
        let min = if key == ApiKey::Produce as i16 { 0 } else { min };
        ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
    });
    ApiVersionsResponse::default().with_api_keys(apis.collect())
}

impl Api for ApiVersionsRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::client(0..=5).throttle(ThrottleField::AfterApiKeys);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(NONE);
    const HANDLER: Handler<Self> = |call, request| {
        let node = NodeId(call.context.node.settings.broker().node_id);
        let response = answer(&request, call.version, &call.context.shard.catalog().image, node);
        infallible(ready(response))
    };
}

/// Whether the client names itself properly, and has reached the node that it meant to (KIP-1242).
fn check(
    request: &ApiVersionsRequest,
    version: i16,
    image: &Image,
    node: NodeId,
) -> Result<(), ResponseError> {
    let is_label = |text: &str| {
        let is_word = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(is_word)
            && text.ends_with(is_word)
            && text.chars().all(|c| is_word(c) || "-.".contains(c))
    };
    if version >= 3
        && !(is_label(&request.client_software_name) && is_label(&request.client_software_version))
    {
        return Err(ResponseError::InvalidRequest);
    }
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (Some(cluster), meant) if (cluster, meant) == (image.cluster_id(), node.0) => Ok(()),
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

pub fn answer(
    request: &ApiVersionsRequest,
    version: i16,
    image: &Image,
    node: NodeId,
) -> ApiVersionsResponse {
    if let Err(code) = check(request, version, image, node) {
        return ApiVersionsResponse::default().with_error_code(code.code());
    }
    let level = image.feature_level();
    let supported = |name: &'static str, min, max| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(min)
            .with_max_version(max)
    };
    let finalized = |name: &'static str, level| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    };
    let mut finalized_features = vec![
        finalized(TRANSACTION_FEATURE, TRANSACTION_VERSION),
        finalized(FeatureLevel::FEATURE, level.0),
    ];
    if level >= FeatureLevel::CONSUMER_GROUPS {
        finalized_features.push(finalized(GROUP_FEATURE, GROUP_VERSION));
    }
    let mut keys = KEYS.to_vec();
    keys.retain(|&key| key != ApiKey::Envelope as i16);
    if level >= FeatureLevel::SHARE_GROUPS {
        finalized_features.push(finalized(SHARE_FEATURE, SHARE_VERSION));
    } else {
        keys.retain(|&key| share::KEYS.iter().all(|&it| it as i16 != key));
    }
    match version {
        ..3 => listed(&keys),
        _ => listed(&keys)
            .with_supported_features(vec![
                supported(TRANSACTION_FEATURE, TRANSACTION_VERSION, TRANSACTION_VERSION),
                supported(GROUP_FEATURE, GROUP_VERSION, GROUP_VERSION),
                supported(SHARE_FEATURE, SHARE_VERSION, SHARE_VERSION),
                supported(FeatureLevel::FEATURE, FeatureLevel::FIRST.0, FeatureLevel::NEWEST.0),
            ])
            .with_finalized_features(finalized_features)
            // Clients keep the answer with the highest epoch, and the level only rises.
            .with_finalized_features_epoch(level.0.into()),
    }
}

/// Tells a newer client, in the one version that all can read, which versions to try.
pub fn too_new(correlation_id: i32) -> Result<Outgoing, Hangup> {
    let response = listed(&[ApiKey::ApiVersions as i16])
        .with_error_code(ResponseError::UnsupportedVersion.code());
    let mut out = Outgoing::default();
    out.push(ReplyTo { correlation_id, version: 0 }, &response).map(|()| out)
}

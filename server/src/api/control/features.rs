//! UpdateFeatures, which raises the feature level. As in Kafka, a request succeeds or fails as a whole.

use kafka_protocol::ResponseError::InvalidUpdateVersion;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use tailrace_metadata::{FeatureLevel, Operation, Refusal};

use crate::api::api_versions::{
    GROUP_FEATURE, GROUP_VERSION, SHARE_FEATURE, SHARE_VERSION, TRANSACTION_FEATURE,
    TRANSACTION_VERSION,
};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};

/// The last version whose response lists the features.
const RESULTS_UNTIL: i16 = 1;

impl Api for UpdateFeaturesRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::Alter, |_, _, refusal| refuse_update(refusal));
    const HANDLER: Handler<Self> =
        |call, request| infallible(update_features(call.context, request, call.version));
}

async fn update_features(
    node: &Node,
    request: UpdateFeaturesRequest,
    version: i16,
) -> UpdateFeaturesResponse {
    if let Err(refusal) = update(node, &request).await {
        return refuse_update(refusal);
    }
    let listed = request.feature_updates.into_iter().filter(|_| version <= RESULTS_UNTIL);
    let results = listed.map(|update| {
        // Kafka gives a message with each success.
        UpdatableFeatureResult::default()
            .with_feature(update.feature)
            .with_error_message(Some("NONE".into()))
    });
    UpdateFeaturesResponse::default().with_error_message(None).with_results(results.collect())
}

async fn update(node: &Node, request: &UpdateFeaturesRequest) -> Result<(), Refusal> {
    let current = node.catalogs.borrow().image.feature_level();
    let Some(level) = wanted_level(&request.feature_updates, current)? else { return Ok(()) };
    node.cluster.raise_feature_level(level, request.validate_only).await?;
    node.caught_up(request.timeout_ms).await
}

fn wanted_level(
    updates: &[FeatureUpdateKey],
    current: FeatureLevel,
) -> Result<Option<FeatureLevel>, Refusal> {
    let mut wanted = None;
    for FeatureUpdateKey { feature, max_version_level: level, .. } in updates {
        let problem = match feature.as_str() {
            FeatureLevel::FEATURE if wanted.is_none() => {
                wanted = Some(FeatureLevel(*level));
                continue;
            }
            FeatureLevel::FEATURE => format!("{feature} is named twice."),
            TRANSACTION_FEATURE if *level == TRANSACTION_VERSION => continue,
            TRANSACTION_FEATURE => format!("{feature} is always {TRANSACTION_VERSION}."),
            GROUP_FEATURE | SHARE_FEATURE => {
                let (version, needed) = match feature.as_str() {
                    GROUP_FEATURE => (GROUP_VERSION, FeatureLevel::CONSUMER_GROUPS),
                    _ => (SHARE_VERSION, FeatureLevel::SHARE_GROUPS),
                };
                if *level == version && current >= needed {
                    continue;
                }
                let ours = FeatureLevel::FEATURE;
                format!(
                    "{feature} is {version} from {ours} {needed} on, and cannot be changed by itself."
                )
            }
            other => {
                format!(
                    "There is no feature {other:.100}. Tailrace's is {}.",
                    FeatureLevel::FEATURE
                )
            }
        };
        return Err(Refusal::new(InvalidUpdateVersion, problem));
    }
    Ok(wanted)
}

fn refuse_update(refusal: Refusal) -> UpdateFeaturesResponse {
    UpdateFeaturesResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

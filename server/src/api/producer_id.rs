//! InitProducerId, for idempotent producers.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::context::Node;
use super::permit::Permit;

pub async fn init(
    node: Arc<Node>,
    permit: Permit,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let is_half_named = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        None if permit.check_some().is_err() => Err(ResponseError::ClusterAuthorizationFailed),
        _ if is_half_named => Err(ResponseError::InvalidRequest),
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::UnsupportedVersion),
        // A producer that asks to go on with its old id gets a new one too, as it does from Kafka.
        None => node.cluster.next_producer_id().await.map_err(|error| {
            tracing::warn!("cannot give out a producer id: {error}");
            ResponseError::CoordinatorLoadInProgress
        }),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(ProducerId(id)).with_producer_epoch(0),
        Err(code) => response
            .with_error_code(code.code())
            .with_producer_id(ProducerId(-1))
            .with_producer_epoch(-1),
    }
}

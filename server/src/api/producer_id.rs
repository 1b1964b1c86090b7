//! InitProducerId.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tailrace_coordinator::txn::Producer;

use super::context::Node;
use super::fields::fenced;
use super::permit::Permit;

pub async fn init(
    node: Arc<Node>,
    permit: Permit,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let is_half_named = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        None if permit.check_some().is_err() => Err(ResponseError::ClusterAuthorizationFailed),
        _ if is_half_named => Err(ResponseError::InvalidRequest),
        Some(id) => {
            let claimed =
                Some(Producer { id: request.producer_id.0, epoch: request.producer_epoch })
                    .filter(|it| it.id != -1);
            let given = node.transactions.init(&id, claimed, request.transaction_timeout_ms).await;
            given.map_err(|code| fenced(code, version >= 4))
        }
        // A producer that asks to go on with its old id gets a new one too, as it does from Kafka.
        None => node.cluster.next_producer_id().await.map(|id| Producer { id, epoch: 0 }).map_err(
            |error| {
                tracing::warn!("cannot give out a producer id: {error}");
                ResponseError::CoordinatorLoadInProgress
            },
        ),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(it) => response.with_producer_id(ProducerId(it.id)).with_producer_epoch(it.epoch),
        Err(code) => response
            .with_error_code(code.code())
            .with_producer_id(ProducerId(-1))
            .with_producer_epoch(-1),
    }
}

//! InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tailrace_coordinator::txn::Producer;
use tailrace_metadata::Operation;

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::fenced;
use super::needs::{Needs, NeedsOf, WRITE_TOPICS};
use super::permit::Permit;
use super::threads::{OnControl, infallible};

impl Api for InitProducerIdRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=5);
    const NEEDS: NeedsOf<Self> = |request| match &request.transactional_id {
        Some(id) => Needs::transaction(id, |_, _, refusal| refuse(refusal.code)),
        None => Needs::each(WRITE_TOPICS.or_cluster(Operation::IdempotentWrite)),
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(init(call.context, call.permit, request, call.version));
}

fn refuse(code: ResponseError) -> InitProducerIdResponse {
    InitProducerIdResponse::default()
        .with_error_code(code.code())
        .with_producer_id(ProducerId(-1))
        .with_producer_epoch(-1)
}

async fn init(
    node: &Node,
    permit: &Permit,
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
    id.map_or_else(refuse, |producer| {
        InitProducerIdResponse::default()
            .with_producer_id(ProducerId(producer.id))
            .with_producer_epoch(producer.epoch)
    })
}

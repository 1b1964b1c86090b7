//! UnregisterBroker.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use tailrace_metadata::{Call, NodeId, Operation, Refusal};
use tailrace_protocol::wire::ThrottleField;

use super::call::ControllerCall;
use crate::api::context::Node;
use crate::api::declaration::{Api, Declaration};
use crate::api::needs::Needs;
use crate::api::reservation::MemoryKind;
use crate::api::threads::{OnControl, infallible};

/// The request has no timeout of its own.
const WITHIN_MS: i32 = 30_000;

impl Api for UnregisterBrokerRequest {
    type Thread = OnControl;
    const DECLARATION: Declaration<Self> = Declaration {
        versions: 0..=0,
        memory: MemoryKind::Admin,
        listing_bytes: |_, _| 0,
        throttle: ThrottleField::First { since: 0 },
        needs: |_| Needs::cluster(Operation::Alter, |_, _, refusal| refuse_unregister(refusal)),
        handler: |call, request| infallible(unregister(call.context, request)),
    };
}

async fn unregister(node: &Node, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let call = Call::Unregister(NodeId(request.broker_id.0));
    let reply = ControllerCall::new(node, WITHIN_MS).ask(call).await;
    reply.map_or_else(refuse_unregister, |_| UnregisterBrokerResponse::default())
}

fn refuse_unregister(refusal: Refusal) -> UnregisterBrokerResponse {
    UnregisterBrokerResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

//! UnregisterBroker.

use std::sync::Arc;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use tailrace_metadata::{Call, NodeId, Refusal};

use super::errand::Errand;
use crate::api::context::Node;

/// The request has no timeout of its own.
const WITHIN_MS: i32 = 30_000;

pub async fn unregister(
    node: Arc<Node>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let call = Call::Unregister(NodeId(request.broker_id.0));
    let reply = Errand::new(&node, WITHIN_MS).ask(call).await;
    reply.map_or_else(refuse_unregister, |_| UnregisterBrokerResponse::default())
}

pub fn refuse_unregister(refusal: Refusal) -> UnregisterBrokerResponse {
    UnregisterBrokerResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

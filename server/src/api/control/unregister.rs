//! UnregisterBroker.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use tailrace_metadata::{Call, NodeId, Operation, Refusal};

use super::call::ControllerCall;
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::DEFAULT_TIMEOUT_MS;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};

impl Api for UnregisterBrokerRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::Alter, |_, _, refusal| refuse_unregister(refusal));
    const HANDLER: Handler<Self> = |call, request| infallible(unregister(call.context, request));
}

async fn unregister(node: &Node, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let call = Call::Unregister(NodeId(request.broker_id.0));
    let reply = ControllerCall::new(node, DEFAULT_TIMEOUT_MS).ask(call).await;
    reply.map_or_else(refuse_unregister, |_| UnregisterBrokerResponse::default())
}

fn refuse_unregister(refusal: Refusal) -> UnregisterBrokerResponse {
    UnregisterBrokerResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

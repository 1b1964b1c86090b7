//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator as Found;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::fields::wire;
use crate::api::context::{Caller, Node};
use crate::group::Coordinator;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const SHARE_KEY: i8 = 2;

const BATCHED_SINCE: i16 = 4;

const NOT_AVAILABLE: (ResponseError, &str) =
    (ResponseError::CoordinatorNotAvailable, "The group's partition has no leader yet.");

pub async fn coordinators(
    node: &Node,
    caller: &Caller,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    // The refusals are ones that clients do not retry.
    let ready = match request.key_type {
        GROUP_KEY => node.groups.ensure_topic().await.map_err(|_| NOT_AVAILABLE),
        TRANSACTION_KEY => {
            Err((ResponseError::UnsupportedVersion, "This broker does not support transactions."))
        }
        SHARE_KEY => {
            Err((ResponseError::InvalidRequest, "This broker does not support share groups."))
        }
        _ => Err((ResponseError::InvalidRequest, "The key type is not known.")),
    };
    let catalog = node.catalogs.borrow().clone();
    let locate = |key: &str| {
        let id = Coordinator::locate(&catalog, key)?;
        let broker = catalog.image.brokers().find(|it| it.id == id)?;
        Some((id, broker.endpoints.iter().find(|it| *it.listener == *caller.listener)?))
    };
    let find = |key: StrBytes| {
        let found = match ready.and_then(|()| locate(&key).ok_or(NOT_AVAILABLE)) {
            Ok((id, endpoint)) => Found::default()
                .with_node_id(BrokerId(id.0))
                .with_host(wire(&endpoint.host))
                .with_port(endpoint.port.into()),
            Err((code, message)) => Found::default()
                .with_node_id(BrokerId(-1))
                .with_port(-1)
                .with_error_code(code.code())
                .with_error_message(Some(message.into())),
        };
        found.with_key(key)
    };
    let response = FindCoordinatorResponse::default();
    if version >= BATCHED_SINCE {
        return response
            .with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let found = find(request.key);
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

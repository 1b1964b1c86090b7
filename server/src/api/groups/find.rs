//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator as Found;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use tailrace_coordinator::group::OFFSETS_TOPIC;
use tailrace_coordinator::locate;
use tailrace_coordinator::share::{self, ShareKey};
use tailrace_coordinator::txn::STATE_TOPIC;
use tailrace_metadata::{Operation, ResourceKind};

use crate::api::context::{Caller, Node};
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::text;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{DENIED, Each, Permit};
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const SHARE_KEY: i8 = 2;

const BATCHED_SINCE: i16 = 4;
const SHARE_KEYS_SINCE: i16 = 6;

const NOT_AVAILABLE: (ResponseError, &str) =
    (ResponseError::CoordinatorNotAvailable, "The coordinator's partition has no leader yet.");

impl Api for FindCoordinatorRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=6).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::TransactionalId, Operation::Describe),
            (ResourceKind::Cluster, Operation::ClusterAction),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(coordinators(call.context, call.permit, call.caller, request, call.version))
    };
}

fn check_share_key(
    node: &Node,
    key: &str,
    version: i16,
) -> Result<(), (ResponseError, &'static str)> {
    if version < SHARE_KEYS_SINCE || ShareKey::parse(key).is_none() {
        return Err((
            ResponseError::InvalidRequest,
            "A share key is GROUP:TOPIC_ID:PARTITION, from version 6 on.",
        ));
    }
    let served = share::check_is_served(&node.catalogs.borrow().image);
    served.map_err(|refusal| {
        (refusal.code, "The cluster's feature level is too low for share groups.")
    })
}

async fn coordinators(
    node: &Node,
    permit: &Permit,
    caller: &Caller,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let keys = if version >= BATCHED_SINCE { request.coordinator_keys } else { vec![request.key] };
    let allowed = |resource: Resource<'_>| permit.check(resource).map_err(|code| (code, DENIED));
    let check = |key: &StrBytes| match request.key_type {
        GROUP_KEY => allowed(Resource::group(key)),
        TRANSACTION_KEY => allowed(Resource::transactional_id(key)),
        SHARE_KEY => allowed(Resource::CLUSTER).and_then(|()| check_share_key(node, key, version)),
        _ => Ok(()),
    };
    let checks: Vec<_> = keys.iter().map(check).collect();
    // The refusals are ones that clients do not retry.
    let ready = match request.key_type {
        // A caller who is denied must not cause a topic to be created.
        GROUP_KEY | TRANSACTION_KEY | SHARE_KEY if checks.iter().all(Result::is_err) => {
            Err(NOT_AVAILABLE)
        }
        GROUP_KEY => node.groups.ensure_topic().await.map_err(|_| NOT_AVAILABLE),
        TRANSACTION_KEY => node.transactions.ensure_topic().await.map_err(|_| NOT_AVAILABLE),
        SHARE_KEY => node.share_states.coordinator.ensure_topic().await.map_err(|_| NOT_AVAILABLE),
        _ => Err((ResponseError::InvalidRequest, "The key type is not known.")),
    };
    let catalog = node.settled_catalog().await;
    let locate = |key: &str| {
        let topic = match request.key_type {
            GROUP_KEY => OFFSETS_TOPIC,
            SHARE_KEY => share::STATE_TOPIC,
            _ => STATE_TOPIC,
        };
        let id = locate(&catalog.image, topic, key)?;
        let broker = catalog.image.brokers().find(|it| it.id == id)?;
        Some((id, broker.endpoints.iter().find(|it| *it.listener == *caller.listener)?))
    };
    let find = |(key, checked): (StrBytes, Result<(), _>)| {
        let found = match checked.and(ready).and_then(|()| locate(&key).ok_or(NOT_AVAILABLE)) {
            Ok((id, endpoint)) => Found::default()
                .with_node_id(BrokerId(id.0))
                .with_host(text(&endpoint.host))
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
    let mut found: Vec<_> = keys.into_iter().zip(checks).map(find).collect();
    if version >= BATCHED_SINCE {
        return response.with_coordinators(found);
    }
    let found = found.pop().unwrap_or_default();
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

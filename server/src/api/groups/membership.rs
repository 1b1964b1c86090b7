//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! A join or a sync may wait for minutes, so it lets go of its request's frame and memory before that.

use std::pin::pin;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{
    Coordinator, Identity, Join, JoinRefusal, Protocol, SyncRequest,
};
use tailrace_metadata::Operation;

use super::fields::{client_host, identity, named, owned};
use crate::api::context::Caller;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{error_code, text};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::reservation::Reservation;
use crate::api::threads::{OnControl, OnControlWaiting, infallible};

/// What a member takes in its leader's response, apart from its ids and its metadata.
const MEMBER_BYTES: usize = 256;

/// Waits for the `answer` of group `id`, and releases `memory` once the group has taken the request in.
async fn await_group<T>(
    groups: &Coordinator,
    id: &str,
    answer: impl Future<Output = T>,
    memory: &mut Reservation,
) -> T {
    let mut answer = pin!(answer);
    if memory.is_charged() {
        // A group takes requests in order, so this one is answered after the other has been read.
        tokio::select! {
            biased;
            answer = &mut answer => return answer,
            _ = groups.call(id, |_, _, _| Ok(())) => memory.release(),
        }
    }
    answer.await
}

fn read_join(caller: &Caller, request: JoinGroupRequest, version: i16) -> (Text, Join) {
    let protocols = request.protocols.into_iter();
    let protocols = protocols.map(|it| Protocol { name: owned(&it.name), metadata: it.metadata });
    let join = Join {
        identity: identity(&request.member_id, &request.group_instance_id),
        client_id: caller.client_id.to_string().into(),
        client_host: client_host(caller),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: match version {
            0 => request.session_timeout_ms,
            _ => request.rebalance_timeout_ms,
        },
        protocol_type: owned(&request.protocol_type),
        protocols: protocols.collect(),
        nonce: uuid::Uuid::new_v4(),
        can_retry_with_id: version >= 4,
        can_skip_assignment: version >= 9,
    };
    (owned(&request.group_id), join)
}

impl Api for JoinGroupRequest {
    type Thread = OnControlWaiting;
    const PROFILE: Profile = Profile::client(0..=9).throttle_since(2);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, version, refusal| {
            refuse_join(version, refusal.code)
        })
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(join(&call.context.groups, call.caller, request, call.version, call.memory))
    };
}

fn refuse_join(version: i16, code: ResponseError) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(code.code())
        .with_protocol_name((version < 7).then(Default::default))
}

async fn join(
    groups: &Coordinator,
    caller: &Caller,
    request: JoinGroupRequest,
    version: i16,
    memory: &mut Reservation,
) -> JoinGroupResponse {
    let (id, join) = read_join(caller, request, version);
    let result = if id.is_empty() {
        Err(JoinRefusal { code: ResponseError::InvalidGroupId, member_id: join.identity.member_id })
    } else {
        await_group(groups, &id, groups.join(id.clone(), join), memory).await
    };
    let sizes = result.iter().flat_map(|joined| &joined.members).map(|(who, metadata)| {
        let ids_bytes = who.member_id.len() + who.instance_id.as_ref().map_or(0, |it| it.len());
        MEMBER_BYTES + 2 * ids_bytes + metadata.len()
    });
    let listed_bytes = sizes.sum();
    memory.release();
    memory.grow(listed_bytes).await;
    let member = |(who, metadata): (Identity, _)| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&who.member_id))
            .with_group_instance_id(who.instance_id.as_deref().map(text))
            .with_metadata(metadata)
    };
    match result {
        Ok(joined) => JoinGroupResponse::default()
            .with_generation_id(joined.generation)
            .with_protocol_type(joined.protocol_type.as_deref().map(text))
            .with_protocol_name(Some(text(&joined.protocol.unwrap_or_default())))
            .with_leader(text(&joined.leader))
            .with_skip_assignment(joined.skip_assignment)
            .with_member_id(text(&joined.member_id))
            .with_members(joined.members.into_iter().map(member).collect()),
        Err(refusal) => refuse_join(version, refusal.code).with_member_id(text(&refusal.member_id)),
    }
}

fn read_sync(
    request: SyncGroupRequest,
    version: i16,
) -> Result<(Text, SyncRequest), ResponseError> {
    if version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let assignments = request.assignments.into_iter();
    let sync = SyncRequest {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.as_ref().map(owned),
        protocol: request.protocol_name.as_ref().map(owned),
        assignments: assignments.map(|it| (owned(&it.member_id), it.assignment)).collect(),
    };
    Ok((named(&request.group_id)?.into(), sync))
}

impl Api for SyncGroupRequest {
    type Thread = OnControlWaiting;
    const PROFILE: Profile = Profile::client(0..=5).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| {
            SyncGroupResponse::default().with_error_code(refusal.code.code())
        })
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(sync(&call.context.groups, request, call.version, call.memory));
}

async fn sync(
    groups: &Coordinator,
    request: SyncGroupRequest,
    version: i16,
    memory: &mut Reservation,
) -> SyncGroupResponse {
    let result = match read_sync(request, version) {
        Ok((id, sync)) => await_group(groups, &id, groups.sync(id.clone(), sync), memory).await,
        Err(code) => Err(code),
    };
    memory.release();
    memory.grow(result.as_ref().map_or(0, |it| it.assignment.len())).await;
    let response = SyncGroupResponse::default();
    match result {
        Ok(synced) => response
            .with_protocol_type(synced.protocol_type.as_deref().map(text))
            .with_protocol_name(synced.protocol.as_deref().map(text))
            .with_assignment(synced.assignment),
        // Clients do not expect this error here, and a rebalance under way did not outlive the load.
        Err(ResponseError::CoordinatorLoadInProgress) => {
            response.with_error_code(ResponseError::RebalanceInProgress.code())
        }
        Err(code) => response.with_error_code(code.code()),
    }
}

impl Api for HeartbeatRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=4).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| {
            HeartbeatResponse::default().with_error_code(refusal.code.code())
        })
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(heartbeat(&call.context.groups, request));
}

async fn heartbeat(groups: &Coordinator, request: HeartbeatRequest) -> HeartbeatResponse {
    let who = identity(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id;
    let result = async {
        let id = named(&request.group_id)?;
        groups.call(id, move |table, id, step| table.heartbeat(id, &who, generation, step)).await
    };
    HeartbeatResponse::default().with_error_code(match result.await {
        // Its session starts anew when the load ends, so the member may carry on.
        Err(ResponseError::CoordinatorLoadInProgress) => 0,
        result => error_code(&result),
    })
}

impl Api for LeaveGroupRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=5).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| {
            LeaveGroupResponse::default().with_error_code(refusal.code.code())
        })
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(leave(&call.context.groups, request, call.version));
}

async fn leave(
    groups: &Coordinator,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let is_batched = version >= 3;
    let leaving: Vec<Identity> = if is_batched {
        request.members.iter().map(|it| identity(&it.member_id, &it.group_instance_id)).collect()
    } else {
        vec![identity(&request.member_id, &None)]
    };
    let result = async {
        let id = named(&request.group_id)?;
        groups.call(id, move |table, id, step| Ok(table.leave(id, &leaving, step))).await
    };
    let response = LeaveGroupResponse::default();
    match result.await {
        Err(code) => response.with_error_code(code.code()),
        Ok(outcomes) if is_batched => {
            let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(error_code(&outcome))
            });
            response.with_members(members.collect())
        }
        Ok(outcomes) => response.with_error_code(outcomes.first().map_or(0, error_code)),
    }
}

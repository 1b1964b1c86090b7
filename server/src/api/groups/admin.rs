//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::HashSet;

use bytes::{Buf, Bytes};
use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    ListGroupsRequest, ListGroupsResponse,
};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{Coordinator, Description};
use tailrace_metadata::{Operation, ResourceKind};

use super::listing::Listing;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{error_code, text};
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{Each, Permit};
use crate::api::reservation::Reservation;
use crate::api::response::Unanswered;
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

const CONSUMER: &str = "consumer";

/// What a member takes while it is described, apart from its texts and its two blobs.
const MEMBER_BYTES: usize = 512;

impl Api for ListGroupsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=5).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(
            Each::of(&[(ResourceKind::Group, Operation::Describe)]).or_cluster(Operation::Describe),
        )
    };
    const HANDLER: Handler<Self> =
        |call, request| Box::pin(list(&call.context.groups, call.permit, request, call.memory));
}

async fn list(
    groups: &Coordinator,
    permit: &Permit,
    request: ListGroupsRequest,
    memory: &mut Reservation,
) -> Result<ListGroupsResponse, Unanswered> {
    memory.try_grow(footprint::listed(groups.extent().await))?;
    let listed = groups.list().await;
    let response = ListGroupsResponse::default().with_error_code(error_code(&listed));
    let kinds: HashSet<String> =
        request.types_filter.iter().map(|it| it.to_ascii_lowercase()).collect();
    let states: HashSet<String> =
        request.states_filter.iter().map(|it| it.trim().to_ascii_lowercase()).collect();
    let wanted =
        listed.into_iter().flatten().filter(|it| permit.shows(Resource::group(&it.id))).filter(
            |it| states.is_empty() || states.contains(&it.state.name().to_ascii_lowercase()),
        );
    let groups = wanted.filter(|it| kinds.is_empty() || kinds.contains(it.kind)).map(|it| {
        ListedGroup::default()
            .with_group_id(text(&it.id).into())
            .with_protocol_type(text(&it.protocol_type.unwrap_or_default()))
            .with_group_state(it.state.name().into())
            .with_group_type(it.kind.into())
    });
    Ok(response.with_groups(groups.collect()))
}

impl Api for DescribeGroupsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=6).throttle_since(1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::Topic, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        let listing = Listing::new(&call.context.groups, call.memory);
        Box::pin(describe(listing, call.permit, request, call.version))
    };
}

async fn describe(
    mut listing: Listing<'_>,
    permit: &Permit,
    request: DescribeGroupsRequest,
    version: i16,
) -> Result<DescribeGroupsResponse, Unanswered> {
    let mut response = DescribeGroupsResponse::default();
    for id in request.groups {
        let dead = || DescribedGroup::default().with_group_state("Dead".into());
        let found = match permit.check(Resource::group(&id)) {
            Ok(()) => listing.read(&id, |table, id, _| table.describe(id), weigh).await?,
            Err(code) => Err(code),
        };
        let mut group = match found {
            Ok(Some(description)) => described(permit, description),
            Ok(None) if version < 6 => dead(),
            Ok(None) => {
                dead().with_error_code(ResponseError::GroupIdNotFound.code()).with_error_message(
                    Some(format!("There is no classic group {:.255}.", id.as_str()).into()),
                )
            }
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = permit.access.operations(Resource::group(&id));
        }
        response.groups.push(group.with_group_id(id));
    }
    Ok(response)
}

/// Texts are copied into the response and then encoded. Blobs are shared until they are encoded.
fn weigh(group: &Option<Description>) -> usize {
    let Some(group) = group else { return 0 };
    let length = |text: &Option<Text>| text.as_ref().map_or(0, |it| it.len());
    let members = group.members.iter().map(|it| {
        let ids = it.identity.member_id.len() + length(&it.identity.instance_id);
        let texts = ids + it.client_id.len() + it.client_host.len();
        MEMBER_BYTES + 2 * texts + it.metadata.len() + it.assignment.len()
    });
    2 * (length(&group.protocol_type) + length(&group.protocol)) + members.sum::<usize>()
}

fn described(permit: &Permit, group: Description) -> DescribedGroup {
    let is_screened = !permit.access.is_full() && group.protocol_type.as_deref() == Some(CONSUMER);
    let screen = |bytes: Bytes, has_partitions| {
        let is_shown =
            !is_screened || shows_all_topics(permit, &bytes, has_partitions) == Some(true);
        if is_shown { bytes } else { Bytes::new() }
    };
    let members = group.members.into_iter().map(|it| {
        DescribedGroupMember::default()
            .with_member_id(text(&it.identity.member_id))
            .with_group_instance_id(it.identity.instance_id.as_deref().map(text))
            .with_client_id(text(&it.client_id))
            .with_client_host(text(&it.client_host))
            .with_member_metadata(screen(it.metadata, false))
            .with_member_assignment(screen(it.assignment, true))
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(text(&group.protocol_type.unwrap_or_default()))
        .with_protocol_data(text(&group.protocol.unwrap_or_default()))
        .with_members(members.collect())
}

/// Reads the list of topics that starts a consumer's subscription or assignment.
fn shows_all_topics(permit: &Permit, mut bytes: &[u8], has_partitions: bool) -> Option<bool> {
    let _version = bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_i32().ok()? {
        let size_bytes = bytes.try_get_u16().ok()?;
        let name = str::from_utf8(bytes.split_off(..usize::from(size_bytes))?).ok()?;
        if !permit.shows(Resource::topic(name)) {
            return Some(false);
        }
        if has_partitions {
            let count = bytes.try_get_u32().ok()?;
            bytes.split_off(..count as usize * 4)?;
        }
    }
    Some(true)
}

impl Api for DeleteGroupsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=3);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::each(Each::of(&[(ResourceKind::Group, Operation::Delete)]));
    const HANDLER: Handler<Self> =
        |call, request| infallible(delete(&call.context.groups, call.permit, request));
}

async fn delete(
    groups: &Coordinator,
    permit: &Permit,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in request.groups_names.into_iter().collect::<IndexSet<_>>() {
        let outcome = match permit.check(Resource::group(&id)) {
            Ok(()) => groups.delete(&id).await,
            Err(code) => Err(code),
        };
        let result = DeletableGroupResult::default().with_error_code(error_code(&outcome));
        response.results.push(result.with_group_id(id));
    }
    response
}

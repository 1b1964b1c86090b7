//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::HashSet;

use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::Encodable;

use super::fields::{ResponseSize, error_code, wire};
use crate::api::response::Hangup;
use crate::group::{Coordinator, Description};

const GROUP_TYPE: &str = "classic";

/// With no authorizer everything is allowed. These are the bits of the operations on a group.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

pub async fn list(groups: &Coordinator, request: ListGroupsRequest) -> ListGroupsResponse {
    let listed = groups.list().await;
    let response = ListGroupsResponse::default().with_error_code(error_code(&listed));
    let types = &request.types_filter;
    if !types.is_empty() && !types.iter().any(|it| it.eq_ignore_ascii_case(GROUP_TYPE)) {
        return response;
    }
    let states: HashSet<String> =
        request.states_filter.iter().map(|it| it.trim().to_ascii_lowercase()).collect();
    let wanted = listed
        .into_iter()
        .flatten()
        .filter(|it| states.is_empty() || states.contains(&it.state.name().to_ascii_lowercase()));
    let groups = wanted.map(|it| {
        ListedGroup::default()
            .with_group_id(wire(&it.id).into())
            .with_protocol_type(wire(&it.protocol_type.unwrap_or_default()))
            .with_group_state(it.state.name().into())
            .with_group_type(GROUP_TYPE.into())
    });
    response.with_groups(groups.collect())
}

pub async fn describe(
    groups: &Coordinator,
    request: DescribeGroupsRequest,
    version: i16,
) -> Result<DescribeGroupsResponse, Hangup> {
    let (mut response, mut size) = (DescribeGroupsResponse::default(), ResponseSize::default());
    for id in request.groups {
        let dead = || DescribedGroup::default().with_group_state("Dead".into());
        let mut group = match groups.call(&id, |ledger, id, _| Ok(ledger.describe(id))).await {
            Ok(Some(description)) => described(description),
            Ok(None) if version < 6 => dead(),
            Ok(None) => dead()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some(format!("Group {:.255} not found.", id.as_str()).into())),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        size.add(group.compute_size(version).unwrap_or(0))?;
        response.groups.push(group.with_group_id(id));
    }
    Ok(response)
}

fn described(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|it| {
        DescribedGroupMember::default()
            .with_member_id(wire(&it.identity.member_id))
            .with_group_instance_id(it.identity.instance_id.as_deref().map(wire))
            .with_client_id(wire(&it.client_id))
            .with_client_host(wire(&it.client_host))
            .with_member_metadata(it.metadata)
            .with_member_assignment(it.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(wire(&group.protocol_type.unwrap_or_default()))
        .with_protocol_data(wire(&group.protocol.unwrap_or_default()))
        .with_members(members.collect())
}

pub async fn delete(groups: &Coordinator, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in request.groups_names.into_iter().collect::<IndexSet<_>>() {
        let outcome = groups.call(&id, |ledger, id, turn| ledger.delete(id, turn)).await;
        let result = DeletableGroupResult::default().with_error_code(error_code(&outcome));
        response.results.push(result.with_group_id(id));
    }
    response
}

//! CreateAcls, DescribeAcls and DeleteAcls. A change is answered once it is in effect.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{PolicyViolation, SecurityDisabled};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use tailrace_metadata::{Acl, Operation, Pattern, Permission, Refusal, ResourceKind};

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::{DEFAULT_TIMEOUT_MS, invalid, text};
use super::footprint;
use super::needs::{Needs, NeedsOf};
use super::threads::{OnControl, infallible};
use crate::catalog::Catalog;
use crate::security::acl::{CLUSTER_NAME, Filter, NameMatch, host_range};

/// How many ACLs one request may create or delete, and how many filters it may have.
const MAX_PER_REQUEST: usize = 10_000;
/// Of a resource's name, a principal or a host.
const MAX_NAME_BYTES: usize = 1024;

/// In a filter, for any field.
const ANY: i8 = 1;
/// In a filter, for the pattern.
const MATCH: i8 = 2;

fn too_many() -> Refusal {
    Refusal::new(PolicyViolation, format!("One request may name at most {MAX_PER_REQUEST} ACLs."))
}

fn check_request(node: &Node, count: usize) -> Result<(), Refusal> {
    if node.authorizer.is_none() {
        return Err(Refusal::new(
            SecurityDisabled,
            "ACLs are off: authorizer.class.name is not set.",
        ));
    }
    if count > MAX_PER_REQUEST { Err(too_many()) } else { Ok(()) }
}

fn coded<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    from_code(code).ok_or_else(|| invalid(format!("{code} is not the code of {what}.")))
}

pub fn read_acl(wanted: &AclCreation) -> Result<Acl, Refusal> {
    let bounded = |what: &str, text: &str| match text.len() {
        1..=MAX_NAME_BYTES => Ok(text.to_owned()),
        _ => Err(invalid(format!("{what} must have 1 to {MAX_NAME_BYTES} bytes."))),
    };
    let acl = Acl {
        kind: coded("a resource type", wanted.resource_type, ResourceKind::from_code)?,
        pattern: coded("a pattern type", wanted.resource_pattern_type, Pattern::from_code)?,
        name: bounded("A resource's name", &wanted.resource_name)?,
        principal: bounded("A principal", &wanted.principal)?,
        host: bounded("A host", &wanted.host)?,
        operation: coded("an operation", wanted.operation, Operation::from_code)?,
        permission: coded("a permission type", wanted.permission_type, Permission::from_code)?,
    };
    if acl.kind == ResourceKind::Cluster && acl.name != CLUSTER_NAME {
        return Err(invalid(format!("The cluster's name in an ACL is {CLUSTER_NAME}.")));
    }
    if acl.host.contains('/') && host_range(&acl.host).is_none() {
        return Err(invalid("A range of hosts is written as in 10.0.0.0/8 or 2001:db8::/32."));
    }
    if !acl.principal.contains(':') {
        return Err(invalid("A principal needs its type, as in User:alice."));
    }
    Ok(acl)
}

fn read_filter(wanted: &DeleteAclsFilter) -> Result<Filter<'_>, Refusal> {
    fn or_any<T>(
        what: &str,
        code: i8,
        from_code: fn(i8) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        (code != ANY).then(|| coded(what, code, from_code)).transpose()
    }
    Ok(Filter {
        kind: or_any("a resource type", wanted.resource_type_filter, ResourceKind::from_code)?,
        name: wanted.resource_name_filter.as_deref(),
        name_match: match wanted.pattern_type_filter {
            MATCH => NameMatch::Covering,
            code => NameMatch::Exact(or_any("a pattern type", code, Pattern::from_code)?),
        },
        principal: wanted.principal_filter.as_deref(),
        host: wanted.host_filter.as_deref(),
        operation: or_any("an operation", wanted.operation, Operation::from_code)?,
        permission: or_any("a permission type", wanted.permission_type, Permission::from_code)?,
    })
}

fn created(outcome: Result<(), Refusal>) -> AclCreationResult {
    let refusal = outcome.err();
    AclCreationResult::default()
        .with_error_code(refusal.as_ref().map_or(0, |it| it.code.code()))
        .with_error_message(Some(refusal.map(|it| it.message.into()).unwrap_or_default()))
}

fn refuse_create(request: &CreateAclsRequest, refusal: Refusal) -> CreateAclsResponse {
    CreateAclsResponse::default().with_results(vec![created(Err(refusal)); request.creations.len()])
}

impl Api for CreateAclsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=3);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::cluster(Operation::Alter, |request, _, refusal| refuse_create(&request, refusal))
    };
    const HANDLER: Handler<Self> = |call, request| infallible(create(call.context, request));
}

async fn create(node: &Node, request: CreateAclsRequest) -> CreateAclsResponse {
    if let Err(refusal) = check_request(node, request.creations.len()) {
        return refuse_create(&request, refusal);
    }
    let plan: Vec<_> = request.creations.iter().map(read_acl).collect();
    let acls = plan.iter().flatten().cloned().collect();
    let mut outcomes = node.cluster.create_acls(acls).await.into_iter();
    let in_effect = node.caught_up(DEFAULT_TIMEOUT_MS).await;
    let results = plan.into_iter().map(|acl| {
        let acl = acl?;
        outcomes.next().transpose()?;
        tracing::info!("created {acl:?}");
        in_effect.clone()
    });
    CreateAclsResponse::default().with_results(results.map(created).collect())
}

fn refuse_describe(Refusal { code, message }: Refusal) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(code.code())
        .with_error_message(Some(message.into()))
}

impl Api for DescribeAclsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=3);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::Describe, |_, _, refusal| refuse_describe(refusal));
    const HANDLER: Handler<Self> = |call, request| infallible(describe(call.context, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::listed(catalog.image.acls().extent())
    }
}

async fn describe(node: &Node, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let wanted = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let filter = match check_request(node, 1).and_then(|()| read_filter(&wanted)) {
        Ok(filter) => filter,
        Err(refusal) => return refuse_describe(refusal),
    };
    let image = node.catalogs.borrow().image.clone();
    let found: Vec<_> = image.acls().iter().filter(|acl| filter.matches(acl)).collect();
    let by_resource =
        found.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
    let resources = by_resource.map(|acls| {
        let entries = acls.iter().map(|acl| {
            AclDescription::default()
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].kind as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(entries.collect())
    });
    DescribeAclsResponse::default().with_resources(resources.collect())
}

fn deleted(outcome: Result<Vec<&Acl>, Refusal>) -> DeleteAclsFilterResult {
    let matching = |acl: &Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.kind as i8)
            .with_resource_name(text(&acl.name))
            .with_pattern_type(acl.pattern as i8)
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    };
    let result = DeleteAclsFilterResult::default().with_error_message(None);
    match outcome {
        Ok(acls) => result.with_matching_acls(acls.into_iter().map(matching).collect()),
        Err(Refusal { code, message }) => {
            result.with_error_code(code.code()).with_error_message(Some(message.into()))
        }
    }
}

fn refuse_delete(request: &DeleteAclsRequest, refusal: Refusal) -> DeleteAclsResponse {
    DeleteAclsResponse::default()
        .with_filter_results(vec![deleted(Err(refusal)); request.filters.len()])
}

impl Api for DeleteAclsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=3);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::cluster(Operation::Alter, |request, _, refusal| refuse_delete(&request, refusal))
    };
    const HANDLER: Handler<Self> = |call, request| infallible(delete(call.context, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::listed(catalog.image.acls().extent())
    }
}

async fn delete(node: &Node, request: DeleteAclsRequest) -> DeleteAclsResponse {
    if let Err(refusal) = check_request(node, request.filters.len()) {
        return refuse_delete(&request, refusal);
    }
    let image = node.cluster.images().borrow().clone();
    let (mut plan, mut room) = (Vec::new(), MAX_PER_REQUEST);
    for wanted in &request.filters {
        plan.push(read_filter(wanted).and_then(|filter| {
            let found = image.acls().iter().filter(|acl| filter.matches(acl));
            let found: Vec<_> = found.take(room + 1).collect();
            room = room.checked_sub(found.len()).ok_or_else(too_many)?;
            Ok(found)
        }));
        // Each filter reads every ACL, and the groups' timers share these threads.
        tokio::task::yield_now().await;
    }
    let doomed: BTreeSet<&Acl> = plan.iter().flatten().flatten().copied().collect();
    let acls = doomed.iter().map(|&acl| acl.clone()).collect();
    let outcome = match node.cluster.delete_acls(acls).await {
        Ok(()) => {
            doomed.iter().for_each(|acl| tracing::info!("deleted {acl:?}"));
            node.caught_up(DEFAULT_TIMEOUT_MS).await
        }
        Err(error) => Err(error.into()),
    };
    let results = plan.into_iter().map(|found| found.and_then(|it| outcome.clone().map(|()| it)));
    DeleteAclsResponse::default().with_filter_results(results.map(deleted).collect())
}

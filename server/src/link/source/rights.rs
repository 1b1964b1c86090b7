//! The source's ACLs, quotas and users.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::SecurityDisabled;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};
use tailrace_metadata::{Acl, QuotaEntity, QuotaKind, QuotaName, QuotaValue, QuotaValues};

use super::{Asked, Source, check};
use crate::api::read_acl;

/// In a filter, for any field.
const ANY: i8 = 1;

/// What can be had here, and a line for each thing that cannot.
pub struct Rights<T> {
    pub found: T,
    pub left_out: Vec<String>,
}

impl Source {
    /// It fails on one that cannot be had here, since the rest might allow what that one denies.
    pub async fn acls(&self) -> Asked<BTreeSet<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = self.call_any(&request, i16::MAX).await?;
        if response.error_code != SecurityDisabled.code() {
            check(response.error_code, || "describe the cluster's ACLs".into())?;
        }
        let mut acls = BTreeSet::new();
        for resource in response.resources {
            for it in resource.acls {
                let wanted = AclCreation::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name.clone())
                    .with_resource_pattern_type(resource.pattern_type)
                    .with_principal(it.principal)
                    .with_host(it.host)
                    .with_operation(it.operation)
                    .with_permission_type(it.permission_type);
                let name = resource.resource_name.as_str();
                acls.insert(
                    read_acl(&wanted).map_err(|why| format!("an ACL of {name:.100}: {why}"))?,
                );
            }
        }
        Ok(acls)
    }

    pub async fn quotas(&self) -> Asked<Rights<BTreeMap<QuotaEntity, QuotaValues>>> {
        let response = self.call_any(&DescribeClientQuotasRequest::default(), i16::MAX).await?;
        check(response.error_code, || "describe the cluster's quotas".into())?;
        let (mut found, mut foreign) = (BTreeMap::new(), BTreeSet::new());
        for entry in response.entries.into_iter().flatten() {
            let part = |kind: &str| {
                let part = entry.entity.iter().find(|it| *it.entity_type == *kind)?;
                let name = part.entity_name.as_ref();
                Some(name.map_or(QuotaName::Default, |it| QuotaName::Named(it.to_string())))
            };
            let entity = QuotaEntity { user: part("user"), client_id: part("client-id") };
            let is_of_clients = entity.user.is_some() || entity.client_id.is_some();
            for it in entry.values {
                let kind = QuotaKind::ALL.into_iter().find(|kind| *kind.key() == *it.key);
                match kind.zip(QuotaValue::new(it.value)).filter(|_| is_of_clients) {
                    Some((kind, value)) => {
                        found
                            .entry(entity.clone())
                            .or_insert_with(QuotaValues::new)
                            .insert(kind, value);
                    }
                    None => _ = foreign.insert(it.key.to_string()),
                }
            }
        }
        let left_out =
            foreign.iter().map(|key| format!("quotas of {key}: this kind is not enforced here"));
        Ok(Rights { found, left_out: left_out.collect() })
    }

    /// Those that have a SCRAM password.
    pub async fn users(&self) -> Asked<Vec<String>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let response = self.call_any(&request, i16::MAX).await?;
        check(response.error_code, || "list SCRAM users".into())?;
        Ok(response.results.iter().map(|it| it.user.to_string()).collect())
    }
}

//! The decision: a denial beats a grant, and a resource that no ACL covers follows one setting.

use std::net::IpAddr;
use std::sync::Arc;

use tailrace_metadata::{Acl, Acls, Operation, Pattern, Permission, ResourceKind, WILDCARD};

use super::hosts;

/// The name of the one resource of kind `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

const USER: &str = "User:";

#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    pub kind: ResourceKind,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub const CLUSTER: Resource<'static> =
        Resource { kind: ResourceKind::Cluster, name: CLUSTER_NAME };

    pub fn topic(name: &'a str) -> Self {
        Resource { kind: ResourceKind::Topic, name }
    }

    pub fn group(name: &'a str) -> Self {
        Resource { kind: ResourceKind::Group, name }
    }

    pub fn transactional_id(name: &'a str) -> Self {
        Resource { kind: ResourceKind::TransactionalId, name }
    }
}

/// The ACLs as they bind one caller, who is not a super user.
pub struct Rules<'a> {
    pub acls: &'a Acls,
    pub allows_uncovered: bool,
    /// Without `User:`.
    pub user: &'a str,
    pub host: IpAddr,
}

impl Rules<'_> {
    pub fn allow(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (mut is_covered, mut is_granted) = (false, false);
        for list in self.acls.covering(resource.kind, resource.name) {
            is_covered = true;
            for acl in self.binding(list, operation) {
                if acl.permission == Permission::Deny {
                    return false;
                }
                is_granted = true;
            }
        }
        is_granted || (self.allows_uncovered && !is_covered)
    }

    /// Whether there is any name of this kind on which the operation is allowed.
    pub fn allow_on_some(&self, operation: Operation, kind: ResourceKind) -> bool {
        // No topic's name starts with a NUL, so a prefix with one added is a name under that
        // prefix that no narrower denial is meant for.
        let allow_under =
            |prefix: &str| self.allow(operation, Resource { kind, name: &format!("{prefix}\0") });
        let lists = |pattern| self.acls.lists(kind, pattern);
        let granted = |pattern| {
            lists(pattern).filter_map(|list| {
                self.binding(list, operation).find(|it| it.permission == Permission::Allow)
            })
        };
        allow_under("")
            || granted(Pattern::Prefixed).any(|it| allow_under(&it.name))
            || granted(Pattern::Literal)
                .any(|it| self.allow(operation, Resource { kind, name: &it.name }))
    }

    /// Those of one list that speak of this caller and operation.
    fn binding<'a>(
        &self,
        list: &'a [Arc<Acl>],
        operation: Operation,
    ) -> impl Iterator<Item = &'a Acl> {
        let own = [self.user, WILDCARD].into_iter().flat_map(move |user| {
            let start = list.partition_point(|it| match it.principal.strip_prefix(USER) {
                Some(name) => name < user,
                None => *it.principal < *USER,
            });
            list[start..].iter().take_while(move |it| it.principal.strip_prefix(USER) == Some(user))
        });
        own.map(|it| &**it)
            .filter(move |it| speaks_of(it, operation) && hosts::covers(&it.host, self.host))
    }
}

/// A grant implies the right to describe. A denial takes away only what it names.
fn speaks_of(acl: &Acl, operation: Operation) -> bool {
    use Operation::*;
    match (acl.operation, operation) {
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs) => {
            acl.permission == Permission::Allow
        }
        (named, _) => named == All || named == operation,
    }
}

//! Selects ACLs, for DescribeAcls and DeleteAcls.

use tailrace_metadata::{Acl, Operation, Pattern, Permission, ResourceKind, WILDCARD};

/// How a filter's name is compared.
#[derive(Clone, Copy, Debug)]
pub enum NameMatch {
    /// The ACL has that name, and this pattern if one is given.
    Exact(Option<Pattern>),
    /// The ACL covers the resource of that name.
    Covering,
}

/// `None` matches everything.
#[derive(Clone, Debug)]
pub struct Filter<'a> {
    pub kind: Option<ResourceKind>,
    pub name: Option<&'a str>,
    pub name_match: NameMatch,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl Filter<'_> {
    pub fn matches(&self, acl: &Acl) -> bool {
        let fits_name = |name: &str| match (self.name_match, acl.pattern) {
            (NameMatch::Exact(_), _) => acl.name == name,
            (NameMatch::Covering, Pattern::Literal) => acl.name == name || acl.name == WILDCARD,
            (NameMatch::Covering, Pattern::Prefixed) => name.starts_with(&acl.name),
        };
        self.kind.is_none_or(|it| it == acl.kind)
            && !matches!(self.name_match, NameMatch::Exact(Some(it)) if it != acl.pattern)
            && self.name.is_none_or(fits_name)
            && self.principal.is_none_or(|it| it == acl.principal)
            && self.host.is_none_or(|it| it == acl.host)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }
}

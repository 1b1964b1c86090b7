//! ACLs as they are stored, indexed by the resources that they cover. The `acl` module judges by them.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::error::Refusal;

/// How many ACLs a cluster may have.
pub const MAX_ACLS: usize = 100_000;
/// How many bytes their names, principals and hosts may have together.
pub const MAX_ACL_BYTES: usize = 16 << 20;

/// The resource name, host or user that stands for all.
pub const WILDCARD: &str = "*";

/// Declares an enum whose discriminants are its codes on the wire.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($variant = $code),+
        }

        impl $name {
            pub fn from_code(code: i8) -> Option<$name> {
                match code {
                    $($code => Some($name::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

coded!(ResourceKind {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
});
coded!(Pattern { Literal = 3, Prefixed = 4 });
coded!(Permission { Deny = 2, Allow = 3 });
coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

/// The order of the fields is the one that [`Acls`] sorts by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub name: String,
    /// With its type, as in `User:alice`.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    fn size_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }
}

/// Each list is sorted, and so in order of principal. None is empty.
type ByName = OrdMap<String, Arc<Vec<Arc<Acl>>>>;

/// A set of ACLs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    /// No map is empty.
    indexes: OrdMap<(ResourceKind, Pattern), ByName>,
    count: usize,
    size_bytes: usize,
}

impl Acls {
    /// How many there are, and the bytes of their names.
    pub fn extent(&self) -> (usize, usize) {
        (self.count, self.size_bytes)
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.position(acl).is_ok()
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.indexes.values().flat_map(ByName::values).flat_map(|list| list.iter().map(|it| &**it))
    }

    /// The ACLs of each name of this kind and pattern, in order of principal.
    pub fn lists(&self, kind: ResourceKind, pattern: Pattern) -> impl Iterator<Item = &[Arc<Acl>]> {
        self.indexes.get(&(kind, pattern)).into_iter().flat_map(ByName::values).map(|it| &it[..])
    }

    /// The lists that cover one resource: its own, the wildcard's and those of its prefixes.
    pub fn covering<'a>(
        &'a self,
        kind: ResourceKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a [Arc<Acl>]> {
        let literal = self.indexes.get(&(kind, Pattern::Literal));
        let literal = [name, WILDCARD].into_iter().filter_map(move |name| literal?.get(name));
        let prefixed = self.indexes.get(&(kind, Pattern::Prefixed));
        let mut rest = name;
        let prefixed = std::iter::from_fn(move || {
            // No prefix of `rest` is longer than what it shares with the last key up to it.
            while !rest.is_empty() {
                let up_to = (Bound::Unbounded, Bound::Included(rest));
                let (key, list) = prefixed?.range::<_, str>(up_to).next_back()?;
                let shared = key.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
                if shared == key.len() {
                    rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(1))];
                    return Some(list);
                }
                rest = &rest[..rest.floor_char_boundary(shared)];
            }
            None
        });
        literal.chain(prefixed).map(|list| &list[..])
    }

    /// Adding one that is there already succeeds, whatever the limits.
    pub(super) fn add(
        &mut self,
        acl: Acl,
        count_limit: usize,
        bytes_limit: usize,
    ) -> Result<(), Refusal> {
        let Err(at) = self.position(&acl) else { return Ok(()) };
        if self.count >= count_limit || self.size_bytes + acl.size_bytes() > bytes_limit {
            let message = format!(
                "There may be at most {count_limit} ACLs, with {bytes_limit} bytes of names in all."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        (self.count, self.size_bytes) = (self.count + 1, self.size_bytes + acl.size_bytes());
        let index = self.indexes.entry((acl.kind, acl.pattern)).or_default();
        Arc::make_mut(index.entry(acl.name.clone()).or_default()).insert(at, Arc::new(acl));
        Ok(())
    }

    pub(super) fn remove(&mut self, acl: &Acl) {
        let Ok(at) = self.position(acl) else { return };
        (self.count, self.size_bytes) = (self.count - 1, self.size_bytes - acl.size_bytes());
        let index = self.indexes.entry((acl.kind, acl.pattern)).or_default();
        let list = Arc::make_mut(index.entry(acl.name.clone()).or_default());
        list.remove(at);
        if list.is_empty() {
            index.remove(&acl.name);
        }
        if index.is_empty() {
            self.indexes.remove(&(acl.kind, acl.pattern));
        }
    }

    /// Where it is in its list, or else where it would go.
    fn position(&self, acl: &Acl) -> Result<usize, usize> {
        let list = self.indexes.get(&(acl.kind, acl.pattern)).and_then(|it| it.get(&acl.name));
        list.ok_or(0usize)?.binary_search_by(|it| Acl::cmp(it, acl))
    }
}

impl FromIterator<Acl> for Acls {
    fn from_iter<I: IntoIterator<Item = Acl>>(all: I) -> Acls {
        let mut acls = Acls::default();
        all.into_iter().for_each(|acl| _ = acls.add(acl, usize::MAX, usize::MAX));
        acls
    }
}

//! A caller's rights over the resources that one request names.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::{Image, Operation, Refusal, ResourceKind};

use crate::catalog::{Catalog, TopicEntry, TopicRef};
use crate::security::acl::{Access, Resource};

/// All that a denied caller is told.
pub const DENIED: &str = "Authorization failed.";

/// What a request needs on each resource. A kind of resource that it leaves out is denied.
#[derive(Clone, Copy)]
pub struct Each {
    by_kind: &'static [(ResourceKind, Operation)],
    or_cluster: Option<Operation>,
}

impl Each {
    pub const fn of(by_kind: &'static [(ResourceKind, Operation)]) -> Each {
        Each { by_kind, or_cluster: None }
    }

    /// This operation on the cluster is enough for every resource.
    pub const fn or_cluster(self, operation: Operation) -> Each {
        Each { or_cluster: Some(operation), ..self }
    }
}

#[derive(Clone)]
pub struct Permit {
    pub access: Access,
    each: Each,
}

impl Permit {
    pub fn new(access: Access, each: Each) -> Permit {
        Permit { access, each }
    }

    /// The same caller's permit for something else.
    pub fn to(&self, each: Each) -> Permit {
        Permit::new(self.access.clone(), each)
    }

    /// This permit under `image`, if it could differ.
    pub fn renewed(&self, image: &Arc<Image>) -> Option<Permit> {
        Some(Permit::new(self.access.renewed(image)?, self.each))
    }

    /// For a resource that the request names. A denial is logged.
    pub fn check(&self, resource: Resource<'_>) -> Result<(), ResponseError> {
        let allows =
            |operation, resource: Resource<'_>| self.access.check(operation, resource).is_ok();
        self.judge(resource, allows).then_some(()).ok_or_else(|| resource.denial())
    }

    /// [`Permit::check`], for a response that has a message.
    pub fn require(&self, resource: Resource<'_>) -> Result<(), Refusal> {
        self.check(resource).map_err(denial)
    }

    /// For a request that needs any one resource of a kind. It may read every ACL, so it is not for shards.
    pub fn check_some(&self) -> Result<(), ResponseError> {
        let is_enough = |&(kind, operation)| self.access.allows_on_some(operation, kind);
        let on_cluster = |operation| self.access.allows(operation, Resource::CLUSTER);
        if self.each.or_cluster.is_some_and(on_cluster) || self.each.by_kind.iter().any(is_enough) {
            return Ok(());
        }
        self.check(Resource::CLUSTER)
    }

    /// Whether a listing may include this resource. Nothing is logged.
    pub fn shows(&self, resource: Resource<'_>) -> bool {
        self.judge(resource, |operation, resource| self.access.allows(operation, resource))
    }

    fn judge(
        &self,
        resource: Resource<'_>,
        allows: impl Fn(Operation, Resource<'_>) -> bool,
    ) -> bool {
        if self.access.is_full() {
            return true;
        }
        let Each { by_kind, or_cluster } = self.each;
        let Some(&(_, operation)) = by_kind.iter().find(|(kind, _)| *kind == resource.kind) else {
            return or_cluster.is_some_and(|it| allows(it, Resource::CLUSTER));
        };
        or_cluster.is_some_and(|it| self.access.allows(it, Resource::CLUSTER))
            || allows(operation, resource)
    }

    /// [`Permit::check`] for a topic that was named by its id. To a caller who may not describe the
    /// topic, the id is as unknown as any other.
    pub fn check_found_by_id(&self, name: &str) -> Result<(), ResponseError> {
        self.check(Resource::topic(name)).map_err(|code| {
            let may_know = self.access.allows(Operation::Describe, Resource::topic(name));
            if may_know { code } else { ResponseError::UnknownTopicId }
        })
    }

    /// Looks a topic up. A denial is the same whether or not the topic exists.
    pub fn topic<'a>(
        &self,
        catalog: &'a Catalog,
        topic: &TopicRef,
    ) -> Result<&'a Arc<TopicEntry>, ResponseError> {
        let entry = catalog.topic(topic);
        match topic {
            TopicRef::Name(name) => self.check(Resource::topic(name))?,
            TopicRef::Id(_) => self.check_found_by_id(&entry?.meta.name)?,
        }
        entry
    }
}

pub fn denial(code: ResponseError) -> Refusal {
    Refusal::new(code, DENIED)
}

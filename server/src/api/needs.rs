//! What a request asks of its caller's ACLs.
//!
//! There are two parts. A request that lacks what it needs as a whole is refused, and reaches no handler.
//! The handler checks each resource with [`Permit::check`].

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Request;
use tailrace_metadata::ResourceKind::Topic;
use tailrace_metadata::{Operation, Refusal};

use super::permit::{Each, Permit, denial};
use crate::security::acl::{Access, Resource};

pub const DESCRIBE_TOPICS: Each = Each::of(&[(Topic, Operation::Describe)]);
pub const READ_TOPICS: Each = Each::of(&[(Topic, Operation::Read)]);
pub const WRITE_TOPICS: Each = Each::of(&[(Topic, Operation::Write)]);

/// No resource may be named.
pub const NONE: Each = Each::of(&[]);

/// Answers a whole request, in the given version, with an error.
type Refuse<A> = fn(A, i16, Refusal) -> <A as Request>::Response;

pub type NeedsOf<A> = fn(&A) -> Needs<'_, A>;

pub struct Needs<'a, A: Request> {
    whole: Option<Whole<'a, A>>,
    each: Each,
}

/// What a request needs as a whole. That can be denied, so it comes with its refusal.
struct Whole<'a, A: Request> {
    operation: Operation,
    resource: Resource<'a>,
    admits_brokers: bool,
    refuse: Refuse<A>,
}

pub struct Denied<A: Request> {
    code: ResponseError,
    refuse: Refuse<A>,
}

impl<'a, A: Request> Needs<'a, A> {
    /// Nothing as a whole, and this on each resource.
    pub fn each(each: Each) -> Self {
        Needs { whole: None, each }
    }

    pub fn on(operation: Operation, resource: Resource<'a>, refuse: Refuse<A>) -> Self {
        let whole = Whole { operation, resource, admits_brokers: false, refuse };
        Needs { whole: Some(whole), each: NONE }
    }

    pub fn cluster(operation: Operation, refuse: Refuse<A>) -> Self {
        Needs::on(operation, Resource::CLUSTER, refuse)
    }

    pub fn group(operation: Operation, id: &'a str, refuse: Refuse<A>) -> Self {
        Needs::on(operation, Resource::group(id), refuse)
    }

    pub fn transaction(id: &'a str, refuse: Refuse<A>) -> Self {
        Needs::on(Operation::Write, Resource::transactional_id(id), refuse)
    }

    pub fn and_each(self, each: Each) -> Self {
        Needs { each, ..self }
    }

    /// The right that brokers have on the cluster is enough for the whole.
    pub fn or_broker(self) -> Self {
        Needs { whole: self.whole.map(|whole| Whole { admits_brokers: true, ..whole }), ..self }
    }

    /// The permit for the request's resources, unless all of it is denied.
    pub fn admit(self, access: Access) -> Result<Permit, Denied<A>> {
        if let Some(Whole { operation, resource, admits_brokers, refuse }) = self.whole
            && !(admits_brokers && access.allows(Operation::ClusterAction, Resource::CLUSTER))
        {
            access.check(operation, resource).map_err(|code| Denied { code, refuse })?;
        }
        Ok(Permit::new(access, self.each))
    }
}

impl<A: Request> Denied<A> {
    pub fn answer(self, request: A, version: i16) -> A::Response {
        (self.refuse)(request, version, denial(self.code))
    }
}

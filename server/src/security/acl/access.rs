//! One caller's rights at one point of the metadata log, and the log of what was denied.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_config::AuthorizerConfig;
use tailrace_metadata::{Image, Operation, ResourceKind};
use tailrace_runtime::LogLimit;

use super::rules::{Resource, Rules};

const LINES_PER_SECOND: usize = 10;
/// How much of a name a line shows.
const SHOWN_BYTES: usize = 256;

/// A broker has one if ACLs are on.
pub struct Authorizer {
    config: AuthorizerConfig,
    denials: LogLimit,
}

impl Authorizer {
    pub fn new(config: AuthorizerConfig) -> Authorizer {
        Authorizer { config, denials: denial_log() }
    }

    /// `user` has no `User:`.
    pub fn access(self: &Arc<Self>, image: &Arc<Image>, user: &Arc<str>, host: IpAddr) -> Access {
        if self.config.super_users.contains(&**user) {
            return Access::FULL;
        }
        let (authorizer, image, user) = (self.clone(), image.clone(), user.clone());
        Access(Some(Bound { authorizer, image, user, host }))
    }
}

/// What one caller may do.
#[derive(Clone)]
pub struct Access(Option<Bound>);

#[derive(Clone)]
struct Bound {
    authorizer: Arc<Authorizer>,
    image: Arc<Image>,
    user: Arc<str>,
    host: IpAddr,
}

impl Bound {
    fn rules(&self) -> Rules<'_> {
        let allows_uncovered = self.authorizer.config.allows_uncovered;
        Rules { acls: self.image.acls(), allows_uncovered, user: &self.user, host: self.host }
    }
}

impl Access {
    /// That of a super user, and of everyone if ACLs are off.
    pub const FULL: Access = Access(None);

    pub fn is_full(&self) -> bool {
        self.0.is_none()
    }

    /// The same caller's rights under `image`, if they could differ.
    pub fn renewed(&self, image: &Arc<Image>) -> Option<Access> {
        let old = self.0.as_ref().filter(|it| it.image.version() != image.version())?;
        Some(Access(Some(Bound { image: image.clone(), ..old.clone() })))
    }

    /// Logs nothing, and so is for filtering and for trying alternatives.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.0.as_ref().is_none_or(|it| it.rules().allow(operation, resource))
    }

    /// Whether there is any resource of this kind on which the operation is allowed.
    pub fn allows_on_some(&self, operation: Operation, kind: ResourceKind) -> bool {
        self.0.as_ref().is_none_or(|it| it.rules().allow_on_some(operation, kind))
    }

    /// Logs a denial, and gives the code for it.
    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        let Some(bound) = self.0.as_ref().filter(|it| !it.rules().allow(operation, resource))
        else {
            return Ok(());
        };
        bound.authorizer.denials.warn(denial_line(&bound.user, bound.host, operation, resource));
        Err(resource.denial())
    }

    /// The value of an `authorized_operations` field.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        use Operation::*;
        let existing: &[Operation] = match resource.kind {
            ResourceKind::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceKind::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            ResourceKind::Cluster if self.allows(Describe, resource) => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            _ => &[],
        };
        let allowed = existing.iter().filter(|&&it| self.allows(it, resource));
        allowed.fold(0, |bits, &it| bits | 1 << it as i32)
    }
}

impl Resource<'_> {
    /// The code that tells a caller that it may not use this resource.
    pub fn denial(&self) -> ResponseError {
        match self.kind {
            ResourceKind::Topic => ResponseError::TopicAuthorizationFailed,
            ResourceKind::Group => ResponseError::GroupAuthorizationFailed,
            ResourceKind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            ResourceKind::DelegationToken => ResponseError::DelegationTokenAuthorizationFailed,
            ResourceKind::Cluster | ResourceKind::User => ResponseError::ClusterAuthorizationFailed,
        }
    }
}

/// Shards share it. With repeats, a flood takes its lock only for the few lines that are logged.
pub(super) fn denial_log() -> LogLimit {
    LogLimit::new(LINES_PER_SECOND, Duration::from_secs(1)).with_repeats()
}

/// The names are the client's, so they are cut and escaped.
pub(super) fn denial_line(
    user: &str,
    host: IpAddr,
    operation: Operation,
    Resource { kind, name }: Resource<'_>,
) -> impl Display {
    fmt::from_fn(move |line| {
        let [user, name] = [user, name].map(|it| &it[..it.floor_char_boundary(SHOWN_BYTES)]);
        write!(line, "denied {operation:?} on {kind:?} {name:?} to user {user:?} from {host}")
    })
}

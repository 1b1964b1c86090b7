//! What a settings request can name.

use std::sync::Arc;

use tailrace_metadata::{Image, NodeId, Refusal, Topic, check_topic_name};

use crate::api::fields::invalid;
use crate::api::permit::Permit;
use crate::security::acl;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

pub enum Resource<'a> {
    Topic(&'a Arc<Topic>),
    ThisBroker,
    Cluster,
    /// It need not exist.
    Group,
    /// A kind that has settings in Kafka and none here, with the reason.
    Bare(&'static str),
}

/// Call it before [`Resource::find`], which tells whether a topic exists.
pub fn require(permit: &Permit, kind: i8, name: &str) -> Result<(), Refusal> {
    match kind {
        TOPIC => permit.require(acl::Resource::topic(name)),
        GROUP => permit.require(acl::Resource::group(name)),
        _ => permit.require(acl::Resource::CLUSTER),
    }
}

impl<'a> Resource<'a> {
    pub fn find(image: &'a Image, node: NodeId, kind: i8, name: &str) -> Result<Self, Refusal> {
        match kind {
            TOPIC => Ok(Resource::Topic(check_topic_name(name).and_then(|()| image.named(name))?)),
            BROKER if name.is_empty() => Ok(Resource::Cluster),
            BROKER | BROKER_LOGGER if name.parse() != Ok(node.0) => {
                Err(invalid(format!("This is broker {node}, not '{name:.100}'.")))
            }
            BROKER => Ok(Resource::ThisBroker),
            BROKER_LOGGER => Ok(Resource::Bare("Log levels are fixed when the broker starts.")),
            CLIENT_METRICS | GROUP if name.is_empty() => Err(invalid("The name is empty.")),
            CLIENT_METRICS => Ok(Resource::Bare("This version collects no client metrics.")),
            GROUP => Ok(Resource::Group),
            _ => Err(invalid(format!("There is no resource type {kind}."))),
        }
    }
}

//! Cluster metadata: brokers, topics, dynamic settings, quotas, credentials, ACLs and producer id blocks.
//!
//! `topics` or `growth` judges a request, `command` records the decision, `raft` makes it durable and `image`
//! applies it. Readers see only immutable images. A lone broker is a quorum of one voter.

mod acls;
mod command;
mod complaints;
mod controller;
mod credentials;
mod encoding;
mod error;
mod growth;
mod handle;
mod image;
mod ledger;
mod model;
mod placing;
#[cfg(test)]
pub mod pure;
mod quotas;
mod raft;
mod roster;
mod state;
#[cfg(test)]
mod tests;
mod topics;

pub use acls::{Acl, Acls, MAX_ACLS, Operation, Pattern, Permission, ResourceKind, WILDCARD};
pub use complaints::Complaints;
pub use controller::{
    Call, Election, Heartbeat, IsrChange, LogEnd, Proposal, Registration, ReplicaReport, Reply,
};
pub use controller::{Elections, run_controller};
pub use credentials::{
    Credential, CredentialChange, Credentials, Hidden, MAX_SCRAM_USERS, ScramHash,
};
#[cfg(test)]
use error::ClusterError;
pub use error::Refusal;
pub use handle::Cluster;
pub use image::Image;
pub use ledger::{AttemptId, Garbage, Ledger, RemoteChange, RemoteSegment, Shelf, Stage, Step};
pub use model::{BrokerEpoch, BrokerState, PartitionKey, PartitionMeta};
pub use model::{
    BrokerMeta, ConfigChange, ConfigOwner, Endpoint, MorePartitions, NewTopic, NodeId, Topic,
    TopicId,
};
pub use model::{format_id, parse_id, random_id};
pub use quotas::{
    MAX_QUOTA_ENTITIES, QuotaChange, QuotaEntity, QuotaKind, QuotaName, QuotaValue, QuotaValues,
    Quotas,
};
pub use raft::{Duplex, Reach, Setup, store_exists};
pub use roster::{Member, Roster};
pub use topics::{MAX_PARTITIONS_PER_REQUEST, check_topic_name, is_internal};

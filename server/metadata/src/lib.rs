//! Cluster metadata: brokers, topics, dynamic settings, quotas, credentials, ACLs, links and producer id blocks.
//!
//! `topics` judges a request, `command` records the decision, the quorum makes it
//! durable and `image` applies it. Readers see only immutable images. `controller` decides who leads and
//! who is in sync, and `replica` what each replica does about that. `level` keeps what is new from older nodes.
//!
//! Nothing here does I/O or reads a clock, which `clippy.toml` enforces.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod acls;
mod command;
mod controller;
mod credentials;
pub mod encoding;
mod error;
mod image;
mod level;
mod links;
mod model;
mod placing;
mod quotas;
mod remote_segments;
pub mod replica;
mod state;
#[cfg(test)]
mod tests;
mod topics;

pub use acls::{
    Acl, Acls, MAX_ACL_BYTES, MAX_ACLS, Operation, Pattern, Permission, ResourceKind, WILDCARD,
};
pub use command::{Command, Decision, Outcome, TopicResult};
pub use controller::{
    Answer, Call, Controller, Election, Heartbeat, IsrChange, LogEnd, Note, Plan, Policies, Policy,
    Proposal, Registration, ReplicaReport, Reply, SickReport, Timing,
};
pub use credentials::{
    Credential, CredentialChange, Credentials, Hidden, MAX_SCRAM_USERS, ScramHash,
};
pub use error::Refusal;
pub use image::Image;
pub use level::FeatureLevel;
pub use links::{
    Course, LINKED_PRODUCER_IDS, Link, LinkChange, LinkEdit, LinkSource, LinkState, READ_ONLY,
    TopicLink, is_local_setting,
};
pub use model::{
    Ailment, BrokerEpoch, BrokerMeta, BrokerState, ConfigChange, ConfigOwner, Endpoint,
    MorePartitions, NewTopic, NodeId, PartitionKey, PartitionMeta, Topic, TopicId, format_id,
    id_text, parse_id, random_id,
};
pub use quotas::{
    MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES, QuotaChange, QuotaEntity, QuotaKind, QuotaName,
    QuotaValue, QuotaValues, Quotas,
};
pub use remote_segments::{
    AttemptId, Garbage, MAX_REMOTE_OBJECTS, PartitionSegments, RemoteChange, RemoteSegment,
    RemoteSegments, Stage, Step,
};
pub use state::State;
pub use topics::{
    MAX_PARTITIONS, MAX_PARTITIONS_PER_REQUEST, check_topic_name, is_internal, plan_creation,
    plan_deletion, plan_growth,
};

//! Keeps replicas in step with those of other brokers: gives each its role, and copies from leaders.

mod follow;
mod roles;
mod shared;

pub use roles::{Findings, Roles};
pub use shared::Replication;

//! Keeps replicas in step with those of other brokers: gives each its role, and copies from leaders.

mod follow;
mod marked;
mod reviews;
mod roles;
mod shared;
mod sweep;
pub mod tags;

pub use follow::FetchSession;
pub use marked::MarkedFetch;
pub use roles::{Findings, Roles};
pub use shared::Replication;
pub use sweep::Sweep;

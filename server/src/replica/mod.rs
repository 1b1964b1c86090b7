//! The replicas that one shard owns: their table, each one's role, and reads across its two tiers.
//!
//! Nothing here knows of another shard.

pub mod divergence;
mod leadership;
mod refusal;
mod role;
mod table;
mod tiers;

pub use leadership::{Leadership, Progress};
pub use refusal::{code_for, code_for_batch};
pub use role::{FetchClass, Origin, Replica};
pub use table::Replicas;
pub use tiers::{Tiers, is_remote};

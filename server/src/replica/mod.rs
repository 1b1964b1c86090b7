//! The replicas that one shard owns: their table, each one's state machine, and reads across its two tiers.
//!
//! Nothing here knows of another shard.

mod driver;
mod refusal;
mod table;
mod tiers;

pub use driver::Replica;
pub use refusal::{code_for, code_for_batch};
pub use table::Replicas;
pub use tiers::{Tiers, is_remote};

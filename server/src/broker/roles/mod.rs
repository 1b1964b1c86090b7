//! What a node does between joining the quorum and leaving it, by its `process.roles`.

mod broker;
mod controller;
mod joined;

pub use broker::{ShardSetup, broker};
pub use controller::controller;
pub use joined::Joined;

//! A broker that speaks the Kafka protocol.

mod client;
mod cluster;
mod config;
mod data_dir;
mod wire;

/// What this workspace's tools and tests share with the server. It changes between releases.
#[doc(hidden)]
pub mod internal {
    pub use crate::config::{ConfigError, Finding, Inputs, Settings};

    /// The wire client.
    pub mod client {
        pub use crate::client::*;
    }

    /// Request decoding, for the fuzz target.
    pub mod wire {
        pub use crate::wire::{Request, WireError, decode};
    }
}

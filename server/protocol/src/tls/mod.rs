//! TLS up to the end of the handshake: keys, their renewal, and who the client is. None of it runs
//! on a shard.

mod acceptor;
mod between_nodes;
mod certificate;
pub(crate) mod failure;
mod handshake;
mod jks;
mod pem;
pub mod server_config;
pub mod store;
mod trust;
pub(crate) mod verifiers;
mod version1;

pub use acceptor::Acceptor;
pub use between_nodes::review_certificates;
pub use handshake::{Handshakes, linger};

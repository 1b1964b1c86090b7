//! TLS up to the end of the handshake: keys, their renewal, and who the client is. None of it runs
//! on a shard.

mod acceptor;
mod certificate;
mod failure;
mod handshake;
mod pem;
pub mod server_config;
pub mod store;

pub use acceptor::{Acceptor, unusable_keys};
pub use handshake::{Handshakes, linger};

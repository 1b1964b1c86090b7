//! The one wire client, on tokio and `kafka-protocol`'s message types.
//!
//! A [`Connection`] talks to one broker and knows nothing of leaders or retries. Every wait has a
//! timeout and every response a size limit. Error codes inside a response are the caller's to read.

mod connection;
mod error;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

pub use connection::{Connection, Limits};
pub use error::ClientError;
pub use receiver::{Receiver, decode_response};
pub use sender::{Sender, encode_request};

//! The one wire client, on tokio and `kafka-protocol`'s message types.
//!
//! A [`Connection`] talks to one broker and knows nothing of leaders or retries. Every wait has a
//! timeout and every response a size limit. Error codes inside a response are the caller's to read.
//! A [`Dialer`] opens connections through TLS and SASL.

mod codec;
mod connection;
mod credentials;
mod dialer;
mod error;
mod packed;
mod sasl;
mod scram;
mod stream;
#[cfg(test)]
mod tests;
mod trust;
mod versions;

pub use codec::{decode_response, encode_request};
pub use connection::{Connection, Limits};
pub use dialer::Dialer;
pub use error::ClientError;
pub use packed::{has_login, pack};
pub use scram::salted_password;
pub use stream::Stream;
pub use tailrace_config::{ClientFile, Login, Mechanism, SecurityProtocol};
pub(crate) use trust::Stores;
pub use versions::spoken_versions;

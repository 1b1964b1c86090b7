//! What can go wrong between a client and one broker.

use std::io;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

/// A failure to exchange messages. After any but `Unsupported` and `Encode`, drop the connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The address did not resolve, or nothing accepted the connection.
    #[error("cannot connect to {address}")]
    Connect {
        /// The address as it was given.
        address: String,
        /// What the system said.
        source: io::Error,
    },
    /// The broker closed or reset the connection.
    #[error("the broker closed the connection")]
    Closed,
    /// One send or receive took longer than the timeout.
    #[error("the broker did not respond within {0:?}")]
    TimedOut(Duration),
    /// Any other failure of the socket.
    #[error("the connection failed")]
    Io(#[source] io::Error),
    /// A response's length was negative or over the limit.
    #[error("a response claims {size_bytes} bytes, and the limit is {limit_bytes}")]
    FrameSize {
        /// The length on the wire.
        size_bytes: i32,
        /// The most that this connection accepts.
        limit_bytes: usize,
    },
    /// The broker and this client have no version of the API in common.
    #[error("the broker shares no version of {} with this client", api_name(*.api_key))]
    Unsupported {
        /// The API that was asked for.
        api_key: i16,
    },
    /// The request cannot be written in this version.
    #[error("cannot encode {} v{version}: {reason}", api_name(*.api_key))]
    Encode {
        /// The request's API.
        api_key: i16,
        /// The version that was tried.
        version: i16,
        /// What the encoder said.
        reason: String,
    },
    /// The response is not a message of this version.
    #[error("malformed {} v{version} response: {reason}", api_name(*.api_key))]
    Decode {
        /// The request's API.
        api_key: i16,
        /// The version that was asked for.
        version: i16,
        /// What the decoder said.
        reason: String,
    },
    /// The response answers some other request.
    #[error("expected the response to request {expected}, and got the one to {found}")]
    Correlation {
        /// The id that was sent.
        expected: i32,
        /// The id that came back.
        found: i32,
    },
    /// The broker answered ApiVersions with an error.
    #[error("the broker refused ApiVersions with error code {0}")]
    Handshake(i16),
    /// The settings or the stores do not make a client. The text is for the operator.
    #[error("{0}")]
    Settings(String),
    /// One side rejected the other's certificate, or they share no cipher.
    #[error("the TLS handshake failed: {}", crate::tls::failure::as_client(.0))]
    Tls(io::Error),
    /// The broker refused the login, or did not prove that it knows the user.
    #[error("SASL authentication failed: {0}")]
    Authentication(String),
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

fn api_name(api_key: i16) -> String {
    ApiKey::try_from(api_key).map_or_else(|_| format!("API {api_key}"), |key| format!("{key:?}"))
}

//! Why a frame is not a request that we can serve.

use kafka_protocol::messages::ApiKey;

use super::limits::MAX_ELEMENTS;

/// A frame that cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a frame of {size_bytes} bytes is too short for a request header")]
    NoHeader { size_bytes: usize },
    #[error("API key {api_key} is not supported")]
    UnsupportedApi { api_key: i16 },
    #[error("version {version} of {api_key:?} is not supported")]
    UnsupportedVersion { api_key: ApiKey, version: i16 },
    #[error("a {api_key:?} request holds more than {MAX_ELEMENTS} elements")]
    TooManyElements { api_key: ApiKey },
    #[error("malformed {api_key:?} v{version} request: {reason}")]
    Malformed { api_key: ApiKey, version: i16, reason: String },
}

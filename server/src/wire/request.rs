//! Turns a frame into a request: finds its API, walks it, and only then lets the decoder read it.

use bytes::Bytes;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Decodable;

use super::apis::{APIS, Request};
use super::error::WireError;
use super::walk::{Fault, Flaw, walk};

/// Requests use this header version exactly when their body is in a flexible version.
pub const FLEXIBLE_HEADER_VERSION: i16 = 2;

/// Decodes a frame that has had its length prefix removed.
///
/// Strings and records in the result are slices of `frame` and keep it alive. Bytes after the
/// request are ignored, as Kafka ignores them.
pub fn decode(mut frame: Bytes) -> Result<(RequestHeader, Request), WireError> {
    let Some(&[k0, k1, v0, v1, correlation_id @ ..]) = frame.first_chunk::<8>() else {
        return Err(WireError::NoHeader { size_bytes: frame.len() });
    };
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    let Some(api) = APIS.iter().find(|api| api.key as i16 == key) else {
        return Err(WireError::UnsupportedApi { api_key: key });
    };
    let api_key = api.key;
    if !(api.versions.min..=api.versions.max).contains(&version) {
        let correlation_id = i32::from_be_bytes(correlation_id);
        return Err(WireError::UnsupportedVersion { api_key, version, correlation_id });
    }

    let malformed = |reason| WireError::Malformed { api_key, version, reason };
    let header_version = (api.header_version)(version);
    let flexible = header_version >= FLEXIBLE_HEADER_VERSION;
    walk(&frame, api.shape, version, flexible).map_err(|Fault { flaw, field }| match flaw {
        Flaw::Truncated => malformed(format!("the frame ends inside {field}")),
        Flaw::BadLength => malformed(format!("a length in {field} is not valid")),
        Flaw::TooManyElements => WireError::TooManyElements { api_key },
    })?;
    let header = RequestHeader::decode(&mut frame, header_version)
        .map_err(|error| malformed(error.to_string()))?;
    let request = (api.decode_body)(&mut frame, version).map_err(malformed)?;
    Ok((header, request))
}

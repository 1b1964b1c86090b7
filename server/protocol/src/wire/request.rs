//! Turns a frame into a request: finds its API, walks it, and only then lets the decoder read it.

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;

use super::apis::{APIS, Api, Request};
use super::error::WireError;
use super::text;
use super::walk::{Extent, Fault, Flaw, walk};

/// Requests use this header version exactly when their body is in a flexible version.
pub const FLEXIBLE_HEADER_VERSION: i16 = 2;

/// A frame that holds what its counts claim. Nothing has been allocated for it yet.
#[derive(Clone)]
pub struct Checked {
    frame: Bytes,
    api: &'static Api,
    version: i16,
    correlation_id: i32,
    extent: Extent,
}

/// Decodes a frame that has had its length prefix removed.
///
/// Strings and records in the result are slices of `frame` and keep it alive. Bytes after the
/// request are ignored, as Kafka ignores them.
pub fn decode(frame: Bytes) -> Result<(RequestHeader, Request), WireError> {
    check(frame)?.decode()
}

/// The first half of [`decode`].
pub fn check(frame: Bytes) -> Result<Checked, WireError> {
    let Some(&[k0, k1, v0, v1, correlation_id @ ..]) = frame.first_chunk::<8>() else {
        return Err(WireError::NoHeader { size_bytes: frame.len() });
    };
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    let Some(api) = APIS.iter().find(|api| api.key as i16 == key) else {
        return Err(WireError::UnsupportedApi { api_key: key });
    };
    let (api_key, correlation_id) = (api.key, i32::from_be_bytes(correlation_id));
    if !(api.versions.min..=api.versions.max).contains(&version) {
        return Err(WireError::UnsupportedVersion { api_key, version, correlation_id });
    }

    let malformed = |reason| WireError::Malformed { api_key, version, reason };
    let flexible = (api.header_version)(version) >= FLEXIBLE_HEADER_VERSION;
    let walked = walk(&frame, api.shape, version, flexible);
    let extent = walked.map_err(|Fault { flaw, field }| match flaw {
        Flaw::Truncated => malformed(format!("the frame ends inside {field}")),
        Flaw::BadLength => malformed(format!("a length in {field} is not valid")),
        Flaw::TooManyElements => WireError::TooManyElements { api_key },
    })?;
    Ok(Checked { frame, api, version, correlation_id, extent })
}

impl Checked {
    pub fn api_key(&self) -> ApiKey {
        self.api.key
    }

    /// Its array elements and tagged fields, at all depths together.
    pub fn elements(&self) -> usize {
        self.extent.elements
    }

    pub fn size_bytes(&self) -> usize {
        self.frame.len()
    }

    /// The second half. Text that is not UTF-8 is mended as Kafka mends it.
    pub fn decode(self) -> Result<(RequestHeader, Request), WireError> {
        let Checked { mut frame, api, version, correlation_id, extent } = self;
        let header_version = (api.header_version)(version);
        let body = frame.slice(extent.header_bytes..);
        let client_id = frame.get(extent.client_id.clone()).filter(|it| !it.is_ascii());
        let header = match client_id.and_then(text::mend) {
            None => RequestHeader::decode(&mut frame, header_version).map_err(|it| it.to_string()),
            client_id => Ok(RequestHeader::default()
                .with_request_api_key(api.key as i16)
                .with_request_api_version(version)
                .with_correlation_id(correlation_id)
                .with_client_id(client_id.map(Into::into))),
        };
        let request = (api.decode_body)(&mut body.clone(), version).or_else(|reason| {
            let flexible = header_version >= FLEXIBLE_HEADER_VERSION;
            let mended = text::mend_body(body, api.shape, version, flexible);
            (api.decode_body)(&mut mended.ok_or(reason)?, version)
        });
        let both = header.and_then(|header| Ok((header, request?)));
        both.map_err(|reason| WireError::Malformed { api_key: api.key, version, reason })
    }
}

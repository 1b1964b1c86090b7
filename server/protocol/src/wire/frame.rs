//! A request as it arrives, and the steps that decode it.

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request as _};

use super::bounded::{Bounded, Claim, Strays, Tally};
use super::error::WireError;
use super::limits::{MAX_STRING_BYTES, MAX_TOPIC_NAME_BYTES};
use super::requests::Request;

/// The bytes of a request after its length, and the fields that every header begins with.
#[derive(Clone)]
pub struct Frame {
    bytes: Bytes,
    pub api_key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl Frame {
    pub fn new(bytes: Bytes) -> Result<Frame, WireError> {
        let Some(&[k0, k1, v0, v1, correlation_id @ ..]) = bytes.first_chunk::<8>() else {
            return Err(WireError::NoHeader { size_bytes: bytes.len() });
        };
        let api_key = i16::from_be_bytes([k0, k1]);
        Ok(Frame {
            bytes,
            api_key: api_key.try_into().map_err(|()| WireError::UnsupportedApi { api_key })?,
            version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes(correlation_id),
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Decodes it as the request of its own API. `grant` is asked before each allocation, and a claim
    /// that it refuses ends the decoding as too many elements do.
    ///
    /// Strings and records in the result are slices of the frame, and keep it alive. As in Kafka, text
    /// that is not UTF-8 is mended, and bytes after the request are ignored.
    pub fn decode<R: Request>(
        &self,
        grant: &mut dyn FnMut(Claim) -> bool,
    ) -> Result<(RequestHeader, R), WireError> {
        let Frame { api_key, version, .. } = *self;
        assert_eq!(api_key as i16, R::KEY, "a frame is decoded as its own API");
        // The header's only string is the client id, which is no reason to refuse a request.
        let mut buffer = Bounded::new(&self.bytes, Tally::new(grant), Strays::MendAndCut);
        let decoded = RequestHeader::decode(&mut buffer, R::header_version(version))
            .map_err(|error| error.to_string())
            .and_then(|header| Ok((header, decode_body(&mut buffer, version)?)));
        decoded.map_err(|reason| match buffer.is_exceeded() {
            true => WireError::TooManyElements { api_key },
            false => WireError::Malformed { api_key, version, reason: reason.trim_end().into() },
        })
    }
}

fn decode_body<R: Request>(buffer: &mut Bounded<'_>, version: i16) -> Result<R, String> {
    let start = buffer.mark();
    // Records look like text that needs mending, so nothing is mended until the decoder objects.
    buffer.read_from(start, Strays::Keep);
    let mut request = match R::decode(buffer, version) {
        Ok(request) => request,
        Err(error) if !error.is::<std::str::Utf8Error>() => return Err(error.to_string()),
        Err(_) => {
            buffer.read_from(start, Strays::Mend);
            let mut request = R::decode(buffer, version).map_err(|error| error.to_string())?;
            request.visit_bytes(&mut |bytes| buffer.restore(bytes));
            request
        }
    };
    let mut long_strings = buffer.too_long_for_strings();
    request.visit_bytes(&mut |bytes| long_strings -= usize::from(bytes.len() > MAX_STRING_BYTES));
    if long_strings > 0 {
        return Err(format!("a string is longer than {MAX_STRING_BYTES} bytes"));
    }
    let mut longest_bytes = 0;
    request.visit_topic_names(&mut |name| longest_bytes = longest_bytes.max(name.len()));
    if longest_bytes > MAX_TOPIC_NAME_BYTES {
        return Err(format!("a topic's name is longer than {MAX_TOPIC_NAME_BYTES} bytes"));
    }
    Ok(request)
}

macro_rules! decode_any {
    ($($name:ident $({ $($fields:tt)* })?,)*) => {
        /// Decodes any request of the list and returns its header, for the fuzzer and for tests.
        pub fn decode(bytes: Bytes) -> Result<RequestHeader, WireError> {
            let frame = Frame::new(bytes)?;
            match frame.api_key as i16 {
                $(messages::$name::KEY => Ok(frame.decode::<messages::$name>(&mut |_| true)?.0),)*
                api_key => Err(WireError::UnsupportedApi { api_key }),
            }
        }
    };
}

crate::with_requests!(decode_any);

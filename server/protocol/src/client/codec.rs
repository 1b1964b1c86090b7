//! The frames that a client sends and receives, as bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::error::ClientError;

/// A whole request frame, length prefix included, ready for `send_raw`.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: StrBytes,
) -> Result<BytesMut, ClientError> {
    let failed = |reason: String| ClientError::Encode { api_key: R::KEY, version, reason };
    let header_version = R::header_version(version);
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id));
    let size_bytes = header
        .compute_size(header_version)
        .and_then(|header_bytes| Ok(header_bytes + request.compute_size(version)?))
        .map_err(|error| failed(error.to_string()))?;
    let length = i32::try_from(size_bytes)
        .map_err(|_| failed(format!("{size_bytes} bytes do not fit in a frame")))?;
    let mut frame = BytesMut::with_capacity(size_of::<i32>() + size_bytes);
    frame.put_i32(length);
    header
        .encode(&mut frame, header_version)
        .and_then(|()| request.encode(&mut frame, version))
        .map_err(|error| failed(error.to_string()))?;
    Ok(frame)
}

pub(super) fn frame_bytes(size_bytes: i32, limit_bytes: usize) -> Result<usize, ClientError> {
    let size = usize::try_from(size_bytes).ok().filter(|&size| size <= limit_bytes);
    size.ok_or(ClientError::FrameSize { size_bytes, limit_bytes })
}

pub(super) fn correlate<T>(expected: i32, (found, response): (i32, T)) -> Result<T, ClientError> {
    if found == expected { Ok(response) } else { Err(ClientError::Correlation { expected, found }) }
}

/// Decodes a frame from `receive_frame` into its correlation id and response, with no copy of
/// record data. Bytes left over are an error, and so is a count that the frame cannot hold.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), ClientError> {
    let failed = |reason: String| ClientError::Decode { api_key: R::KEY, version, reason };
    let decoded = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .and_then(|header| Ok((header.correlation_id, R::Response::decode(&mut frame, version)?)))
        .map_err(|error| failed(error.to_string()))?;
    if frame.has_remaining() {
        return Err(failed(format!("{} bytes are left over", frame.remaining())));
    }
    Ok(decoded)
}

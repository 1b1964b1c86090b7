//! How a request about links travels: as JSON in an Envelope, which Kafka's brokers keep for their own use too.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EnvelopeRequest, EnvelopeResponse};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_metadata::Refusal;
use tailrace_report::link::Request;

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these types have only text for keys")
}

pub fn request(request: &Request) -> EnvelopeRequest {
    EnvelopeRequest::default().with_request_data(json(request).into())
}

/// Beside an error code, the data is the message.
pub fn response(outcome: Result<Vec<u8>, Refusal>) -> EnvelopeResponse {
    let (code, data) = match outcome {
        Ok(json) => (0, json),
        Err(Refusal { code, message }) => (code.code(), message.into_bytes()),
    };
    EnvelopeResponse::default().with_error_code(code).with_response_data(Some(data.into()))
}

pub fn read<T: DeserializeOwned>(response: EnvelopeResponse) -> Result<T, String> {
    let data = response.response_data.unwrap_or_default();
    match ResponseError::try_from_code(response.error_code) {
        Some(_) => Err(String::from_utf8_lossy(&data).into_owned()),
        None => {
            serde_json::from_slice(&data).map_err(|it| format!("the answer cannot be read: {it}"))
        }
    }
}

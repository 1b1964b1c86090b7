//! Why a change of the metadata is refused.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A request that is turned down, with the code and message to give the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Refusal {
    #[serde(serialize_with = "write_code", deserialize_with = "read_code")]
    pub code: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ResponseError, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

fn write_code<S: Serializer>(code: &ResponseError, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_i16(code.code())
}

fn read_code<'de, D: Deserializer<'de>>(from: D) -> Result<ResponseError, D::Error> {
    let code = ResponseError::try_from_code(i16::deserialize(from)?);
    Ok(code.unwrap_or(ResponseError::UnknownServerError))
}

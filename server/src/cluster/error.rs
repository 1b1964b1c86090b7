//! The two ways a metadata call fails: the request is refused, or the store cannot serve it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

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

/// A failure of the metadata store or quorum. Each message is one line and includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot open the metadata store in {}: {cause}", dir.display())]
    Open { dir: PathBuf, cause: io::Error },
    #[error("the metadata quorum failed: {0}")]
    Quorum(Box<dyn std::error::Error + Send + Sync>),
    /// The change may still be committed later.
    #[error("the metadata quorum did not answer within {0:?}")]
    TimedOut(Duration),
    /// Nothing was logged.
    #[error("this node is not the controller")]
    NotLeader,
    #[error("the controller changed or went silent, and the change may or may not have been made")]
    Unsettled,
    #[error("this node cannot join the cluster: {0}")]
    Excluded(String),
    #[error(
        "there is no metadata quorum after {0:?} (initial.broker.registration.timeout.ms); this node was waiting for {1}"
    )]
    NoQuorum(Duration, String),
    #[error("the disk that holds the metadata is full")]
    DiskFull,
    #[error("the metadata quorum has been shut down")]
    Stopped,
}

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        let code = match error {
            ClusterError::TimedOut(_) | ClusterError::Unsettled | ClusterError::NoQuorum(..) => {
                ResponseError::RequestTimedOut
            }
            ClusterError::DiskFull => ResponseError::KafkaStorageError,
            ClusterError::NotLeader | ClusterError::Stopped => ResponseError::NotController,
            ClusterError::Open { .. } | ClusterError::Quorum(_) | ClusterError::Excluded(_) => {
                ResponseError::UnknownServerError
            }
        };
        Self::new(code, error.to_string())
    }
}

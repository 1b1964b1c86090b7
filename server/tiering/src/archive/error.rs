//! Why an upload did not finish, sorted by who else it may befall.

use tailrace_engine::Error;
use tailrace_metadata::Refusal;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    /// The partition has another leader, or has dropped the records. Nothing is wrong.
    #[error("the upload is no longer wanted")]
    Overtaken,
    #[error(transparent)]
    Log(Error),
    /// The store's or the quorum's, so the topic's other partitions may fare no better.
    #[error("{0}")]
    Shared(String),
}

impl From<Error> for UploadError {
    fn from(error: Error) -> UploadError {
        if matches!(error, Error::Closed) {
            UploadError::Overtaken
        } else {
            UploadError::Log(error)
        }
    }
}

impl From<tailrace_runtime::Error> for UploadError {
    fn from(error: tailrace_runtime::Error) -> UploadError {
        Error::from(error).into()
    }
}

impl From<StoreError> for UploadError {
    fn from(error: StoreError) -> UploadError {
        UploadError::Shared(error.reason)
    }
}

impl From<Refusal> for UploadError {
    fn from(refusal: Refusal) -> UploadError {
        use kafka_protocol::ResponseError::{
            FencedLeaderEpoch, InvalidRequest, NotLeaderOrFollower,
        };
        match refusal.code {
            FencedLeaderEpoch | InvalidRequest | NotLeaderOrFollower => UploadError::Overtaken,
            _ => UploadError::Shared(refusal.message),
        }
    }
}

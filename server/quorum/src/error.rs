//! How the metadata store or its quorum fails.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_metadata::Refusal;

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
    /// The feature level does not allow it, or cannot rise. Nothing was logged.
    #[error(transparent)]
    Refused(#[from] Refusal),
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
        let code = match &error {
            ClusterError::Refused(refusal) => refusal.code,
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

//! The embedding API's error.

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a broker did not start, or did not stop cleanly. Its text is written for the operator.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

impl Error {
    pub(super) fn new(cause: impl Into<Cause>) -> Error {
        Error(cause.into())
    }

    pub(super) fn during(action: impl std::fmt::Display, cause: std::io::Error) -> Error {
        Error::new(During { action: action.to_string(), source: cause })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
struct During {
    action: String,
    source: std::io::Error,
}

//! Why the store did not give what was asked for.

use tailrace_engine::format::Flaw;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct StoreError {
    pub(super) kind: Failure,
    /// One line, which is the same each time that the same thing goes wrong.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub(super) enum Failure {
    /// The request was not carried out, and may be in a moment.
    Busy,
    /// Nobody knows whether it was carried out.
    Interrupted,
    /// The object or the upload is not there.
    Missing,
    Denied,
    Unsupported,
    /// The store cannot have a key of this form.
    BadKey,
    Other,
}

impl StoreError {
    pub(super) fn new(kind: Failure, reason: impl Into<String>) -> StoreError {
        StoreError { kind, reason: reason.into() }
    }

    pub fn other(reason: impl Into<String>) -> StoreError {
        StoreError::new(Failure::Other, reason)
    }

    pub fn stopped() -> StoreError {
        StoreError::other("the broker is stopping")
    }
}

impl From<Flaw> for StoreError {
    fn from(flaw: Flaw) -> StoreError {
        StoreError::other(flaw.to_string())
    }
}

//! Why the store did not give what was asked for.

use tailrace_engine::internal::Flaw;

/// One line, which is the same each time that the same thing goes wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

impl StoreError {
    pub(super) fn stopped() -> StoreError {
        StoreError("the broker is stopping".into())
    }
}

impl From<Flaw> for StoreError {
    fn from(flaw: Flaw) -> StoreError {
        StoreError(flaw.to_string())
    }
}

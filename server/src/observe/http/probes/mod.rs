//! The verdicts of `/healthz` and `/readyz`.

mod liveness;
mod readiness;
mod rejoining;

pub use liveness::liveness;
pub use readiness::Readiness;

//! A listener's TLS settings.

use super::finding::{Origin, Report};
use super::scoped::Scoped;

/// None can be made: a listener that asks for TLS stops the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlsConfig {}

/// `origin` is where the listener was asked for. `None` only after an error has been reported.
pub(super) fn resolve(
    values: &Scoped<'_>,
    origin: &Origin,
    report: &mut Report,
) -> Option<TlsConfig> {
    let name = values.listener;
    report.error(
        origin,
        format!("listeners cannot be honoured: {name} uses TLS, which this version lacks"),
    );
    None
}

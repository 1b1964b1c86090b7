//! A listener's SASL settings.

use super::finding::{Origin, Report};
use super::scoped::Scoped;

/// None can be made: a listener that asks for SASL stops the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SaslConfig {}

/// `origin` is where the listener was asked for. `None` only after an error has been reported.
pub(super) fn resolve(
    values: &Scoped<'_>,
    origin: &Origin,
    report: &mut Report,
) -> Option<SaslConfig> {
    let name = values.listener;
    report.error(
        origin,
        format!("listeners cannot be honoured: {name} uses SASL, which this version lacks"),
    );
    None
}

//! What there is to say about the settings, each remark with its place.

use std::fmt;

use super::layers::{Entry, Origin};

/// One remark about a setting. Displays as one line: the place, then the remark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    origin: Origin,
    message: String,
}

impl Finding {
    pub(super) fn new(origin: &Origin, message: String) -> Finding {
        Finding { origin: origin.clone(), message }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Keys and values may hold escaped line breaks, which must not split the line.
        let line = format!("{}: {}", self.origin, self.message);
        f.write_str(&line.replace(char::is_control, " "))
    }
}

/// Settings that the broker cannot start with. Displays as one line for each error.
#[derive(Clone, Debug)]
pub struct ConfigError(Report);

impl ConfigError {
    /// What stops the start. Never empty.
    pub fn errors(&self) -> &[Finding] {
        &self.0.errors
    }

    /// The warnings found along the way, which often explain an error.
    pub fn warnings(&self) -> &[Finding] {
        &self.0.warnings
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.errors().iter().map(Finding::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for ConfigError {}

/// Collects findings, so that one run shows them all.
#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl Report {
    pub fn error(&mut self, origin: &Origin, message: String) {
        self.errors.push(Finding::new(origin, message));
    }

    pub fn warn(&mut self, origin: &Origin, message: String) {
        self.warnings.push(Finding::new(origin, message));
    }

    /// For an entry that cannot be ignored, and cannot be obeyed.
    pub fn refuse(&mut self, entry: &Entry, why: &str) {
        self.error(&entry.origin, format!("{} cannot be honoured: {why}", entry.key));
    }

    /// For an entry that is accepted and does nothing.
    pub fn ignore(&mut self, entry: &Entry, why: &str) {
        self.warn(&entry.origin, format!("{} has no effect: {why}", entry.key));
    }

    /// The warnings, if there was no error.
    pub fn finish(mut self) -> Result<Vec<Finding>, ConfigError> {
        self.errors.sort_by(|a, b| a.origin.cmp(&b.origin));
        self.warnings.sort_by(|a, b| a.origin.cmp(&b.origin));
        if self.errors.is_empty() { Ok(self.warnings) } else { Err(ConfigError(self)) }
    }
}

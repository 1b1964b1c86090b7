//! Where a value came from, and what there is to say about it.

use std::fmt;
use std::path::PathBuf;

/// A layer of settings. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Nobody set the key.
    Default,
    /// The settings file.
    File,
    /// A `KAFKA_*` variable.
    Environment,
    /// A flag, or the embedding program.
    Flag,
    /// Set through the admin API, for every broker.
    DynamicCluster,
    /// Set through the admin API, for this broker.
    DynamicBroker,
    /// An override on one topic.
    Topic,
}

impl Source {
    /// The `ConfigSource` of Kafka's protocol, in which all that is read at start-up is one source.
    pub fn wire_code(self) -> i8 {
        match self {
            Source::Topic => 1,
            Source::DynamicBroker => 2,
            Source::DynamicCluster => 3,
            Source::File | Source::Environment | Source::Flag => 4,
            Source::Default => 5,
        }
    }
}

/// The place to edit in order to change a value. Ordered like [`Source`], then by line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    File { path: PathBuf, line: Option<usize> },
    Variable(String),
    Flag(&'static str),
    DynamicCluster,
    DynamicBroker,
    Topic,
}

impl Origin {
    pub fn source(&self) -> Source {
        match self {
            Origin::File { .. } => Source::File,
            Origin::Variable(_) => Source::Environment,
            Origin::Flag(_) => Source::Flag,
            Origin::DynamicCluster => Source::DynamicCluster,
            Origin::DynamicBroker => Source::DynamicBroker,
            Origin::Topic => Source::Topic,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::File { path, line: Some(line) } => write!(f, "{}:{line}", path.display()),
            Origin::File { path, line: None } => write!(f, "{}", path.display()),
            Origin::Variable(name) => write!(f, "${name}"),
            Origin::Flag(flag) => f.write_str(flag),
            Origin::DynamicCluster => f.write_str("dynamic cluster default"),
            Origin::DynamicBroker => f.write_str("dynamic broker setting"),
            Origin::Topic => f.write_str("topic override"),
        }
    }
}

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
pub struct ConfigError {
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl ConfigError {
    /// What stops the start. Never empty.
    pub fn errors(&self) -> &[Finding] {
        &self.errors
    }

    /// The warnings found along the way, which often explain an error.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.errors.iter().map(Finding::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for ConfigError {}

/// Collects findings, so that one run shows them all.
#[derive(Default)]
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

    /// The warnings, if there was no error.
    pub fn finish(self) -> Result<Vec<Finding>, ConfigError> {
        let Report { mut errors, mut warnings } = self;
        errors.sort_by(|a, b| a.origin.cmp(&b.origin));
        warnings.sort_by(|a, b| a.origin.cmp(&b.origin));
        if errors.is_empty() { Ok(warnings) } else { Err(ConfigError { errors, warnings }) }
    }
}
